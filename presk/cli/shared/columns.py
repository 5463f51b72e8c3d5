"""Plain aligned tables, which look the same on a terminal and in a pipe."""

from __future__ import annotations

from collections.abc import Sequence

import click

from presk.diag.text import printable


def print_columns(rows: Sequence[Sequence[str]], alignments: str, *, err: bool = False) -> None:
    """An empty line and then the rows. `alignments` has `<` or `>` for each column."""
    from rich.cells import cell_len

    shown = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    click.echo(err=err)
    for row in shown:
        cells = []
        for cell, width, alignment in zip(row, widths, alignments, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if alignment == "<" else padding + cell)
        click.echo("  ".join(cells).rstrip(), err=err)
