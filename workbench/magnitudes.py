"""The view of a call's magnitudes against the range of a type."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from presk.api import Function
from presk.api import formats as analysis
from presk.api.formats import Spread
from presk.api.options import Dims
from presk.api.reports.ranges import findings, row_record
from presk.api.subjects import call_of, with_dims
from workbench import style
from workbench.requests import at_dims, inputs_named
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

SHADES = LinearSegmentedColormap.from_list("share", ["#dcebf5", style.SKY, style.BLUE, "#00243a"])
# The most binades that are drawn beyond those of the type and of the medians.
MARGIN = 12
TICKS = 8
LAYER = re.compile(r"[^.]*\[\d+\]")


@meter(COMPILING)
def ranges(
    fn: Function,
    *args: Any,
    format: str | None = None,
    loss_scale: float | None = None,
    dims: Dims = None,
) -> RangeView:
    """Show which values and cotangents of one call overflow a type, or flush to zero in it."""
    call = call_of(with_dims(fn, dims), "ranges", args)
    with meter("Running in f64") as progress:
        report = analysis.ranges(call, format=format, loss_scale=loss_scale, progress=progress)
    return at_dims(RangeView(fn, report, inputs_named(args)), dims)


class RangeView(View):
    """A row for each value in the order of the run, and then for each cotangent."""

    def __init__(self, fn: Function, report: analysis.Ranges, inputs: str) -> None:
        self.report, self.best_loss_scale = report, report.best_loss_scale
        self.size = (9.0, 6.4 if report.loss_scale else 3.8)
        said = "".join(f". {x.capitalize()}: {y}" if x else f"; {y}" for x, y in findings(report))
        source = fn.program.compiler.checked.source
        super().__init__(
            pd.DataFrame(map(row_record, report.rows)),
            title=f"Ranges of {fn.entry.name} against {report.format}",
            caption=f"Measured in f64 on {inputs}{said}.",
            call="wb.ranges(fn, *args)",
            sources={source.name: source.text},
        )

    def choices(self) -> Sequence[Choice]:
        return (Choice("rows", ("stored", "activations", "arguments", "all")),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        def is_shown(row: Spread) -> bool:
            place, kind = row.place, state["rows"]
            others = "arguments" if not place.is_argument else "activations"
            return kind == "all" or (place.is_stored and kind != others)

        shown = list(filter(is_shown, self.report.rows))
        columns = {place: k for k, place in enumerate(dict.fromkeys(x.place for x in shown))}
        kinds = ("value", "cotangent") if self.report.loss_scale else ("value",)
        panels = figure.subplots(len(kinds), sharex=True, squeeze=False)[:, 0]
        for axes, of in zip(panels, kinds, strict=True):
            rows = {columns[x.place]: x for x in shown if x.of == of and x.count}
            image = self._draw_rows(style.tidy(axes), rows, max(len(columns), 1))
            scale = self.report.loss_scale if of == "cotangent" else 1
            axes.set_ylabel(f"|{of}|" + (f" × {scale:,.10g}" if scale != 1 else ""))
        _mark_layers(panels[-1], [place.path for place in columns])
        panels[0].legend(ncols=5, loc="lower left", bbox_to_anchor=(0, 1))
        bar = figure.colorbar(image, ax=panels, format=PercentFormatter(1, 1), aspect=40, pad=0.01)
        bar.set_label("share of a tensor's elements")
        bar.ax.tick_params(labelsize=8)

    def _draw_rows(self, axes: Axes, rows: Mapping[int, Spread], width: int) -> AxesImage:
        format = self.report.format
        limits = [math.log2(x) for x in (format.largest, format.least_normal, format.underflow)]
        medians = [math.log2(row.quantile(0.5)) for row in rows.values()]
        tops = {k: math.log2(row.largest) for k, row in rows.items()}
        low = math.floor(limits[2] - 2)
        low = min(low, math.floor(max(np.quantile(medians or [low], 0.02), low - 60)) - MARGIN // 2)
        high = math.ceil(min(max([limits[0], *tops.values()]), limits[0] + MARGIN)) + 2
        shares = np.zeros((high - low, width))
        for k, row in rows.items():
            for exponent, count in row.binades.items():
                shares[min(max(exponent, low), high - 1) - low, k] += row.share(count)
        image = axes.imshow(
            np.ma.masked_equal(shares, 0),
            SHADES,
            LogNorm(1e-3, 1, clip=True),
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            extent=(-0.5, width - 0.5, low, high),
        )
        labels = "largest number", "least normal", "flushed below"
        for limit, label, dashes in zip(limits, labels, ("solid", "dotted", "dashed"), strict=True):
            axes.axhline(limit, color=style.BLACK, linestyle=dashes, linewidth=1, label=label)
        for fits, color, label in (
            (True, style.ORANGE, "maximum"),
            (False, style.VERMILION, "overflow"),
        ):
            own = [k for k, row in rows.items() if fits != bool(row.overflowed)]
            heights = [min(max(tops[k], low), high - 0.5) for k in own]
            size = min(3000 / width, 25) if fits else 30
            axes.scatter(
                own, heights, size, color, marker="." if fits else "x", label=label, zorder=3
            )
        axes.grid(False)
        axes.yaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda e, _: f"$2^{{{e:.0f}}}$"))
        return image


def _mark_layers(axes: Axes, paths: Sequence[str]) -> None:
    """A tick where a layer of a stack starts, or else numbers."""
    starts: dict[str, int] = {}
    for k, path in enumerate(paths):
        if layer := LAYER.search(path):
            starts.setdefault(layer[0], k)
    if shown := list(starts.items())[:: max(math.ceil(len(starts) / TICKS), 1)]:
        axes.set_xticks([k for _, k in shown], [style.literal(name) for name, _ in shown])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("the tensors, in the order of the run")
