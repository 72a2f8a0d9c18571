"""`hcqfuzz verify`."""

from argparse import Namespace

from ..errors import UserError
from ..investigate.inquiries import inquiry
from ..investigate.verify import verify
from ..outputs.records import bug_json
from ..store.bugs import LIVE_STATES, example_run, get_bug, list_bugs
from ..store.targets import find_bug
from .context import open_catalog
from .output import print_json, text
from .session import session, toolchain_at_home
from .state import existing_store
from .view import View


def main(args: Namespace) -> int:
    db, catalog, view = existing_store(args, needed=True), open_catalog(args), View(args.json, "", lines=False)
    # Replaying a lost host could take the machine down again, so that has to be asked for by name.
    bugs = [find_bug(db, target) for target in args.targets] or [
        bug for bug in list_bugs(db) if bug.state in LIVE_STATES and bug.verdict != "host-lost"
    ]
    results, status = [], 0
    for bug in bugs:
        run = example_run(db, bug)
        try:
            with (
                session(args, catalog, db, run, toolchain_at_home(db, bug, run, args.tinygrad), view) as runner,
                inquiry(runner, bug, "verify", args.jobs or runner.room_for(run.plan)) as trials,
            ):
                result = verify(trials, bug)
        except UserError as error:  # the other bugs can still be tried
            view.notice(f"{bug.id} could not be tried: {error}")
            status = 2
            continue
        bug, tally, tinygrad = get_bug(db, bug.number), result.tally, trials.runner.toolchain.revision
        status = 2 if result.is_blocked else status
        facts = {"control": result.control and result.control._asdict(), "tinygrad": tinygrad, "notes": result.notes}
        results.append(bug_json(db, bug) | {"bug": bug.id, "verify": tally._asdict() | facts})
        others = f", {tally.others} could not tell" if tally.others else ""
        line = f"{bug.id} {bug.state}: showed in {tally.hits} of {tally.tries} runs{others}: {bug.title}"
        for each in (line, *(f"    {note}" for note in (f"on tinygrad {tinygrad}", *result.notes))):
            view.out.print(text(each), soft_wrap=True)
    if args.json:
        print_json(results)
    elif not bugs:
        view.out.print("No bug is open.")
    return status
