"""`presk solve`: the cheapest types within an error budget."""

from __future__ import annotations

from typing import Any

import click

from presk.api.options import MAX_SEED, REALS, USUAL
from presk.cli.main import REFUSED
from presk.cli.shared import figures, options
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError

STEP_FLAGS = {"budget", "grain", "remat", "reference", "bits", "profile"}


def _choice(flag: str, words: str, help: str) -> options.Command:
    return click.option(flag, type=click.Choice(words.split("|")), help=help)


@click.command("solve")
@options.file_argument
@click.option("--precision", metavar="ENV.json", required=True, help="From `presk calibrate`.")
@click.option(
    "--budget",
    type=float,
    metavar="E",
    help="The largest gap, relative to the largest output.  [default: the program's, or 1e-3]",
)
@click.option("--step", is_flag=True, help="Solve the training step of `calibrate --step`.")
@_choice("--grain", "function|value", "With --step, what takes a type.  [default: function]")
@click.option("--budget-abs", type=float, metavar="E", help="The largest gap, as it is.")
@click.option("--weights", metavar="FILE", help="Solve on these, not on the envelope's.")
@_choice(
    "--estimate",
    "sum|rss|adjoint",
    "What ranks the choices. `adjoint` spends far more of the budget.  [default: sum]",
)
@_choice("--rounding", "measured|unit", "A value's rounding in the estimate.  [default: measured]")
@click.option(
    "--menu",
    metavar="TYPES",
    help=f"Among {', '.join(REALS)}, int8, int4, int8/pow2 and so on.  "
    f"[default: {','.join(USUAL)}]",
)
@click.option("--quant", is_flag=True, help="Afterwards, turn matrices into integers.")
@_choice("--scheme", "absmax|pow2", "The scales of --quant.  [default: absmax]")
@_choice(
    "--narrow",
    "off|measured|heldout",
    "Then try each narrower type by measurement, and with `heldout` check on other samples."
    "  [default: off]",
)
@click.option(
    "--heldout",
    type=options.POSITIVE,
    metavar="M",
    help="How many samples to hold out.  [default: as many as the envelope's]",
)
@click.option(
    "--margin",
    type=float,
    metavar="K",
    help="`rss`, `adjoint` and --narrow aim at the budget divided by K.  [default: 2.5]",
)
@click.option(
    "--min-gain",
    type=float,
    metavar="G",
    help="Leave in f64 what saves less than this share of the bytes.  [default: 1e-3]",
)
@click.option(
    "--certify", type=options.POSITIVE, metavar="N", help="Try the result on N unused samples."
)
@click.option(
    "--profile", metavar="P.json", help="Minimise the time that this profile predicts, not bytes."
)
@click.option("--no-verify", is_flag=True, help="Give the proposal, and measure nothing.")
@figures.reference_option
@figures.bits_option(128)
@_choice("--sweep", "exact|f64", "Sensitivities only rank, so they are always computed in f64.")
@_choice("--measure", "kernel|native", "What runs each candidate.  [default: the quicker]")
@click.option(
    "--seed",
    type=click.IntRange(0, MAX_SEED),
    metavar="S",
    help="Of the synthesized arguments.  [default: the envelope's]",
)
@figures.remat_option
@click.option(
    "--out", metavar="R.json", help="Write the realization here, for `--realize @R.json`."
)
@figures.sites_option
def command(
    *,
    file: str,
    precision: str,
    step: bool,
    no_verify: bool,
    sweep: str | None,
    out: str | None,
    sites: int | None,
    **flags: Any,
) -> None:
    """Choose a type for each stored value and parameter, and verify the choice by measuring.

    The exit code is 1 if the measured gap ends outside the budget.

    \b
      presk solve attention.psk --precision a.env.json --budget 1e-3 --out fast.json
      presk solve gpt.psk --precision logits.env.json --estimate adjoint --certify 59
      presk solve --step train_gpt.psk --precision step.json --out types.json
    """
    from presk.api.precision import solve, write_realization
    from presk.api.reports.solutions import solution_text

    if step:
        _step(file, precision, out, not no_verify, flags | {"sweep": sweep, "sites": sites})
        return
    if flags["grain"] is not None:
        raise PreskError(None, "--grain belongs to --step")
    keywords = {name: value for name, value in flags.items() if value is not None}
    if sweep == "exact":
        options.note("--sweep exact has no effect: sensitivities only rank, and run in f64")
    is_plain = flags["estimate"] in (None, "sum") and flags["narrow"] in (None, "off")
    if is_plain and "margin" in keywords:
        options.note("--margin has no effect without --narrow, or another --estimate")
    solution = solve(
        file, precision, verify=not no_verify, stages=progress_bar, note=options.note, **keywords
    )
    if out is not None:
        write_realization(solution.realization, out)
    named = {*keywords, *(["sweep"] if sweep else [])}
    click.echo(solution_text(solution, named, sites or 0, out), nl=False)
    if solution.inside is False:
        raise click.exceptions.Exit(REFUSED)


def _step(file: str, envelope: str, out: str | None, verify: bool, flags: dict[str, Any]) -> None:
    from presk.api.precision import write_realization
    from presk.api.reports.steps import step_solution_text
    from presk.api.step_precision import solve_step

    keywords = {name: x for name, x in flags.items() if x is not None and x is not False}
    for flag in click.get_current_context().command.params:
        if flag.name in keywords.keys() - STEP_FLAGS:
            raise PreskError(None, f"{flag.opts[0]} has no effect with --step")
    solution = solve_step(
        file, envelope, verify=verify, stages=progress_bar, note=options.note, **keywords
    )
    if out is not None:
        write_realization(solution.realization, out)
    click.echo(step_solution_text(solution, out), nl=False)
    if solution.inside is False:
        raise click.exceptions.Exit(REFUSED)
