"""Shares device time among the specs, by their weights and by what they have lately found."""

import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from ..planning.spec import TestSpec

FREE_STRIKES = 3  # set-up errors in a row before a spec has to wait
LONGEST_BACK_OFF_SECONDS = 3600
HOPELESS_STRIKES = 5
FLOOR = 0.03  # of the time, for a spec whose weight would give it as much
MEMORY_SECONDS = 600  # of its own time, after which a spec's finds count for half
USUAL_YIELD = 1 / 600  # bugs a second. It is added to each spec's own, so that without finds the weights decide
POINTS_PER_BUG = 50  # newly reached points of tinygrad that count as one bug
STREAK_RUNS = 20


@dataclass
class Share:
    spec: type[TestSpec]
    picks: int = 0
    blind_picks: int = 0
    seconds: float = 0.0  # of device time, in finished runs
    owed: float = 0.0  # seconds
    recent_seconds: float = 0.0
    recent_finds: float = 0.0
    running: dict[int, tuple[float, int]] = field(default_factory=dict)  # start and number of cards
    strikes: int = 0
    rests_until: float = 0.0
    ever_ran: bool = False
    has_cases: bool = False  # its runs hold many, which they shrink by themselves
    streak_until: int = 0  # in picks

    @property
    def on_a_streak(self) -> bool:
        return self.picks < self.streak_until

    @property
    def weight(self) -> float:
        return self.spec.weight or 1.0

    @property
    def promise(self) -> float:
        return self.weight * (USUAL_YIELD + self.recent_finds / (self.recent_seconds + MEMORY_SECONDS / 10))

    def ahead(self, now: float) -> float:
        """Its lead counts half of the next run, so that a slow spec waits until it is owed that much."""
        finished = self.picks - len(self.running)
        usual = self.seconds / finished if self.seconds and finished > 0 else self.spec.usual_seconds
        return sum(max(usual, (now - start) * cards) for start, cards in self.running.values()) + usual / 2 - self.owed


class Pick(NamedTuple):
    share: Share
    seed: int
    blind: bool  # the seed is to run as it is


class Picker:
    """The next spec is the one that is least ahead of its portion, once each of the heaviest has run."""

    def __init__(
        self, specs: Sequence[type[TestSpec]], campaign_seed: int, blind_share: float, each_first: bool
    ) -> None:
        self.blind_share, self.each_first = blind_share, each_first
        self.shares = [Share(spec) for spec in specs]
        self.random = random.Random(campaign_seed)  # its own, because specs reseed the global one
        self.lock, self.tokens = threading.Lock(), itertools.count()

    def portions(self) -> dict[type[TestSpec], float]:
        weights, promises = sum(each.weight for each in self.shares), sum(each.promise for each in self.shares)
        parts = {each.spec: max(each.promise / promises, min(FLOOR, each.weight / weights)) for each in self.shares}
        return {spec: part / sum(parts.values()) for spec, part in parts.items()}

    def pick(self, allowed: Sequence[type[TestSpec]]) -> Pick | None:
        with self.lock:
            now, portions = time.monotonic(), self.portions()
            ready = [share for share in self.shares if share.spec in allowed and share.rests_until <= now]
            if not ready:
                return None
            heaviest = max(share.weight for share in ready)
            share = min(
                ready,
                key=lambda each: (
                    each.picks > 0 or not (self.each_first or each.weight == heaviest),
                    each.ahead(now) / portions[each.spec],
                    -each.weight,
                ),
            )
            share.picks += 1
            blind = share.picks * self.blind_share - share.blind_picks >= 1
            share.blind_picks += blind
            return Pick(share, self.random.randrange(2**31), blind)

    @contextmanager
    def charged(self, share: Share, cards: int) -> Iterator[None]:
        with self.lock:
            share.running[token := next(self.tokens)] = time.monotonic(), cards
        try:
            yield
        finally:
            with self.lock:
                seconds = (time.monotonic() - share.running.pop(token)[0]) * cards
                fading = 0.5 ** (seconds / MEMORY_SECONDS)
                share.seconds, share.owed = share.seconds + seconds, share.owed - seconds
                share.recent_seconds = share.recent_seconds * fading + seconds
                share.recent_finds *= fading
                for each, portion in zip(self.shares, self.portions().values(), strict=True):
                    each.owed += portion * seconds

    def note(self, share: Share, set_up_error: bool) -> float:
        """Returns how long the spec now has to wait."""
        with self.lock:
            share.strikes = share.strikes + 1 if set_up_error else 0
            share.ever_ran |= not set_up_error
            extra = share.strikes - FREE_STRIKES
            wait = min(LONGEST_BACK_OFF_SECONDS, 2 ** min(extra, 20)) if extra >= 0 else 0
            share.rests_until = time.monotonic() + wait
            return wait

    def found(self, share: Share, bugs: int, points: int) -> None:
        share.recent_finds += bugs + points / POINTS_PER_BUG
        if bugs:
            share.streak_until = share.picks + STREAK_RUNS

    def seconds(self, of_cases: float) -> float:
        """The time of all specs. That of a spec with many cases counts for the share `of_cases`."""
        return sum(share.seconds * (of_cases if share.has_cases else 1) for share in self.shares)

    def hopeless(self) -> bool:
        return all(share.strikes >= HOPELESS_STRIKES and not share.ever_ran for share in self.shares)
