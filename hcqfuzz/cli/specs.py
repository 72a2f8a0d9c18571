"""`hcqfuzz specs`."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..devices.spec import DeviceSpec
from ..errors import UserError
from ..execution.toolchain import find_toolchain
from ..planning.knobs import Request, Table
from ..planning.plan import make_plan
from ..planning.spec import KnobSpec, TestSpec
from ..planning.unread import unread_settings
from .context import make_request, named_devices, open_catalog
from .output import console, print_json, table

CHECKED_SEEDS = 150


def main(args: Namespace) -> int:
    catalog = open_catalog(args)
    kind, cards = named_devices(catalog, args.device)
    request = make_request(args, kind, cards)
    names = [catalog.spec(args.name).__name__] if args.name else catalog.default_names if args.check else catalog.specs
    specs = [
        {"name": name, "weight": spec.weight, "about": (spec.__doc__ or "").strip().partition("\n")[0]}
        | {"file": str(catalog.files[name]), "knobs": knobs_of(spec, kind, request)}
        for name in names
        if (spec := catalog.specs[name])
    ]
    if args.check:
        tinygrad = Path(find_toolchain(args.tinygrad).tinygrad)
        for name, entry in zip(names, specs, strict=True):
            plans = [make_plan(catalog.specs[name], kind, 0, request)]
            for seed in range(1, CHECKED_SEEDS):
                with suppress(UserError):
                    plans.append(make_plan(catalog.specs[name], kind, seed, request))
            entry["unread"] = unread_settings(plans, tinygrad, Path.cwd())
    if args.json:
        print_json(specs)
    else:
        print_specs(args, specs)
    return 0


def knobs_of(spec: type[TestSpec], kind: DeviceSpec, request: Request) -> list[dict[str, Any]]:
    if not issubclass(spec, KnobSpec):
        return []
    plain, _ = Table(spec.knobs, spec.rules, kind, request).resolve({})
    return [{"name": k.name, "plain": plain.get(k.name), "values": k.other_values(plain)} for k in spec.knobs]


def print_specs(args: Namespace, specs: list[dict[str, Any]]) -> None:
    if args.check:
        headings, rows = (
            ["spec", "settings that nothing reads"],
            [[s["name"], " ".join(s["unread"]) or "none"] for s in specs],
        )
    elif args.name and specs[0]["knobs"]:
        headings = ["knob", "plain", "other values, where they apply"]
        rows = [[k["name"], k["plain"] or "unset", " ".join(k["values"])] for k in specs[0]["knobs"]]
    else:
        headings = ["spec", "weight", "knobs", "about"]
        rows = [[s["name"], f"{s['weight']:g}", sum(bool(k["values"]) for k in s["knobs"]), s["about"]] for s in specs]
    console().print(table(headings, rows, wraps=headings[-1:]))
