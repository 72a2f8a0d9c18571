"""From a plan to an outcome."""
