"""`presk run`: one call of an entry."""

from __future__ import annotations

from typing import Any

import click

from presk.api.options import MAX_DIGITS
from presk.api.reports.figures import json_line
from presk.cli.shared import options
from presk.cli.shared.announce import announce
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError


@click.command("run")
@options.file_argument
@click.option("--entry", metavar="ENTRY", help="As in `loss`, `GPT.apply` or 'Dense{4, 8}.apply'.")
@options.dim_option
@options.const_option
@options.seed_option
@click.option("--weights", metavar="FILE", help="Take the first argument from this file.")
@click.option("--data", metavar="FILE.psk.d", help="Take the last argument from these samples.")
@options.number("--samples", options.POSITIVE, "Read only N samples.")
@click.option("--from", "first", type=options.COUNT, metavar="I", help="Start at sample I, from 0.")
@options.backend_options
@options.number(
    "--digits", click.IntRange(1, MAX_DIGITS), "Significant digits of each real.", default=12
)
@options.json_option
@click.option("--verbose", is_flag=True, help="Also print the inputs, and all that --opt did.")
@click.option("--result-only", is_flag=True, help="Leave the inputs out of --json and --verbose.")
def command(
    *,
    file: str,
    entry: str | None,
    dims: dict[str, int],
    consts: dict[str, float],
    flags: options.BackendFlags,
    digits: int,
    as_json: bool,
    verbose: bool,
    result_only: bool,
    **sources: Any,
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
    from presk.api.evaluation import evaluate

    program = flags.program(file, consts)
    if entry is None:
        notes = [f"the entries are {', '.join(program.entries) or 'none'}"]
        trains = program.checked.training is not None
        advice = f"`presk train {file}` runs its `training run`" if trains else None
        raise PreskError(None, "--entry must name the function to run", notes=notes, help=advice)
    call = flags.invocation(program, entry, **sources)
    announce([call.pipeline], call.dims, verbose=verbose)
    shows_inputs = (as_json or verbose) and not result_only
    with progress_bar(f"Running {entry}") as progress:
        evaluation = evaluate(call, digits=digits, inputs=shows_inputs, progress=progress)
    click.echo(json_line(evaluation.record, sort_keys=False) if as_json else str(evaluation))
