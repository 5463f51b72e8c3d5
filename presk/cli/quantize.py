"""`presk quantize`: what storing parameters as integers costs in accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import report
from presk.cli.shared import figures, options
from presk.cli.shared.columns import print_columns
from presk.cli.shared.figures import sci, with_relative
from presk.cli.shared.progress import progress_bar

if TYPE_CHECKING:
    from presk.analysis.precision.quantization import Quantization

LIST_FLAGS = ("--list", "--entry", "--const", "--dim")


@click.command("quantize")
@options.file_argument
@click.option("--entry", metavar="ENTRY", required=True, help="Its first argument is parameters.")
@click.option(
    "--realize",
    metavar="int8|int4|f64|f32|bf16|@FILE",
    default="f64",
    help="Every matrix as integers, or those that a file's `quant` names.  [default: f64]",
)
@figures.inputs_options
@click.option(
    "--backend",
    type=click.Choice(["interp", "kernel", "native", "llvm"]),
    help="What runs the realization.  [default: the quicker of kernel and native]",
)
@figures.reference_option
@figures.bits_option(128)
@click.option("--list", "only_list", is_flag=True, help="List the parameters, and run nothing.")
def command(
    *, file: str, entry: str, realize: str, reference: Any, only_list: bool, **given: Any
) -> None:
    """Measure the error of integer weights, apart from that of the arithmetic.

    \b
      presk quantize gpt.psk --entry loss --list
      presk quantize gpt.psk --entry loss --realize int8 --weights ckpt/final.psk.d \\
          --data text.psk.d --samples 4 --reference f64
    """
    from presk.api.precision import quantize

    if only_list:
        flags = (flag.opts[0] for flag in options.given_options())
        if unread := [flag for flag in flags if flag not in LIST_FLAGS]:
            options.note(f"--list runs nothing, so it does not read {', '.join(unread)}")
        _print_parameters(file, entry, given["consts"], given["dims"])
        return
    found = quantize(
        file,
        entry,
        realize,
        reference=reference or "exact",
        stages=progress_bar,
        note=options.note,
        **given,
    )
    report(*found.warnings)
    _print_errors(found, realize, given["weights"])


def _print_parameters(file: str, entry: str, consts: dict[str, int], dims: dict[str, int]) -> None:
    from presk.analysis.precision.quantization import parameter_tree
    from presk.language import front
    from presk.running.call.dims import with_given_prefix
    from presk.types import Binding, leaves

    found = with_given_prefix(front.load(file, consts, match_data=False).entry(entry), dims)
    tree = Binding.numbers(dims).type(parameter_tree(found))
    figures.print_report(f"presk quantize: the parameters of `{entry}`", [])
    print_columns([("path", "type"), *((x.path, str(x.type)) for x in leaves(tree))], "<<")


def _print_errors(found: Quantization, realize: str, weights: str | None) -> None:
    size, runner = found.magnitude, figures.BACKEND_NAMES[found.backend]
    expanded = f", with {', '.join(found.expanded)} expanded to f32" * bool(found.expanded)
    rows = [
        ("weights", weights or "initial, which says little about trained ones"),
        ("at rest", f"{found.bytes} bytes against {found.full_bytes} in f64"),
        ("served", f"{found.served_bytes} bytes in memory{expanded}"),
        ("magnitude", sci(size)),
        ("representation", f"{with_relative(found.representation, size)}  the integers alone"),
        ("arithmetic", f"{with_relative(found.arithmetic, size)}  {runner}, on the integers"),
        ("total", f"{with_relative(found.total, size)}  measured against {found.truth}"),
    ]
    name = figures.realization_name(found.realization, realize)
    title = f"presk quantize: `{found.entry}` under {name}"
    figures.print_report(title, [(f"{label:<14}", text) for label, text in rows])
    if found.parameters:
        heading = (
            "parameter",
            "type",
            "over",
            "channels",
            "max s",
            "max |w−ŵ|",
            "max s/2",
            "bytes",
        )
        table = [
            (
                x.path,
                f"int{x.quant.bits}/{x.quant.scheme}",
                *map(str, (x.quant.over, x.channels)),
                *(sci(number, 3) for number in (x.scale, x.error, x.scale / 2)),
                str(x.bytes),
            )
            for x in found.parameters
        ]
        print_columns([heading, *table], "<<>>>>>>")
