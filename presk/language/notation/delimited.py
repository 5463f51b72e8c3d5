"""Users' text in the cells of CSV and TSV files, where a spreadsheet must not run it."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence

from presk.diag.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def defused(cell: object) -> object:
    """A number stays a number, even if it is negative."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def tabbed(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """One line for each row, quoted as in RFC 4180."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter="\t", lineterminator="\n")
    writer.writerows([defused(printable(cell)) for cell in row] for row in (head, *rows))
    return out.getvalue()
