"""The view of what each format costs a model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from presk.api import Function
from presk.api import formats as analysis
from presk.api.formats import Cost
from presk.api.options import Dims
from presk.api.subjects import call_of, with_dims
from workbench import style, tables
from workbench.paths import within, wrapper
from workbench.requests import at_dims, inputs_named
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

MEANINGS = {
    "cost": "its part of the result's error, estimated",
    "local": "the error that it adds to its output",
    "error": "the error of its output",
}
LABELS = 36
# Labels that need more than these side by side stand upright.
ROW_CHARACTERS = 90
# How far below the least of the results' errors the picture goes.
DEPTH = 300


@meter(COMPILING)
def formats(
    fn: Function,
    *args: Any,
    formats: Sequence[str] | Mapping[str, Any] | None = None,
    layers: Sequence[str] | None = None,
    dims: Dims = None,
) -> FormatView:
    """Measure what each format costs one call in accuracy, layer by layer and as a whole.

    `formats` has what `realize` takes, and `layers` call paths such as `layers[*].mlp`.
    """
    call = call_of(with_dims(fn, dims), "formats", args)
    with meter("Running each format") as progress:
        costs = list(analysis.formats(call, formats=formats, layers=layers, progress=progress))
    return at_dims(FormatView(fn, costs, inputs_named(args)), dims)


class FormatView(View):
    """`df` has a row for each format and layer, and `totals` one for each format."""

    size = (9.5, 4.8)

    def __init__(self, fn: Function, costs: Sequence[Cost], inputs: str) -> None:
        self.totals = pd.DataFrame(map(_total, costs)).set_index("format").dropna(axis=1, how="all")
        source = fn.program.compiler.checked.source
        super().__init__(
            pd.DataFrame({"format": x.name} | asdict(layer) for x in costs for layer in x.layers),
            title=f"What each format costs {fn.entry.name}",
            caption=f"Measured on {inputs}, against f64. Errors are relative 2-norms. A layer's "
            "`cost` is an estimate, to first order, of the result's error if that layer alone had "
            "the format. A cross marks where a value is first not finite, and a "
            "triangle an error below the picture.",
            call="wb.formats(fn, *args)",
            sources={source.name: source.text},
        )

    def table(self, by: str = "cost") -> pd.DataFrame:
        """One column of `df`, with a row for each layer and a column for each format."""
        self.check_choices(by=by)
        wide = self.df.pivot(index="layer", columns="format", values=by)
        return wide.loc[self.df["layer"].unique(), self.totals.index]

    def choices(self) -> Sequence[Choice]:
        return (Choice("by", list(MEANINGS)),)

    def picture_html(self, **state: Any) -> str:
        return super().picture_html(**state) + tables.as_summary(self.totals.reset_index())

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        table, whole = self.table(state["by"]), self.totals["error"]
        drawn = _positive([*self.df[state["by"]], *whole])
        # What a format leaves wide has a tiny error, which would squeeze all others together.
        limits = max(min(drawn), min(_positive(whole)) / DEPTH) / 2, 3 * max(drawn)
        by_layer, total = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1))
        for series, name in enumerate(table):
            looks = {"color": style.color(series), "linestyle": style.dashes(series)}
            shift = min(0.3, len(table) / 12) * ((series + 0.5) / len(table.columns) - 0.5)
            _line(by_layer, table[name], limits, shift, label=style.literal(name), **looks)
            _line(total, whole.where(whole.index == name), limits, 0, markersize=12, **looks)
        step = math.ceil(len(table) / LABELS)
        start = wrapper(table.index)
        layers = [name.removeprefix(start) for name in table.index[::step]]
        for axes, names in ((by_layer, layers), (total, list(whole.index))):
            places = range(0, len(table), step) if axes is by_layer else range(len(names))
            fits = axes is by_layer and len(names) * max(map(len, names)) <= ROW_CHARACTERS
            labels = list(map(style.literal, names))
            style.tidy(axes).set_xticks(places, labels, rotation=0 if fits else 90, fontsize=8)
        by_layer.set(yscale="log", ylim=(limits[0] / 1.5, 1.5 * limits[1]))
        by_layer.set_title(style.literal(f"Each layer{within(start)}: {MEANINGS[state['by']]}"))
        by_layer.set_ylabel("relative error")
        total.set_title("The result")
        total.set_xlim(-0.7, len(whole) - 0.3)
        figure.legend(
            *by_layer.get_legend_handles_labels(),
            loc="outside upper left",
            ncols=7,
            columnspacing=1.4,
        )


def _positive(errors: Iterable[float]) -> list[float]:
    return [x for x in errors if 0 < x < math.inf] or [1.0]


def _line(
    axes: Axes, heights: pd.Series[float], limits: tuple[float, float], shift: float, **looks: Any
) -> None:
    """The marks at the edges are moved by `shift`, so that those of several formats show."""
    bottom, top = limits
    axes.plot(heights.where(heights.between(bottom, top)).to_numpy(), marker=".", **looks)
    for outside, edge, marker in ((heights < bottom, bottom, "v"), (heights > top, top, "X")):
        places = [k + shift for k, is_outside in enumerate(outside) if is_outside]
        axes.scatter(places, [edge] * len(places), color=looks["color"], marker=marker)


def _total(cost: Cost) -> dict[str, Any]:
    worst = max(cost.layers, key=lambda layer: -1 if math.isnan(layer.cost) else layer.cost)
    figures = {name: getattr(cost, name) for name in ("value", "error", "gap", "same_top")}
    return {"format": cost.name} | figures | {"worst": worst.layer}
