"""Tables as spreadsheets and pandas save them, read as samples.

Nothing that could be read in two ways is guessed: the message names the option that decides it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Layout
from presk.data.dataset import Block
from presk.data.decimals import listed, quoted
from presk.data.files import StrPath
from presk.data.listeners import Note, Progress
from presk.data.pack.cells import OTHER, Mark, decimal, is_number, natural
from presk.data.pack.headings import find_columns, find_header
from presk.data.pack.rows import parse_block, rows_at_a_time
from presk.data.pack.sheet import OPENING, Sheet, read_sheet
from presk.data.pack.totals import summary_rows
from presk.diag import Code, PreskError
from presk.diag.spelling import option

Rows = NDArray[np.intp]

# What pandas heads its index with, the first time and after it has read the table back.
_NO_HEADING = re.compile(r"(Unnamed: [\d.]+)?")
_BARE_REALS = re.compile(r"[0-9eE.+-]*")


@dataclass(frozen=True)
class TableOptions:
    """What is `None` is read off the table's values, or asked for."""

    separator: str | None = None
    decimal: Mark | None = None
    skip_rows: int | None = None  # The lines above the samples.
    columns: tuple[str, ...] | None = None  # The headings of a sample's values.
    index: Literal["skip", "keep"] | None = None  # A first column that numbers or names the rows.
    totals: Literal["skip", "keep"] | None = None  # Rows that sum up others.
    skip_empty: bool = False  # Whether a row of empty cells among the samples is only a gap.


def table_samples(
    path: StrPath, layout: Layout, options: TableOptions, note: Note, progress: Progress
) -> tuple[int, Iterable[Block]]:
    """The number of a table's samples, and the samples."""
    skipped = options.skip_rows or 0
    sheet = read_sheet(path, options.separator, 0 if options.columns else skipped)
    if options.decimal == sheet.separator == "," and not options.separator and layout.elements == 1:
        whole = read_sheet(path, ";", 0 if options.columns else skipped)
        sheet = sheet if options.columns and sheet.widths[:1].sum() > 1 else whole
    if not (opening := np.flatnonzero((sheet.widths > 0) & ~sheet.is_comment)[:OPENING].tolist()):
        return 0, []
    header, chosen = (
        find_columns(sheet, opening, options.columns) if options.columns else (None, [])
    )
    if options.columns and len(chosen) != layout.elements:
        named = f"{option('columns')} names {len(chosen)} values"
        message = f"{named}, and a sample has {layout.elements}"
        raise PreskError(None, message)
    if options.skip_rows is None:
        header = find_header(sheet, opening, header)
    if header is not None:
        skipped, headings = max(skipped, sheet.lines[header]), quoted(", ".join(sheet.row(header)))
        note(f"{sheet.name}: skipped the header, up to line {skipped}: {headings}")
    if not len(rows := _sample_rows(sheet, skipped, header, options, note)):
        return 0, []
    positions = chosen or _all_columns(sheet, rows, header, layout, options, note)

    mark = options.decimal or _decimal_mark(sheet, rows, positions)
    lines, blocks, step = sheet.lines[rows], [], rows_at_a_time(layout)
    hints = {}
    if header is None or not any(map(is_number, sheet.row(rows[0]))):
        hints[lines[0]] = f"if this row is no sample, {option('skip_rows', lines[0])} leaves it out"
    elif len(positions) > layout.elements:
        hints[lines[0]] = f"{option('columns')} picks a sample's values by their headings"
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        progress(part.start / len(rows))
        words = [_words(sheet, row, positions, mark, layout) for row in rows[part]]
        blocks.append(parse_block(words, lines[part], layout, sheet.name, hints.get))
    labels = np.delete(sheet.cells[rows[[0, -1]]], positions, axis=1).ravel().tolist()
    has_labels = any(cell and not is_number(cell) for cell in labels)
    del sheet  # Its cells take more memory than the samples.

    totals = [] if options.totals == "keep" else summary_rows(blocks, has_labels=has_labels)
    if not totals:
        return len(rows), blocks
    where = listed([str(line) for line in lines[totals]])
    if options.totals is None:
        message = f"{path}:{lines[totals[0]]}: this row may be a sample, or sum up others"
        skip, keep = option("totals", "skip"), option("totals", "keep")
        advice = f"{skip} leaves out the lines {where}, and {keep} keeps them"
        raise PreskError(Code.E9004, message, help=advice)
    note(f"{path}: skipped the totals on the lines {where}")
    leaves = [np.delete(np.concatenate(leaf), totals, axis=0) for leaf in zip(*blocks, strict=True)]
    return len(rows) - len(totals), [leaves]


def _sample_rows(
    sheet: Sheet, skipped: int, header: int | None, options: TableOptions, note: Note
) -> Rows:
    """The rows after a line, without comments and gaps."""
    is_below, is_filled, is_comment = sheet.lines > skipped, sheet.widths > 0, sheet.is_comment
    if options.columns and header is not None:
        # A column that is left out may start with any mark.
        is_marked = is_below & is_comment & (sheet.widths == sheet.widths[header])
        if sheet.separator != " " and is_marked.any():
            if (is_below & is_filled & ~is_comment).any():
                message = "this row may be a comment, or a sample"
                raise sheet.fault(int(is_marked.argmax()), message, "delete it, or its mark")
            is_comment = is_comment & ~is_marked
    rows = np.flatnonzero(is_below & is_filled & ~is_comment)
    if len(empty := np.flatnonzero(is_below & ~is_filled)) and len(rows):
        # pandas writes a row of NaN so, but never below a title or a gap as a spreadsheet has.
        above = sheet.widths[~is_below & ~is_comment]
        is_laid_out = not is_filled[0] or (above < sheet.widths[rows[0]]).any()
        is_padding = empty[0] > rows[-1] and len(empty) > 1
        if not (is_padding or is_laid_out or options.skip_empty):
            message = "this row of empty cells may be a gap, or a sample whose values are missing"
            raise sheet.fault(
                empty[0], message, f"{option('skip_empty', True)} leaves such rows out"
            )
        lines = listed([str(line) for line in sheet.lines[empty]])
        note(f"{sheet.name}: skipped the empty rows on the lines {lines}")
    if options.columns and header is not None:
        width, widths = sheet.widths[header], sheet.widths[rows]
        # Spaces do not show which cell of a short row is the empty one.
        for row in rows[widths != width if sheet.separator == " " else widths > width][:1]:
            raise sheet.fault(row, f"the row has {sheet.widths[row]} cells, and the header {width}")
    return rows


def _all_columns(
    sheet: Sheet, rows: Rows, header: int | None, layout: Layout, options: TableOptions, note: Note
) -> list[int]:
    """Those that the header or the first sample fills, but for an index."""
    is_used = (sheet.cells[[rows[0], rows[0] if header is None else header]] != "").any(0)
    positions, line = np.flatnonzero(is_used).tolist(), sheet.lines[rows[0]]
    if len(positions) < layout.elements <= len(is_used):
        return list(range(len(is_used)))[: max(layout.elements, sheet.widths[rows].max())]
    unused = np.flatnonzero(~is_used)
    for row, column in np.argwhere(sheet.cells[np.ix_(rows, unused)] != "")[:1]:
        cell = quoted(sheet.cells[rows[row], unused[column]])
        message = f"{cell} is in column {unused[column] + 1}, which is empty above"
        raise sheet.fault(rows[row], message)

    headings = [] if header is None else sheet.cells[header, positions].tolist()
    # R leaves the index out of the header, which is then one short.
    is_unnamed = len(headings) > 1 and bool(
        _NO_HEADING.fullmatch(headings[0])
        or (layout.elements > 1 and headings[-2] and not headings[-1])
    )
    numbers = sheet.cells[rows, positions[0]].tolist()
    start = int(numbers[0] == "1")
    # A count may also be a label, or the one feature of a curve.
    is_count = len(positions) > 1 + bool(headings) and not layout.columns[0].bound
    is_count = is_count and len(rows) > 1 + 3 * start
    is_count = is_count and numbers == [str(start + row) for row in range(len(rows))]
    is_spare = len(positions) == layout.elements + 1 and bool(headings and not headings[0])
    if options.index == "skip" or (is_spare and options.index is None):
        note(f"{sheet.name}: skipped the first column as an index, from line {line} on")
        return positions[1:]
    if (is_unnamed or is_count) and options.index is None:
        message = f"the first column {'has no heading' if is_unnamed else 'counts the rows'}"
        skip, keep = option("index", "skip"), option("index", "keep")
        advice = f"{skip} leaves it out, and {keep} makes it a sample's first value"
        raise sheet.fault(rows[0], f"{message}, so it may be an index", advice)
    if layout.elements == 1 and len(positions) == 2:
        commas = option("decimal", "comma")
        advice = f"{commas} reads decimal commas, and {option('columns')} picks a column"
        raise sheet.fault(rows[0], "the row has 2 cells, and a sample has 1 value", advice)
    return positions


def _decimal_mark(sheet: Sheet, rows: Rows, positions: Sequence[int]) -> Mark:
    """The mark of the first number that can be read in only one way."""
    doubt = None
    for row in rows:
        text = "".join(cells := sheet.cells[row, positions])
        for cell in (
            (x for x in cells if "," in x or "." in x) if "," in text or "." in text else ()
        ):
            if len(marks := [mark for mark in OTHER if decimal(cell, mark)]) == 1:
                return marks[0]
            # Between commas or spaces, a point is taken to be a decimal point.
            if marks and ("," in cell or sheet.separator not in ", "):
                doubt = doubt or (row, cell)
    if doubt:
        message = f"{quoted(doubt[1])} may have a fraction, or a mark between its thousands"
        choices = f"{option('decimal', 'point')} or {option('decimal', 'comma')}"
        advice = f"say which mark starts a fraction, with {choices}"
        raise sheet.fault(doubt[0], message, advice)
    return "."


def _words(
    sheet: Sheet, row: int, positions: Sequence[int], mark: Mark, layout: Layout
) -> list[str]:
    """A row as `pack` reads it from text. What is no number stays as it is, to be refused."""
    words: list[str] = sheet.cells[row, positions].tolist()
    for column, place in layout.places():
        text = "".join(words[place])
        is_bare = column.bound is None and mark == "." and _BARE_REALS.fullmatch(text)
        if text.isdigit() or (is_bare and all(word.count(".") < 2 for word in words[place])):
            continue
        for position, cell in enumerate(words[place], place.start):
            if word := decimal(cell, mark):
                words[position] = word if column.bound is None else natural(word)
            elif decimal(cell, OTHER[mark]):
                raise sheet.fault(row, f"{quoted(cell)} does not fit the decimal mark, `{mark}`")
    return words
