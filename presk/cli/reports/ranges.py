"""`presk check --range`, apart from the static check, which must not wait for its imports."""

from __future__ import annotations

from typing import Any

import click

from presk.api import load
from presk.api.formats import ranges
from presk.api.reports.figures import json_line
from presk.api.reports.ranges import ranges_record, ranges_text
from presk.cli.main import REFUSED, report
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError

SITES = 10


def check_range(
    file: str,
    format: str,
    consts: dict[str, float],
    *,
    as_json: bool,
    entry: str | None,
    dims: dict[str, int],
    loss_scale: float | None,
    sites: int | None,
    **sources: Any,
) -> None:
    program = load(file, consts, match_data=False)
    report(*program.checked.warnings)
    if entry is None:
        notes = [f"the entries are {', '.join(program.entries) or 'none'}"]
        raise PreskError(None, "--range needs --entry, the function to run", notes=notes)
    if as_json and sites is not None:
        raise PreskError(None, "with --range, --json has every row: leave out --sites")
    call = program.invocation(entry, dims, **sources, backend="kernel")
    with progress_bar(f"Running {entry}") as progress:
        found = ranges(call, format=format, loss_scale=loss_scale, progress=progress)
    if as_json:
        click.echo(json_line(ranges_record(found), sort_keys=False))
    else:
        weights = sources["weights"] or f"the arguments of seed {sources['seed']}"
        text = ranges_text(found, f"{entry} on {weights}", SITES if sites is None else sites)
        click.echo(text, nl=False)
    if found.overflows:
        raise click.exceptions.Exit(REFUSED)
