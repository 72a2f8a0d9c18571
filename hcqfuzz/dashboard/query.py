"""Filters, sorting and paging, read from a URL. The pages and the API share them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException

from ..outputs.wording import show_trigger
from ..store.bugs import LIVE_STATES, Bug, former_names, get_bug, newest_first
from ..store.database import Database
from ..store.listing import RUN_FILTERS, RUN_ORDERS, page_of_runs
from ..store.runs import Run, parse_id
from ..triage.verdict import BUG_VERDICTS

Params = Mapping[str, str]
MOST_PER_PAGE = 1000
BUG_ORDERS: dict[str, Callable[[Bug], Any]] = {
    "new": lambda bug: 0,
    "runs": lambda bug: -bug.count,
    "last": lambda bug: -bug.last_seen,
    "id": lambda bug: bug.number,
    "verdict": lambda bug: BUG_VERDICTS.index(bug.verdict),
}
BUG_FILTERS: dict[str, Callable[[Bug], Collection[str]]] = {
    "verdict": lambda bug: [bug.verdict],
    "state": lambda bug: [bug.state, *["new"] * bug.is_new, *["unresolved"] * (bug.state in LIVE_STATES)],
    "device": lambda bug: bug.devices,
    "host": lambda bug: bug.hosts,
}


@dataclass(frozen=True)
class Page[T]:
    items: Sequence[T]
    number: int
    has_more: bool


def whole(params: Params, name: str, default: int, most: int = 10**9) -> int:
    text = params.get(name) or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise HTTPException(400, f"{name} must be a whole number from 1 to {most}")
    return int(text)


def one_of(params: Params, name: str, choices: Collection[str]) -> str:
    """The first is the default."""
    if (text := params.get(name) or next(iter(choices))) not in choices:
        raise HTTPException(400, f"{name} must be one of {', '.join(choices)}")
    return text


def paged[T](params: Params, usual_size: int, fetch: Callable[[int, int], Sequence[T]]) -> Page[T]:
    """`fetch` gets how many to skip, and how many to give."""
    number, size = whole(params, "page", 1), whole(params, "size", usual_size, MOST_PER_PAGE)
    items = fetch((number - 1) * size, size + 1)
    return Page(items[:size], number, len(items) > size)


def page_of[T](params: Params, usual_size: int, items: Sequence[T]) -> Page[T]:
    return paged(params, usual_size, lambda skip, size: items[skip : skip + size])


def chosen_bugs(params: Params, db: Database, bugs: Sequence[Bug]) -> list[Bug]:
    wanted = params.get("q", "").lower().split()
    former = former_names(db) if wanted else {}
    filters = [(params[name], values_of) for name, values_of in BUG_FILTERS.items() if params.get(name)]

    def fits(bug: Bug) -> bool:
        if not all(value in values_of(bug) for value, values_of in filters):
            return False
        words = f"{bug.id} {bug.verdict} {bug.title} {show_trigger(bug)} {former.get(bug.number, '')}" if wanted else ""
        return all(word in words.lower() for word in wanted)

    return sorted(filter(fits, newest_first(bugs)), key=BUG_ORDERS[one_of(params, "sort", BUG_ORDERS)])


def chosen_runs(params: Params, db: Database, usual_size: int, **fixed: object) -> Page[Run]:
    filters: dict[str, object] = {name: params[name] for name in RUN_FILTERS if params.get(name)}
    if "bug" in filters:
        filters["bug"] = get_bug(db, parse_id(params["bug"])[1]).number
    order = one_of(params, "sort", RUN_ORDERS)
    return paged(params, usual_size, lambda skip, size: page_of_runs(db, filters | fixed, order, skip, size))
