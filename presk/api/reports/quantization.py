"""The report of `presk quantize`."""

from __future__ import annotations

from presk.analysis.precision.quantization import Quantization
from presk.api.reports import figures
from presk.api.reports.figures import sci, with_relative


def quantization_text(report: Quantization, realize: str, weights: str | None = None) -> str:
    """`realize` and `weights` are how the realization and the weights were named."""
    size, runner = report.magnitude, figures.BACKEND_NAMES[report.backend]
    expanded = f", with {', '.join(report.expanded)} expanded to f32" * bool(report.expanded)
    is_scaled = any(x.quant.scaled for x in report.parameters)
    stored = "stored weights" if is_scaled else "integers"
    rows = [
        ("weights", weights or "initial, which says little about trained ones"),
        ("at rest", f"{report.bytes} bytes against {report.full_bytes} in f64"),
        ("served", f"{report.served_bytes} bytes in memory{expanded}"),
        ("magnitude", sci(size)),
        ("representation", f"{with_relative(report.representation, size)}  the {stored} alone"),
        ("arithmetic", f"{with_relative(report.arithmetic, size)}  {runner}, on the {stored}"),
        ("total", f"{with_relative(report.total, size)}  measured against {report.truth}"),
    ]
    name = figures.realization_name(report.realization, realize)
    title = f"presk quantize: `{report.entry}` under {name}"
    text = figures.titled(title, [(f"{label:<14}", value) for label, value in rows])
    if report.parameters:
        errors = ("max s", "max |w−ŵ|", "limit" if is_scaled else "max s/2")
        heading = ("parameter", "type", "over", "channels", *errors, "bytes")
        table = [
            (
                x.path,
                x.quant.full_name,
                *map(str, (x.quant.over, x.channels)),
                *(sci(number, 3) for number in (x.scale, x.error, x.limit)),
                str(x.bytes),
            )
            for x in report.parameters
        ]
        text += figures.columns([heading, *table], "<<>>>>>>")
    return text
