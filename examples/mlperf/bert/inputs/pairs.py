"""Reads labelled sentence pairs from a table like MRPC's."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..batch import Batch
from .files import lines_of, reading

COLUMNS = (("quality", "label"), ("1string", "sentence1"), ("2string", "sentence2"))
MOST_TITLE_LINES = 10
MOST_BYTES = 256 << 20


def split(lines: Iterator[str], separator: str, quoted: bool) -> Iterator[list[str]]:
    if separator != "\t" or quoted:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    # MRPC's sentences have quotes that close nothing. A spreadsheet wraps those in more quotes.
    def unquoted(cell: str) -> str:
        is_wrapped = re.fullmatch(r'"(?:[^"]|"")*+"', cell) and '""' in cell
        return cell[1:-1].replace('""', '"') if is_wrapped else cell

    return (list(map(unquoted, line.split("\t"))) for line in lines)


def find_header(lines: Iterator[str]) -> tuple[int, str, list[int], list[str]]:
    """Its line number, its separator, which columns have the label and the sentences, and its cells."""
    for number, line in enumerate(islice(lines, MOST_TITLE_LINES), 1):
        for separator in "\t,;":
            names = [re.sub(r"[\W_]", "", name.lower()) for name in line.split(separator)]
            places = [names.index(name) for choices in COLUMNS for name in choices if name in names]
            if len(places) == len(COLUMNS):
                return number, separator, places, line.split(separator)
    raise ValueError("no header names the columns Quality, #1 String and #2 String, or label, sentence1 and sentence2")


def read_pairs(file: Path) -> list[tuple[int, str, str]]:
    with reading(file):
        if file.stat().st_size > MOST_BYTES:
            raise ValueError("it is over 256M")
        lines, pairs = lines_of(file), []
        header, separator, places, headings = find_header(lines)
        width, quoted = len(headings), headings[0].startswith('"')
        for number, cells in enumerate(split(lines, separator, quoted), header + 1):
            if any(cell.strip() for cell in cells):
                if len(cells) <= max(places) or any(cell.strip() for cell in cells[width:]):
                    raise ValueError(f"line {number} has {len(cells)} columns, and the header {width}")
                label, first, second = (cells[place].strip() for place in places)
                if label not in ("0", "1"):
                    raise ValueError(f"line {number} has the label {label[:20]!r}, which is not 0 or 1")
                if not first or not second:
                    raise ValueError(f"line {number} lacks a sentence")
                pairs.append((int(label), first, second))
        if not any(label for label, _, _ in pairs):
            raise ValueError("it has no pair with the label 1")
        return pairs


def encode_pairs(pairs: list[tuple[int, str, str]], tokenizer: Any, length: int) -> Batch:
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id("[PAD]"))
    parts = np.zeros((3, len(pairs), length), np.int32)
    for row, (_, first, second) in enumerate(pairs):
        tokens = tokenizer.encode(first, second)
        parts[:, row] = tokens.ids, tokens.attention_mask, tokens.type_ids
    unused = np.zeros((len(pairs), 1), np.int32)
    labels = np.array([[label] for label, _, _ in pairs], np.int32)
    return Batch(parts[0], parts[1], parts[2], unused, unused, unused.astype(np.float32), labels)
