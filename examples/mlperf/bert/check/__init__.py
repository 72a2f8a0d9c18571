"""Checks of the trainer's arithmetic. Nothing here imports tinygrad."""
