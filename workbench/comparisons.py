"""`wb.compare`: what changed between two compiled functions, by call path."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from presk.api import Function
from presk.api.comparing import (
    REPEAT,
    TURNS,
    Comparison,
    Figures,
    ReferenceKind,
    Side,
    Truth,
    compare_calls,
)
from presk.api.display import amount, brief, duration, scaled
from presk.api.documents import table
from presk.api.options import Dims
from presk.api.subjects import with_dims
from workbench import style, tables
from workbench.documents import folded, heading, inline, listing, remark, table_html
from workbench.paths import shortened, within, wrapper
from workbench.reports import add_source
from workbench.requests import at_dims, inputs_named
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

FIGURES = [field.name for field in fields(Figures)]
PANELS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "error": ("caused", "Error that it causes", brief),
    "time": ("seconds", "Time in kernels", duration),
    "memory": ("bytes", "Memory at the peak", lambda size: amount(int(size))),
}
TOTALS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "gap": ("Relative error", brief),
    "seconds": ("A call", duration),
    "kernels": ("Its kernels", duration),
    "needs": ("Memory needed", amount),
    "parameters": ("Parameters", amount),
    "work": ("Operations", scaled),
}
COLORS = {"a": style.BLUE, "b": style.ORANGE}
RUN = "order of the run"
BARS = 12
LABEL_CHARACTERS = 34


@meter(COMPILING)
def compare(
    a: Function,
    b: Function,
    /,
    *args: Any,
    b_args: Sequence[Any] | None = None,
    reference: ReferenceKind = "f64",
    measure: bool = True,
    dims: Dims = None,
) -> Compare:
    """Two realizations, plans or versions of a program, run on the same arguments.

    `b_args` are for a version that takes others. `measure=False` times nothing.
    """
    a, b = with_dims(a, dims), with_dims(b, dims)
    report = compare_calls(
        a, b, *args, b_args=b_args, reference=reference, measure=measure, stages=meter
    )
    inputs = inputs_named(args)
    caption = f"On {inputs}. Each error is measured against its own program on {Truth(reference)}."
    if report.a.seconds or report.b.seconds:
        caption += f" Times are measured, in {TURNS} turns of {REPEAT} calls, and a whole"
        caption += " call includes converting its arguments."
    caption += " Memory is counted. A path's figures leave out the calls inside it."
    return at_dims(
        Compare(a, b, report, caption, f"wb.compare(a, b{', *args' * bool(args)})"), dims
    )


class Compare(View):
    """`df` has a row for each path, and `totals` one for each figure of the whole call."""

    def __init__(self, a: Function, b: Function, report: Comparison, caption: str, call: str):
        self.report, self._entry = report, a.entry.name
        self._sides = {"a": report.a, "b": report.b}
        figures = [[getattr(side, x) for side in self._sides.values()] for x in TOTALS]
        self.totals = pd.DataFrame(figures, list(TOTALS), list(self._sides), dtype=float)
        columns = [f"{figure}_{name}" for figure in FIGURES for name in self._sides]
        df = pd.DataFrame(map(self._record, report.paths), columns=["path", *columns])
        sources: dict[str, str] = {}
        self._named: list[str] = []
        for (name, side), fn in zip(self._sides.items(), (a, b), strict=True):
            source = fn.program.checked.source
            add_source(sources, source.name, source.text)
            file = Path(source.name).name
            self._named.append(f"{name} is `{fn.entry.name}` of {file}: {side.options}.")
        self._basis = " ".join([*report.a.missing, *report.b.missing, caption])
        super().__init__(
            df.astype({x: float for x in columns if not x.startswith("dtype")}),
            title="What changed from a to b",
            caption=" ".join([*self._named, self._basis]),
            call=call,
            sources=sources,
        )

    def _record(self, path: str) -> dict[str, Any]:
        found = {name: side.paths[path] for name, side in self._sides.items() if path in side.paths}
        cells = {f"{x}_{name}": y for name in found for x, y in asdict(found[name]).items()}
        return {"path": path, "dtype_a": "", "dtype_b": ""} | cells

    def _pair(self, panel: str) -> pd.DataFrame:
        return self.df[[f"{PANELS[panel][0]}_{name}" for name in self._sides]]

    @property
    def _panels(self) -> list[str]:
        return [name for name in PANELS if self._pair(name).notna().to_numpy().any()]

    def choices(self) -> Sequence[Choice]:
        orders = [*self._panels, RUN]
        return (Choice("by", orders, start=len(orders) - 1 if len(self.df) <= BARS else 0),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        rows = self.df[(self.df[["dtype_a", "dtype_b"]] != "").any(axis=1)]
        rows = rows if len(rows) else self.df
        if state["by"] != RUN:
            change = self._pair(state["by"]).fillna(0).diff(axis=1).iloc[:, 1].abs()
            rows = rows.loc[change[rows.index].sort_values(ascending=False, kind="stable").index]
        rest, rows = len(rows) - BARS, rows.head(BARS)
        height = 0.42 * len(rows) + 0.8
        # Fixed places and plain texts are cheap to draw, and a control has to be quick.
        figure.set_layout_engine("none")
        figure.set_size_inches(9.5, height)
        box = 0.35 / height, 1 - 0.75 / height
        labels = figure.add_axes((0.01, box[0], 0.33, box[1]), ylim=(len(rows) - 0.5, -0.5))
        labels.set_axis_off()
        start = wrapper(self.df["path"])
        title = style.literal(shortened(f"Path{within(start)}", LABEL_CHARACTERS))
        labels.text(0, -0.7, title, size=10, weight="bold", color=style.INK)
        for k, (path, old, new) in enumerate(rows[["path", "dtype_a", "dtype_b"]].to_numpy()):
            name = shortened(path.removeprefix(start), LABEL_CHARACTERS)
            labels.text(0, k - 0.02, style.literal(name or self._entry), size=9.5, c=style.INK)
            types = old if old == new else f"{old or 'none'} → {new or 'none'}"
            labels.text(
                0, k + 0.33, types, size=8, c=style.MUTED if old == new else style.VERMILION
            )
        width = 0.7 / len(self._panels)
        for place, panel in enumerate(self._panels):
            self._bars(figure, (0.3 + place * width, box[0], width - 0.015, box[1]), panel, rows)
        keys = [Patch(color=color, label=name) for name, color in COLORS.items()]
        figure.legend(handles=keys, loc="lower right", ncols=2)
        if rest > 0:
            order = RUN if state["by"] == RUN else f"the change in {state['by']}"
            cut = f"{BARS} of {BARS + rest} paths, by {order}; .df has them all."
            figure.text(0.01, 0.12 / height, cut, size=8, color=style.MUTED)

    def _bars(
        self, figure: Figure, box: tuple[float, float, float, float], panel: str, rows: pd.DataFrame
    ) -> None:
        _, title, shown = PANELS[panel]
        values = self._pair(panel).loc[rows.index].to_numpy()
        finite = [x for x in values.flat if math.isfinite(x)]
        low, high = min([0, *finite]), max([0, *finite])
        span = high - low or 1
        axes = figure.add_axes(box, xlim=(low, high + 0.45 * span), ylim=(len(rows) - 0.5, -0.5))
        axes.set_axis_off()
        axes.text(low, -0.7, title, size=10, weight="bold", color=style.INK)
        axes.axvline(0, color=style.RULE, linewidth=1, clip_on=False)
        for column, shift, color in zip(values.T, (-0.18, 0.18), COLORS.values(), strict=True):
            lengths = [0 if math.isnan(x) else min(max(x, low), low + span) for x in column]
            axes.barh([k + shift for k in range(len(rows))], lengths, 0.32, color=color)
            for k, (value, length) in enumerate(zip(column, lengths, strict=True)):
                if not math.isnan(value):
                    text = f" {shown(value) if value else 0}"
                    axes.text(max(length, 0), k + shift, text, va="center", size=8, c=style.MUTED)

    def _totals(self) -> list[tuple[str, ...]]:
        return [
            (
                title,
                *(_cell(side, name) for side in self._sides.values()),
                _change(self.report, name),
            )
            for name, (title, _) in TOTALS.items()
            if self.totals.loc[name].notna().any()
        ]

    def _results(self) -> str:
        if not self.report.same_inputs:
            return "The two take different arguments, so their results are not compared."
        if self.report.same_bits:
            return "The two results have the same bits."
        if self.report.apart is None:
            return "The two results differ, in their shapes or in what is not a real number."
        if not math.isfinite(self.report.apart):
            return "At least one of the two results is not finite."
        return f"The two results are {brief(self.report.apart)} apart, relative to a's."

    def picture_html(self, **state: Any) -> str:
        totals = table_html(table(("", "a", "b", "b against a"), self._totals(), "<>><"))
        edits = self.report.edits
        changed = folded("What changed in the source", listing(edits, ".report.edits")) * bool(
            edits
        )
        picture = super().picture_html(**state)
        named = "".join(f"<div>{inline(each)}</div>" for each in self._named)
        return f"{named}{totals}{remark(self._results())}<div>{picture}</div>{changed}"

    def html(self) -> str:
        data = folded(f"Data: {len(self.df):,} paths", tables.as_html(self.df))
        return f"{heading(self.title)}{self.picture_html()}{data}{remark(self._basis)}"

    def text(self) -> str:
        lines = (f"{what:<15}{a:>12}{b:>12}  {change}" for what, a, b, change in self._totals())
        return "\n".join([self.title, *lines, self._results(), self.caption])


def _cell(side: Side, name: str) -> str:
    value = getattr(side, name)
    return "not measured" if value is None else TOTALS[name][1](value)


def _change(report: Comparison, name: str) -> str:
    old, new = getattr(report.a, name), getattr(report.b, name)
    if old is not None and old == new < math.inf:
        return "the same"
    if not (old and new and math.isfinite(old + new)):
        return ""
    word = "more" if new > old else "less"
    factor = max(old, new) / min(old, new)
    return (
        f"{float(brief(factor)):,g}× {word}" if factor >= 2 else f"{abs(new / old - 1):.1%} {word}"
    )
