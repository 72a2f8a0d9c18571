"""`hcqfuzz run`."""

import os
import secrets
from argparse import Namespace
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace

from ..devices.backends import find_kind
from ..devices.leases import Unavailable
from ..devices.spec import HOST, Device
from ..errors import UserError
from ..execution.toolchain import find_toolchain
from ..investigate.checkouts import newest
from ..investigate.readiness import quick_checks
from ..listeners import Listeners
from ..outputs.junit import JUnit
from ..outputs.notifier import Notifier
from ..outputs.wording import command
from ..planning.catalog import Catalog
from ..planning.command import NAMES, command_spec
from ..planning.plan import make_plan
from ..runner import Runner, safely_triaged
from ..scheduler.daemon import Campaign, Daemon
from ..store.bugs import example_run, list_bugs
from ..store.daemons import registered
from ..store.database import Database
from ..store.summary import not_tried
from ..text import count
from .command import take_command
from .context import make_request, open_catalog, parse_seed
from .fleet import open_fleet
from .output import bug_table, not_tried_table, text
from .session import stopping_on_signals
from .view import View

MOST_SHOWN = 10  # of the bugs that rank first, the one with the shortest script is printed
FAILS = "the command fails under plain settings"


def main(args: Namespace) -> int:
    if args.follow and not args.tinygrad:
        raise UserError("--follow needs --tinygrad, a git repository of tinygrad")
    if args.follow and args.ray:
        raise UserError("--follow does not work with --ray, where each host has its own copy of tinygrad")
    take_command(args)
    catalog, toolchain = open_catalog(args), find_toolchain(None if args.follow else args.tinygrad)
    listeners = Listeners([view := View(args.json, "fuzz")])
    if args.notify:
        listeners.each.append(Notifier(args.notify, args.dir, view.notice))
    if args.junit:
        listeners.each.append(JUnit(args.junit))
    with (
        closing(listeners),
        closing(open_fleet(args, catalog, args.device or ["CPU"], toolchain, view.notice)) as fleet,
    ):
        add_cores(args, fleet.devices)
        campaign, db = plan_campaign(args, catalog, fleet.devices), Database(args.dir, create=True)
        if campaign.follow:
            toolchain = newest(db, toolchain, *campaign.follow)
        with stopping_on_signals() as stop, registered(db, "run") as daemon:
            specs = ", ".join({spec.__name__: 0 for kind in campaign.requests for spec in campaign.specs_for(kind)})
            where = f"on {describe(fleet.devices)} with {specs}"
            view.out.print(text(f"Fuzzing tinygrad {toolchain.revision}, {where}; campaign seed {campaign.seed}."))
            if not args.device and not args.ray:
                view.out.print(text(gpus_seen(catalog)))
            for name, check in [] if args.ray else quick_checks(fleet.devices, args.kernel_log):
                if not check.is_met:
                    view.notice(f"{name} lacks {check.what}: {check.remedy}")
            runner = Runner(db, daemon, toolchain, fleet, listeners, args.kernel_log, stop, caches=not args.no_cache)
            with view.live(runner):
                if args.words:
                    try_plain(runner, campaign)
                Daemon(campaign, catalog, runner).run()
    summarise(args, db, view)
    return view.exit_code(db, args.fail_on)


def try_plain(runner: Runner, campaign: Campaign) -> None:
    """A command that fails as it is would fail every run."""
    kind, request = next(iter(campaign.requests.items()))
    pins = {name: value for name, value in request.pins.items() if name not in NAMES}
    plan = make_plan(campaign.specs[0], kind, 0, replace(request, plain=True, pins=pins))
    with suppress(Unavailable), runner.lease(plan) as devices:
        outcome = runner.unrecorded(plan, devices)
        # A test that fails is left out, and the others can still be tried.
        if (found := safely_triaged(outcome)).verdict not in ("pass", "interrupted") and not outcome.cases.programs:
            raise UserError(found.title if FAILS in found.title else f"{FAILS}: {found.title}")


def describe(devices: list[Device]) -> str:
    hosts = {device.host for device in devices}
    counts = Counter(device.id if hosts == {HOST} else device.kind.name() for device in devices)
    names = ", ".join(name if n == 1 else f"{n} x {name}" for name, n in counts.items())
    return names if hosts == {HOST} else f"{names} of {count(len(hosts), 'host')}"


def add_cores(args: Namespace, devices: list[Device]) -> None:
    """Asked for more runs than there are cores, we take the user's word that they fit."""
    if args.jobs and not args.ray and [name.upper() for name in args.device] in ([], ["CPU"]):
        last = devices[-1]
        more = range(last.card.index + 1, last.card.index + 1 + args.jobs - len(devices))
        devices += [replace(last, card=replace(last.card, index=index)) for index in more]


def plan_campaign(args: Namespace, catalog: Catalog, devices: list[Device]) -> Campaign:
    if args.seed is not None:
        seed = parse_seed(args.seed)
    else:
        seed = parse_seed(os.environ["SEED"], "SEED") if os.environ.get("SEED") else secrets.randbelow(2**31)
    cards = {find_kind(catalog.kinds, name): 1 for name in args.device}  # a host that has them may join later
    for (kind, _), number in Counter((device.kind, device.host) for device in devices).items():
        cards[kind] = max(cards.get(kind, 1), number)
    campaign = Campaign(
        specs=[command_spec(args.words)] if args.words else catalog.select(args.spec),
        requests={kind: make_request(args, kind, n, devices) for kind, n in cards.items()},
        seed=seed,
        jobs=args.jobs,
        runs=args.runs,
        seconds=getattr(args, "for"),
        repeat_share=args.repeat_share,
        random_share=args.random_share,
        disk_budget=args.disk_budget,
        reset_command=args.reset_command,
        investigate=not args.no_minimize,
        experimental=not args.no_experimental,
        follow=(args.tinygrad, args.follow) if args.follow else None,
    )
    for kind, request in campaign.requests.items():
        if not campaign.specs_for(kind):
            raise UserError(f"none of the specs runs on {kind.name()}")
        for spec in campaign.specs_for(kind):  # a spec that never plans is told now, not left to fail all night
            for trial_seed in range(20):
                try:
                    make_plan(spec, kind, trial_seed, request)
                    break
                except UserError:
                    if trial_seed == 19:
                        raise
    return campaign


def gpus_seen(catalog: Catalog) -> str:
    gpus: dict[str, str] = {}
    for device in (Device(kind, card) for kind in catalog.kinds if not kind.on_host for card in kind.cards()):
        if device.card.driver != "pocl":  # which runs on the cores
            gpus.setdefault(device.key, f"{device.id} ({device.card.name})")
    return f"Not using {', '.join(gpus.values())}: name GPUs with --device." if gpus else "No GPU was seen."


def summarise(args: Namespace, db: Database, view: View) -> None:
    out = view.out
    out.print(text(""), text(f"{view.totals()}.", "bold"), sep="\n")
    if view.verdicts["setup-error"] or view.verdicts["unsupported"]:
        out.print(not_tried_table(not_tried(db)))
    # By time, since bugs may have been split and merged after the view heard of them.
    if bugs := [bug for bug in list_bugs(db) if bug.last_seen >= view.started]:
        new = sum(bug.first_seen >= view.started or bug.number in view.new_bugs for bug in bugs)
        main = [bug for bug in bugs if not bug.is_minor] or bugs
        out.print(text(f"{count(len(bugs), 'bug')}, {new} new:", "bold"), bug_table(main), sep="\n")
        if minor := len(bugs) - len(main):
            rest = f"{minor} more, of unfinished settings or old libraries: `{command('bugs', args.dir)}`."
            out.print(text(rest), soft_wrap=True)
        scripts = [(bug, script) for bug in main[:MOST_SHOWN] if (script := example_run(db, bug).facts.script)]
        shown, script = min(scripts, key=lambda each: len(each[1]), default=(main[0], ""))
        if script:
            lines = [text(f"    {line}") for line in script.splitlines()]
            out.print("", text(f"This script shows {shown.id}:", "bold"), *lines, "", sep="\n", soft_wrap=True)
        steps = [command(f"{verb} {shown.id}", args.dir) for verb in ("show", "reproduce")]
        out.print(text(f"Next: `{steps[0]}` to look at one, `{steps[1]}` to see it again."), soft_wrap=True)
    else:
        out.print(
            text(f"No bug showed. Next: `{command('run --for 1h', args.dir)}` to look for longer."), soft_wrap=True
        )
