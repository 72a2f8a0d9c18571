"""Reads labelled sentence pairs from a table like MRPC's."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..batch import Batch
from .files import lines_of, optional, reading

COLUMNS = (("quality", "label"), ("1string", "sentence1"), ("2string", "sentence2"))
MOST_TITLE_LINES = 10
MOST_BYTES = 256 << 20
LABEL = re.compile(r"[01](\.0+)?")  # pandas writes a column of floats with the point
Rows = Iterator[tuple[int, list[str]]]  # the line on which each starts, and its cells


def plain_rows(lines: Iterator[str], first: int) -> Rows:
    """A row to a line. MRPC's sentences have quotes that close nothing, and a spreadsheet wraps those in more."""

    def unquoted(cell: str) -> str:
        is_wrapped = re.fullmatch(r'"(?:[^"]|"")*+"', cell) and '""' in cell
        return cell[1:-1].replace('""', '"') if is_wrapped else cell

    return ((number, list(map(unquoted, line.split("\t")))) for number, line in enumerate(lines, first))


def csv_rows(lines: Iterator[str], first: int, separator: str) -> Rows:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = first

    def holds_label(text: str) -> bool:
        spans_rows = "\n" in text and text.count(separator) >= len(COLUMNS) - 1
        return spans_rows and any(LABEL.fullmatch(part.strip()) for part in re.split(f"[{separator}\n]", text))

    try:
        for cells in reader:
            # Two stray quotes make valid CSV of the rows between them, as one cell with a label inside.
            if any(map(holds_label, cells)):
                raise csv.Error("the quoted text runs on into other rows")
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        advice = 'a sentence with quotes must be wrapped in quotes, with its own written as ""'
        raise ValueError(f"line {number} has a quote that is not closed properly ({error}); {advice}") from None


def find_header(lines: Iterator[str]) -> tuple[int, str, list[int], list[str]]:
    """Gives the header's line number, its separator, the columns of label and sentences, and its cells."""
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
        width, is_plain = len(headings), separator == "\t" and not headings[0].startswith('"')
        for number, cells in plain_rows(lines, header + 1) if is_plain else csv_rows(lines, header + 1, separator):
            if any(cell.strip() for cell in cells):
                if len(cells) <= max(places) or any(cell.strip() for cell in cells[width:]):
                    raise ValueError(f"line {number} has {len(cells)} columns, and the header {width}")
                label, first, second = (cells[place].strip() for place in places)
                if not LABEL.fullmatch(label):
                    raise ValueError(f"line {number} has the label {label[:20]!r}, which is not 0 or 1")
                if not first or not second:
                    raise ValueError(f"line {number} lacks a sentence")
                pairs.append((int(label[0]), first, second))
        if not any(label for label, _, _ in pairs):
            raise ValueError("it has no pair with the label 1")
        return pairs


def encode_pairs(pairs: list[tuple[int, str, str]], tokenizer: Any, length: int) -> Batch:
    tokenizers = optional("tokenizers")
    padding, truncation = (
        tokenizers.Padding(length=length, pad_id=tokenizer.token_to_id("[PAD]")),
        tokenizers.Truncation(length),
    )
    parts = np.zeros((3, len(pairs), length), np.int32)
    for row, (_, first, second) in enumerate(pairs):
        tokens = tokenizer.encode((first, second), padding=padding, truncation=truncation)
        parts[:, row] = tokens.ids, tokens.attention_mask, tokens.type_ids
    unused = np.zeros((len(pairs), 1), np.int32)
    labels = np.array([[label] for label, _, _ in pairs], np.int32)
    return Batch(parts[0], parts[1], parts[2], unused, unused, unused.astype(np.float32), labels)
