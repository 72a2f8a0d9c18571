"""How bugs and runs are put for people and programs, wherever they are shown."""
