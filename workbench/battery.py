"""`wb.versus`: the rows of `presk versus` beside those of other systems."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from presk.api.battery import Comparison, Results, read_results
from presk.api.choices import TIERS
from presk.api.display import StrPath
from presk.diag import PreskError
from workbench import style
from workbench.view import Choice, View

MARKERS = "osD^vPX"
FIRST_METRIC = "latency_ns"


def versus(*files: StrPath) -> Versus:
    """Compare the systems whose rows are in these files. Only rows that passed the oracle count."""
    results = read_results(*files)
    return Versus(results, f"wb.versus({', '.join(repr(os.fspath(file)) for file in files)})")


class Versus(View):
    """`df` has every row, the failed ones too, and `comparisons` has the ratios by metric."""

    def __init__(self, results: Results, call: str) -> None:
        rows, self.comparisons = results.rows, results.comparisons
        if not self.comparisons:
            raise PreskError(None, "`versus` needs a file with a time that passed the oracle")
        present = {row.system for row in rows}
        self.systems = [*(tier for tier in TIERS if tier in present), *sorted(present - {*TIERS})]
        self.size = (10.0, 1.8 + 0.36 * max(len(x.times) for x in self.comparisons.values()))
        notes = [f"{x.system} ({x.device}): {x.note}." for x in results.systems if x.note]
        notes += [f"{x.system} failed {x.workload}: {x.note}." for x in rows if x.is_fault]
        if unchecked := sorted({x.system for x in rows if x.oracle == "skipped" and x.samples}):
            notes.append(f"Left out, as the oracle was skipped: rows of {', '.join(unchecked)}.")
        super().__init__(
            pd.DataFrame(map(msgspec.structs.asdict, rows)),
            title="Presk and its peers",
            caption="\n".join(["Medians, on lines from the 10th to the 90th percentile.", *notes]),
            call=call,
        )

    def choices(self) -> Sequence[Choice]:
        return [Choice("metric", sorted(self.comparisons, key=lambda x: x != FIRST_METRIC))]

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        comparison = self.comparisons[state["metric"]]
        times, ratios = map(style.tidy, figure.subplots(1, 2, sharey=True, width_ratios=(3, 2)))
        self._draw_times(times, comparison)
        self._draw_ratios(ratios, comparison)
        times.set_xlabel(f"{state['metric'].removesuffix('_ns').replace('_', ' ')}, ms")
        times.set_yticks(range(len(comparison.times)), map(style.literal, comparison.times))
        times.set_ylim(len(comparison.times) - 0.5, -0.5)
        figure.legend(loc="outside upper center", ncols=len(self.systems))

    def _draw_times(self, axes: Axes, comparison: Comparison) -> None:
        for series, system in enumerate(self.systems):
            shift = 0.6 * ((series + 0.5) / len(self.systems) - 0.5)
            placed = [
                (y + shift, x[system])
                for y, x in enumerate(comparison.times.values())
                if system in x
            ]
            for y, row in placed:
                span = row.p10_ns / 1e6, row.p90_ns / 1e6
                axes.plot(span, (y, y), color=style.color(series), linewidth=1)
            axes.plot(
                [row.median_ns / 1e6 for _, row in placed],
                [y for y, _ in placed],
                MARKERS[series % len(MARKERS)],
                markersize=5,
                color=style.color(series),
                label=style.literal(system),
            )
        _logarithmic(axes, (1,))

    def _draw_ratios(self, axes: Axes, comparison: Comparison) -> None:
        places, height = list(comparison.times), 0.7 / max(len(comparison.ratios), 1)
        for number, (tier, ratios) in enumerate(comparison.ratios.items()):
            ys = [places.index(workload) - 0.35 + (number + 0.5) * height for workload in ratios]
            lengths = [ratio - 1 for ratio in ratios.values()]
            color = style.color(self.systems.index(tier))
            bars = axes.barh(ys, lengths, height, left=1, color=color)
            axes.bar_label(bars, [f"{x:.2f}" for x in ratios.values()], padding=3, fontsize=8)
        every = [1, *(ratio for ratios in comparison.ratios.values() for ratio in ratios.values())]
        _logarithmic(axes, (1, 2, 5))
        axes.set_xlim(min(every) / 2, max(every) * 2)
        axes.axvline(1, color=style.INK, linewidth=0.8)
        means = ", ".join(f"{tier} {mean:.2f}" for tier, mean in comparison.means.items())
        axes.set_xlabel("time ÷ the fastest peer's" + f"\ngeometric mean: {means}" * bool(means))


def _logarithmic(axes: Axes, steps: tuple[int, ...]) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
