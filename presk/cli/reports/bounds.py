"""`presk check --precision`, apart from the static check, which must not wait for its imports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from presk.api.precision import DEFAULT_MODEL, check, read_envelope
from presk.api.reports.bounds import analysis_record, analysis_text
from presk.api.reports.figures import json_line
from presk.cli.main import REFUSED, report
from presk.cli.shared.options import note
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError


def check_precision(
    file: str,
    path: str,
    consts: Mapping[str, float],
    *,
    as_json: bool,
    realize: str | None,
    model: str | None,
    sites: int | None,
    **flags: Any,
) -> None:
    envelope, realize, model = read_envelope(path), realize or "f64", model or DEFAULT_MODEL
    if not consts.items() <= envelope.constants.items():
        raise PreskError(None, "--precision takes its constants from the envelope, and not --const")
    analysis = check(file, envelope, realize, model, stages=progress_bar, note=note, **flags)
    report(*analysis.warnings)
    if as_json:
        click.echo(json_line(analysis_record(analysis, sites or 0), sort_keys=False))
    else:
        click.echo(analysis_text(analysis, envelope, path, realize, sites or 0), nl=False)
    if analysis.refuted:
        if all(verdict.confidence for verdict in analysis.refuted):
            note("the measured gap is above the probable bound; `--model adjoint` assumes less")
        else:
            note("the measured gap refutes a bound; `presk calibrate` records a new envelope")
        raise click.exceptions.Exit(REFUSED)
