"""DataFrames as HTML, plain text and CSV, with users' text kept as text."""

from __future__ import annotations

import pandas as pd

from presk.api.display import brief, defused
from presk.api.documents import table
from workbench.documents import FAINT, table_html

SHOWN_ROWS = 60
SHOWN_CHARACTERS = 160


def as_html(df: pd.DataFrame, rows: int | None = SHOWN_ROWS) -> str:
    """A table of at most `rows` rows, followed by a line that says what was cut."""
    # pandas shows half of the rows from each end, and the rest need no work.
    ends = df if rows is None or len(df) <= 2 * rows else pd.concat([df.head(rows), df.tail(rows)])
    html = ends.map(_shortened).to_html(
        index=_has_labels(df), max_rows=rows, border=0, na_rep="", float_format="{:.6g}".format
    )
    if rows is None or len(df) <= rows:
        return html
    cut = f"{len(df) - rows:,} of {len(df):,} rows are not shown; <code>.df</code> has them all."
    return f'{html}<div style="{FAINT}">{cut}</div>'


def as_summary(df: pd.DataFrame) -> str:
    """A few rows under a picture, with three digits of each number."""
    sides = "".join(">" if pd.api.types.is_numeric_dtype(df[x]) else "<" for x in df)
    rows = df.map(lambda x: "" if pd.isna(x) else brief(x) if isinstance(x, float) else x)
    return table_html(table([str(x) for x in df], rows.to_numpy(), sides))


def as_text(df: pd.DataFrame) -> str:
    return df.to_string(index=_has_labels(df), max_rows=12, max_colwidth=40)


def as_csv(df: pd.DataFrame) -> str:
    """RFC 4180, in which no text cell can be run as a spreadsheet's formula."""
    flat = df.reset_index() if _has_labels(df) else df
    return flat.map(defused).rename(columns=defused).to_csv(index=False, lineterminator="\r\n")


def _has_labels(df: pd.DataFrame) -> bool:
    return any(df.index.names) or not pd.api.types.is_integer_dtype(df.index)


def _shortened(cell: object) -> object:
    if isinstance(cell, str) and len(cell) > SHOWN_CHARACTERS:
        return cell[:SHOWN_CHARACTERS] + "…"
    return cell
