"""The view of where a call's error comes from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from presk.api import Function
from presk.api import errors as analysis
from presk.api.display import describe
from presk.api.errors import ReferenceKind, nest_text
from presk.api.function import Wrt
from presk.api.options import Dims
from presk.api.subjects import with_dims
from workbench import style
from workbench.cures import advice, advice_html, draw_remedies, remedies
from workbench.documents import FAINT, WRAPPED
from workbench.paths import shortened, within, wrapper
from workbench.requests import at_dims, inputs_named
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

LARGEST = 10
NAMED = 4
LABEL_CHARACTERS = 48
FAULTS = {"nonfinite": "Not finite", "saturation": "Saturated", "underflow": "Lost to underflow"}
LOOKS = {
    "rounding": (style.BLUE, "."),
    "cancellation": (style.VERMILION, "o"),
    "amplification": (style.ORANGE, "^"),
    "underflow": (style.GREEN, "v"),
    "saturation": (style.MUTED, "s"),
    "nonfinite": (style.BLACK, "X"),
}


@meter(COMPILING)
def errors(
    fn: Function,
    *args: Any,
    reference: ReferenceKind = "f64",
    grads: bool = False,
    wrt: Wrt | None = None,
    cures: int = analysis.CURES,
    dims: Dims = None,
) -> ErrorView:
    """Measure every operation of one call, and say which cause its error, why, and what cures it.

    With `grads`, the error is that of the gradient in `wrt`, by default the first argument.
    Cures are sought for the `cures` worst culprits.
    """
    fn = with_dims(fn, dims)
    with meter("Comparing with the reference") as progress:
        report = analysis.errors(
            fn,
            *args,
            reference=reference,
            grads=grads,
            wrt=wrt,
            cures=cures,
            progress=progress,
            stages=meter,
        )
    return at_dims(ErrorView(fn, report, f"on {inputs_named(args)}, against {report.truth}"), dims)


class ErrorView(View):
    """A row for each operation and each loaded leaf, in the order of the run."""

    def __init__(self, fn: Function, report: analysis.Blame, against: str) -> None:
        self.report, self.rows, self.gap = report, report.rows, report.gap
        self.culprits, self.gaps = report.culprits, pd.Series(report.gaps, name="gap")
        self._core = report.question.case.pipeline.final
        self._remedies = remedies(report)
        self._heights = (
            3.2,
            0.9 + 0.22 * min(len(self.rows), LARGEST),
            *[0.9 + 0.3 * len(self._remedies)] * bool(self._remedies),
        )
        self.size = (9.0, sum(self._heights))
        df = pd.DataFrame(map(_record, self.rows))
        self.largest = list(df["share"].sort_values(ascending=False, kind="stable").index[:LARGEST])
        source, is_gradient = fn.program.compiler.checked.source, bool(report.question.wrt)
        of = "the gradient of " * is_gradient
        options = describe(fn.options, report.question.dims)
        super().__init__(
            df,
            title=f"Errors of {of}{fn.entry.name}",
            caption=f"{of.capitalize()}`{fn.entry.name}` at {options}; measured {against}. "
            f"{_summary(report)}",
            call=f"wb.errors(fn, *args{', grads=True' * is_gradient})",
            sources={source.name: source.text},
        )

    def mend(self, budget: float) -> dict[str, Any]:
        """A realization, for `compile`, under which this call's relative gap is in the budget."""
        return self.report.mend(budget, meter)

    def text(self) -> str:
        return "\n".join([super().text(), *(line for _, line in advice(self.report))])

    def choices(self) -> Sequence[Choice]:
        numbers = [*self.largest, *self.df.index.difference(self.largest)]
        return (Choice("row", numbers, labels=[_label(k, self.rows[k]) for k in numbers]),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        grid = figure.add_gridspec(len(self._heights), 1, height_ratios=self._heights)
        parts = (grid[k, 0] for k in range(len(self._heights)))
        depth, shares, *gaps = (figure.add_subfigure(part).add_subplot() for part in parts)
        for axes in gaps:
            draw_remedies(style.tidy(axes), self.gap, self._remedies)
        self._draw_depth(style.tidy(depth), state["row"])
        self._draw_shares(style.tidy(shares))

    def picture_html(self, **state: Any) -> str:
        source = self._source(state.get("row", self.largest[0]))
        return super().picture_html(**state) + source + advice_html(self.report)

    def _draw_depth(self, axes: Axes, chosen: int) -> None:
        error = self.df["error"]
        finite = error[(error > 0) & (error < math.inf)]
        top = 4 * finite.max() if len(finite) else 1.0
        for why, (color, marker) in LOOKS.items():
            shown = (self.df["why"] == why) & (error > 0)
            rows = error[shown & (error < math.inf) if why == "rounding" else shown]
            if len(rows):
                heights = rows.clip(upper=top)
                axes.scatter(rows.index, heights, color=color, marker=marker, label=why, zorder=2)
        axes.axvline(
            chosen, color=style.MUTED, linestyle="dotted", linewidth=1, label="the row quoted below"
        )
        axes.set_yscale("log" if len(finite) else "linear")
        margin = max(0.5, len(self.df) / 100)
        axes.set_xlim(-margin, len(self.df) - 1 + margin)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("row: the arguments, then each operation as it runs")
        axes.set_ylabel("relative error")
        axes.legend(ncols=6, loc="lower left", bbox_to_anchor=(0, 1))

    def _draw_shares(self, axes: Axes) -> None:
        top = self.df.loc[self.largest]
        places = range(len(top))
        shares, colors = top["share"].fillna(0), [LOOKS[why][0] for why in top["why"]]
        figures = [f"{x:.1%}" if abs(x) >= 0.0005 else "under 0.1%" if x else "0" for x in shares]
        bars = axes.barh(places, shares, 0.7, color=colors)
        axes.bar_label(bars, figures, padding=3, fontsize=8.5, color=style.MUTED)
        start = wrapper(row.path for row in self.rows if row.op)
        names = (self.rows[k].address.replace(start, "", 1) for k in self.largest)
        labels = (
            f"{shortened(name, LABEL_CHARACTERS)}  (row {k})"
            for name, k in zip(names, self.largest, strict=True)
        )
        axes.set_yticks(places, list(map(style.literal, labels)))
        axes.set_title(style.literal(f"The largest causes{within(start)}"))
        axes.margins(x=0.1, y=0.03)
        axes.grid(False, axis="y")
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("share of the result's error")

    def _source(self, number: int) -> str:
        row = self.rows[number]
        heading = f"Row {number}, {row.address} in {row.format}: {row.why}"
        if (span := row.span) is None:
            return f"<div>{escape(heading)}</div>"
        text = span.source.text
        before = text[text.rfind("\n", 0, span.start) + 1 : span.start]
        after = text[span.end :].partition("\n")[0]
        marked = f'<b style="color:{style.VERMILION}">{escape(span.text)}</b>'
        return (
            f"<div>{escape(f'{heading}, at {span}')}</div>"
            f'<pre style="{WRAPPED}">{escape(before.lstrip())}{marked}{escape(after)}\n'
            f'<span style="{FAINT}">{escape(nest_text(self._core, row.site))}</span></pre>'
        )


def _label(number: int, row: analysis.Row) -> str:
    share = f", {row.share:.0%} of the error" * (0.005 <= abs(row.share) < math.inf)
    return f"{number}  {row.address}  ({row.why}{share})"


def _record(row: analysis.Row) -> dict[str, Any]:
    line = row.span.source.locate(row.span.start)[0] if row.span else None
    place = {"path": row.path, "site": row.site, "name": row.name, "line": line}
    figures = {"error": row.error, "local": row.local, "gain": row.gain, "share": row.share}
    kind = {"op": row.op, "stored": row.stored, "backward": row.backward}
    return place | {"dtype": row.format} | figures | {"why": row.why} | kind


def _summary(report: analysis.Errors) -> str:
    gap = f"The result's relative gap is {report.gap:.2e}."
    sentences = [gap if math.isfinite(report.gap) else "The result is not finite."]
    ranked = sorted(report.rows, key=lambda row: -row.share)
    for why, fault in FAULTS.items():
        if names := [f"`{row.address}`" for row in ranked if row.why == why]:
            more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
            sentences.append(f"{fault}: {', '.join(names[:NAMED])}{more}.")
    if report.is_scalar:
        sentences.append("Shares are of the summed squares, since the result is one number.")
    return " ".join(sentences)
