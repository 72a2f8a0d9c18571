"""Shares device time among the specs."""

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
# A spec that found a new bug within so many runs may get this far ahead of its share. The others catch up later.
STREAK_RUNS, STREAK_LEAD = 20, 3.0
BLIND_DEBT = 4  # and it may put off so many of its blind picks


@dataclass
class Share:
    spec: type[TestSpec]
    picks: int = 0
    blind_picks: int = 0
    seconds: float = 0.0  # of device time, in finished runs
    running: dict[int, tuple[float, int]] = field(default_factory=dict)  # start and number of cards
    strikes: int = 0
    rests_until: float = 0.0
    ever_ran: bool = False
    streak_until: int = 0  # in picks

    @property
    def on_a_streak(self) -> bool:
        return self.picks < self.streak_until

    def used(self, now: float) -> float:
        """With the run that it would start, so that a slow spec waits until it is owed a whole one."""
        finished = self.picks - len(self.running)
        usual = self.seconds / finished if self.seconds and finished > 0 else self.spec.usual_seconds
        spent = self.seconds + sum(max(usual, (now - start) * cards) for start, cards in self.running.values())
        return (spent + usual) / (self.spec.weight or 1.0) / (STREAK_LEAD if self.on_a_streak else 1)


class Pick(NamedTuple):
    share: Share
    seed: int
    blind: bool  # the seed is to run as it is


class Picker:
    """The next spec is the one with the least device time for its weight."""

    def __init__(
        self, specs: Sequence[type[TestSpec]], campaign_seed: int, blind_share: float, each_first: bool
    ) -> None:
        self.blind_share, self.each_first = blind_share, each_first
        self.shares = [Share(spec) for spec in specs]
        self.random = random.Random(campaign_seed)  # its own, because specs reseed the global one
        self.lock, self.tokens = threading.Lock(), itertools.count()

    def pick(self, allowed: Sequence[type[TestSpec]]) -> Pick | None:
        with self.lock:
            now = time.monotonic()
            ready = [share for share in self.shares if share.spec in allowed and share.rests_until <= now]
            if not ready:
                return None
            share = min(
                ready, key=lambda share: (self.each_first and share.picks > 0, share.used(now), -share.spec.weight)
            )
            share.picks += 1
            owed = share.picks * self.blind_share - share.blind_picks
            blind = self.blind_share == 1 or owed >= (1 + BLIND_DEBT if share.on_a_streak else 1)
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
                share.seconds += (time.monotonic() - share.running.pop(token)[0]) * cards

    def note(self, share: Share, set_up_error: bool) -> float:
        """Returns how long the spec now has to wait."""
        with self.lock:
            share.strikes = share.strikes + 1 if set_up_error else 0
            share.ever_ran |= not set_up_error
            extra = share.strikes - FREE_STRIKES
            wait = min(LONGEST_BACK_OFF_SECONDS, 2 ** min(extra, 20)) if extra >= 0 else 0
            share.rests_until = time.monotonic() + wait
            return wait

    def found_bug(self, share: Share) -> None:
        share.streak_until = share.picks + STREAK_RUNS

    def seconds(self) -> float:
        return sum(share.seconds for share in self.shares)

    def hopeless(self) -> bool:
        return all(share.strikes >= HOPELESS_STRIKES and not share.ever_ran for share in self.shares)
