"""`hcqfuzz coverage`."""

import time
from argparse import Namespace

from ..errors import UserError
from ..outputs.reach import reach_json, reach_summary
from ..outputs.wording import command
from .output import console, print_json, table, text
from .state import existing_store

MOMENTS = 6


def main(args: Namespace) -> int:
    reach, out = reach_json(existing_store(args)), console()
    files = [each for each in reach["files"] if not args.files or any(part in each["file"] for part in args.files)]
    if reach["files"] and not files:
        raise UserError(f"no file of tinygrad that programs have imported has {args.files[0]!r} in its name")
    if args.json:
        print_json(reach | {"files": files})
    elif not files:
        out.print(text(f"No small program has run here. `{command('run --for 10m', args.dir)}` runs some."))
    else:
        headings = ["file", "branches", "rules", *["never reached", "never fired"] * bool(args.files)]
        rows = [
            [
                each["file"],
                f"{each['branches_reached']} of {each['branches']}",
                f"{each['rules_fired']} of {each['rules']}" if each["rules"] else "",
                each["never_reached"],
                each["never_fired"],
            ][: len(headings)]
            for each in files
        ]
        curve = reach["curve"][:: -(len(reach["curve"]) // MOMENTS + 1)][::-1]
        moments = ", ".join(f"{count} at {time.strftime('%d %b %H:%M', time.localtime(at))}" for at, count in curve)
        out.print(table(headings, rows, headings[3:]), text(""), text(reach_summary(reach), "bold"), sep="\n")
        out.print(text(f"Branches and rules over time: {moments}."))
        if not args.files:
            out.print(
                text(f"`{command('coverage symbolic.py', args.dir)}` lists a file's lines that were never reached.")
            )
    return 0
