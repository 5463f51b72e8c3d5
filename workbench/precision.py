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

from presk.api import Function, Invocation
from presk.api import errors as analysis
from presk.api.display import describe
from presk.api.errors import ReferenceKind, Truth, nest_text
from presk.api.subjects import call_of
from workbench import style
from workbench.live import meter
from workbench.requests import inputs_named
from workbench.view import Choice, View

LARGEST = 10
NAMED = 4
LOOKS = {
    "rounding": (style.BLUE, "."),
    "cancellation": (style.VERMILION, "o"),
    "amplification": (style.ORANGE, "^"),
    "underflow": (style.GREEN, "v"),
    "nonfinite": (style.BLACK, "X"),
}


def errors(fn: Function, *args: Any, reference: ReferenceKind = "f64") -> ErrorView:
    """Measure every stored value of one call, and say which cause the result's error, and why."""
    call = call_of(fn, "errors", args)
    with meter("Comparing with the reference") as progress:
        report = analysis.errors(call, reference=reference, progress=progress)
    return ErrorView(fn, report, f"on {inputs_named(args)}, against {Truth(reference)}", call)


class ErrorView(View):
    """A row for each stored value and each loaded leaf, in the order of the run."""

    size = (9.0, 6.8)

    def __init__(
        self, fn: Function, report: analysis.Errors, against: str, call: Invocation
    ) -> None:
        self.rows, self.gap, self._core = report.rows, report.gap, call.pipeline.final
        df = pd.DataFrame(map(_record, self.rows))
        self.largest = list(df["share"].sort_values(ascending=False, kind="stable").index[:LARGEST])
        source = fn.program.compiler.checked.source
        super().__init__(
            df,
            title=f"Errors of {fn.entry.name}",
            caption=f"`{fn.entry.name}` at {describe(fn.options, call.dims)}; measured {against}. "
            f"{_summary(report)}",
            call="wb.errors(fn, *args)",
            sources={source.name: source.text},
        )

    def choices(self) -> Sequence[Choice]:
        return (Choice("row", [*self.largest, *self.df.index.difference(self.largest)]),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        grid = figure.add_gridspec(2, 1)
        halves = (grid[0, 0], grid[1, 0])
        depth, shares = (figure.add_subfigure(part).add_subplot() for part in halves)
        self._draw_depth(style.tidy(depth), state["row"])
        self._draw_shares(style.tidy(shares))

    def picture_html(self, **state: Any) -> str:
        return super().picture_html(**state) + self._source(state.get("row", self.largest[0]))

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
        axes.set_xlim(-1, len(self.df))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("row: the arguments, then each stored value as it is computed", fontsize=9)
        axes.set_ylabel("relative error", fontsize=9)
        axes.legend(frameon=False, fontsize=9, ncols=6, loc="lower left", bbox_to_anchor=(0, 1))

    def _draw_shares(self, axes: Axes) -> None:
        top = self.df.loc[self.largest]
        places = range(len(top))
        axes.barh(places, top["share"].fillna(0), color=[LOOKS[why][0] for why in top["why"]])
        labels = [style.literal(f"{_address(self.rows[k])}  (row {k})") for k in self.largest]
        axes.set_yticks(places, labels)
        axes.invert_yaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("share of the result's error", fontsize=9)

    def _source(self, number: int) -> str:
        row = self.rows[number]
        heading = f"Row {number}, {_address(row)} in {row.dtype}: {row.why}"
        if (span := row.span) is None:
            return f"<div>{escape(heading)}</div>"
        text = span.source.text
        before = text[text.rfind("\n", 0, span.start) + 1 : span.start]
        after = text[span.end :].partition("\n")[0]
        marked = f'<b style="color:{style.VERMILION}">{escape(span.text)}</b>'
        return (
            f"<div>{escape(f'{heading}, at {span}')}</div>"
            f"<pre>{escape(before)}{marked}{escape(after)}</pre>"
            f"<pre>{escape(nest_text(self._core, row.site))}</pre>"
        )


def _record(row: analysis.Row) -> dict[str, Any]:
    line = row.span.source.locate(row.span.start)[0] if row.span else None
    place = {"path": row.path, "site": row.site, "name": row.name, "line": line}
    figures = {"error": row.error, "local": row.local, "gain": row.gain, "share": row.share}
    return place | {"dtype": row.dtype.value} | figures | {"why": row.why}


def _address(row: analysis.Row) -> str:
    return ": ".join(filter(None, (row.path, row.name)))


def _summary(report: analysis.Errors) -> str:
    gap = f"The result's relative gap is {report.gap:.2e}."
    sentences = [gap if math.isfinite(report.gap) else "The result is not finite."]
    for why, fault in (("underflow", "Lost to underflow"), ("nonfinite", "Not finite")):
        if names := [f"`{_address(row)}`" for row in report.rows if row.why == why]:
            more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
            sentences.append(f"{fault}: {', '.join(names[:NAMED])}{more}.")
    if not report.is_linear:
        sentences.append("The first value that is not finite is given the whole share.")
    elif report.is_scalar:
        sentences.append("Shares are of the summed squares, since the result is one number.")
    else:
        sentences.append(f"The shares sum to {sum(row.share for row in report.rows):.2f}.")
    return " ".join(sentences)
