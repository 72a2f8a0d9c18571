"""Reads the parts of a log that triage needs, in bounded memory however large it is."""

import codecs
import sys
from collections import deque
from pathlib import Path

from ..errors import UserError

BLOCK_BYTES = 1 << 18
KEPT_BLOCKS = 8  # at each end of the blocks that matter
OVERLAP_BYTES = 64
# Every shape that triage knows holds one of these.
MARKERS = (b"Traceback (", b"Error", b"Fatal Python", b"FAULT_STATUS", b"sq_intr", b"before finalizing", b" fault:",
           b"NVRM:", b"amdgpu", b"Uncorrect", b"Killed", b"egmentation fault", b"core dumped", b"status=", b"exit code",
           b"imeout", b"timed out", b"FAILED")  # fmt: skip


def read_excerpt(path: Path) -> str:
    """The first and last blocks that hold a marker, with their neighbours, and the log's end."""
    first: dict[int, bytes] = {}
    last: deque[tuple[int, bytes]] = deque(maxlen=KEPT_BLOCKS)
    recent: deque[tuple[int, bytes]] = deque([(-1, b"")], maxlen=2)
    wanted_until = -1
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as log:
        for number, block in enumerate(iter(lambda: log.read(BLOCK_BYTES), b"")):
            if number == 0 and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"\x1f\x8b", b"PK\x03")):
                raise UserError(f"{path} is UTF-16 or compressed; save it as UTF-8 text")
            window = recent[-1][1][-OVERLAP_BYTES:] + block
            recent.append((number, block))
            if any(marker in window for marker in MARKERS):
                wanted_until = number + 1
            if number <= wanted_until:
                if len(first) < KEPT_BLOCKS:
                    first.update(recent)
                else:
                    last.extend(entry for entry in recent if entry not in last)
    kept = first | dict(last) | dict(recent)
    parts = (kept[number] if number - 1 in kept else b"\n" + kept[number] for number in sorted(kept))
    return b"".join(parts).decode(errors="replace")
