"""`presk balance`: does a second, slower worker shorten a chain of matrix-vector products?"""

from __future__ import annotations

import math
import re
from dataclasses import asdict

import click

from presk.analysis.lab.balance.layer import (
    GROUPS,
    INPUTS,
    KERNELS,
    KINDS,
    MEETINGS,
    SHAPES,
    WAYS,
    Split,
)
from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import Code, PreskError, counted

# A token is one call into native code, which an interrupt has to wait for.
MAX_LAYERS = 64


def _cores(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"\s*([0-9]{1,9})\s*,\s*([0-9]{1,9})\s*", text)):
        raise click.BadParameter(f"{text!r} is not two cores' numbers, such as 0,1")
    return int(found[1]), int(found[2])


def _share(ctx: click.Context, param: click.Parameter, share: float | None) -> float | None:
    if share is not None and not (math.isfinite(share) and 0 < share < 1):
        raise click.BadParameter(f"{share} is not between 0 and 1")
    return share


@click.command(
    "balance",
    short_help="Divide a chain of products between two unequal workers.",
    context_settings={"show_default": True},
)
@click.option(
    "--workers",
    type=click.Choice([*KINDS, "both"]),
    default="both",
    help="Whether B is a thread, or a process over shared memory.",
)
@click.option("--cores", metavar="A,B", callback=_cores, help="The cores to pin the workers to.")
@click.option("--weights", type=click.Choice(["int4", "int8"]), default="int4", help="Their type.")
@click.option(
    "--share",
    type=float,
    metavar="F",
    callback=_share,
    help="B's share in the result, in place of the fixed point.",
)
@click.option(
    "--shape",
    type=click.Choice(SHAPES),
    default=Split.shape,
    help="B takes its share of each of these.",
)
@click.option(
    "--meetings",
    type=click.Choice(MEETINGS),
    help="Meetings a layer.  [default: 4, or 1 with --shape layer]",
)
@click.option("--wait", type=click.Choice(WAYS), default=Split.way, help="How the workers meet.")
@click.option(
    "--input",
    "mode",
    type=click.Choice(INPUTS),
    default=Split.input,
    help="B reads A's input, a copy made for each group, or one made beforehand.",
)
@click.option(
    "--kernel",
    type=click.Choice(KERNELS),
    default=Split.kernel,
    help="B's kernel: one lane wide, on 4 rows or 1 at a time, or an instruction set's own.",
)
@click.option(
    "--tokens", type=options.POSITIVE, metavar="N", default=2, help="Tokens in a measurement."
)
@click.option(
    "--layers", type=click.IntRange(1, MAX_LAYERS), metavar="N", default=4, help="Layers a token."
)
@click.option(
    "--pairs",
    type=click.IntRange(2, 100_000),
    metavar="N",
    default=25,
    help="Pairs in the result. No gain is claimed from fewer than 20.",
)
@click.option("--small", is_flag=True, help="Divide the matrices' extents by 16.")
@options.json_option
def command(
    *,
    workers: str,
    cores: tuple[int, int] | None,
    weights: str,
    share: float | None,
    shape: str,
    meetings: int | None,
    wait: str,
    mode: str,
    kernel: str,
    tokens: int,
    layers: int,
    pairs: int,
    small: bool,
    as_json: bool,
) -> None:
    """Divide a chain of quantised matrix-vector products between a worker A and a slower one, B.

    It finds the share at which both end together, predicts the gain, and measures it in pairs.
    Every split must give the bits of A alone, or the exit code is 1. It needs two idle cores.

    \b
      presk balance
      presk balance --workers threads --weights int8 --share 0.12
    """
    from presk.analysis.lab.balance.experiment import Settings, experiment
    from presk.analysis.lab.balance.workers import are_siblings, two_cores
    from presk.cli.reports.balance import print_report
    from presk.language.notation.records import json_line

    cores = two_cores(cores)
    if are_siblings(*cores):
        options.note(
            f"{cores[0]} and {cores[1]} are hardware threads of one core, and will contend"
        )
    settings = Settings(
        kinds=KINDS if workers == "both" else (workers,),
        cores=cores,
        bits=int(weights.removeprefix("int")),
        small=small,
        split=Split(0, shape, meetings or (1 if shape == "layer" else GROUPS), wait, mode, kernel),
        share=share,
        tokens=tokens,
        layers=layers,
        pairs=pairs,
    )
    with progress_bar("Timing the workers") as progress:
        reports = experiment(settings, progress)
    if as_json:
        click.echo(json_line({"settings": asdict(settings), "reports": list(map(asdict, reports))}))
    else:
        click.echo(
            f"A is on core {cores[0]} and B on core {cores[1]}, with {weights} weights. A "
            f"measurement is {counted(tokens, 'token')} of {counted(layers, 'layer')}, and times "
            "are for one token."
        )
    for report in reports:
        if not as_json:
            print_report(report)
        if not report.balance.is_unique:
            options.note(f"warning: with {report.kind}, the fixed point is not unique")
    if faults := [f"{report.kind}: {fault}" for report in reports for fault in report.faults]:
        message = "the gate did not give the outcomes that it must, so the times mean nothing"
        raise PreskError(Code.E7001, message, notes=faults[:8])
