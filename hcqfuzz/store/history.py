"""What the scheduler learns from: recent runs and known triggers. Being in the store, they outlive a daemon."""

import json
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from .database import Database
from .filing import known_triggers

REMEMBERED_RUNS = 1024


class Tried(NamedTuple):
    spec: str
    changed: dict[str, str]
    verdict: str | None
    seconds: float = 0.0
    experimental: Sequence[str] = ()

    @property
    def running(self) -> bool:
        return self.verdict is None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def failed(self) -> bool:
        """Any reason counts, because an unsupported plan wastes time too."""
        return self.verdict not in (None, "pass", "interrupted")


class Trigger(NamedTuple):
    spec: str
    settings: dict[str, str]

    def explains(self, run: Tried) -> bool:
        return self.spec == run.spec and self.settings.items() <= run.changed.items()


class History:
    """What has been tried on one backend at one scale."""

    def __init__(self, db: Database, backend: str, scale: str) -> None:
        self.db, self.backend, self.scale = db, backend, scale
        self.known: deque[Tried] = deque(maxlen=REMEMBERED_RUNS)
        self.newest, self.unfinished = 0, list[int]()

    def runs(self) -> list[Tried]:
        """The finished ones, oldest first."""
        query = """
            SELECT id, spec, seconds, json_extract(plan, '$.changed') AS changed,
                iif(kind = 'cases', 'pass', verdict) AS verdict, -- its settings got it to the end
                coalesce(json_extract(plan, '$.experimental'), '[]') AS experimental
            FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND purpose = 'fuzz'
                AND json_extract(plan, '$.backend') = ? AND json_extract(plan, '$.scale') = ?
        """
        last = self.db.value("SELECT coalesce(max(id), 0) FROM runs")
        unread = self.unfinished + list(range(max(self.newest, last - 8 * REMEMBERED_RUNS) + 1, last + 1))
        self.newest, self.unfinished = last, []
        for row in self.db.execute(query, json.dumps(unread), self.backend, self.scale):
            if row["verdict"] is None:
                self.unfinished.append(row["id"])
            else:
                facts = (row["verdict"], row["seconds"], json.loads(row["experimental"]))
                self.known.append(Tried(row["spec"], json.loads(row["changed"]), *facts))
        return list(self.known)

    def triggers(self) -> list[Trigger]:
        """A failure that needs its own program is no reason to stay away from its settings."""
        return [
            Trigger(each.of.base.split()[0], form)
            for each in known_triggers(self.db)
            if each.of.base.endswith(f" {self.scale} {self.backend}") and not each.needs_program
            for form in [each.trigger] + [each.found_as] * (each.found_as != each.trigger)
            if form is not None
        ]
