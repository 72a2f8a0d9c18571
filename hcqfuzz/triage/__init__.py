"""From an outcome to a verdict, with no I/O."""
