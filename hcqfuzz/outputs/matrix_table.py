"""The matrix as rows of text, for the terminal, Markdown and the dashboard alike."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..text import printable
from ..triage.verdict import TIMES
from ..units import show_size

Record = dict[str, Any]
COMPARISONS = {
    "saved": "saved",
    "noisy": "the machine is too noisy to tell",
    "stale": "much faster, so the baseline is stale",
    "slow": "slower",
    "same": "as before",
}
FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "parameters": ("parameters", "{:,}".format),
    "seconds": ("total", "{:.1f}s".format),
    "compile_seconds": ("compile", "{:.1f}s".format),
    "step_seconds": ("step", lambda seconds: f"{1000 * seconds:.2f}ms"),
    "samples_per_second": ("samples/s", "{:,.1f}".format),
    "samples_per_second_without_eval": ("no eval", "{:,.1f}".format),
    "samples_per_second_compute": ("compute", "{:,.1f}".format),
    "accuracy": ("accuracy", "{:.3f}".format),
}
HEADINGS = ["mode", "precision", "devices", "strategy", "verdict", *(h for h, _ in FIGURES.values()), "memory", "note"]


def note(cell: Record) -> str:
    if not cell["comparison"]:
        return "" if cell["verdict"] == "pass" else str(cell["title"])
    compared = cell["baseline"] and cell["comparison"] != "saved"
    changes = [f"{label} {cell[name] / cell['baseline'][name] - 1:+.0%}" for name, label in TIMES.items() if compared]
    return ", ".join([COMPARISONS[cell["comparison"]], *changes])


def row(cell: Record) -> list[str]:
    figures = ["" if cell[name] is None else show(cell[name]) for name, (_, show) in FIGURES.items()]
    sizes = [show_size(cell[name]) for name in ("peak_memory", "total_memory") if cell["peak_memory"] and cell[name]]
    names = [str(cell[name]) for name in ("mode", "precision", "devices", "strategy")]
    return [*names, f"{cell['verdict']} {cell['bug'] or ''}".strip(), *figures, " of ".join(sizes), note(cell)]


def by_machine(cells: Sequence[Record]) -> list[tuple[dict[str, str], list[Record]]]:
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for cell in cells:
        groups.setdefault(tuple(cell["machine"].items()), []).append(cell)
    return [(dict(machine), own) for machine, own in groups.items()]


def markdown(cells: Sequence[Record]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_<>\[\]|&~!@])", r"\\\1", printable(text))

    lines = []
    for machine, own in by_machine(cells):
        lines += [*(f"- {name}: {escaped(value)}" for name, value in machine.items()), ""]
        lines += [
            f"| {' | '.join(map(escaped, texts))} |" for texts in (HEADINGS, ["---"] * len(HEADINGS), *map(row, own))
        ]
        lines.append("")
    return "\n".join(lines)
