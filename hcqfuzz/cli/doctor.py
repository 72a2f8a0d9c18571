"""`hcqfuzz doctor`."""

import tempfile
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..devices.backends import find_kind, select_devices
from ..devices.spec import Check, Device
from ..execution.toolchain import find_toolchain
from ..hosts.fleet import Fleet
from ..investigate.readiness import lock_check, quick_checks, trials
from ..planning.catalog import Catalog
from ..runner import Runner
from ..store.daemons import registered
from ..store.database import Database
from .context import open_catalog
from .output import console, print_json, table, text
from .session import stopping_on_signals


def main(args: Namespace) -> int:
    catalog, names = open_catalog(args), args.device or ["CPU"]
    absent = [kind for name in names if not (kind := find_kind(catalog.kinds, name)).cards()]
    found = [(k.name(), Check("a device", False, f"it needs {k.needs or 'a card and its driver'}")) for k in absent]
    present = [name for name in names if find_kind(catalog.kinds, name) not in absent]
    found += examine(args, select_devices(catalog.kinds, present))
    found.sort(key=lambda each: each[0])
    is_ready = all(check.is_met or not check.is_needed for _, check in found)
    rows = [(name, check.what, check.is_met, None if check.is_met else check.remedy) for name, check in found]
    if args.json:
        checks = [dict(zip(("device", "check", "ok", "remedy"), row, strict=True)) for row in rows]
        print_json({"ready": is_ready, "checks": checks})
    else:
        shown = [(name, what, text("ok", "green") if ok else text("no", "red"), why) for name, what, ok, why in rows]
        console().print(table(["device", "has", "", "remedy"], shown, wraps=["remedy"]))
        console().print(
            text("Ready." if is_ready else "Not ready.", "bold"), text("" if args.device else others(catalog))
        )
    return int(not is_ready)


def others(catalog: Catalog) -> str:
    return (
        f"With --device it also tests {', '.join(k.name() for k in catalog.kinds if k.cards() and k.name() != 'CPU')}."
    )


def examine(args: Namespace, devices: list[Device]) -> list[tuple[str, Check]]:
    by_id: dict[str, list[Device]] = {}  # a kind on the host has one id, and any of its cores will do
    for device in devices:
        by_id.setdefault(device.id, []).append(device)
    locks = [(name, lock_check(own[0])) for name, own in by_id.items()]
    found = [*quick_checks(devices, args.kernel_log), *locks]
    if not all(check.is_met for _, check in locks):
        return found
    for kind in dict.fromkeys(device.kind for device in devices if not device.kind.on_host):
        if len(cards := [device for device in devices if device.kind is kind]) > 1:
            by_id[kind.name()] = cards
    with (
        tempfile.TemporaryDirectory() as folder,
        stopping_on_signals() as stop,
        registered(db := Database(Path(folder), create=True), "doctor") as daemon,
        ThreadPoolExecutor() as pool,
    ):
        runner = Runner(
            db, daemon, find_toolchain(args.tinygrad), Fleet(devices), kernel_log=args.kernel_log, stop=stop
        )
        for name, checks in zip(by_id, pool.map(lambda own: list(trials(runner, own)), by_id.values()), strict=True):
            found += [(name, check) for check in checks]
        if stop.is_set():
            raise KeyboardInterrupt
    return found
