"""Durations and sizes as people write them."""

import re

from .errors import UserError

SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
BYTES = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
NUMBER = r"(\d{1,12}(?:\.\d{1,9})?)"


def parse_duration(text: str) -> float:
    compact = text.lower().replace(" ", "")
    if re.fullmatch(rf"{NUMBER}|({NUMBER}[smhdw])+", compact):
        seconds = sum(float(n) * SECONDS[unit] for n, unit in re.findall(rf"{NUMBER}([smhdw]?)", compact))
        if seconds > 0:
            return seconds
    raise UserError(f"{text!r} is not a duration; write it like 90s, 10m, 1h30m or 2d")


def parse_size(text: str) -> int:
    if (match := re.fullmatch(rf"{NUMBER} ?([KMGT])I?B?", text.strip().upper())) and float(match[1]) > 0:
        return int(float(match[1]) * BYTES[match[2]])
    raise UserError(f"{text!r} is not a size; write it like 500M or 4G")


def show_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * SECONDS[unit]:
            return f"{seconds / SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{seconds:.1f}".removesuffix(".0") + "s"


def show_size(size: float) -> str:
    unit = next((unit for unit in "TGM" if size >= BYTES[unit]), "K")
    return f"{size / BYTES[unit]:.1f}".removesuffix(".0") + unit
