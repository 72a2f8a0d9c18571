"""`hcqfuzz triage`."""

from argparse import Namespace

from ..errors import UserError
from ..execution.outcome import Outcome
from ..investigate.excerpt import read_excerpt
from ..investigate.retriage import retriage
from ..masking import Masker
from ..text import count
from ..triage.rules import triage
from .output import console, print_facts, print_json, verdict_text
from .state import existing_store


def main(args: Namespace) -> int:
    if bool(args.log) == args.stored:
        raise UserError("triage needs either a log or --stored")
    if args.stored:
        looked_at, changed = retriage(existing_store(args, needed=True))
        if args.json:
            print_json({"runs": looked_at, "changed": changed})
        else:
            print(f"Triaged the logs of {count(looked_at, 'run')} again; {changed} got another symptom.")
        return 0
    kernel_log = read_excerpt(args.kernel_file) if args.kernel_file else ""
    log = read_excerpt(args.log)
    if not (log + kernel_log).strip() and args.exit_code is None:
        raise UserError(f"{args.log} is empty")
    found = triage(Outcome(status=args.exit_code, stderr=Masker().text(log), kernel_log=kernel_log))
    facts = {name: getattr(found, name) for name in ("verdict", "title", "signature", "device", "detail")}
    if args.json:
        print_json(facts)
    else:
        print_facts(console(), facts | {"verdict": verdict_text(found.verdict)})
    return 0
