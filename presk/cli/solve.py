"""`presk solve`: the cheapest types within an error budget."""

from __future__ import annotations

from typing import Any

import click

from presk.api.options import LISTED, MAX_SEED, USUAL
from presk.cli.main import REFUSED
from presk.cli.shared import figures, options
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError

STEP_FLAGS = {"budget", "grain", "remat", "reference", "bits", "profile"}


@click.command("solve")
@options.file_argument
@click.option("--precision", metavar="ENV.json", required=True, help="From `presk calibrate`.")
@options.number(
    "--budget",
    float,
    "The largest gap, relative to the largest output.  [default: the program's, or 1e-3]",
    metavar="E",
)
@click.option("--step", is_flag=True, help="Solve the training step of `calibrate --step`.")
@options.choice(
    "--grain", ["function", "value"], "With --step, what takes a type.  [default: function]"
)
@options.number("--budget-abs", float, "The largest gap, as it is.", metavar="E")
@options.number("--kl", float, "Instead, the mean KL divergence of logits, in nats.", metavar="E")
@click.option("--perplexity", metavar="P%", help="Instead, the rise of a text's perplexity.")
@click.option("--changed", metavar="P%", help="Instead, the share of changed top predictions.")
@click.option("--weights", metavar="FILE", help="Solve on these, not on the envelope's.")
@options.choice(
    "--estimate",
    ["sum", "rss", "adjoint"],
    "What ranks the choices. `adjoint` spends far more of the budget, and is what --kl, "
    "--perplexity and --changed take.  [default: sum]",
)
@options.choice(
    "--rounding", ["measured", "unit"], "A value's rounding in the estimate.  [default: measured]"
)
@click.option(
    "--menu",
    metavar="TYPES",
    help=f"Among {LISTED}, int8, int4, int8/pow2, fp8, mxfp4 and so on.  "
    f"[default: {','.join(USUAL)}]",
)
@click.option("--quant", is_flag=True, help="Afterwards, turn matrices into integers.")
@options.choice("--scheme", ["absmax", "pow2"], "The scales of --quant.  [default: absmax]")
@options.choice(
    "--narrow",
    ["off", "measured", "heldout"],
    "Then try each narrower type by measurement, and with `heldout` check on other samples."
    "  [default: off]",
)
@options.number(
    "--heldout",
    options.POSITIVE,
    "How many samples to hold out.  [default: as many as the envelope's]",
    metavar="M",
)
@options.number(
    "--margin",
    float,
    "`rss`, `adjoint` and --narrow aim at the budget divided by K. For a budget on "
    "predictions it is 1.25.  [default: 2.5]",
    metavar="K",
)
@options.number(
    "--min-gain",
    float,
    "Leave in f64 what saves less than this share of the bytes.  [default: 1e-3]",
    metavar="G",
)
@options.number("--certify", options.POSITIVE, "Try the result on N unused samples.")
@click.option(
    "--profile", metavar="P.json", help="Minimise the time that this profile predicts, not bytes."
)
@click.option("--no-verify", is_flag=True, help="Give the proposal, and measure nothing.")
@figures.reference_option
@figures.bits_option(128)
@options.choice(
    "--sweep", ["exact", "f64"], "Sensitivities only rank, so they are always computed in f64."
)
@options.choice(
    "--measure", ["kernel", "native"], "What runs each candidate.  [default: the quicker]"
)
@options.number(
    "--seed",
    click.IntRange(0, MAX_SEED),
    "Of the synthesized arguments.  [default: the envelope's]",
    metavar="S",
)
@figures.remat_option
@options.out_file(
    "--out", metavar="R.json", help="Write the realization here, for `--realize @R.json`."
)
@figures.sites_option
def command(
    *, file: str, precision: str, step: bool, no_verify: bool, out: str | None, **flags: Any
) -> None:
    """Choose a type for each stored value and parameter, and verify the choice by measuring.

    The exit code is 1 if the measured gap ends outside the budget.

    \b
      presk solve attention.psk --precision a.env.json --budget 1e-3 --out fast.json
      presk solve gpt.psk --precision logits.env.json --estimate adjoint --certify 59
      presk solve gpt.psk --precision logits.env.json --kl 0.01 --menu f32,bf16,int8,int4
      presk solve --step train_gpt.psk --precision step.json --out types.json
    """
    from presk.api.precision import solve, write_realization
    from presk.api.reports.solutions import solution_text

    keywords = options.stated(flags)
    if step:
        _step(file, precision, out, not no_verify, keywords)
        return
    if "grain" in keywords:
        raise PreskError(None, "--grain belongs to --step")
    sites, named = keywords.pop("sites", 0), set(keywords)
    if keywords.pop("sweep", None) == "exact":
        options.note("--sweep exact has no effect: sensitivities only rank, and run in f64")
    usual = "adjoint" if named & {"kl", "perplexity", "changed"} else "sum"
    is_plain = (flags["estimate"] or usual) == "sum" and flags["narrow"] in (None, "off")
    if is_plain and "margin" in keywords:
        options.note("--margin has no effect without --narrow, or another --estimate")
    solution = solve(
        file, precision, verify=not no_verify, stages=progress_bar, note=options.note, **keywords
    )
    if out is not None:
        write_realization(solution.realization, out)
    click.echo(solution_text(solution, named, sites, out), nl=False)
    if solution.inside is False:
        raise click.exceptions.Exit(REFUSED)


def _step(file: str, envelope: str, out: str | None, verify: bool, flags: dict[str, Any]) -> None:
    from presk.api.precision import write_realization
    from presk.api.reports.steps import step_solution_text
    from presk.api.step_precision import solve_step

    for flag in options.given_options():
        if flag.name in flags.keys() - STEP_FLAGS:
            raise PreskError(None, f"{flag.opts[0]} has no effect with --step")
    keywords = {name: flags[name] for name in flags.keys() & STEP_FLAGS}
    solution = solve_step(
        file, envelope, verify=verify, stages=progress_bar, note=options.note, **keywords
    )
    if out is not None:
        write_realization(solution.realization, out)
    click.echo(step_solution_text(solution, out), nl=False)
    if solution.inside is False:
        raise click.exceptions.Exit(REFUSED)
