"""`presk check`: the whole static check. It loads neither NumPy nor a compiler."""

from __future__ import annotations

import json
from typing import Any

import click

from presk.api.checking import check
from presk.api.options import CHOICES
from presk.cli.main import REFUSED, report
from presk.cli.shared import figures, options
from presk.diag import PreskError

# The flags of each report beside the static check.
REPORTS = {
    "--precision ENV.json": ("realize", "model", "measure", "reference", "sites"),
    "--range TYPE": (
        *("entry", "dims", "weights", "data", "samples", "first"),
        *("seed", "loss_scale", "sites"),
    ),
}


@click.command("check")
@options.file_argument
@click.option(
    "--summary",
    is_flag=True,
    help="Print the type of each body and `let`, regularity and effects, and the blocks.",
)
@options.json_option
@click.option("--precision", metavar="ENV.json", help="Bound the error of this envelope's entry.")
@click.option("--realize", metavar=f"{CHOICES}|int8|int4|@FILE", help="The types.  [default: f64]")
@options.choice(
    "--model",
    ["normwise", "k", "cond", "rss", "all", "adjoint", "residual", "probable", "adjoint-rss"],
    "How errors add up. `all` is the first four. `normwise`, `k`, `adjoint` and `residual` are "
    "bounds, `probable` is one with 99.9 % confidence, and the others are estimates.  "
    "[default: normwise]",
)
@click.option(
    "--measure", is_flag=True, help="Also print the realization's gap. Exit 1 if it passes a bound."
)
@figures.reference_option
@figures.sites_option
@click.option(
    "--range",
    "element",
    metavar="TYPE",
    help="Report what overflows this type, or flushes to zero in it. Exit 1 on overflow.",
)
@click.option("--entry", metavar="ENTRY", help="With --range, the function to run.")
@figures.inputs_options
@options.number("--loss-scale", float, "With --range, multiply a scalar's cotangents by S.", "S")
def command(
    *,
    file: str,
    consts: dict[str, float],
    summary: bool,
    as_json: bool,
    precision: str | None,
    element: str | None,
    **flags: Any,
) -> None:
    """Check a program and its imports, and report every error of the first phase that has one.

    With --precision, bound the rounding error of a realization instead. With --range, see whether
    the values and the cotangents of one call fit a type.

    \b
      presk check gpt.psk --summary
      presk check gpt.psk --precision loss.env.json --realize bf16 --model adjoint --measure
      presk check gpt.psk --range f16 --entry loss --weights final.psk.d --data valid.psk.d
    """
    chosen = {"--summary": summary or None, "--precision": precision, "--range": element}
    asked = [flag for flag, value in chosen.items() if value is not None]
    if len(asked) > 1:
        raise PreskError(None, f"{asked[0]} and {asked[1]} are two reports; ask for one")
    own = next((names for usage, names in REPORTS.items() if usage.split()[0] in asked), ())
    for flag in options.given_options():
        if flag.name in flags and flag.name not in own:
            homes = (
                f"`presk check {usage}`" for usage, names in REPORTS.items() if flag.name in names
            )
            raise PreskError(None, f"{flag.opts[0]} belongs to {' or '.join(homes)}")
    flags = {name: flags[name] for name in own}
    if precision is not None:
        from presk.cli.reports.bounds import check_precision

        check_precision(file, precision, consts, as_json=as_json, **flags)
        return
    if element is not None:
        from presk.cli.reports.ranges import check_range

        check_range(file, element, consts, as_json=as_json, **flags)
        return
    verdict = check(file, consts)
    if as_json:
        click.echo(json.dumps(verdict.record))
    else:
        report(*verdict.diagnostics)
        if summary:
            click.echo(verdict.summary, nl=False)
    if not verdict.ok:
        raise click.exceptions.Exit(REFUSED)
