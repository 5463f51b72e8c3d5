"""`presk refit`: a profile's layout model in another form, from the samples that it holds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from time import perf_counter
from typing import TYPE_CHECKING

import click

from presk.api.reports.figures import sci
from presk.cli.shared import tuning
from presk.cli.shared.columns import print_columns
from presk.cli.shared.tuning import microseconds
from presk.diag import PreskError
from presk.diag.text import printable

if TYPE_CHECKING:
    from presk.analysis.lab.tune.model import Rules, Sample
    from presk.analysis.lab.tune.profile import Profile


@click.command("refit")
@click.argument("path", metavar="P.json")
@tuning.load_term_option
@tuning.combine_option
@click.option("--out", metavar="Q.json", help="Write the profile here.  [default: P.json itself]")
@click.option("--compare", is_flag=True, help="Fit all nine forms, and write nothing.")
@click.option("--recost", metavar="FILE.psk", help="First count the samples again, on its product.")
@click.option("--entry", metavar="ENTRY", help="The product of --recost.  [default: matmul]")
@tuning.rules_option
def command(
    *,
    path: str,
    load_term: str | None,
    combine: str | None,
    out: str | None,
    compare: bool,
    recost: str | None,
    entry: str | None,
    rules: str | None,
) -> None:
    """Fit a profile's layout model again, without measuring anything.

    \b
      presk refit here.json --combine sum --out sum.json
      presk refit here.json --compare
      presk refit here.json --recost gemm.psk --rules lines,overhead --out plain.json
    """
    from msgspec.structs import replace

    from presk.analysis.lab.tune.fit import fit
    from presk.analysis.lab.tune.model import Rules
    from presk.analysis.lab.tune.profile import read_profile, write_profile
    from presk.data.inputs import release

    if recost is None and (rules is not None or entry is not None):
        raise PreskError(None, "--rules and --entry belong to --recost")
    if compare and (out or load_term or combine):
        message = "--compare fits every form and writes nothing"
        raise PreskError(None, f"{message}, so it takes no --out, --load-term or --combine")
    profile = read_profile(path)
    release(path)
    model = profile.model()
    counted_under = model.rules if rules is None else Rules.named(rules)
    samples: Sequence[Sample] = model.samples
    if recost is not None:
        samples = _recost(profile, recost, entry or "matmul", counted_under)
    if compare:
        _compare(samples, counted_under)
        return
    fitted = fit(samples, counted_under, load_term or "group", combine or "pnorm")
    write_profile(replace(profile, layout=fitted), out or path)
    tuning.print_model(fitted)
    click.echo(printable(f"written to {out or path}"))


def _recost(profile: Profile, file: str, entry: str, rules: Rules) -> list[Sample]:
    from presk.analysis.lab.tune.counting import Counter
    from presk.analysis.lab.tune.machine import this_machine
    from presk.analysis.lab.tune.samples import recost
    from presk.language import front

    old, counter = profile.model().samples, Counter(profile.machine_desc or this_machine(), rules)
    new = recost(old, front.load(file, match_data=False), entry, counter)
    pairs = [(x.cost, y.cost) for x, y in zip(old, new, strict=True) if x.cost != y.cost]
    names = pairs[0][0].__struct_fields__ if pairs else ()
    moved = {name: sum(getattr(x, name) != getattr(y, name) for x, y in pairs) for name in names}
    listed = ", ".join(f"{name} in {count}" for name, count in moved.items() if count)
    same = f"{len(old) - len(pairs)} of {len(old)} costs came back identical"
    click.echo(f"under the rules {rules}, {same}" + (f"; moved: {listed}" if listed else ""))
    return new


def _compare(samples: Sequence[Sample], rules: Rules) -> None:
    from presk.analysis.lab.tune.fit import fit
    from presk.analysis.lab.tune.model import COMBINES, LOAD_TERMS, Norm

    rows = []
    for load_term, combine in product(LOAD_TERMS, COMBINES):
        start, model = perf_counter(), fit(samples, rules, load_term, combine)
        rows.append(
            (
                *(load_term, combine, f"{model.u:.3f}", f"{model.spearman:.3f}"),
                *map(microseconds, (model.launch, model.spawn)),
                *(sci(beta, 2) for beta in (model.beta_l2, model.beta_l3, model.beta_mem)),
                f"{model.combine.pnorm:.2f}" if isinstance(model.combine, Norm) else "–",
                f"{perf_counter() - start:.2f}",
            )
        )
    heading = ("load term", "combine", "u", "Spearman", "λ, µs", "spawn, µs")
    print_columns([(*heading, "β L2", "β L3", "β memory", "q", "fit, s"), *rows], "<<>>>>>>>>>")
