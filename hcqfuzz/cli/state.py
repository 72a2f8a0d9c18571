"""Opens the state folder for a command that only looks at it."""

import sys
from argparse import Namespace
from pathlib import Path

from ..errors import UserError
from ..store.database import FILE_NAME, Database
from ..text import printable
from .options import OPTIONS


def existing_store(args: Namespace, *, needed: bool = False) -> Database:
    """A folder with no store is more often a slip of the finger than a new lab, so that is always said."""
    db = Database(args.dir, create=False)
    if not db.exists and args.dir != Path(OPTIONS["dir"].default or ""):
        if needed:
            raise UserError(f"{args.dir} is not a state folder: it has no {FILE_NAME}")
        print(f"hcqfuzz: nothing has run in {printable(str(args.dir))}: it has no {FILE_NAME}", file=sys.stderr)
    return db
