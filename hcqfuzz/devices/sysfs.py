"""Reading Linux's /sys."""

import re
from pathlib import Path

ROOT = Path("/sys")


def read_text(path: Path) -> str:
    """Empty where the driver does not offer the value, or the card no longer answers."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def read_number(path: Path, unit: float = 1) -> float | None:
    text = read_text(path)
    return int(text) * unit if text.isdecimal() else None


def pci_folder(address: str) -> Path:
    return ROOT / "bus/pci/devices" / address


def bridges_above(address: str) -> tuple[str, ...]:
    parents = pci_folder(address).resolve().parent.parts
    return tuple(part for part in parents if re.fullmatch(r"\w{4,}:\w\w:\w\w\.\d", part))
