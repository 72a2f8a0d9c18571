"""The declarative layer: a table of knobs, and how a seed turns them."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ..devices.spec import DeviceSpec
from ..errors import UserError

Value = str | int | float | None  # None leaves the setting out, so that its reader's default holds
ALL_PLAIN_SHARE = 0.02


@dataclass(frozen=True)
class Request:
    """All that a plan depends on besides its spec, device kind and seed."""

    scale: str = "small"
    cards: int = 1  # how many the plan may use
    pins: Mapping[str, str] = field(default_factory=dict)
    plain: bool = False
    memory_limit: int | None = None
    card_memory: int = 0  # bytes of the smallest card, if that is known


class Settings(dict[str, str]):
    """What a knob's conditions look at: the values so far, the device and the request."""

    def __init__(self, device: DeviceSpec, request: Request) -> None:
        super().__init__(request.pins)
        self.device, self.scale, self.cards = device, request.scale, request.cards
        self.card_memory = request.card_memory

    def number(self, name: str, default: int = 0) -> int:
        try:
            return int(self.get(name) or default)
        except ValueError:
            raise UserError(f"{name} must be a whole number, not {self[name]!r}") from None


@dataclass(frozen=True)
class Knob:
    name: str
    plain: Value | Callable[[Settings], Value]
    values: Sequence[Value] | Callable[[Settings], Sequence[Value]] = ()
    when: Callable[[Settings], object] = lambda settings: True  # it leaves its plain value only if this holds
    weight: float = 1.0  # how much likelier than others it is to be turned; infinite: drawn afresh in every plan
    # Rough figures, by which the scheduler prefers the cheaper of two plans that are equally new.
    slowdown: float | Mapping[str, float] = 1.0  # of a run when it is turned, or for each value
    rebuilds: float = 1.0  # the share of a run's work that cannot come from the cache when its value changes
    seeded: bool = False  # once it is turned, every seed has kernels of its own

    @property
    def saves_time(self) -> bool:
        return not isinstance(self.slowdown, Mapping) and self.slowdown < 1

    def plain_value(self, settings: Settings) -> str | None:
        value = self.plain(settings) if callable(self.plain) else self.plain
        return None if value is None else str(value)

    def other_values(self, settings: Settings) -> list[str]:
        values = self.values(settings) if callable(self.values) else self.values
        plain = self.plain_value(settings)
        return [str(value) for value in values if str(value) != plain]


class Rule(NamedTuple):
    """What every plan must satisfy."""

    text: str
    holds: Callable[[Settings], object]


def chance(seed: int, name: str) -> float:
    """A number in [0, 1). A hash and not a generator, so that one knob's draw never moves another's."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {name}".encode(), digest_size=6).digest()) / 2**48


class Table:
    def __init__(self, knobs: Sequence[Knob], rules: Sequence[Rule], device: DeviceSpec, request: Request) -> None:
        self.knobs, self.rules, self.device, self.request = knobs, rules, device, request

    def resolve(self, given: Mapping[str, str]) -> tuple[Settings, dict[str, str]]:
        """All settings, and those that are not plain. A plain value may follow from the knobs above it."""
        settings = Settings(self.device, self.request)
        settings.update(given)
        changed = dict(settings)
        unset = [name for name, value in changed.items() if not value]
        for knob in self.knobs:
            plain = knob.plain_value(settings)
            if plain is not None and settings.setdefault(knob.name, plain).lower() == plain.lower():
                changed.pop(knob.name, None)
            if knob.name in unset:  # before the knobs below look at it
                del settings[knob.name]
        return settings, changed

    def broken_rule(self, settings: Settings) -> str | None:
        return next((rule.text for rule in self.rules if not rule.holds(settings)), None)

    def allows(self, changed: Mapping[str, str]) -> bool:
        settings, _ = self.resolve(changed)
        return not self.broken_rule(settings) and all(k.when(settings) for k in self.knobs if k.name in changed)

    def possible_values(self) -> dict[str, list[str]]:
        """The values that the knobs can take in the plain plan, or once one other knob is turned."""

        def offered(changed: Mapping[str, str]) -> list[tuple[str, str]]:
            settings = self.resolve(changed)[0]
            free = [knob for knob in self.knobs if knob.name not in self.request.pins and knob.when(settings)]
            return [
                (knob.name, value) for knob in free if knob.name not in changed for value in knob.other_values(settings)
            ]

        values: dict[str, list[str]] = {}
        first = offered({})
        for name, value in dict.fromkeys(chain(first, *(offered(dict([each])) for each in first))):
            values.setdefault(name, []).append(value)
        return values

    def draw(self, seed: int) -> dict[str, str]:
        """First how many knobs to turn, then which. Mostly a few, so that one bug does not hide the rest."""
        free = [knob for knob in self.knobs if knob.values and knob.name not in self.request.pins]
        changed: dict[str, str] = {}
        settings = self.resolve(changed)[0]

        def turn(knob: Knob) -> bool:
            nonlocal settings
            values = knob.other_values(settings) if knob.when(settings) else []
            for value in sorted(values, key=lambda value: chance(seed, f"{knob.name}={value}")):
                if self.allows(changed | {knob.name: value}):
                    changed[knob.name] = value
                    settings = self.resolve(changed)[0]
                    return True
            return False

        for knob in free:
            if math.isinf(knob.weight) and chance(seed, knob.name) * (len(knob.other_values(settings)) + 1) >= 1:
                turn(knob)
        waiting = [knob for knob in free if math.isfinite(knob.weight)]
        waiting.sort(key=lambda knob: -(chance(seed, knob.name) ** (1 / knob.weight)))
        wildness = chance(seed, "how many")
        for _ in range(0 if wildness < ALL_PLAIN_SHARE else int((len(waiting) + 1) ** wildness**1.5)):
            # From the top each time: a knob that had to wait for another (RING for GPUS) may be free now.
            if not any(knob.name not in changed and turn(knob) for knob in waiting):
                break
        return changed
