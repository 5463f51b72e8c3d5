"""What the precision commands share: their flags, and the shape of their reports."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from presk.api.options import MAX_BITS, MIN_BITS
from presk.cli.shared import options
from presk.diag import counted
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.analysis.precision.envelope import Envelope
    from presk.lowering.realize.realization import Realization

BACKEND_NAMES = {
    "interp": "the reference interpreter",
    "kernel": "the kernel interpreter",
    "native": "the native backend",
    "llvm": "the llvm backend",
}

reference_option = click.option(
    "--reference",
    type=click.Choice(["exact", "f64"]),
    help="What counts as the true result: the exact reference, or for a large model a run in f64."
    "  [default: the envelope's, or exact]",
)
remat_option = options.remat(None, "the envelope's, or store")
sites_option = click.option(
    "--sites", type=options.COUNT, metavar="N", help="Also list the N sites that matter most."
)


def bits_option(default: int) -> options.Command:
    return click.option(
        "--bits",
        type=click.IntRange(MIN_BITS, MAX_BITS),
        metavar="N",
        default=default,
        help=f"The exact reference's precision.  [default: {default}]",
    )


def inputs_options(command: options.Command) -> options.Command:
    """The flags that choose an entry's arguments, under the names that `Request` has."""
    for option in (
        options.seed_option,
        click.option("--from", "first", type=options.COUNT, metavar="I", help="Start at sample I."),
        click.option("--samples", type=options.POSITIVE, metavar="N", help="Read only N samples."),
        click.option("--data", metavar="FILE.psk.d", help="Take the last argument from this file."),
        click.option("--weights", metavar="FILE", help="Take the parameters from this file."),
        options.const_option,
        options.dim_option,
    ):
        command = option(command)
    return command


def sci(x: float, digits: int = 4) -> str:
    """As in 4.0000e0."""
    if not math.isfinite(x):
        return str(x)
    mantissa, exponent = f"{x:.{digits}e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def with_relative(x: float, magnitude: float) -> str:
    return f"{sci(x)}  ({sci(x / magnitude, 2)} relative)" if magnitude else sci(x)


def print_report(title: str, rows: Iterable[tuple[str, str]]) -> None:
    click.echo(printable(title))
    for label, text in rows:
        click.echo(f"  {label:<11} {printable(text)}")


def realization_name(realization: Realization, given: str) -> str:
    return given if given == realization.default else f"{given} (default {realization.default})"


def envelope_summary(envelope: Envelope) -> str:
    weights = f"weights {envelope.weights}" if envelope.weights else "initial weights"
    sizes = f"{counted(envelope.samples, 'sample')}, {counted(len(envelope.sites), 'site')}"
    return f"over {sizes}, {weights}, {envelope.reference} reference"
