"""Chooses the next spec and seed."""

import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..planning.spec import TestSpec

FREE_STRIKES = 3  # set-up errors in a row before a spec has to wait
LONGEST_BACK_OFF_SECONDS = 3600
HOPELESS_STRIKES = 5


@dataclass
class Share:
    spec: type[TestSpec]
    picks: int = 0
    seconds: float = 0.0  # of device time, in finished runs
    running: dict[int, tuple[float, int]] = field(default_factory=dict)  # start and number of cards
    strikes: int = 0
    rests_until: float = 0.0
    ever_ran: bool = False

    def used(self, now: float) -> float:
        spent = self.seconds + sum((now - start) * cards for start, cards in self.running.values())
        return spent / (self.spec.weight or 1.0)


class Picker:
    """The next spec is the one with the least device time for its weight."""

    def __init__(self, specs: Sequence[type[TestSpec]], campaign_seed: int) -> None:
        self.shares = [Share(spec) for spec in specs]
        self.random = random.Random(campaign_seed)  # its own, because specs reseed the global one
        self.lock, self.tokens = threading.Lock(), itertools.count()

    def pick(self, allowed: Sequence[type[TestSpec]]) -> tuple[Share, int] | None:
        with self.lock:
            now = time.monotonic()
            ready = [share for share in self.shares if share.spec in allowed and share.rests_until <= now]
            if not ready:
                return None
            share = min(ready, key=lambda share: (share.picks > 0, share.used(now), -share.spec.weight))
            share.picks += 1
            return share, self.random.randrange(2**31)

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

    def seconds(self) -> float:
        return sum(share.seconds for share in self.shares)

    def hopeless(self) -> bool:
        return all(share.strikes >= HOPELESS_STRIKES and not share.ever_ran for share in self.shares)
