"""From a spec and a seed to a plan."""
