"""Tables as spreadsheets save them, read as rows of plain decimals.

Nothing that could be read in two ways is guessed: the message names the option that decides it.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from presk.data.container import Layout
from presk.data.decimals import MINUS_SIGN, NOT_FINITE, REAL, quoted
from presk.data.files import StrPath
from presk.data.listeners import Note
from presk.data.pack.rows import Row, read_text_bytes, row_fault
from presk.diag import Code, PreskError
from presk.diag.text import decode

Mark = Literal[".", ","]

# A comma may be part of a number and a space may be padding, so they are tried last.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_ROWS_SAMPLED = 200
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
# The space tells a comment from a cell with no value, such as `--` or `#DIV/0!`.
_COMMENT = re.compile(r"(--|#) ")
_TRUTH = {"false": "0", "true": "1"}
_NO_VALUE = (*NOT_FINITE, "na", "n/a", "#n/a", "null", "none")
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_NUMERIC = re.compile(r"[+-]?[.,]?[0-9][0-9.,'’\s]*(?:[eE][+-]?[0-9]+)?%?")
# A whole part in groups of three digits, and whatever follows it, for each decimal mark.
_GROUPED = {
    mark: re.compile(
        rf"([+-]?[1-9][0-9]{{0,2}}([{other}'’\s])[0-9]{{3}}(?:\2[0-9]{{3}})*)([{mark}][0-9]*)?"
    )
    for mark, other in _OTHER.items()
}


@dataclass(frozen=True)
class TableOptions:
    """The decimal mark, the number of lines above the data, and the headings of a sample's values.

    What is `None` is read off the table.
    """

    decimal: Mark | None = None
    skip_rows: int | None = None
    columns: tuple[str, ...] | None = None


class _Record(NamedTuple):
    line: int
    cells: list[str]


def table_rows(path: StrPath, layout: Layout, options: TableOptions, note: Note) -> list[Row]:
    """The samples of a table, one to a row, below any title and header."""
    name = str(path)
    text = _decode(read_text_bytes(path), name).replace(MINUS_SIGN, "-")
    stated = _STATED_DELIMITER.match(text)
    first = max(options.skip_rows or 0, 1 if stated else 0)
    if stated:
        delimiter = stated[1]
    elif options.decimal == "," and layout.elements == 1:
        delimiter = ";"
    else:
        delimiter = _delimiter(text, first, name)
    records = list(_records(text, first, delimiter, name))
    if options.columns is not None:
        records = _selected(records, options.columns, name)
    else:
        records = [row for row in records if not _COMMENT.match(delimiter.join(row.cells))]
        if options.skip_rows is None:
            records = _below_header(records, name, note)
        records = _without_margin(records, layout.elements)
    mark = options.decimal or _decimal_mark(records, delimiter, name)
    return [_row(record, mark, layout, name) for record in records]


def _decode(data: bytes, name: str) -> str:
    """Spreadsheets also save in legacy code pages, which all spell numbers alike."""
    try:
        return decode(data, name, code=Code.E9004)
    except PreskError:
        if b"\0" in data:
            raise
        return decode(data.decode("cp1252", "replace").encode(), name)


def _records(text: str, first: int, delimiter: str, name: str) -> Iterator[_Record]:
    """The rows after line `first` that hold something, without their empty last cells."""
    lines = islice(io.StringIO(text), min(first, len(text)), None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Record(line, cells)
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise PreskError(Code.E9004, f"{name}:{line}: this is not a table: {error}") from None


def _is_value(cell: str) -> bool:
    word = cell.lower()
    return bool(_NUMERIC.fullmatch(cell)) or word in _TRUTH or word.lstrip("+-") in _NO_VALUE


def _delimiter(text: str, first: int, name: str) -> str:
    """The first delimiter that cuts a row into several cells with a value among them."""
    for delimiter in _DELIMITERS:
        if delimiter in text:
            records = islice(_records(text, first, delimiter, name), _ROWS_SAMPLED)
            rows = [cells for _, cells in records if any(map(_is_value, cells))]
            rows = [cells for cells in rows if not _COMMENT.match(cells[0])] or rows
            if 2 * sum(len(cells) > 1 for cells in rows) > len(rows):
                return delimiter
    return ";" if ";" in text else ","


def _below_header(records: list[_Record], name: str, note: Note) -> list[_Record]:
    """Drop the leading rows that hold no value. A row with one is a sample, or a fault."""
    count = next((i for i, row in enumerate(records) if any(map(_is_value, row.cells))), None)
    if count is None and len(records) > 1:
        return records[1:]
    header, data = records[:count], [] if count is None else records[count:]
    if header:
        line, headings = header[-1]
        note(f"{name}: skipped the header, up to line {line}: {quoted(', '.join(headings))}")
    elif _may_number_columns(data):
        raise PreskError(
            Code.E9004,
            f"{name}:{data[0].line}: this row may be a sample, or the numbers of the columns",
            help=f"`--skip-rows {data[0].line}` leaves it out, and `--skip-rows 0` keeps it",
        )
    return data


def _selected(records: list[_Record], columns: tuple[str, ...], name: str) -> list[_Record]:
    """These columns of the rows below the first one that has all their headings."""
    wanted = set(columns)
    candidates = range(min(len(records), _ROWS_SAMPLED))
    at = max(candidates, key=lambda i: len(wanted.intersection(records[i].cells)), default=0)
    line, headings = records[at] if records else (1, [])
    for column in columns:
        if (count := headings.count(column)) != 1:
            raise PreskError(
                Code.E9004,
                f"{name}:{line}: the header has {count or 'no'} columns named `{column}`",
                notes=[f"its columns are {', '.join(headings)}"],
            )
    positions = [headings.index(column) for column in columns]
    selected = []
    for line, cells in records[at + 1 :]:
        if len(cells) > len(headings):
            raise PreskError(
                Code.E9004,
                f"{name}:{line}: the row has {len(cells)} cells, and the header {len(headings)}",
            )
        selected.append(_Record(line, [cells[i] if i < len(cells) else "" for i in positions]))
    return selected


def _may_number_columns(records: list[_Record]) -> bool:
    """Whether the first row is 0, 1, 2, … above fractions, as pandas heads unnamed columns."""
    if len(records) < 2 or len(first := records[0].cells) < 2:
        return False
    is_count = first == [str(number) for number in range(len(first))]
    return is_count and not any(all(map(str.isdigit, row.cells)) for row in records[1:])


def _without_margin(records: list[_Record], width: int) -> list[_Record]:
    """Drop the empty columns to the left of a table that is too wide with them."""
    margin = min((max(0, len(row.cells) - width) for row in records), default=0)
    if not margin or any(any(row.cells[:margin]) for row in records):
        return records
    return [_Record(line, cells[margin:]) for line, cells in records]


def _plain(cell: str, mark: Mark) -> str | None:
    """A number written with this decimal mark, with a point and no grouping."""
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    elif _OTHER[mark] in cell:
        return None
    cell = cell.replace(mark, ".")
    return cell if REAL.fullmatch(cell) else None


def _decimal_mark(records: list[_Record], delimiter: str, name: str) -> Mark:
    """The mark of the first number that can be read in only one way."""
    doubt = None
    for line, cells in records:
        for cell in cells:
            if "," not in cell and "." not in cell:
                continue
            marks = [mark for mark in _OTHER if _plain(cell, mark)]
            if len(marks) == 1:
                return marks[0]
            # Between commas or spaces, a point is taken to be a decimal point.
            if marks and ("," in cell or delimiter not in ", "):
                doubt = doubt or (line, cell)
    if doubt:
        line, cell = doubt
        raise PreskError(
            Code.E9004,
            f"{name}:{line}: {quoted(cell)} may have a fraction, or a mark between its thousands",
            help="say which mark starts a fraction, with `--decimal point` or `--decimal comma`",
        )
    return "."


def _row(record: _Record, mark: Mark, layout: Layout, name: str) -> Row:
    words = list(record.cells)
    for column, place in layout.places():
        words[place] = [_word(cell, mark, column.bound, record, name) for cell in words[place]]
    text = " ".join(words)
    if len(words) != layout.elements or text.split() != words:
        advice = None
        if layout.elements == 1 and len(words) == 2:
            advice = "`--decimal comma` reads decimal commas, and `--columns` picks a column"
        elif len(words) > layout.elements:
            advice = "`--columns A,B,…` picks a sample's values by their headings"
        raise PreskError(
            Code.E9004, f"{name}:{record.line}: {row_fault(words, layout)}", help=advice
        )
    return Row(record.line, text)


def _word(cell: str, mark: Mark, bound: int | None, record: _Record, name: str) -> str:
    """A cell as `pack` reads it from text. What is no number stays as it is, to be refused."""
    if cell.isdigit():
        return cell
    word = cell if mark == "." and REAL.fullmatch(cell) else _plain(cell, mark)
    if word is None and _plain(cell, _OTHER[mark]):
        raise PreskError(
            Code.E9004,
            f"{name}:{record.line}: {quoted(cell)} does not fit the table's decimal mark, `{mark}`",
        )
    if bound is None:
        return word or cell
    return re.sub(r"\.0*$", "", word) if word else _TRUTH.get(cell.lower(), cell)
