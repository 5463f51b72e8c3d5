"""Printing a table."""

from __future__ import annotations

from collections.abc import Sequence

import click

from presk.api.reports.figures import columns


def print_columns(rows: Sequence[Sequence[str]], alignments: str, *, err: bool = False) -> None:
    click.echo(columns(rows, alignments), nl=False, err=err)
