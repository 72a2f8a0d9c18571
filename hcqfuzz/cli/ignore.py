"""`hcqfuzz ignore`."""

from argparse import Namespace

from ..errors import UserError
from ..store.bugs import get_bug, update_bug
from ..store.database import Database
from .output import bug_json, print_json
from .targets import find_bug


def main(args: Namespace) -> int:
    if bool(args.reason) == args.undo:
        raise UserError("ignore needs either a --reason or --undo")
    db = Database(args.dir, create=False)
    number = find_bug(db, args.target).number
    update_bug(db, number, state="open" if args.undo else "ignored", reason=args.reason or "")
    bug = get_bug(db, number)
    if args.json:
        print_json(bug_json(bug))
    else:
        print(f"{bug.id} is {bug.state}.")
    return 0
