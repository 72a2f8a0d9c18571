"""Runs inside a run's Python processes. Imports nothing from the rest of hcqfuzz, which may not be installed there."""
