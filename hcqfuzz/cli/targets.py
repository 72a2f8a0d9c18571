"""Finds what a run id, a bug id or a seed stands for."""

from ..store.bugs import example_run, get_bug
from ..store.database import Database
from ..store.runs import Run, get_run, parse_id, run_with_seed


def find_run(db: Database, target: str) -> Run:
    kind, number = parse_id(target)
    if kind == "b":
        return example_run(db, get_bug(db, number))
    return get_run(db, number) if kind == "r" else run_with_seed(db, number)
