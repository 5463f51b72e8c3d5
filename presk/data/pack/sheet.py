"""The cells of a table's text, whichever separator and encoding it was saved with."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from presk.data.decimals import MINUS_SIGN
from presk.data.files import StrPath
from presk.data.pack.cells import is_number
from presk.data.pack.rows import read_text_bytes
from presk.data.room import require_bytes
from presk.diag import Code, PreskError
from presk.diag.text import decode, encoding_of

OPENING = 200  # The rows that show how a table is laid out.
# A comma may be part of a number and a space may be padding, so they are tried last.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_STATED = re.compile(r'"?sep=([\t !#-~])"?', re.IGNORECASE)
# The space tells a comment from a cell with no value, such as `--` or `#DIV/0!`.
_COMMENT = re.compile(r"\s*(#|--(?!\s*[,;|\t])) ")
_QUOTED = re.compile(r'"([^"]*)"')


@dataclass(frozen=True)
class Sheet:
    name: str
    separator: str
    cells: NDArray[np.object_]  # Stripped strings. A blank line has no row.
    lines: NDArray[np.intp]  # The line on which each row starts.
    widths: NDArray[np.intp]  # The cells of each row, up to the last that holds something.
    is_comment: NDArray[np.bool_]

    def row(self, number: int) -> list[str]:
        return list(self.cells[number, : self.widths[number]])

    def fault(self, row: int, message: str, help: str | None = None) -> PreskError:
        return PreskError(Code.E9004, f"{self.name}:{self.lines[row]}: {message}", help=help)


def read_sheet(path: StrPath, separator: str | None, skipped: int) -> Sheet:
    """The table below some lines."""
    import pandas as pd

    name = str(path)
    lines = _decode(read_text_bytes(path), name).replace(MINUS_SIGN, "-").split("\n")
    if stated := _STATED.fullmatch(lines[0]):
        separator, skipped = separator or stated[1], max(skipped, 1)
    # pandas would end a cell at a NUL.
    lines = [line.replace("\0", "␀") for line in lines[skipped:]] + ["", ""]
    separator = separator or _separator(lines[:OPENING])
    # A row whose quoted cells span lines has the separators of them all.
    width = 1 + max(
        x.count(separator) for x in lines + _QUOTED.sub("", "\n".join(lines)).split("\n")
    )
    require_bytes(16 * width * len(lines), f"the cells of {name}", "pack an .npy file instead")
    try:
        cells = pd.read_csv(
            io.BytesIO("\n".join(lines).encode()), sep=separator, header=None, names=range(width),
            dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        ).to_numpy(copy=True)  # fmt: skip
    except pd.errors.ParserError:
        odd = (number for number, line in enumerate(lines) if line.count('"') % 2)
        raise _stray_quote(name, skipped + next(odd, 0) + 1) from None

    starts, widths, line = np.zeros(len(cells), np.intp), np.zeros(len(cells), np.intp), 0
    for number, row in enumerate(cells):
        starts[number], breaks = line, "".join(row).count("\n")
        # A stray quote would swallow the rows below it without a word.
        source = "\n".join(lines[line : line + breaks + 1]) if breaks else ""
        if breaks and any('"' + x.replace('"', '""') + '"' not in source for x in row if "\n" in x):
            raise _stray_quote(name, skipped + line + 1)
        row[:] = list(map(str.strip, row))
        widths[number] = len(row) - next((i for i, x in enumerate(row[::-1]) if x), len(row))
        line += breaks + 1
    kept = [number for number, at in enumerate(starts) if lines[at].strip(" ")]
    is_comment = np.array([bool(_COMMENT.match(lines[at])) for at in starts[kept]], bool)
    return Sheet(name, separator, cells[kept], starts[kept] + skipped + 1, widths[kept], is_comment)


def _stray_quote(name: str, line: int) -> PreskError:
    return PreskError(Code.E9004, f"{name}:{line}: a quoted cell does not end with its quote")


def _decode(data: bytes, name: str) -> str:
    """Spreadsheets also save in legacy code pages, which all spell numbers alike."""
    try:
        return decode(data, name, code=Code.E9004)
    except PreskError:
        if b"\0" in data or encoding_of(data) != "utf-8":
            raise
        return decode(data.decode("cp1252", "replace").encode(), name)


def _separator(lines: Sequence[str]) -> str:
    """The first that cuts most of the rows with a number, and nearly as many as any other does."""
    text = _QUOTED.sub(lambda cell: "0" if is_number(cell[1]) else "x", "\n".join(lines))
    lines = [line for line in text.split("\n") if not _COMMENT.match(line)] or lines
    cuts = {}
    for separator in _SEPARATORS:
        rows = [line.strip(" ").rstrip(separator).split(separator) for line in lines]
        is_cut = [len(row) > 1 for row in rows if any(is_number(cell.strip()) for cell in row)]
        cuts[separator] = sum(is_cut) if 2 * sum(is_cut) > len(is_cut) else 0
    otherwise = ";" if ";" in text else ","
    return next((x for x in cuts if 2 * cuts[x] > max(cuts.values())), otherwise)
