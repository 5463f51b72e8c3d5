"""The view of a search among the layouts of launches: what each change gained or lost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api import Function
from presk.api.tuning import Tried, Tuning
from workbench import style
from workbench.live import LiveView

STAGES_SHOWN = 12
_COLUMNS = ["stage", "change", "before", "after", "kept"]


def changes_of(tried: Iterable[Tried]) -> pd.DataFrame:
    return pd.DataFrame([[getattr(x, name) for name in _COLUMNS] for x in tried], columns=_COLUMNS)


class TunedLaunches(LiveView):
    """A row for each change that was tried. `plan` is for `prog.compile(…, plan=…)`."""

    size = (11.0, 4.8)

    def __init__(self, fn: Function, tuning: Tuning, caption: str) -> None:
        sweep, source = tuning.recorded.sweep, fn.program.checked.source
        self.plan, self.launches = tuning.record, changes_of(sweep.launches)
        outcome = "No change made the call faster."
        if trial := sweep.trial:
            planned, plain = 1e6 * trial.planned, 1e6 * trial.unplanned
            outcome = f"A call takes {planned:,.1f} µs with the plan, and {plain:,.1f} µs without."
        super().__init__(
            self.launches,
            title=f"The launches of {fn.entry.name}",
            caption=f"{caption} {outcome} Times are seconds of a stage's launches in a whole call.",
            call='wb.tune(fn, out, space="launches")',
            sources={source.name: source.text},
        )

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        df = self.df[self.df["before"] > 0]
        if df.empty:
            figure.text(0.5, 0.5, "No launch has a choice.", ha="center", color=style.MUTED)
            return
        gained = (df["before"] - df["after"]).where(df["kept"], 0)
        totals = df.assign(gained=gained).groupby("stage")[["gained", "before"]].max()
        stages = totals.sort_values(["gained", "before"], ascending=False).index[:STAGES_SHOWN]
        shown = df[df["stage"].isin(stages)]
        ratios, heights = shown["after"] / shown["before"], shown["stage"].map(stages.get_loc)
        axes = style.tidy(figure.add_subplot())
        for kept, label, color in ((False, "tried", "0.7"), (True, "kept", style.BLUE)):
            own = shown["kept"] == kept
            axes.scatter(ratios[own], heights[own], s=40 if kept else 14, color=color, label=label)
        changes = shown[shown["kept"]].groupby("stage")["change"].agg("; ".join)
        names = [f"{x}\n{changes[x]}" if x in changes else x for x in stages]
        axes.set_yticks(range(len(stages)), map(style.literal, names), fontsize=8)
        axes.axvline(1, color=style.MUTED, linewidth=1, zorder=0)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel("time of the stage's launches with the change ÷ without")
        axes.invert_yaxis()
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
