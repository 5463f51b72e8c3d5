"""The view of size against loss, for models that have been measured."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from presk.api.errors import unbeaten
from presk.api.evaluating import Quality
from presk.diag import PreskError
from presk.diag.quantities import unit_of
from workbench import style
from workbench.qualities import LABELS, factor, numbers, unfoldered
from workbench.view import Choice, View

# The measure of each name that a budget has.
MEASURES = {"kl": "kl", "perplexity": "rise", "changed": "changed", "distance": "distance"}


def _series(reports: Any) -> Iterator[tuple[str, Any]]:
    """A list under one name is a line."""
    groups = reports.items() if isinstance(reports, Mapping) else [(None, x) for x in reports]
    for title, group in groups:
        for report in group if isinstance(group, list) else [group]:
            if getattr(report, "quality", ()) is None:
                raise PreskError(None, "a report has no loss, since it was made without a text")
            is_measured = isinstance(getattr(report, "quality", None), Quality)
            if not is_measured or not getattr(report, "bytes", None):
                takes = "a compiled function, or reports of `presk.compress` and `presk.evaluate`"
                raise PreskError(None, f"`tradeoff` takes {takes} that have a size")
            if not getattr(report, "against", True):
                raise PreskError(None, f"{report.name} was measured without a reference")
            yield str(getattr(report, "name", "compressed") if title is None else title), report


def _mark(report: Any) -> str:
    """What tells a point from the others of its line: its mean width, or its realization."""
    if hasattr(report, "bits"):
        return f"{report.bits:.1f} bits"
    _, has_format, format = str(report.name).rpartition(" in ")
    return format if has_format else ""


class Sizes(View):
    """A row for each report. `pareto` says that no other has a smaller size and a smaller loss."""

    size = (7.5, 4.2)

    def __init__(self, reports: Any, loss: str | None) -> None:
        named = list(_series(reports))
        rows = [
            {"name": name, "bytes": x.bytes, **numbers(x.quality.estimates)} for name, x in named
        ]
        self._marks = [_mark(report) for _, report in named]
        if not rows:
            raise PreskError(None, "`tradeoff` was given no reports")
        df = pd.DataFrame(rows)
        self.losses = [name for name, x in MEASURES.items() if all(x in row for row in rows)]
        self.loss = "kl" if loss is None else loss
        if self.loss not in self.losses:
            raise PreskError(None, f"`loss` is one of {', '.join(self.losses)}, not {loss!r}")
        super().__init__(
            df.assign(
                pareto=unbeaten(list(zip(df[MEASURES[self.loss]], df["bytes"], strict=True)))
            ),
            title="Size against loss",
            caption="Bars are one standard error. Points compare only if they were measured on "
            "the same samples, against the same reference.",
            call="wb.tradeoff(reports)",
        )

    def choices(self) -> Sequence[Choice]:
        return (Choice("loss", self.losses, start=self.losses.index(self.loss)),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        axes, measure = style.tidy(figure.add_subplot()), MEASURES[state["loss"]]
        rows = self.df[np.isfinite(self.df[measure])].sort_values("bytes")
        divisor, prefix = unit_of(self.df["bytes"].max())
        for series, name in enumerate(dict.fromkeys(self.df["name"])):
            own = rows[rows["name"] == name]
            losses, errors = (factor(measure) * own[x] for x in (measure, f"{measure}_error"))
            looks: Any = {"color": style.color(series), "linestyle": style.dashes(series)}
            sizes, label = own["bytes"] / divisor, " " + style.literal(unfoldered(name))
            axes.errorbar(sizes, losses, errors, marker="o", capsize=2, label=label, **looks)
            for row in own.index if len(own) > 1 else ():
                at, mark = (sizes[row], losses[row]), style.literal(self._marks[row])
                axes.annotate(mark, at, (6, 5), textcoords="offset points", size=8.5, c=style.MUTED)
        axes.margins(x=0.1, y=0.08)
        if len(rows) and 0 < 4 * rows[measure].min() < rows[measure].max():
            axes.set_yscale("log")
            if rows[measure].max() < 1000 * rows[measure].min():
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel=f"size, in {prefix}B", ylabel=LABELS[measure])
        figure.legend(loc="outside right center")
