"""Opens the devices that the flags name: this machine's, or a cluster's."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from importlib import import_module

from ..devices.backends import select_devices
from ..devices.spec import Device
from ..execution.toolchain import Toolchain, find_toolchain
from ..hosts.fleet import Fleet
from ..planning.catalog import Catalog


def open_fleet(
    args: Namespace,
    catalog: Catalog,
    ids: Sequence[str] | None,
    toolchain: Toolchain | None,
    notice: Callable[[str], None],
) -> Fleet:
    """If `ids` is None, the fleet has every device."""
    if address := getattr(args, "ray", None):
        toolchain = toolchain or find_toolchain(args.tinygrad)
        cluster: Fleet = import_module("..hosts.cluster", __package__).Cluster(address, catalog, ids, toolchain, notice)
        return cluster
    if ids is None:
        return Fleet([Device(kind, card) for kind in catalog.kinds for card in kind.cards()])
    return Fleet(select_devices(catalog.kinds, ids))
