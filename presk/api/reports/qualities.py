"""The report of `presk evaluate`."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from presk.analysis.quality.measures import Estimate, Quality
from presk.api.reports.figures import columns, titled
from presk.diag import counted
from presk.diag.quantities import scaled

if TYPE_CHECKING:
    from presk.api.evaluating import Assessment

STRETCHES = 5

TITLES = {
    "perplexity": "perplexity",
    "reference_perplexity": "reference's",
    "rise": "rise",
    "kl": "KL",
    "changed": "changed",
    "distance": "distance",
}
SHARES = ("rise", "changed", "distance")


def figure(name: str, estimate: Estimate) -> str:
    """A measure with its standard error, to two digits of that."""
    factor, unit = (100, " %") if name in SHARES else (1, "")
    value, error = factor * estimate.value, factor * (estimate.error or 0)
    sign = "+" if name == "rise" else ""
    if not error or not math.isfinite(error):
        return f"{value:{sign}.4g}{unit}"
    decimals = max(0, 1 - math.floor(math.log10(error)))
    if decimals > 6 or error > 1e6:
        return f"{value:{sign}.3g} ± {error:.2g}{unit}"
    return f"{value:{sign}.{decimals}f} ± {error:.{decimals}f}{unit}"


def lines(quality: Quality, rows: str = "tokens") -> list[tuple[str, str]]:
    """For `titled`. `rows` is what the model predicts."""
    shown = {name: figure(name, x) for name, x in quality.estimates.items()}
    own = [
        ("KL", f"{shown['kl']} nats"),
        ("changed", f"{shown['changed']} of the top {rows}"),
        ("distance", f"{shown['distance']} of the scores' length"),
    ]
    if "rise" not in shown:
        return own
    both = f"{shown['perplexity']} against {shown['reference_perplexity']}"
    return [("perplexity", f"{both}: {shown['rise']}"), *own]


def scored(assessment: Assessment) -> str:
    quality = assessment.quality
    if assessment.text is None:
        return f"{counted(quality.rows, 'prediction')} on {counted(len(quality.samples), 'sample')}"
    windows = f"{counted(len(quality.samples), 'window')} of {len(quality.samples[0]):,}"
    return f"{counted(quality.rows, 'token')} of {assessment.text}, in {windows}"


def measures_of(assessment: Assessment) -> list[str]:
    """Those that say something."""
    return list(assessment.quality.estimates) if assessment.against else ["perplexity"]


def assessment_text(assessment: Assessment) -> str:
    quality, title = assessment.quality, f"presk evaluate: {assessment.name}"
    rows = [("scored", f"{scored(assessment)}; ± is one standard error")]
    if sizes := [scaled(n, "B") for n in (assessment.bytes, assessment.against_bytes) if n]:
        rows += [("parameters", " against ".join(sizes))] * bool(assessment.bytes)
    if assessment.against:
        title += f" against {assessment.against}"
        rows += lines(quality, "tokens" if assessment.text else "classes")
    else:
        rows.append(("perplexity", figure("perplexity", quality.estimates["perplexity"])))
    if len(stretches := quality.by_position(STRETCHES)) == 1:
        return titled(title, rows)
    hidden = ("reference_perplexity", "distance")
    names = [name for name in measures_of(assessment) if name not in hidden]
    table = [
        (f"{x.start}–{x.stop - 1}", *(figure(name, part.estimates[name]) for name in names))
        for x, part in stretches.items()
    ]
    heading = ("positions", *(TITLES[name] for name in names))
    return titled(title, rows) + columns([heading, *table], "<" + ">" * len(names))


def assessment_record(assessment: Assessment) -> dict[str, Any]:
    def measures(quality: Quality) -> dict[str, Any]:
        return {name: asdict(quality.estimates[name]) for name in measures_of(assessment)}

    quality = assessment.quality
    return {
        "model": assessment.name,
        "against": assessment.against,
        "bytes": assessment.bytes,
        "against_bytes": assessment.against_bytes,
        "samples": len(quality.samples),
        "rows": quality.rows,
        **measures(quality),
        "by_position": [
            {"start": stretch.start, "stop": stretch.stop, **measures(part)}
            for stretch, part in quality.by_position().items()
        ],
    }
