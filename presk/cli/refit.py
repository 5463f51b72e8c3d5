"""`presk refit`: a profile's layout model in another form, from the samples that it holds."""

from __future__ import annotations

from typing import Any

import click

from presk.api.reports.figures import sci
from presk.cli.shared import options, tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.tuning import microseconds
from presk.diag import PreskError
from presk.diag.text import printable


@click.command("refit")
@click.argument("path", metavar="P.json")
@tuning.load_term_option
@tuning.combine_option
@click.option("--out", metavar="Q.json", help="Write the profile here.  [default: P.json itself]")
@click.option("--compare", is_flag=True, help="Fit all nine forms, and write nothing.")
@click.option("--recost", metavar="FILE.psk", help="First count the samples again, on its product.")
@click.option("--entry", metavar="ENTRY", help="The product of --recost.  [default: matmul]")
@tuning.rules_option
def command(*, path: str, compare: bool, **flags: Any) -> None:
    """Fit a profile's layout model again, without measuring anything.

    \b
      presk refit here.json --combine sum --out sum.json
      presk refit here.json --compare
      presk refit here.json --recost gemm.psk --rules lines,overhead --out plain.json
    """
    from presk.api.refitting import compare_forms, refit

    keywords = options.stated(flags)
    if not compare:
        tuning.print_model(refit(path, note=click.echo, **keywords).model())
        click.echo(printable(f"written to {flags['out'] or path}"))
        return
    if keywords.keys() & {"out", "load_term", "combine"}:
        message = "--compare fits every form and writes nothing"
        raise PreskError(None, f"{message}, so it takes no --out, --load-term or --combine")
    rows = []
    for form in compare_forms(path, note=click.echo, **keywords):
        model = form.model
        rows.append(
            (
                *(form.load_term, form.combine, f"{model.u:.3f}", f"{model.spearman:.3f}"),
                *map(microseconds, (model.launch, model.spawn)),
                *(sci(beta, 2) for beta in (model.beta_l2, model.beta_l3, model.beta_mem)),
                "–" if model.pnorm is None else f"{model.pnorm:.2f}",
                f"{form.seconds:.2f}",
            )
        )
    heading = ("load term", "combine", "u", "Spearman", "λ, µs", "spawn, µs")
    print_columns([(*heading, "β L2", "β L3", "β memory", "q", "fit, s"), *rows], "<<>>>>>>>>>")
