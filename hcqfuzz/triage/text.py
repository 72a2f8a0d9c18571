"""Takes a log down to what its program wrote, and a message down to what identifies it."""

import re
from typing import Any

LONGEST_LINE = 1000
# Browsers, chat and mail put other spaces in the place of plain ones.
SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ") | {0x200B: ""}
ESCAPES = re.compile(r"(?:\x1b|\^\[|\u241b)(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\))")
CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
MOMENT = rf"(?:\d{{4}}-\d\d-\d\d[T ]|(?:\w{{3}} )?\w{{3}} +\d\d? )?{CLOCK}(?: \d{{4}}(?!-))?"
PREFIXES = re.compile(
    "^(?:"
    + "|".join(
        [
            r"\ufeff",
            rf"[^\t]{{1,200}}\t[^\t]{{1,200}}\t\ufeff?{MOMENT} ?",  # gh run view --log
            rf"{MOMENT} [\w.-]+ (?:kernel|[\w.@-]+\[\d+\]): ?",  # journalctl, syslog
            rf"\[{MOMENT}\] ?|{MOMENT} ?",  # CI, dmesg -T
            r"\[ *\d+\.\d+\] ",  # dmesg
            r"\d+,\d+,\d+,[^;\s]*;",  # /dev/kmsg
            r"\[rank\d+\]: ?|\(\w+ pid=\d+[^)]{0,40}\) |[\w.-]+-\d+ +\| ",  # launchers, docker compose
            r"##\[error\]|> ",
        ]
    )
    + "){1,4}"
)


def numbered_lines(log: str) -> list[tuple[int, str]]:
    """The lines that are not empty, each with its number in the log."""
    lines = log.translate(SPACES).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # Colour can make a line several times longer than it looks.
    plain = ((n, ESCAPES.sub("", line[: 4 * LONGEST_LINE])[:LONGEST_LINE]) for n, line in enumerate(lines, 1) if line)
    return [(n, text) for n, line in plain if (text := PREFIXES.sub("", line).rstrip())]


GRAPH = re.compile(r"\b(UOp|Tensor|Buffer)\((?:Ops\.\w+, )?")
Masks = list[tuple[str, Any]]
# These would only clutter a title.
CLUTTER: Masks = [
    (r"(?<![\w>])(?:[\w.~+-]*/){2,}[\w.@+-]*", "PATH"),
    (r"\b(?:[Er](?:_\d+)+|(?<= )E)(?:n\d+)?\b", "KERNEL"),  # one without loops is just E
    (r"\b\w{4}:\w\w:\w\w\.\d\b", "CARD"),
    (r"\b(AMD|NV|CUDA|CL|CPU|METAL):\d+", r"\1"),
    (r"\b0x[0-9a-fA-F]+|(?<!\.)\b(?=[a-f]*\d)[0-9a-f]{8,}\b", "ADDRESS"),
    (r"<(UOp|Tensor|buf) .*", r"\1(…)"),
    (r"(\b\w+\((?:Ops\.\w+, )?…\))(?:(?:: \w+)?, \1)+(?:: \w+)?", r"\1, …"),  # a list or dict of graphs
]
VARYING: Masks = [
    *CLUTTER,
    ("ADDRESS", "N"),  # a long number can look like one
    (r"\bdtypes\.\w+", "TYPE"),
    # Numbers go, except an error's code and the width in a type's name.
    (r"((?:Errno|Error|error code|returned|with result|status code|comgr fail) -?\d+"
     r"|\b(?:b?float|u?int|[fi])(?:8|16|32|64)\b)"
     r"|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?",
     lambda match: match[1] or "N"),
    (r"\bN(?:, ?N)*,?(?=[)\]])|(?<=\B\()(?=\))", "N"),  # shapes of any rank
    (GRAPH.pattern + ".*", r"\1(…)"),
]  # fmt: skip


def mask(message: str, masks: Masks = VARYING) -> str:
    """Takes out of a message what would differ between two signatures of one failure."""
    for pattern, replacement in masks:
        message = re.sub(pattern, replacement, message)
    return message


def brief(*lines: str) -> str:
    """The message's first line for a title: as it can be searched for, with any graph in it left out."""
    kept, rest = "", "\n".join(lines)
    while graph := GRAPH.search(rest.partition("\n")[0]):
        kept, rest, depth = f"{kept}{rest[: graph.end()]}…)", rest[graph.end() :], 1
        ends = (at for at, char in enumerate(rest, 1) if (depth := depth + (char == "(") - (char == ")")) == 0)
        rest = rest[next(ends, len(rest)) :]
    return mask(kept + rest.partition("\n")[0], CLUTTER)
