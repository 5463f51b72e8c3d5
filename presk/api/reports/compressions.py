"""The report of `presk compress`, as text and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

from presk.analysis.compress.report import Report
from presk.analysis.precision.certificate import CONFIDENCE
from presk.analysis.quality.measures import Estimate
from presk.api.reports.figures import columns, titled
from presk.api.reports.qualities import figure, lines
from presk.diag import counted
from presk.diag.quantities import amount

# The table has the leaves that take the most bytes, and no more than these.
LEAVES_SHOWN = 16


def compression_text(report: Report) -> str:
    sizes = f"from {amount(report.original_bytes)} to {amount(report.bytes)}"
    return titled(f"presk compress: `{report.entry}` {sizes}", _rows(report)) + _leaves(report)


def compression_record(report: Report) -> dict[str, Any]:
    samples = report.calibration_samples, report.checking_samples, len(report.quality.samples)
    return {
        "entry": report.entry,
        "budget": {report.budget.kind: report.budget.limit},
        "realize": report.realize,
        "within_budget": report.is_within_budget,
        "bytes": report.bytes,
        "original_bytes": report.original_bytes,
        "bits": report.bits,
        "samples": dict(zip(("calibration", "checking", "held_out"), samples, strict=True)),
        "tuning_gain": report.tuning_gain,
        "quality": {name: asdict(x) for name, x in _estimates(report).items()},
        "certificate": {"loss": report.certified, **asdict(report.certificate)},
        "matrices": [asdict(choice) for choice in report.matrices],
        "kept": dict(report.kept),
    }


def _estimates(report: Report) -> dict[str, Estimate]:
    estimates = report.quality.estimates
    return estimates if report.logits else {"distance": estimates["distance"]}


def _rows(report: Report) -> Iterator[tuple[str, str]]:
    count, proof = len(report.matrices), report.certificate
    matrices = f"{count:,} {'matrix' if count == 1 else 'matrices'} at {report.bits:.2f} bits"
    yield "weights", f"{matrices}, and {counted(sum(report.kept.values()), 'other value')} kept"
    uses = f"{report.calibration_samples} to calibrate, {report.checking_samples} to check"
    yield "samples", f"{uses}, and {proof.samples} held out, and run in {report.realize}"
    if (gain := report.tuning_gain) is not None:
        yield "tuning", f"took {gain:.1%} off the checked loss" if gain else "did not help: undone"
    if report.logits:
        yield from (line for line in lines(report.quality, "classes") if line[0] != "distance")
    else:
        yield "distance", f"{figure('distance', report.quality.distance)} of the result's length"
    measure = "distance" if not report.logits else "KL"
    if report.budget.kind == "perplexity":
        limit = f"a rise of at most {report.certified:.2%}"
    else:
        limit = f"a {measure} of at most {report.certified:.3g}"
    inside = f"{proof.samples - proof.violations} of {proof.samples} samples have {limit}"
    share = f"at least {math.floor(100 * proof.fraction)}% of such samples do"
    yield "certificate", f"{inside}; with {CONFIDENCE:.0%} confidence, {share}"


def _leaves(report: Report) -> str:
    leaves = {path: list(own) for path, own in groupby(report.matrices, lambda x: x.path)}
    sizes = {path: sum(x.bytes for x in own) for path, own in leaves.items()}
    shown = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:LEAVES_SHOWN])
    total = sum(x.effect for x in report.matrices) or 1
    rows = [("parameter", "size", "of the loss", "bits of each layer")]
    for path, own in leaves.items():
        if path in shown:
            share, widths = sum(x.effect for x in own) / total, (str(x.bits) for x in own)
            rows.append((path, amount(sizes[path]), f"{share:.0%}", "".join(widths)))
    rest = len(leaves) - len(shown)
    return columns(rows, "<>><") + f"and {rest} smaller ones\n" * bool(rest)
