"""What a kind of device tells the orchestrator. A new accelerator is one subclass of DeviceSpec."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import NamedTuple

HOST = platform.node()
OLDEST_LLVM = 18  # earlier ones lack AMD instructions that tinygrad writes


@dataclass(frozen=True)
class Card:
    index: int  # as its backend counts
    name: str = ""
    pci: str = ""  # like 0000:41:00.0
    memory: int = 0
    driver: str = ""
    handle: str = ""  # whatever else its DeviceSpec needs to find it
    bridges: tuple[str, ...] = ()  # PCI ports above it, which bus errors name in its place


def only_compiles(target: str) -> bool:
    """tinygrad's NULL device runs no kernel, and gives zeros for whatever is read."""
    return target.upper().startswith("NULL")


def visible(cards: list[Card], variable: str) -> list[Card]:
    """A card that the shell hides is not ours. As for the drivers, the list ends at an entry that names no one card."""
    if variable not in os.environ:
        return cards
    shown: list[Card] = []
    for entry in map(str.strip, os.environ[variable].split(",")):
        named = [
            card
            for card in cards
            if entry == str(card.index) or (entry[:4] == "GPU-" and card.handle.startswith(entry))
        ]
        if len(named) != 1:
            break
        shown += named
    return [card for card in cards if card in shown]


class Reading(NamedTuple):
    memory: float | None = None  # bytes in use
    temperature: float | None = None  # degrees Celsius
    power: float | None = None  # watts
    load: float | None = None  # percent


class Check(NamedTuple):
    """One thing that a machine needs."""

    what: str
    is_met: bool
    remedy: str
    is_needed: bool = True  # or fuzzing only goes better with it


def may_open(*patterns: str) -> bool:
    """Whether there are such device files, and this user may use them all."""
    found = [glob(pattern) for pattern in patterns]
    return all(found) and all(os.access(path, os.R_OK | os.W_OK) for paths in found for path in paths)


class DeviceSpec:
    target = "CPU"  # tinygrad's DEV, with the interface named if it has several
    renderers: Sequence[str] = ()  # besides its default one
    other_targets: Sequence[str] = ()  # further values of DEV that reach the same cards
    needs = ""  # what to install, if it has no cards
    scale = "gpu"  # the default for --scale
    on_host = False  # its cards are this machine's cores
    most_gpus = 4  # that a run on the host can pretend to have
    slowdown = 1  # multiplies time limits
    file: str | None = None  # set when a user's is loaded
    checkout: Path | None = None  # what --tinygrad names

    def name(self) -> str:
        return type(self).__name__

    def alternatives(self) -> list[str]:
        return [*(f"{self.target}:{renderer}" for renderer in self.renderers), *self.other_targets]

    def prepare(self, seed: int) -> None:
        """Draws the device's own settings."""

    def get_exec_state(self) -> Mapping[str, object]:
        return getattr(self, "env", {})

    def cards(self) -> list[Card]:
        """The cards in this machine. Must not open them."""
        return [Card(0)]

    def checks(self) -> list[Check]:
        """What can be told in a moment, without opening a card."""
        return []

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        """Settings under which a run whose DEV is `target` sees just these cards, in this order."""
        interface, plus, rest = target.partition("+")
        return {"DEV": f"{interface}:{','.join(str(card.index) for card in cards)}+{rest}"} if plus else {}

    def read(self, card: Card) -> Reading:
        return Reading()

    def users(self, card: Card) -> list[int]:
        """Ids of the processes that compute on the card."""
        return []


def label(host: str, device: str) -> str:
    """A device's name as --device takes it: with its host, unless that is this machine."""
    return device if host == HOST else f"{host}/{device}"


@dataclass(frozen=True)
class Device:
    """One thing that a run can hold: a card or a core, reached through one backend."""

    kind: DeviceSpec
    card: Card
    host: str = HOST

    @property
    def id(self) -> str:
        # Runs are not tied to their core, so naming it would suggest a difference that is not there.
        return self.kind.name() if self.kind.on_host else f"{self.kind.name()}:{self.card.index}"

    @property
    def label(self) -> str:
        return label(self.host, self.id)

    @property
    def key(self) -> str:
        """The same for every backend that reaches this card."""
        return self.card.pci or self.id

    @property
    def lock_name(self) -> str:
        return f"core-{self.card.index}" if self.kind.on_host else self.key
