"""The report of `presk check --precision`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from presk.analysis.precision.check import ADJOINT_MODELS, Analysis, Verdict
from presk.analysis.precision.envelope import Envelope
from presk.api.reports import figures
from presk.api.reports.figures import columns, sci, with_relative

UNBOUNDED_SHOWN = 8


def analysis_text(
    analysis: Analysis, envelope: Envelope, path: str, realize: str, sites: int = 0
) -> str:
    """`path` and `realize` are how the envelope and the realization were named."""
    name = figures.realization_name(analysis.realization, realize)
    rows = [*_rows(analysis), ("envelope", f"{path} {figures.envelope_summary(envelope)}")]
    title = f"presk check --precision: `{analysis.entry}` under {name}"
    return figures.titled(title, rows) + (_sites(analysis, sites) if sites else "")


def _rows(analysis: Analysis) -> Iterator[tuple[str, str]]:
    size, measured = analysis.magnitude, analysis.measured
    yield "magnitude", sci(size)
    for verdict in analysis.verdicts:
        if verdict.value is None:
            text = f"none, since {verdict.reason}"
        else:
            text = with_relative(verdict.value, size)
            if verdict.model == "adjoint-rss":
                text += "  of a typical element"
            if verdict.confidence:
                text += f"  with {100 * verdict.confidence:g} % confidence"
            if measured and 0 < measured.gap < float("inf"):
                text += f"     {sci(verdict.value / measured.gap, 2)}× the measured gap"
        kind = "REFUTED" if verdict in analysis.refuted else verdict.kind
        yield f"{kind:<8} {verdict.model:<9}", text
    unbounded = list(dict.fromkeys(x for verdict in analysis.verdicts for x in verdict.unbounded))
    if unbounded:
        rest = len(unbounded) - UNBOUNDED_SHOWN
        yield "unbounded", ", ".join(unbounded[:UNBOUNDED_SHOWN]) + f" and {rest} more" * (rest > 0)
    if all(x.value is None and x.model not in ADJOINT_MODELS for x in analysis.verdicts):
        yield "advice", "`--model adjoint`, `probable` and the like are far tighter on a network"
    if any(x.confidence and x.value is not None for x in analysis.verdicts):
        yield "assumption", "roundings that show no drift have mean zero, whatever came before them"
    if measured:
        how = f"{figures.BACKEND_NAMES[measured.backend]} against {measured.truth}"
        yield f"{'measured':<18}", f"{with_relative(measured.gap, size)}  {how}"


def _widest(verdict: Verdict, count: int) -> list[str]:
    return sorted(verdict.sites, key=verdict.sites.__getitem__, reverse=True)[:count]


def _sites(analysis: Analysis, count: int) -> str:
    recorded, verdicts = analysis.figures, analysis.verdicts
    rows = [
        ("site", "primitive", "magnitude", *(verdict.model for verdict in verdicts), "condition")
    ]
    for site in _widest(verdicts[0], count):
        errors = (sci(x.sites[site], 2) if site in x.sites else "none" for x in verdicts)
        condition = "" if (number := recorded.condition(site)) is None else sci(number, 2)
        size = sci(recorded.sites.get(site, 0.0), 2)
        rows.append((site, recorded.ops.get(site, ""), size, *errors, condition))
    return columns(rows, "<<" + ">" * (len(verdicts) + 2))


def analysis_record(analysis: Analysis, sites: int) -> dict[str, Any]:
    measured = analysis.measured
    models = {
        verdict.model: {
            "kind": verdict.kind,
            "value": verdict.value,
            "confidence": verdict.confidence,
            "refuted": verdict in analysis.refuted,
            "reason": verdict.reason or None,
            "unbounded": verdict.unbounded,
            "sites": {site: verdict.sites[site] for site in _widest(verdict, sites)},
        }
        for verdict in analysis.verdicts
    }
    return {
        "entry": analysis.entry,
        "magnitude": analysis.magnitude,
        "models": models,
        "measured": measured and {"gap": measured.gap, "reference": measured.truth.kind},
    }
