"""`hcqfuzz devices`."""

import getpass
from argparse import Namespace
from collections import defaultdict
from typing import Any

from ..devices.backends import select_devices
from ..devices.leases import try_lock
from ..devices.spec import Device
from ..errors import UserError
from ..outputs.wording import percent
from ..store.database import Database
from ..store.holds import HOST, hold, holds, release
from ..store.summary import card_rates, status
from ..units import show_size
from .context import open_catalog
from .output import console, print_json, table, text


def main(args: Namespace) -> int:
    kinds = open_catalog(args).kinds
    if args.action and not args.ids:
        raise UserError(f"devices {args.action} needs a device, like CUDA:0")
    chosen = {device.key: device for device in select_devices(kinds, args.ids)}
    db, notes = Database(args.dir, create=bool(args.action)), console(stderr=args.json)
    for device in chosen.values():
        if args.action == "drain":
            hold(db, device, "drained", f"lent out by {getpass.getuser()}")
            notes.print(text(f"{device.id} gets no new run. It is free once it has no holder below."))
        else:
            was_held = release(db, device, "drained", "quarantined")
            notes.print(text(f"{device.id} is back in use." if was_held else f"{device.id} was in use already."))

    by_card: dict[str, list[Device]] = defaultdict(list)
    for device in (Device(kind, card) for kind in kinds for card in kind.cards()):
        by_card[device.key].append(device)
    running = status(db)["running"]
    cards = [describe(db, devices, running) for devices in by_card.values()]
    if args.json:
        print_json(cards)
        return 0
    rows = [
        [" ".join([c["id"], *c["also"]]), c["name"], c["pci"], c["memory"] and show_size(c["memory"]), c["driver"],
         c["holder"], percent(c["failure_rate"]), percent(c["peer_failure_rate"]),
         c["health"] + (f": {c['reason']}" if c["reason"] else "")]
        for c in cards
    ]  # fmt: skip
    headings = ["device", "name", "pci", "memory", "driver", "holder", "failed", "its peers", "health"]
    console().print(table(headings, rows, wraps=["name", "holder", "health"]))
    return 0


def is_locked(device: Device) -> bool:
    if lock := try_lock(device):
        lock.release()
    return lock is None


def describe(db: Database, devices: list[Device], running: list[dict[str, Any]]) -> dict[str, Any]:
    """`devices` are the ways to one card, or all the cores."""
    first, ids = devices[0], list(dict.fromkeys(device.id for device in devices))
    card, held = first.card, holds(db).get(first.key)
    holders = [run["id"] for run in running if set(run["devices"]) & set(ids)]
    if not holders and any(map(is_locked, devices)):
        holders = ["another hcqfuzz"]
    holders = holders or [f"process {pid}" for pid in first.kind.users(card)]
    rates = next((rates for (host, name), rates in card_rates(db).items() if host == HOST and name in ids), {})
    return {
        "id": first.id,
        "also": ids[1:],
        "name": card.name + (f" x {len(devices)}" if first.kind.on_host else ""),
        "pci": card.pci or None,
        "memory": card.memory or None,
        "driver": card.driver or None,
        "holder": ", ".join(holders) or None,
        "health": held["state"] if held else "ok",
        "reason": held and held["reason"],
        "reading": first.kind.read(card)._asdict(),
        **{name: rates.get(name) for name in ("runs", "failure_rate", "peer_failure_rate")},
    }
