"""`hcqfuzz devices`."""

import getpass
from argparse import Namespace
from collections import defaultdict
from contextlib import closing
from typing import Any

from ..devices.backends import is_named
from ..devices.leases import is_locked
from ..devices.spec import HOST, Device, label
from ..errors import UserError
from ..hosts.fleet import Fleet
from ..outputs.wording import percent
from ..store.database import Database
from ..store.holds import hold, release
from ..store.summary import status
from ..units import show_size
from .context import open_catalog
from .fleet import open_fleet
from .output import console, print_json, table, text


def main(args: Namespace) -> int:
    with closing(open_fleet(args, open_catalog(args), None, None, warn)) as fleet:
        return list_devices(args, fleet)


def warn(message: str) -> None:
    console(stderr=True).print(text(message, "yellow"))


def list_devices(args: Namespace, fleet: Fleet) -> int:
    if args.action and not args.ids:
        raise UserError(f"devices {args.action} needs a device, like CUDA:0")
    if unknown := [wanted for wanted in args.ids if not any(is_named(device, wanted) for device in fleet.devices)]:
        raise UserError(f"there is no device {unknown[0]}; `hcqfuzz devices` lists them")
    chosen = {(d.host, d.key): d for d in fleet.devices if any(is_named(d, wanted) for wanted in args.ids)}
    db, notes = Database(args.dir, create=bool(args.action)), console(stderr=args.json)
    for device in chosen.values():
        if args.action == "drain":
            hold(db, device, "drained", f"lent out by {getpass.getuser()}")
            notes.print(text(f"{device.label} gets no new run. It is free once it has no holder below."))
        else:
            lifted = [state for state in ("drained", "quarantined") if release(db, device, state)]
            news = f"is back in use; it was {' and '.join(lifted)}" if lifted else "was in use already"
            notes.print(text(f"{device.label} {news}."))

    by_card: dict[tuple[str, str], list[Device]] = defaultdict(list)
    for device in fleet.devices:
        by_card[device.host, device.key].append(device)
    state = status(db)
    cards = [describe(fleet, devices, state) for devices in by_card.values()]
    if args.json:
        print_json(cards)
        return 0
    rows = [
        [" ".join([label(c["host"], c["id"]), *c["also"]]), c["name"], c["pci"],
         c["memory"] and show_size(c["memory"]), c["driver"],
         c["holder"], percent(c["failure_rate"]), percent(c["peer_failure_rate"]),
         c["health"] + (f": {c['reason']}" if c["reason"] else "")]
        for c in cards
    ]  # fmt: skip
    headings = ["device", "name", "pci", "memory", "driver", "holder", "failed", "its peers", "health"]
    console().print(table(headings, rows, wraps=["name", "holder", "health"]))
    return 0


def describe(fleet: Fleet, devices: list[Device], state: dict[str, Any]) -> dict[str, Any]:
    """`devices` are the ways to one card, or all the cores."""
    first, ids = devices[0], list(dict.fromkeys(device.id for device in devices))
    card = first.card
    own = [hold for hold in state["holds"] if (hold["host"], hold["card"]) == (first.host, first.key)]
    held = own[-1] if own else None
    holders = [run["id"] for run in state["running"] if run["host"] == first.host and set(run["devices"]) & set(ids)]
    if not holders and first.host == HOST and any(map(is_locked, devices)):
        holders = ["another hcqfuzz"]
    holders = holders or [f"process {pid}" for pid in fleet.foreign_users(first)]
    rates: dict[str, Any] = next(
        (each for each in state["devices"] if each["host"] == first.host and each["id"] in ids), {}
    )
    return {
        "id": first.id,
        "host": first.host,
        "also": ids[1:],
        "name": card.name + (f" x {len(devices)}" if first.kind.on_host else ""),
        "pci": card.pci or None,
        "memory": card.memory or None,
        "driver": card.driver or None,
        "holder": ", ".join(holders) or None,
        "health": held["state"] if held else "ok",
        "reason": held and held["reason"],
        "reading": fleet.read(first)._asdict(),
        **{name: rates.get(name) for name in ("runs", "failure_rate", "peer_failure_rate")},
    }
