"""From parsed arguments to the objects that commands work with."""

import os
from argparse import Namespace
from collections.abc import Sequence

from ..devices.backends import find_kind
from ..devices.spec import Device, DeviceSpec
from ..errors import UserError
from ..planning.catalog import Catalog
from ..planning.knobs import Request
from ..planning.plan import Plan, make_plan
from .options import whole_number


def open_catalog(args: Namespace) -> Catalog:
    return Catalog(args.specs, args.tinygrad)


def make_request(args: Namespace, kind: DeviceSpec, cards: int, devices: Sequence[Device] = ()) -> Request:
    """`devices` are the fleet's. Without any of this kind, the cards of this machine give the memory."""
    own = [] if kind.on_host else [device.card for device in devices if device.kind is kind] or kind.cards()
    card_memory = min((card.memory for card in own), default=0)
    pins, plain, memory_limit = (
        dict(getattr(args, "set", [])),
        getattr(args, "plain", False),
        getattr(args, "memory_limit", None),
    )
    if args.scale == "lab" and os.environ.get("BASEDIR"):  # where tinygrad's own scripts take it from
        pins.setdefault("BASEDIR", os.environ["BASEDIR"])
    return Request(args.scale or kind.scale, cards, pins, plain, memory_limit, card_memory)


def named_devices(catalog: Catalog, ids: Sequence[str]) -> tuple[DeviceSpec, int]:
    """The kind, and how many cards. They need not be in this machine, so a plan can be read anywhere."""
    kinds = {find_kind(catalog.kinds, name) for name in ids or ["CPU"]}
    if len(kinds) > 1:
        raise UserError("one plan runs on one kind of device")
    kind = kinds.pop()
    return kind, len(set(ids)) if ids and all(":" in name for name in ids) else max(1, len(kind.cards()))


def parse_seed(text: str, source: str = "--seed") -> int:
    try:
        return whole_number(0)(text)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def plan_from_flags(args: Namespace, catalog: Catalog) -> Plan:
    spec_types = [catalog.spec(name) for name in args.spec]
    if len(spec_types) != 1 or args.seed is None:
        raise UserError(f"{args.command} needs one --spec and a --seed")
    kind, cards = named_devices(catalog, args.device)
    return make_plan(spec_types[0], kind, parse_seed(args.seed), make_request(args, kind, cards))
