class UserError(Exception):
    """Something the user can put right. Shown as one line, with exit code 2."""
