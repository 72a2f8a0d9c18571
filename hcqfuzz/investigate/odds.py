"""How many clean runs it takes to believe that a failure is not there."""

MOST_RUNS = 100


def miss_chance(hits: int, tries: int, runs: int) -> float:
    """The chance that a failure which showed `hits` times in `tries` hides in all of `runs` more.

    This is (1 - p) ** runs, averaged over every hit rate p that fits the counts. Taking p as
    hits / tries would call three lucky hits in a row a certainty.
    """
    chance = 1.0
    for done in range(runs):
        chance *= (tries - hits + 1 + done) / (tries + 2 + done)
    return chance


def runs_needed(hits: int, tries: int, risk: float) -> int:
    return next((runs for runs in range(1, MOST_RUNS) if miss_chance(hits, tries, runs) <= risk), MOST_RUNS)
