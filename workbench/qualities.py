"""The view of what a model loses against a reference, by position."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from presk.api import evaluating
from presk.api.display import brief
from presk.api.evaluating import Assessment, Estimate
from presk.api.reports import qualities as reports
from presk.diag import PreskError
from workbench import style
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

LABELS = {
    "perplexity": "perplexity",
    "rise": "rise of the perplexity, in %",
    "kl": "KL divergence, in nats",
    "changed": "top predictions changed, in %",
    "distance": "distance of the scores, in %",
}


@meter(COMPILING)
def evaluate(model: Any, against: Any = None, **options: Any) -> Losses:
    """Measure as `presk.evaluate` does, or show what that returned."""
    if not isinstance(model, Assessment):
        return Losses(evaluating.evaluate(model, against, **{"stages": meter, **options}))
    if against is not None or options:
        raise PreskError(None, "this has been measured already, so it takes no options")
    return Losses(model)


def unfoldered(name: str) -> str:
    """Without the folders of absolute paths. A name on the Hub keeps its owner."""
    return re.sub(r"(?<!\S)/\S*/(?=\S)", "", name)


def factor(measure: str) -> int:
    """By which a measure is drawn."""
    return 100 if measure in reports.SHARES else 1


def numbers(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """The columns of some measures and of their standard errors."""
    columns: dict[str, float] = {}
    for name, x in estimates.items():
        columns |= {name: x.value, f"{name}_error": np.nan if x.error is None else x.error}
    return columns


class Losses(View):
    """A row for each stretch of positions. `report` has the measures of the whole."""

    size = (10.0, 3.6)

    def __init__(self, report: Assessment) -> None:
        self.report, names = report, reports.measures_of(report)
        rows = [
            {"start": x.start, "stop": x.stop, **numbers({k: part.estimates[k] for k in names})}
            for x, part in report.quality.by_position().items()
        ]
        first = "rise" if "rise" in names else "distance"
        self.drawn = [first, "kl", "changed"] if report.against else names
        super().__init__(
            pd.DataFrame(rows),
            title=unfoldered(report.name + f" against {report.against}" * bool(report.against)),
            caption=f"{reports.scored(report)}. Bars are one standard error; the dashed line "
            "and its band are the whole's mean and standard error.",
            call="wb.evaluate(model, against, …)",
        )

    def choices(self) -> Sequence[Choice]:
        return (Choice("by", ("position", "sample") if len(self.df) > 1 else ("sample",)),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        quality, panels = self.report.quality, figure.subplots(1, len(self.drawn), squeeze=False)
        for series, (axes, name) in enumerate(zip(panels[0], self.drawn, strict=True)):
            whole, scale, color = quality.estimates[name], factor(name), style.color(series)
            if state["by"] == "position":
                middles = (self.df["start"] + self.df["stop"] - 1) / 2
                values = scale * self.df[name].replace(np.inf, np.nan)
                errors = scale * self.df[f"{name}_error"]
                axes.errorbar(middles, values, errors, fmt="o-", color=color, ms=4, capsize=2)
            else:
                own = [scale * part.estimates[name].value for part in quality.by_sample()]
                axes.plot(own, "o", color=color, markersize=4)
            self._whole(axes, whole, scale)
            if name in ("kl", "changed", "distance"):
                axes.set_ylim(0, 1.08 * abs(axes.get_ylim()[1]))
            unit = "window" if self.report.text else "sample"
            axes.set_xlabel(f"position in the {unit}" if state["by"] == "position" else unit)
            axes.locator_params("x", integer=True)
            axes.yaxis.set_major_formatter(lambda y, _: brief(y) if abs(y) < 1e-3 else f"{y:g}")
            axes.set_title(f"{reports.TITLES[name]}: {reports.figure(name, whole)}")
            style.tidy(axes).set_ylabel(LABELS[name])

    def _whole(self, axes: Axes, whole: Estimate, scale: int) -> None:
        if np.isfinite(middle := scale * whole.value):
            error = scale * (whole.error or 0)
            axes.axhline(middle, color=style.MUTED, linestyle="dashed", linewidth=1)
            axes.axhspan(middle - error, middle + error, color=style.MUTED, alpha=0.15, linewidth=0)
