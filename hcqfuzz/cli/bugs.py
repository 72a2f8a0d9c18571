"""`hcqfuzz bugs`."""

from argparse import Namespace

from ..outputs.records import bugs_json
from ..outputs.wording import command
from ..store.bugs import list_bugs
from ..store.summary import not_tried
from .output import bug_lines, bug_table, console, not_tried_table, print_json, text
from .state import existing_store

MOST_WRAPPED = 200  # bugs


def main(args: Namespace) -> int:
    db = existing_store(args)
    bugs = list_bugs(db)
    if args.json:
        print_json(bugs_json(db, bugs))
        return 0
    out = console()
    if not bugs:
        out.print(text(f"No bugs so far. `{command('run --for 10m', args.dir)}` looks for some."))
    elif out.is_terminal and len(bugs) <= MOST_WRAPPED:
        out.print(bug_table(bugs))
    else:
        print(bug_lines(bugs), flush=True)
    if groups := not_tried(db):
        out.print("", not_tried_table(groups), sep="\n")
    return 0
