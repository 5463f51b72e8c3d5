"""Which row of a table is its header, and which columns its headings name."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from itertools import pairwise, takewhile

from presk.data.decimals import listed
from presk.data.pack.cells import is_number, may_be_headings
from presk.data.pack.sheet import Sheet
from presk.diag import Code, PreskError
from presk.diag.spelling import option

_RANGE = ".."


def find_header(sheet: Sheet, opening: Sequence[int], header: int | None) -> int | None:
    """The last row of text above the first values, unless `--columns` has found the header."""
    rows = [row for row in opening if header is None or row > header]
    cells = [sheet.row(row) for row in rows]
    width = sheet.widths[rows[len(rows) // 2]] if rows else 0

    def is_text(row: int) -> bool:
        first, *rest = own = sheet.row(row)
        # pandas heads its index with nothing, and unnamed columns with their numbers.
        is_pandas = not first and _is_numbered(_naturals(rest)) and all(x[0] for x in cells[1:])
        is_title = len(own) < width and not any(map(is_number, own))
        return is_title or may_be_headings(own) or (is_pandas and row == rows[0] and header is None)

    texts = [*([] if header is None else [header]), *takewhile(is_text, rows)]
    for upper, lower in pairwise(texts):
        is_adjacent = sheet.lines[lower] == sheet.lines[upper] + 1
        if upper == header or (is_adjacent and sheet.widths[upper] == width):
            line = sheet.lines[lower]
            advice = f"if it holds headings or units, {option('skip_rows', line)} leaves it out"
            raise sheet.fault(lower, f"`{sheet.row(lower)[0]}` starts a second row of text", advice)
    below = cells[len(texts) - (header is not None) :]
    headings = sheet.row(texts[-1]) if texts else []
    if len(set(headings)) < width and header is None and _may_number_columns(below):
        line = sheet.lines[row := rows[len(texts)]]
        skip, keep = option("skip_rows", line), option("skip_rows", line - 1)
        advice = f"{skip} leaves it out, and {keep} keeps it"
        raise sheet.fault(row, "this row may be a sample, or the numbers of the columns", advice)
    return texts[-1] if texts else None


def _naturals(cells: Sequence[str]) -> list[int]:
    """Nothing, unless all the cells are spelt as small naturals."""
    are_naturals = all(x.isascii() and x.isdigit() and len(x) < 10 for x in cells)
    return list(map(int, cells)) if are_naturals else []


def _is_numbered(row: Sequence[int]) -> bool:
    """As pandas numbers columns: from 0, and from 0 again for each frame that was joined."""
    return row[:1] == [0] and all(b in (0, a + 1) for a, b in pairwise(row))


def _may_number_columns(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has a pattern of headings, as 0,1,0 and years do, unlike the rest."""
    first, *others = [_naturals(cells) for cells in rows or [[]]]
    whole = [row for row in others if len(row) == len(first)]

    def steps(row: Sequence[int]) -> set[int]:
        return {b - a for a, b in pairwise(row)}

    def counts(row: Sequence[int]) -> bool:
        return len(steps(row)) == 1 and row[0] < row[1]

    if not first or not others:
        return False
    if _is_numbered(first):
        # It is a sample only where it starts an enumeration, as in a truth table or a count.
        is_rising = len(whole) == len(others) > 2 and all(
            a < b for a, b in pairwise([first, *whole])
        )
        return not (is_rising and len(first) > 1 and (not any(first) or all(map(counts, whole))))
    if 2 * sum(map(counts, whole)) > len(others):
        return False
    if whole:
        is_apart = all(x not in column for x, *column in zip(first, *whole, strict=True))
        return counts(first) and (len(first) > 3 or (is_apart and first[0] > 999))
    # Columns that were picked or moved keep their numbers, and pandas gives every real a point.
    columns = zip(first, *rows[1:], strict=False)
    above_reals = {number for number, *cells in columns if all("." in cell for cell in cells)}
    if len(above_reals) > 1 and len(others) > 2:
        return True
    is_rising = min(steps(first), default=0) > 0
    return is_rising and (len(others) > 4 or (counts(first) and (len(first) > 2 or first[0] > 999)))


def find_columns(
    sheet: Sheet, opening: Sequence[int], columns: Sequence[str]
) -> tuple[int, list[int]]:
    """The first row that has all these headings, and their positions. `A..B` is a run of them."""
    wanted = {_spelling(end) for name in columns for end in (name, *name.split(_RANGE))}
    header = max(opening, key=lambda row: len(wanted.intersection(map(_spelling, sheet.row(row)))))
    headings = sheet.row(header)
    places: dict[str, list[int]] = {}
    for position, heading in enumerate(headings):
        places.setdefault(_spelling(heading), []).append(position)

    def place(name: str) -> int:
        alike = places.get(_spelling(name), [])
        alike = [position for position in alike if headings[position] == name] or alike
        if len(alike) != 1:
            where = f"{sheet.name}:{sheet.lines[header]}"
            message = f"{where}: the header has {len(alike) or 'no'} columns named `{name}`"
            raise PreskError(Code.E9004, message, notes=[f"its columns are {listed(headings)}"])
        return alike[0]

    positions: list[int] = []
    for name in columns:
        first, dots, last = name.partition(_RANGE)
        ends = (name, name) if _spelling(name) in places or not dots else (first, last)
        start, end = (place(heading.strip()) for heading in ends)
        step = 1 if start <= end else -1
        positions += range(start, end + step, step)
    return header, positions


def _spelling(heading: str) -> str:
    """Accents, capitals and spaces are typed otherwise than files store them."""
    return " ".join(unicodedata.normalize("NFC", heading).casefold().split())
