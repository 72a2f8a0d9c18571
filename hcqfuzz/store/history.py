"""What the scheduler learns from: recent runs and known triggers. Being in the store, they outlive a daemon."""

import json
from collections import deque
from typing import NamedTuple

from .database import Database

REMEMBERED_RUNS = 1024


class Tried(NamedTuple):
    spec: str
    changed: dict[str, str]
    verdict: str | None
    signature: str = ""
    seconds: float = 0.0
    kernels: int = 0  # that it built, which says how far it got whatever the cache held

    @property
    def running(self) -> bool:
        return self.verdict is None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def failed(self) -> bool:
        """For whatever reason: an unsupported plan wastes time too."""
        return self.verdict not in (None, "pass", "interrupted")


class Trigger(NamedTuple):
    spec: str
    settings: dict[str, str]

    def explains(self, run: Tried) -> bool:
        return self.spec == run.spec and self.settings.items() <= run.changed.items()


class History:
    """Of one backend at one scale."""

    def __init__(self, db: Database, backend: str, scale: str) -> None:
        self.db, self.backend, self.scale = db, backend, scale
        self.known: deque[Tried] = deque(maxlen=REMEMBERED_RUNS)
        self.newest, self.unfinished = 0, list[int]()

    def runs(self) -> list[Tried]:
        """The finished ones, oldest first."""
        query = """
            SELECT id, spec, verdict, signature, seconds, json_extract(plan, '$.changed') AS changed,
                coalesce(json_extract(facts, '$.kernels'), 0) AS kernels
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
                facts = (row["verdict"], row["signature"], row["seconds"], row["kernels"])
                self.known.append(Tried(row["spec"], json.loads(row["changed"]), *facts))
        return list(self.known)

    def triggers(self) -> list[Trigger]:
        query = """
            SELECT own.base, own.cause, own.found_as
            FROM bugs AS own LEFT JOIN bugs AS kept ON kept.id = own.merged_into
            WHERE own.cause IS NOT NULL AND coalesce(kept.state, own.state) != 'fixed' AND own.base LIKE ?
        """
        rows = self.db.execute(query, f"% {self.scale} {self.backend}")
        causes = {(row["base"].split()[0], row[column]) for row in rows for column in ("cause", "found_as")}
        return [Trigger(spec, json.loads(cause)) for spec, cause in sorted(causes)]
