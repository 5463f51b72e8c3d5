"""The report of `presk check --precision`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from presk.cli.main import REFUSED, report
from presk.cli.shared import figures, options
from presk.cli.shared.columns import print_columns
from presk.cli.shared.figures import sci, with_relative
from presk.cli.shared.progress import progress_bar
from presk.diag import PreskError
from presk.language.notation.records import json_line

if TYPE_CHECKING:
    from presk.analysis.precision.check import Analysis, Verdict
    from presk.analysis.precision.envelope import Envelope

UNBOUNDED_SHOWN = 8


def check_precision(
    file: str,
    path: str,
    consts: Mapping[str, int],
    *,
    as_json: bool,
    realize: str | None,
    model: str | None,
    measure: bool,
    reference: Any,
    sites: int | None,
) -> None:
    from presk.analysis.precision.check import DEFAULT_MODEL
    from presk.api.precision import check, read_envelope

    envelope, realize = read_envelope(path), realize or "f64"
    if not consts.items() <= envelope.constants.items():
        raise PreskError(None, "--precision takes its constants from the envelope, and not --const")
    analysis = check(
        file,
        envelope,
        realize,
        model or DEFAULT_MODEL,
        measure=measure,
        reference=reference,
        stages=progress_bar,
        note=options.note,
    )
    report(*analysis.warnings)
    if as_json:
        click.echo(json_line(_record(analysis, sites or 0), sort_keys=False))
    else:
        print_analysis(analysis, envelope, path, realize, sites or 0)
    if analysis.refuted:
        options.note("the measured gap refutes a bound; `presk calibrate` records a new envelope")
        raise click.exceptions.Exit(REFUSED)


def print_analysis(
    analysis: Analysis, envelope: Envelope, path: str, realize: str, sites: int
) -> None:
    name = figures.realization_name(analysis.realization, realize)
    rows = [*_rows(analysis), ("envelope", f"{path} {figures.envelope_summary(envelope)}")]
    figures.print_report(f"presk check --precision: `{analysis.entry}` under {name}", rows)
    if sites:
        _print_sites(analysis, sites)


def _rows(analysis: Analysis) -> Iterator[tuple[str, str]]:
    size, measured = analysis.magnitude, analysis.measured
    yield "magnitude", sci(size)
    for each in analysis.verdicts:
        if each.value is None:
            text = f"none: the first-order assumption fails, since {each.reason}"
        else:
            text = with_relative(each.value, size)
            if each.model == "adjoint-rss":
                text += "  of a typical element"
            if measured and 0 < measured.gap < float("inf"):
                text += f"     {sci(each.value / measured.gap, 2)}× the measured gap"
        kind = "REFUTED" if each in analysis.refuted else each.kind
        yield f"{kind:<8} {each.model:<9}", text
    if unbounded := list(dict.fromkeys(x for each in analysis.verdicts for x in each.unbounded)):
        rest = len(unbounded) - UNBOUNDED_SHOWN
        yield "unbounded", ", ".join(unbounded[:UNBOUNDED_SHOWN]) + f" and {rest} more" * (rest > 0)
    if all(x.value is None and not x.model.startswith("adjoint") for x in analysis.verdicts):
        yield "advice", "`--model adjoint` and `adjoint-rss` are far tighter on a whole network"
    if measured:
        how = f"{figures.BACKEND_NAMES[measured.backend]} against {measured.truth}"
        yield f"{'measured':<18}", f"{with_relative(measured.gap, size)}  {how}"


def _widest(verdict: Verdict, count: int) -> list[str]:
    return sorted(verdict.sites, key=verdict.sites.__getitem__, reverse=True)[:count]


def _print_sites(analysis: Analysis, count: int) -> None:
    found, verdicts = analysis.figures, analysis.verdicts
    rows = [("site", "primitive", "magnitude", *(each.model for each in verdicts), "condition")]
    for site in _widest(verdicts[0], count):
        errors = (sci(x.sites[site], 2) if site in x.sites else "none" for x in verdicts)
        condition = "" if (number := found.condition(site)) is None else sci(number, 2)
        size = sci(found.sites.get(site, 0.0), 2)
        rows.append((site, found.ops.get(site, ""), size, *errors, condition))
    print_columns(rows, "<<" + ">" * (len(verdicts) + 2))


def _record(analysis: Analysis, sites: int) -> dict[str, Any]:
    measured = analysis.measured
    models = {
        each.model: {
            "kind": each.kind,
            "value": each.value,
            "refuted": each in analysis.refuted,
            "reason": each.reason or None,
            "unbounded": each.unbounded,
            "sites": {site: each.sites[site] for site in _widest(each, sites)},
        }
        for each in analysis.verdicts
    }
    return {
        "entry": analysis.entry,
        "magnitude": analysis.magnitude,
        "models": models,
        "measured": measured and {"gap": measured.gap, "reference": measured.truth.kind},
    }
