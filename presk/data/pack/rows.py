"""Samples as lines of decimal values, in leaf order."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column, Layout
from presk.data.dataset import Block
from presk.data.decimals import MINUS_SIGN, fault_in
from presk.data.elements import first_outside
from presk.data.files import StrPath
from presk.data.foreign import text_bytes
from presk.diag import Code, PreskError
from presk.diag.text import decode

# Values parsed at a time.
_SLICE = 1 << 16
# Over these characters, `float` and `int` accept just the numbers that data may have.
_REAL_CHARACTERS = re.compile(r"[0-9eE.+-]*")
_INDEX_CHARACTERS = re.compile(r"[0-9+]*")
_TABULAR = re.compile(r"[,;]|^[^0-9.+-]")


class Row(NamedTuple):
    """One sample: its line in the file, and its values with white space between them."""

    line: int
    text: str


def read_text_bytes(path: StrPath) -> bytes:
    advice = "`pack` reads text, and by their extension .csv, .tsv, .npy and .npz files"
    return text_bytes(path, "lines of values", Code.E9004, advice)


def text_rows(path: StrPath) -> list[Row]:
    """The lines of a text file that are neither blank nor comments."""
    text = decode(read_text_bytes(path), str(path), code=Code.E9004)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [
        Row(number, line.replace(MINUS_SIGN, "-"))
        for number, line in lines
        if line and not line.startswith("--")
    ]


def rows_at_a_time(layout: Layout) -> int:
    return max(1, _SLICE // max(1, layout.elements))


def parse_rows(rows: Sequence[Row], layout: Layout, name: str) -> Iterator[Block]:
    def advice(line: int) -> str | None:
        if line == rows[0].line and _TABULAR.search(rows[0].text):
            return "a file named .csv or .tsv may have a header, commas and semicolons"
        return None

    step = rows_at_a_time(layout)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        yield parse_block(
            [row.text.split() for row in part], [row.line for row in part], layout, name, advice
        )


def parse_block(
    rows: list[list[str]],
    lines: Iterable[int],
    layout: Layout,
    name: str,
    advice: Callable[[int], str | None],
) -> Block:
    """Rows of words as samples. The first fault is E9004, with its line and that line's advice."""
    try:
        return _block(rows, layout)
    except (ValueError, OverflowError):
        faults = ((line, _fault(words, layout)) for line, words in zip(lines, rows, strict=True))
        line, fault = next((line, fault) for line, fault in faults if fault)
        raise PreskError(Code.E9004, f"{name}:{line}: {fault}", help=advice(line)) from None


def _block(rows: list[list[str]], layout: Layout) -> Block:
    """The quick way. It raises only where `_fault` finds something."""
    if any(len(words) != layout.elements for words in rows):
        raise ValueError
    block = []
    for column, place in layout.places():
        words = list(chain.from_iterable(row[place] for row in rows))
        block.append(_values(words, column).reshape(len(rows), *column.type.extents))
    return block


def _values(words: list[str], column: Column) -> NDArray[Any]:
    values: NDArray[Any]
    if column.bound is None:
        values = np.fromiter(map(float, words), np.float64, len(words))
        is_valid = _REAL_CHARACTERS.fullmatch("".join(words)) and np.isfinite(values).all()
    else:
        values = np.fromiter(map(int, words), np.uint64, len(words))
        is_plain = _INDEX_CHARACTERS.fullmatch("".join(words))
        is_valid = is_plain and first_outside(values, column.bound) is None
    if not is_valid:
        raise ValueError
    return values


def _fault(words: Sequence[str], layout: Layout) -> str | None:
    """The first reason why these words are not a sample."""
    for column, place in layout.places():
        for position, word in enumerate(words[place], place.start + 1):
            if fault := fault_in(word, column.bound):
                return f"{fault} (value {position}, of {column})"
    if len(words) != layout.elements:
        amount = "few" if len(words) < layout.elements else "many"
        return f"too {amount} values: the line has {len(words)}, and a sample has {layout.elements}"
    return None
