"""What a command says about a pipeline before it runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from presk.diag.warning import warn

if TYPE_CHECKING:
    from presk.api.evaluation import Pipeline


def announce(
    pipelines: Sequence[Pipeline],
    dims: Mapping[str, int],
    calls: int = 1,
    *,
    verbose: bool = False,
    advice: str = "`--backend native --realize f32` is thousands of times faster",
) -> None:
    """Warn of a slow reference, then report on the first pipeline. Each runs `calls` times."""
    from presk.api.evaluation import reference_seconds, warn_if_slow

    first = pipelines[0]
    if first.options.device.is_exact:
        warn_if_slow(calls * sum(reference_seconds(x, dims) for x in pipelines), advice)
    warn(*first.warnings)
    if first.options.opt:
        _, rewriting = first.rewritten
        click.echo(rewriting.text() if verbose else rewriting.summary(), err=True)
