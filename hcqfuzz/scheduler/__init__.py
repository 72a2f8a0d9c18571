"""The daemon: what to run next, and what to do about its result."""
