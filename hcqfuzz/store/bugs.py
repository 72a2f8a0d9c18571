"""Bugs: a grouping of failed runs that can be revised, under ids that stay valid."""

from dataclasses import dataclass

from ..errors import UserError
from ..triage.verdict import BUG_VERDICTS, Verdict
from .database import Database
from .runs import Run, select_runs


@dataclass(frozen=True)
class Bug:
    number: int
    signature: str
    verdict: str
    title: str
    state: str
    blame: str | None
    suspect: str | None
    count: int
    devices: dict[str, int]
    first_seen: float
    last_seen: float

    @property
    def id(self) -> str:
        return f"b{self.number}"


def list_bugs(db: Database, condition: str = "1", *values: object) -> list[Bug]:
    bugs = []
    for row in db.execute(f"SELECT * FROM bugs WHERE merged_into IS NULL AND {condition}", *values):
        groups = db.execute(
            "SELECT devices, sum(purpose = 'fuzz'), min(started), max(started) FROM runs WHERE bug = ? GROUP BY 1",
            row["id"],
        )
        devices: dict[str, int] = {}
        for held, count, _, _ in groups:
            devices |= {device: devices.get(device, 0) + count for device in held.split()}
        if groups:
            bugs.append(
                Bug(
                    number=row["id"],
                    count=max(1, sum(group[1] for group in groups)),  # replays of it are not new sightings
                    devices=devices,
                    first_seen=min(group[2] for group in groups),
                    last_seen=max(group[3] for group in groups),
                    **{name: row[name] for name in ("signature", "verdict", "title", "state", "blame", "suspect")},
                )
            )
    return sorted(bugs, key=lambda bug: (BUG_VERDICTS.index(bug.verdict), bug.number))


def get_bug(db: Database, number: int) -> Bug:
    while merged_into := db.value("SELECT merged_into FROM bugs WHERE id = ?", number):
        number = merged_into
    if bugs := list_bugs(db, "id = ?", number):
        return bugs[0]
    raise UserError(f"{db.folder} has no bug b{number}")


def example_run(db: Database, bug: Bug) -> Run:
    """The easiest to look into: one with logs, the fewest unusual settings, then the quickest."""
    runs = select_runs(db, "bug = ? ORDER BY bytes IS NULL, id LIMIT 20", bug.number)
    return min(runs, key=lambda run: (run.folder is None, run.purpose != "fuzz", len(run.plan.changed), run.seconds))


def file_run(db: Database, number: int, found: Verdict) -> bool:
    """Gives a run its verdict, or a new one, and puts it under its bug. True if that bug is new."""
    with db.transaction():
        run = db.execute("SELECT bug, purpose, devices FROM runs WHERE id = ?", number)[0]
        bug, is_new = None, False
        if found.is_bug and run["purpose"] != "health":
            bug = db.value("SELECT id FROM bugs WHERE signature = ? AND merged_into IS NULL", found.signature)
            if is_new := bug is None:
                insert = "INSERT INTO bugs (signature, verdict, title) VALUES (?, ?, ?) RETURNING id"
                bug = db.value(insert, found.signature, found.verdict, found.title)
            suspect = db.value("SELECT suspect FROM bugs WHERE id = ?", bug)
            if suspect and not set(suspect.split()) & set(run["devices"].split()):
                set_blame(db, bug, "software")  # it was only rare
        db.execute(
            "UPDATE runs SET verdict = ?, title = ?, signature = ?, detail = ?, device = ?, bug = ? WHERE id = ?",
            *(found.verdict, found.title, found.signature, found.detail, found.device, bug, number),
        )
        if run["bug"] not in (None, bug) and not db.value("SELECT 1 FROM runs WHERE bug = ?", run["bug"]):
            db.execute("UPDATE bugs SET merged_into = ? WHERE id = ?", bug, run["bug"])
    return is_new


def set_blame(db: Database, bug: int, blame: str, suspect: str | None = None) -> None:
    db.execute("UPDATE bugs SET blame = ?, suspect = ? WHERE id = ?", blame, suspect, bug)
