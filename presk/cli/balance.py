"""`presk balance`: does a second, slower worker shorten a chain of matrix-vector products?"""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any

import click

from presk.api.choices import (
    DEVICE_WAYS,
    INPUTS,
    KERNELS,
    KINDS,
    MAX_LAYERS,
    MAX_PAIRS,
    MEETINGS,
    SHAPES,
    WAYS,
    Split,
)
from presk.cli.shared import options
from presk.cli.shared.progress import progress_bar
from presk.diag import Code, PreskError, counted


def _cores(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*,\s*([0-9]{1,9})\s*", text)):
        raise click.BadParameter(f"{text!r} is not two cores' numbers, such as 0,1")
    return int(match[1]), int(match[2])


@click.command(
    "balance",
    short_help="Divide a chain of products between two unequal workers.",
    context_settings={"show_default": True},
)
@options.choice(
    "--workers",
    [*KINDS, "both"],
    "Whether B is a thread, or a process over shared memory.",
    default="both",
)
@click.option(
    "--device",
    metavar="[cpu|cuda|cuda:A,cuda:B]",
    default="cpu",
    help="A's GPU, and B's if it is not the CPU's threads. The defaults are then --wait event, "
    "--tokens 20 and --layers 40.",
)
@click.option("--cores", metavar="A,B", callback=_cores, help="The cores to pin the workers to.")
@options.choice("--weights", ["int4", "int8"], "Their type.", default="int4")
@options.number(
    "--share", float, "B's share in the result, in place of the fixed point.", metavar="F"
)
@options.choice("--shape", SHAPES, "B takes its share of each of these.", default=Split.shape)
@options.choice("--meetings", MEETINGS, "Meetings a layer.  [default: 4, or 1 with --shape layer]")
@options.choice(
    "--wait",
    [*WAYS, *DEVICE_WAYS],
    "How the workers meet. The last three are for a GPU.",
    default=Split.way,
)
@options.choice(
    "--input",
    INPUTS,
    "B reads A's input, a copy made for each group, or one made beforehand.",
    default=Split.input,
)
@options.choice(
    "--kernel",
    KERNELS,
    "B's kernel: one lane wide, on 4 rows or 1 at a time, or an instruction set's own.",
    default=Split.kernel,
)
@click.option(
    "--tokens", type=options.POSITIVE, metavar="N", default=2, help="Tokens in a measurement."
)
@click.option(
    "--layers", type=click.IntRange(1, MAX_LAYERS), metavar="N", default=4, help="Layers a token."
)
@click.option(
    "--pairs",
    type=click.IntRange(2, MAX_PAIRS),
    metavar="N",
    default=25,
    help="Pairs in the result. No gain is claimed from fewer than 20.",
)
@click.option("--small", is_flag=True, help="Divide the matrices' extents by 16.")
@options.json_option
def command(*, as_json: bool, **flags: Any) -> None:
    """Divide a chain of quantised matrix-vector products between a worker A and a slower one, B.

    It finds the share at which both end together, predicts the gain, and measures it in pairs.
    Every split must give the bits of A alone, or the exit code is 1. It needs two idle cores.

    \b
      presk balance
      presk balance --workers threads --weights int8 --share 0.12
    """
    from presk.api.balance import balance
    from presk.api.reports.figures import json_line
    from presk.cli.reports.balance import print_report

    with progress_bar("Timing the workers") as progress:
        given = {name: flags[name] for name in options.given_names() if name in flags}
        experiment = balance(progress=progress, note=options.note, **given)
    if as_json:
        click.echo(json_line(asdict(experiment)))
    else:
        settings = experiment.settings
        places = [f"core {x}" for x in settings.cores or ()]
        places += [*(f"cuda:{x}" for x in settings.gpus), "the CPU's threads"]
        click.echo(
            f"A is on {places[0]} and B on {places[1]}, with "
            f"int{settings.bits} weights. A measurement is {counted(settings.tokens, 'token')} of "
            f"{counted(settings.layers, 'layer')}, and times are for one token."
        )
        for report in experiment.reports:
            print_report(report)
    if experiment.faults:
        message = "the gate did not give the outcomes that it must, so the times mean nothing"
        raise PreskError(Code.E7001, message, notes=experiment.faults[:8])
