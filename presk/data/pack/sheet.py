"""The rows and cells of a table's text, whichever delimiter and encoding it was saved with."""

from __future__ import annotations

import _csv
import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from presk.data.decimals import MINUS_SIGN
from presk.data.files import StrPath
from presk.data.pack.cells import is_number
from presk.data.pack.rows import read_text_bytes
from presk.diag import Code, PreskError
from presk.diag.text import decode

# A comma may be part of a number and a space may be padding, so they are tried last.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_STATED_DELIMITER = re.compile(r'"?sep=([^"])"?', re.IGNORECASE)
# The space tells a comment from a cell with no value, such as `--` or `#DIV/0!`.
_COMMENT = re.compile(r"\s*(--|#) ")
_ROWS_SAMPLED = 200


class Record(NamedTuple):
    """The line on which a row starts, and its cells, without the empty ones at its end."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """The table starts after line `first`."""

    name: str
    lines: Sequence[str]
    first: int
    delimiter: str

    def records(self, after: int = 0) -> Iterator[Record]:
        """The rows that hold something and start after a line."""
        start = self.first
        reader = self._reader(start, len(self.lines))
        try:
            for row in reader:
                end = self.first + reader.line_num
                if end > start + 1:
                    # A stray quote would swallow the rows below it without a word.
                    list(self._reader(start, end, strict=True))
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if cells and start >= after:
                    yield Record(start + 1, cells)
                start = end
        except csv.Error as error:
            is_quoted = '"' in self.lines[start]
            cause = "a quoted cell does not end with its quote" if is_quoted else error
            raise self.fault(start + 1, f"this is not a row of a table: {cause}") from None

    def opening(self) -> list[Record]:
        """Enough of the first rows to see how the table is laid out."""
        return list(islice(self.records(), _ROWS_SAMPLED))

    def is_comment(self, record: Record) -> bool:
        is_padded_dash = record.cells[0] == "--" and len(record.cells) > 1 and self.delimiter != " "
        return not is_padded_dash and bool(_COMMENT.match(self.lines[record.line - 1]))

    def fault(self, line: int, message: str, help: str | None = None) -> PreskError:
        return PreskError(Code.E9004, f"{self.name}:{line}: {message}", help=help)

    def _reader(self, start: int, end: int, *, strict: bool = False) -> _csv.Reader:
        lines = (f"{self.lines[number]}\n" for number in range(start, end))
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)


def read_sheet(path: StrPath, skipped: int, delimiter: str | None) -> Sheet:
    """The table below some lines. Its own `sep=` line comes before `delimiter`."""
    name = str(path)
    lines = _decode(read_text_bytes(path), name).replace(MINUS_SIGN, "-").split("\n")
    if stated := _STATED_DELIMITER.fullmatch(lines[0]):
        return Sheet(name, lines, max(skipped, 1), stated[1])
    if delimiter:
        return Sheet(name, lines, skipped, delimiter)
    return _delimited(Sheet(name, lines, skipped, ","))


def _decode(data: bytes, name: str) -> str:
    """Spreadsheets also save in legacy code pages, which all spell numbers alike."""
    if b"\0" in data or data.startswith(codecs.BOM_UTF8):
        return decode(data, name, code=Code.E9004)
    try:
        return decode(data, name)
    except PreskError:
        return decode(data.decode("cp1252", "replace").encode(), name)


def _delimited(sheet: Sheet) -> Sheet:
    """With the first delimiter that cuts most of the rows which any delimiter can cut."""
    present = [each for each in _DELIMITERS if any(each in line for line in sheet.lines)]
    cuts = {each: _rows_cut(replace(sheet, delimiter=each)) for each in present}
    most = max(cuts.values(), default=0)
    otherwise = ";" if ";" in present else ","
    return replace(sheet, delimiter=next((d for d in present if 2 * cuts[d] > most), otherwise))


def _rows_cut(sheet: Sheet) -> int:
    """How many of the first rows with a number have several cells, if most of them do."""
    rows: list[Record] = []
    # A row that breaks here is reported when the table is read.
    with suppress(PreskError):
        opening = islice(sheet.records(), _ROWS_SAMPLED)
        rows.extend(row for row in opening if any(map(is_number, row.cells)))
    rows = [row for row in rows if not sheet.is_comment(row)] or rows
    cut = sum(len(row.cells) > 1 for row in rows)
    return cut if 2 * cut > len(rows) else 0
