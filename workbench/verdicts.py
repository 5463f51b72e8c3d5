"""The view of whether rounding explains another program's numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from presk.api import Function
from presk.api import verdict as analysis
from presk.api.options import Dims
from presk.api.subjects import with_dims
from presk.api.verdict import LIMIT, Check, recording
from workbench import style
from workbench.requests import at_dims
from workbench.status import COMPILING, meter
from workbench.view import View

__all__ = ["recording", "verdict"]

LOOKS = {"rounding": (style.BLUE, "o"), "overflow": (style.BLACK, "X")}
LOOKS |= {"not rounding": (style.VERMILION, "D")}
LEAST_DRAWN = 0.01
NAMED = 3


@meter(COMPILING)
def verdict(
    fn: Function,
    *args: Any,
    output: Any,
    format: Any,
    layers: Mapping[str, Any] | None = None,
    dims: Dims = None,
) -> VerdictView:
    """Say whether rounding in `format` explains `output`, and if not, in which of `layers` not.

    `with wb.recording(model) as layers:` collects the layers of a PyTorch module.
    """
    with meter("Rounding the model") as progress:
        report = analysis.verdict(
            with_dims(fn, dims),
            *args,
            output=output,
            format=format,
            layers=layers,
            progress=progress,
        )
    return at_dims(
        VerdictView(report, format if isinstance(format, str) else "the given format"), dims
    )


class VerdictView(View):
    """A row for the inputs and one for the outputs of each call, in the order of the run."""

    size = (9.0, 3.6)

    def __init__(self, report: analysis.Verdict, format: str) -> None:
        self.report, self.answer, self.layer = report, report.answer, report.layer
        super().__init__(
            pd.DataFrame(map(asdict, report.checks)),
            title=f"Verdict: {report.answer}" + (f" in {report.layer}" if report.layer else ""),
            caption=f"{_summary(report, format)} {_coverage(report)}".strip(),
            call="wb.verdict(fn, *args, output=…, format=…)",
        )

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        axes, ratio = style.tidy(figure.add_subplot()), self.df["ratio"]
        top = 4 * max([LIMIT, *ratio[ratio < math.inf]])
        heights = ratio.clip(LEAST_DRAWN, top)
        for answer, (color, marker) in LOOKS.items():
            if len(rows := heights[self.df["answer"] == answer]):
                axes.scatter(
                    rows.index, rows, 22, color=color, marker=marker, label=answer, zorder=2
                )
        axes.axhline(LIMIT, color=style.MUTED, linestyle="dashed", linewidth=1, label="the limit")
        if first := self.report.first:
            row = self.report.checks.index(first)
            side = -1 if row > len(self.df) / 2 else 1
            axes.annotate(
                style.literal(_tensor(first).replace("`", "")),
                (row, heights[row]),
                xytext=(7 * side, 5),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                fontsize=9,
            )
        axes.set(yscale="log", ylim=(LEAST_DRAWN / 1.5, 2 * top), xlim=(-0.5, len(self.df) - 0.5))
        axes.yaxis.set_major_formatter(lambda y, _: "≤ " * bool(y < 2 * LEAST_DRAWN) + f"{y:g}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("row: each call's inputs and outputs, and last the model's")
        axes.set_ylabel("difference ÷ what rounding explains")
        axes.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))


def _tensor(check: Check) -> str:
    return f"the {check.side} of " + (f"`{check.module}`" if check.module else "the model")


def _summary(report: analysis.Verdict, format: str) -> str:
    if (first := report.first) is None:
        worst = max(report.checks, key=lambda check: check.ratio)
        return (
            f"Rounding in {format} explains the difference. The largest ratio is "
            f"{worst.ratio:.1f}, at {_tensor(worst)}, and the limit {LIMIT:g}. Rounding moves "
            f"that by {worst.explained:.1e} of its size, and would hide a fault that does less."
        )
    place = _tensor(first)[0].upper() + _tensor(first)[1:]
    if first.answer == "overflow":
        return f"{place} is not finite, and a value up to there is beyond the range of {format}."
    if first.difference == math.inf:
        return f"{place} is not finite, though no value up to there is too large for {format}."
    maker = f"`{first.within}`" if first.within else "the outermost module"
    sentences = [
        f"{place} is off by {first.difference:.1e} of its size, where rounding in {format} "
        f"explains {first.explained:.1e}.",
        f"The ratio is {first.ratio:,.1f}, and the limit {LIMIT:g}.",
    ]
    if first.side == "input":
        sentences.append(f"It is computed in {maker}.")
    if first.exceeds:
        sentences.append(f"A value up to there is beyond the range of {format}: see `wb.ranges`.")
    return " ".join(sentences)


def _coverage(report: analysis.Verdict) -> str:
    if len(report.checks) == 1:
        return "Give `layers` to find the layer, and to see smaller faults."
    calls = len({check.module for check in report.checks}) - 1
    text = f"Calls compared, each from the other program's own inputs: {calls:,}."
    if unused := report.unused:
        more = f" and {len(unused) - NAMED:,} more" * (len(unused) > NAMED)
        text += f" With no call here: {', '.join(f'`{x}`' for x in unused[:NAMED])}{more}."
    return text
