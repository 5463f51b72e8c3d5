"""A view whose picture is a table of words, such as a summary or a trace."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from textwrap import wrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api.display import CODE_SPAN
from presk.api.documents import Table
from workbench import style
from workbench.documents import heading, remark, table_html
from workbench.view import View

SHOWN_ROWS = 200
COLUMN_CHARACTERS = 60


class Statements(View):
    """`df` is the table, unless a subclass has more to give."""

    def __init__(self, table: Table, df: pd.DataFrame | None = None, **about: Any) -> None:
        self.table = Table(table.head, table.rows[:SHOWN_ROWS], table.align)
        if len(table.rows) > SHOWN_ROWS:
            about["caption"] += f" Only {SHOWN_ROWS} rows are shown; `.df` has them all."
        super().__init__(as_frame(table) if df is None else df, **about)

    def _lines(self) -> list[str]:
        rows = [
            line
            for row in (self.table.head, *as_frame(self.table).to_numpy())
            for line in zip_longest(*(wrap(x, COLUMN_CHARACTERS) for x in row), fillvalue="")
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        style.write_lines(figure, self._lines())

    def picture_html(self, **state: Any) -> str:
        return table_html(self.table)

    def html(self) -> str:
        return f"{heading(self.title)}{self.picture_html()}{remark(self.caption)}"

    def text(self) -> str:
        return "\n".join([self.title, *self._lines(), self.caption])


def as_frame(table: Table) -> pd.DataFrame:
    rows = [[CODE_SPAN.sub(lambda x: x[2].strip(), cell) for cell in row] for row in table.rows]
    return pd.DataFrame(rows, columns=[name.split()[-1].lower() for name in table.head])
