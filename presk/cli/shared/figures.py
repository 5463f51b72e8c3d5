"""The flags that the precision commands share."""

from __future__ import annotations

import click

from presk.cli.shared import options

reference_option = options.choice(
    "--reference",
    ["exact", "f64"],
    "What counts as the true result: the exact reference, or for a large model a run in f64."
    "  [default: the envelope's, or exact]",
)
remat_option = options.remat(None, "the envelope's, or store")
sites_option = options.number("--sites", options.COUNT, "Also list the N sites that matter most.")
# The flags that choose an entry's arguments, under the names that `CalibratedEntry` has.
inputs_options = options.group(
    options.dim_option,
    options.const_option,
    click.option("--weights", metavar="FILE", help="Take the parameters from this file."),
    click.option("--data", metavar="FILE.psk.d", help="Take the last argument from this file."),
    options.number("--samples", options.POSITIVE, "Read only N samples."),
    click.option("--from", "first", type=options.COUNT, metavar="I", help="Start at sample I."),
    options.seed_option,
)


def bits_option(default: int) -> options.Decorator:
    return options.number(
        "--bits", options.BITS, "The exact reference's precision.", default=default
    )
