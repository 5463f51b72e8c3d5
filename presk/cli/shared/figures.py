"""The flags that the precision commands share."""

from __future__ import annotations

import click

from presk.api.options import MAX_BITS, MIN_BITS
from presk.cli.shared import options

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
