"""`hcqfuzz matrix`."""

from argparse import Namespace

from ..errors import UserError
from ..execution.toolchain import find_toolchain
from ..matrix import PRECISIONS, SPECS, STRATEGIES
from ..matrix.cells import cells, usual_counts
from ..matrix.timing import Timing
from ..outputs import matrix_table
from ..store.database import Database
from .context import make_request, named_devices, open_catalog
from .output import console, print_facts, print_json, table, text
from .session import session
from .view import View


def main(args: Namespace) -> int:
    catalog, toolchain = open_catalog(args), find_toolchain(args.tinygrad)
    kind, cards = named_devices(catalog, args.device)
    counts = args.gpus or usual_counts(kind, cards)
    chosen = cells(args.mode or list(SPECS), args.precision or PRECISIONS, counts, args.strategy or STRATEGIES)
    if not chosen:
        raise UserError("no cell is left: sharding needs --gpus 2 or more, and inference has no optimizer to shard")
    plans = [cell.plan(catalog, kind, make_request(args, kind, cards)) for cell in chosen]
    db, view, records = Database(args.dir, create=True), View(True, "", lines=False), []
    try:
        with session(args, catalog, db, plans[0], toolchain, view) as runner:
            for number, (cell, plan) in enumerate(zip(chosen, plans, strict=True), 1):
                with runner.lease(plan) as devices:
                    records.append(Timing(runner, plan, devices, args.tolerance).measure(cell, args.save_baseline))
                view.out.print(text(f"{number} of {len(chosen)}: {' '.join(matrix_table.row(records[-1])[:5])}"))
    finally:  # what was measured is shown after Ctrl-C too
        if records:
            show(args, records)
    return view.exit_code(db, args.fail_on)


def show(args: Namespace, records: list[matrix_table.Record]) -> None:
    if args.json:
        print_json(records)
    elif args.markdown:
        print(matrix_table.markdown(records), end="")
    else:
        out = console()
        for machine, own in matrix_table.by_machine(records):
            print_facts(out, machine)
            rows = [matrix_table.HEADINGS, *map(matrix_table.row, own)]
            # Too wide for most terminals in one piece: first what happened, then the rates.
            for columns in ([*range(9), -1], [*range(4), *range(9, len(rows[0]) - 1)]):
                headings, *body = ([row[column] for column in columns] for row in rows)
                out.print("", table(headings, body, wraps=["note"]), sep="\n")
