"""`presk run`: one call of an entry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import report
from presk.cli.shared import options, values
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError
from presk.language.notation.records import json_line
from presk.running.call.numbers import MAX_DIGITS
from presk.types import Binding

if TYPE_CHECKING:
    from presk.language.front import Checked
    from presk.running.invocation import Invocation


@click.command("run")
@options.file_argument
@click.option("--entry", metavar="ENTRY", help="As in `loss`, `GPT.apply` or 'Dense{4, 8}.apply'.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--weights", metavar="FILE", help="Take the first argument from this file.")
@click.option("--data", metavar="FILE.psk.d", help="Take the last argument from these samples.")
@click.option("--samples", type=options.POSITIVE, metavar="N", help="Read only N samples.")
@click.option("--from", "first", type=options.COUNT, metavar="I", help="Start at sample I, from 0.")
@options.backend_options
@click.option(
    "--digits",
    type=click.IntRange(1, MAX_DIGITS),
    metavar="N",
    default=12,
    help="Significant digits of each real.  [default: 12]",
)
@options.json_option
@click.option("--verbose", is_flag=True, help="Also print the inputs, and all that --opt did.")
@click.option("--result-only", is_flag=True, help="Leave the inputs out of --json and --verbose.")
def command(
    *,
    file: str,
    entry: str | None,
    dims: dict[str, int],
    consts: dict[str, int],
    seed: int,
    weights: str | None,
    data: str | None,
    samples: int | None,
    first: int | None,
    flags: options.BackendFlags,
    digits: int,
    as_json: bool,
    verbose: bool,
    result_only: bool,
) -> None:
    """Evaluate one function, and print its result.

    Arguments that no file gives are made from --seed: normal reals, uniform indices, and each
    module's own initial parameters. Every dimension needs a --dim, and names that are no dimension
    become the leading axes `...`, in order.

    \b
      presk run mlp.psk --entry mse_grad --dim D=4 --dim B=2
      presk run gpt.psk --entry loss --weights ckpt/final.psk.d --data valid.psk.d \\
          --backend native --realize f32
    """
    from presk.data.dataset import Dataset
    from presk.running.invocation import Selection, invocation

    if data is None and (samples is not None or first is not None):
        raise PreskError(None, "--samples and --from choose among the samples of --data")
    chosen = flags.options()
    checked = flags.load(file, consts)
    if entry is None:
        raise _no_entry(checked, file)
    report(*checked.warnings)
    selection = None if data is None else Selection(Dataset(data), first or 0, samples)
    call = invocation(checked, entry, chosen, dims, seed, weights, selection)
    announce([call.pipeline], call.dims, verbose=verbose)
    shows_inputs = (as_json or verbose) and not result_only
    text = {"the text to print": _text_bytes(call, digits, with_inputs=shows_inputs)}
    arguments = call.arguments(options.note, further=text)
    with progress_bar(f"Running {entry}") as progress:
        result = call.pipeline.executable(progress=progress)(arguments, call.dims)
    shown = arguments if shows_inputs else None
    (_print_json if as_json else _print_text)(call, shown, result, digits)


def _text_bytes(call: Invocation, digits: int, *, with_inputs: bool) -> int:
    """Each element becomes a Python number and a string, and is joined and encoded."""
    from presk.core.work import elements

    entry, numbers = call.pipeline.entry, Binding.numbers(call.dims)
    types = [entry.result, *(each.type for each in entry.parameters if with_inputs)]
    figures = min(digits, max(call.pipeline.options.bits, 64))
    return sum(elements(numbers.type(ty)) for ty in types) * (48 + 5 * figures)


def _no_entry(checked: Checked, file: str) -> PreskError:
    from presk.running.train.entries import entry_names

    notes = [f"the entries are {', '.join(entry_names(checked)) or 'none'}"]
    advice = f"`presk train {file}` runs its `training run`" if checked.training else None
    return PreskError(None, "--entry must name the function to run", notes=notes, help=advice)


def _print_text(call: Invocation, arguments: list[Any] | None, result: Any, digits: int) -> None:
    entry, numbers = call.pipeline.entry, Binding.numbers(call.dims)
    for parameter, value in zip(entry.parameters, arguments or (), strict=False):
        ty = numbers.type(parameter.type)
        click.echo(f"{parameter.name} : {ty} = {values.as_text(ty, value, digits)}")
    ty = numbers.type(entry.result)
    click.echo(f"{ty} = {values.as_text(ty, result, digits)}")


def _print_json(call: Invocation, arguments: list[Any] | None, result: Any, digits: int) -> None:
    entry, numbers = call.pipeline.entry, Binding.numbers(call.dims)
    bits = call.pipeline.options.bits
    record: dict[str, Any] = {
        "entry": entry.name,
        "seed": call.seed,
        "bits": bits,
        "dims": call.dims,
    }
    if arguments is not None:
        record["inputs"] = {
            parameter.name: values.as_json(numbers.type(parameter.type), value, digits)
            for parameter, value in zip(entry.parameters, arguments, strict=True)
        }
    record["result"] = values.as_json(numbers.type(entry.result), result, digits)
    click.echo(json_line(record, sort_keys=False))
