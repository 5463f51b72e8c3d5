"""Where a table's samples start, and which of its columns hold their values."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

from presk.data.decimals import listed, quoted
from presk.data.listeners import Note
from presk.data.pack.cells import is_number, stands_for_number
from presk.data.pack.sheet import Record, Sheet
from presk.diag import Code, PreskError

_RANGE = ".."
_SUBTOTAL = re.compile(r"(grand |sub-?)total[es]?", re.IGNORECASE)
# These can also name a class of samples, so only the last row is doubted.
_SUMMARY = re.compile(
    r"total[es]?|sum(me|a)?|gesamt|average|mean|mittelwert|moyenne", re.IGNORECASE
)
_SMALL_NATURAL = re.compile(r"[0-9]{1,9}")


def find_header(sheet: Sheet, width: int, note: Note) -> Record | None:
    """The last of the leading rows that hold no value. A row with one is a sample, or a fault."""
    rows = [row for row in sheet.opening() if not sheet.is_comment(row)]
    count = next((i for i, row in enumerate(rows) if _is_sample(row.cells, width)), len(rows[:1]))
    header = rows[count - 1] if count else None
    if _may_number_columns(rows[count:]) and (header is None or len(header.cells) < width):
        line = rows[count].line
        raise sheet.fault(
            line,
            "this row may be a sample, or the numbers of the columns",
            f"`--skip-rows {line}` leaves it out, and `--skip-rows {line - 1}` keeps it",
        )
    if header:
        _report(sheet, header, note)
    return header


def _report(sheet: Sheet, header: Record, note: Note) -> None:
    headings = quoted(", ".join(header.cells))
    note(f"{sheet.name}: skipped the header, up to line {header.line}: {headings}")


def _is_sample(cells: Sequence[str], width: int) -> bool:
    return any(map(is_number, cells)) or (
        len(cells) >= width and all(map(stands_for_number, cells))
    )


def _may_number_columns(rows: Sequence[Record]) -> bool:
    """Whether the first row counts up, as pandas' unnamed columns or years do, unlike the rest."""
    if len(rows) < 2 or not _counts_up(first := rows[0].cells):
        return False
    others = [row.cells for row in rows[1:]]
    from_zero, is_long = first[0] == "0", len(first) > 2
    if not any(all(map(str.isdigit, cells)) for cells in others):
        return from_zero or is_long
    return (len(first) > 3 or (from_zero and is_long)) and not any(map(_counts_up, others))


def _counts_up(cells: Sequence[str]) -> bool:
    if len(cells) < 2 or not all(map(_SMALL_NATURAL.fullmatch, cells)):
        return False
    return all(b == a + 1 for a, b in pairwise(map(int, cells)))


def all_columns(sheet: Sheet, after: int, header: Record | None, width: int) -> Iterator[Record]:
    """The rows after a line, without the empty columns of a table that is too wide with them."""
    blank: list[int] | None = None
    for record in sheet.records(after):
        if sheet.is_comment(record):
            continue
        line, cells = record
        if blank is None:
            headed = {i for i, cell in enumerate(header.cells) if cell} if header else set()
            blank = [i for i, cell in enumerate(cells) if not cell and i not in headed]
            blank = blank if len(cells) - len(blank) == width else []
        for position in reversed(blank):
            if position < len(cells) and (cell := cells.pop(position)):
                raise sheet.fault(
                    line, f"{quoted(cell)} is in column {position + 1}, which is empty above"
                )
        yield record


def find_columns(sheet: Sheet, columns: Sequence[str]) -> tuple[Record, list[int]]:
    """The first row that has all these headings, and their positions. `A..B` is a run of them."""
    wanted = {_spelling(end) for name in columns for end in (name, *name.split(_RANGE))}
    header = max(
        sheet.opening(),
        key=lambda row: len(wanted.intersection(map(_spelling, row.cells))),
        default=Record(1, []),
    )
    places: dict[str, list[int]] = {}
    for position, heading in enumerate(header.cells):
        places.setdefault(_spelling(heading), []).append(position)

    def place(name: str) -> int:
        found = places.get(_spelling(name), [])
        found = [each for each in found if header.cells[each] == name] or found
        if len(found) != 1:
            raise PreskError(
                Code.E9004,
                f"{sheet.name}:{header.line}: the header has {len(found) or 'no'} columns "
                f"named `{name}`",
                notes=[f"its columns are {listed(header.cells)}"] if header.cells else [],
            )
        return found[0]

    positions: list[int] = []
    for name in columns:
        first, dots, last = name.partition(_RANGE)
        if _spelling(name) in places or not dots:
            positions.append(place(name))
        else:
            start, end = place(first.strip()), place(last.strip())
            step = 1 if start <= end else -1
            positions += range(start, end + step, step)
    return header, positions


def _spelling(heading: str) -> str:
    """Accents, capitals and spaces are typed otherwise than files store them."""
    return " ".join(unicodedata.normalize("NFC", heading).casefold().split())


def header_end(sheet: Sheet, header: Record, positions: Sequence[int], note: Note) -> int:
    """The line of a row of units right below the headings, or else their own."""
    below = next(sheet.records(header.line), None)
    if below is None or any(map(is_number, below.cells)):
        return header.line
    if all(stands_for_number(below.cells[i]) for i in positions if i < len(below.cells)):
        return header.line
    _report(sheet, below, note)
    return below.line


def some_columns(
    sheet: Sheet, after: int, width: int, positions: Sequence[int]
) -> Iterator[Record]:
    """These columns of the rows after a line, below a header of `width` cells."""
    last = None
    for record in sheet.records(after):
        line, cells = record
        if len(cells) == 1 and sheet.is_comment(record):
            continue
        # Spaces do not show which cell of a short row is the empty one.
        if len(cells) > width or (len(cells) < width and sheet.delimiter == " "):
            raise sheet.fault(line, f"the row has {len(cells)} cells, and the header {width}")
        if last and sheet.delimiter != " " and sheet.is_comment(record) != sheet.is_comment(last):
            raise sheet.fault(
                (record if sheet.is_comment(record) else last).line,
                "this row may be a comment, or a sample",
                "delete it, or the mark at its start",
            )
        _refuse_summary(sheet, last := record, _SUBTOTAL)
        cells += [""] * (width - len(cells))
        yield Record(line, [cells[position] for position in positions])
    if last:
        _refuse_summary(sheet, last, _SUMMARY)


def _refuse_summary(sheet: Sheet, record: Record, labels: re.Pattern[str]) -> None:
    """Without its label, such a row would pass for a sample."""
    if labels.fullmatch(label := next(filter(None, record.cells)).rstrip(": ")):
        raise sheet.fault(
            record.line,
            f"the row {quoted(label)} may sum up others",
            "delete it, or give it another label if it is a sample",
        )
