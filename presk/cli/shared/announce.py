"""What a command says about a pipeline before it runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from presk.cli.main import report
from presk.cli.shared.options import note

if TYPE_CHECKING:
    from presk.running.pipeline import Pipeline

PATIENCE_SECONDS = 60
_UNITS = (("years", 365 * 86_400), ("days", 86_400), ("hours", 3_600), ("minutes", 60))


def announce(
    pipelines: Sequence[Pipeline],
    dims: Mapping[str, int],
    calls: int = 1,
    *,
    verbose: bool = False,
    advice: str = "`--backend native --realize f32` is thousands of times faster",
) -> None:
    """Warn of a slow reference, then report on the first pipeline. Each runs `calls` times."""
    first = pipelines[0]
    if first.options.device.is_exact:
        seconds = calls * sum(_reference_seconds(pipeline, dims) for pipeline in pipelines)
        if seconds > PATIENCE_SECONDS:
            note(f"the exact reference needs about {_duration(seconds)} for this; {advice}")
    report(*first.warnings)
    if first.options.opt:
        _, rewriting = first.rewritten
        click.echo(rewriting.text() if verbose else rewriting.summary(), err=True)


def _reference_seconds(pipeline: Pipeline, dims: Mapping[str, int]) -> float:
    from presk.backends.exact import estimate_seconds

    return estimate_seconds(pipeline.differentiated, pipeline.entry, dims, pipeline.options.bits)


def _duration(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{seconds / length:,.0f} {unit}"
