"""`presk quantize`: what storing parameters as integers costs in accuracy."""

from __future__ import annotations

from typing import Any

import click

from presk.api.options import SCALED_CHOICES
from presk.cli.main import report
from presk.cli.shared import figures, options
from presk.cli.shared.columns import print_columns
from presk.cli.shared.progress import progress_bar
from presk.diag.text import printable

LIST_FLAGS = ("--list", "--entry", "--const", "--dim")


@click.command("quantize")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="Its first argument is parameters.")
@click.option(
    "--realize",
    metavar=f"int8|int4|{SCALED_CHOICES}|TYPE|@FILE",
    default="f64",
    help="Every matrix in that format, or those that a file's `quant` names.  [default: f64]",
)
@figures.inputs_options
@options.choice(
    "--backend",
    ["interp", "kernel", "native", "llvm"],
    "What runs the realization.  [default: the quicker of kernel and native]",
)
@figures.reference_option
@figures.bits_option(128)
@click.option("--list", "only_list", is_flag=True, help="List the parameters, and run nothing.")
def command(*, file: str, entry: str, realize: str, only_list: bool, **inputs: Any) -> None:
    """Measure the error of integer or scaled weights, apart from that of the arithmetic.

    \b
      presk quantize gpt.psk --entry loss --list
      presk quantize gpt.psk --entry loss --realize int8 --weights ckpt/final.psk.d \\
          --data text.psk.d --samples 4 --reference f64
    """
    from presk.api.precision import parameter_types, quantize
    from presk.api.reports.quantization import quantization_text

    if only_list:
        flags = (flag.opts[0] for flag in options.given_options())
        if unread := [flag for flag in flags if flag not in LIST_FLAGS]:
            options.note(f"--list runs nothing, so it does not read {', '.join(unread)}")
        types = parameter_types(file, entry, inputs["dims"], inputs["consts"])
        click.echo(printable(f"presk quantize: the parameters of `{entry}`"))
        print_columns([("path", "type"), *types.items()], "<<")
        return
    keywords = options.stated(inputs)
    errors = quantize(file, entry, realize, stages=progress_bar, note=options.note, **keywords)
    report(*errors.warnings)
    click.echo(quantization_text(errors, realize, inputs["weights"]), nl=False)
