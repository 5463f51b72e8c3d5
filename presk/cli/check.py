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


@click.command("check")
@options.file_argument
@options.const_option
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
    ["normwise", "k", "cond", "rss", "all", "adjoint", "adjoint-rss"],
    "How errors add up. `all` is the first four. `normwise`, `k` and `adjoint` are bounds, "
    "and the others estimates.  [default: normwise]",
)
@click.option(
    "--measure", is_flag=True, help="Also print the realization's gap. Exit 1 if it passes a bound."
)
@figures.reference_option
@figures.sites_option
def command(
    *,
    file: str,
    consts: dict[str, float],
    summary: bool,
    as_json: bool,
    precision: str | None,
    **flags: Any,
) -> None:
    """Check a program and its imports, and report every error of the first phase that has one.

    With --precision, bound the rounding error of a realization instead.

    \b
      presk check gpt.psk --summary
      presk check gpt.psk --precision loss.env.json --realize bf16 --model adjoint --measure
    """
    if precision is not None:
        from presk.cli.reports.bounds import check_precision

        if summary:
            raise PreskError(None, "--summary and --precision are two reports; ask for one")
        check_precision(file, precision, consts, as_json=as_json, **flags)
        return
    for name, value in flags.items():
        if value is not None and value is not False:
            raise PreskError(None, f"--{name} belongs to `presk check --precision ENV.json`")
    verdict = check(file, consts)
    if as_json:
        click.echo(json.dumps(verdict.record))
    else:
        report(*verdict.diagnostics)
        if summary:
            click.echo(verdict.summary, nl=False)
    if not verdict.ok:
        raise click.exceptions.Exit(REFUSED)
