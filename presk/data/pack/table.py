"""Tables as spreadsheets save them, read as rows of plain decimals.

Nothing that could be read in two ways is guessed: the message names the option that decides it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from presk.data.container import Layout
from presk.data.decimals import fault_in, quoted
from presk.data.files import StrPath
from presk.data.listeners import Note, Progress
from presk.data.pack.cells import OTHER, Mark, decimal, natural
from presk.data.pack.headings import (
    all_columns,
    find_columns,
    find_header,
    header_end,
    some_columns,
)
from presk.data.pack.rows import Row, row_fault
from presk.data.pack.sheet import Record, Sheet, read_sheet
from presk.diag import PreskError

# Cells of these characters need no more than their mark replaced, and `parse_rows` checks them.
_BARE = {mark: re.compile(rf"[0-9eE{mark}+-]*") for mark in OTHER}


@dataclass(frozen=True)
class TableOptions:
    """The decimal mark, the number of lines above the data, and the headings of a sample's values.

    What is `None` is read off the table.
    """

    decimal: Mark | None = None
    skip_rows: int | None = None
    columns: tuple[str, ...] | None = None


def table_rows(
    path: StrPath, layout: Layout, options: TableOptions, note: Note, progress: Progress
) -> list[Row]:
    """The samples of a table, one to a row, below any title and header."""
    width = layout.elements
    is_one_column = options.decimal == "," and width == 1 and options.columns is None
    sheet = read_sheet(path, options.skip_rows or 0, ";" if is_one_column else None)
    records: Callable[[], Iterator[Record]]
    header: Record | None
    if options.columns is not None:
        header, positions = find_columns(sheet, options.columns)
        if len(header.cells) == 1 and options.decimal == ",":
            sheet = replace(sheet, delimiter=";")
        if len(positions) != width:
            message = f"`--columns` names {len(positions)} values, and a sample has {width}"
            raise PreskError(None, message)
        after = header_end(sheet, header, positions, note)
        records = partial(some_columns, sheet, after, len(header.cells), positions)
    else:
        header = find_header(sheet, width, note) if options.skip_rows is None else None
        records = partial(all_columns, sheet, header.line if header else 0, header, width)
    mark = options.decimal or _decimal_mark(records(), sheet)

    rows: list[Row] = []
    for record in records():
        progress(record.line / len(sheet.lines))
        words, is_sample = _words(record, mark, layout, sheet)
        if not is_sample:
            advice = _advice(record, width, header, is_first=not rows)
            raise sheet.fault(record.line, str(row_fault(words, layout)), advice)
        rows.append(Row(record.line, " ".join(words)))
    return rows


def _decimal_mark(records: Iterable[Record], sheet: Sheet) -> Mark:
    """The mark of the first number that can be read in only one way."""
    if sheet.delimiter == "," and not any('"' in line or "." in line for line in sheet.lines):
        return "."
    doubt = None
    for line, cells in records:
        text = "".join(cells)
        if "," not in text and "." not in text:
            continue
        for cell in cells:
            if "," not in cell and "." not in cell:
                continue
            marks = [mark for mark in OTHER if decimal(cell, mark)]
            if len(marks) == 1:
                return marks[0]
            # Between commas or spaces, a point is taken to be a decimal point.
            if marks and ("," in cell or sheet.delimiter not in ", "):
                doubt = doubt or (line, cell)
    if doubt:
        line, cell = doubt
        raise sheet.fault(
            line,
            f"{quoted(cell)} may have a fraction, or a mark between its thousands",
            "say which mark starts a fraction, with `--decimal point` or `--decimal comma`",
        )
    return "."


def _words(record: Record, mark: Mark, layout: Layout, sheet: Sheet) -> tuple[list[str], bool]:
    """A row's cells without grouping, and whether they may be a sample."""
    words, is_sample = record.cells, len(record.cells) == layout.elements
    for column, place in layout.places():
        cells, bound = words[place], column.bound
        text = "".join(cells)
        is_bare = _BARE[mark].fullmatch(text) if bound is None else text.isdigit()
        if not (is_sample and is_bare and all(cells)):
            words[place] = cells = [_word(cell, mark, bound, record, sheet) for cell in cells]
            is_sample = is_sample and not any(fault_in(word, bound) for word in cells)
        elif mark == "," and bound is None:
            words[place] = " ".join(cells).replace(",", ".").split()
    return words, is_sample


def _word(cell: str, mark: Mark, bound: int | None, record: Record, sheet: Sheet) -> str:
    """A cell as `pack` reads it from text. What is no number stays as it is, to be refused."""
    word = decimal(cell, mark)
    if word is None and decimal(cell, OTHER[mark]):
        message = f"{quoted(cell)} does not fit the table's decimal mark, `{mark}`"
        raise sheet.fault(record.line, message)
    return cell if word is None else word if bound is None else natural(word)


def _advice(record: Record, width: int, header: Record | None, *, is_first: bool) -> str | None:
    count = len(record.cells)
    if width == 1 and count == 2:
        return "`--decimal comma` reads decimal commas, and `--columns` picks a column"
    if header and count == len(header.cells) == width + 1 and not header.cells[0]:
        run = f"{header.cells[1]}..{header.cells[-1]}"
        return f"`--columns '{run}'` leaves out the first column, which has no heading"
    if count > width and (header or not is_first):
        return "`--columns A,B,…` picks a sample's values by their headings"
    if is_first and not header:
        return (
            f"if this is a title or a header, `--skip-rows {record.line}` leaves it out, "
            "and `--columns A,B,…` picks values by their headings"
        )
    return None
