"""The view of what accuracy costs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from presk.api import Function
from presk.api import errors as analysis
from presk.api.display import describe
from presk.api.errors import ReferenceKind, Settings, Truth
from presk.api.options import Dims
from presk.api.subjects import call_of, with_dims
from presk.diag import PreskError, counted
from presk.diag.quantities import SECONDS, unit_of
from workbench import style
from workbench.live import Live, LiveView
from workbench.requests import at_dims, check_flags, inputs_named
from workbench.sizes import Sizes
from workbench.status import COMPILING, meter
from workbench.view import Choice, note

BUDGETS = ("budget", "budget_abs", *analysis.LOSSES)
FLAGS = {field.name for field in fields(Settings)} - {*BUDGETS, "heldout", "certify"}
LOSS_LABELS = {
    "kl": "KL divergence, in nats",
    "perplexity": "relative rise of the perplexity",
    "changed": "share of changed top predictions",
}
FRONT: dict[str, Any] = {
    "color": style.MUTED,
    "linewidth": 1,
    "markersize": 14,
    "markerfacecolor": "none",
    "label": "Pareto front",
}


@meter(COMPILING)
def tradeoff(
    fn: Function | Any,
    *args: Any,
    budgets: Sequence[float] | None = None,
    loss: str | None = None,
    holdout: Sequence[Any] | None = None,
    reference: ReferenceKind = "f64",
    bits: int = 128,
    dims: Dims = None,
    **flags: Any,
) -> Tradeoff | Sizes:
    """Solve at each relative budget, and measure the results beside `f64`, `f32` and `bf16`.

    `holdout` is a second tuple of arguments, on which no choice is made. The flags are `solve`'s.
    With a `loss`, one of `kl`, `perplexity` and `changed`, the budgets and the gaps are that.

    Given reports of `presk.compress` and `presk.evaluate` instead, as a list or by name, it draws
    their sizes against their losses.
    """
    fn = with_dims(fn, dims)
    if isinstance(fn, list | Mapping) or hasattr(fn, "quality"):
        is_solving = budgets is not None or holdout is not None or (reference, bits) != ("f64", 128)
        if is_solving or flags or (args and not hasattr(fn, "quality")):
            raise PreskError(None, "with reports, `tradeoff` solves nothing and takes only `loss`")
        return Sizes([fn, *args] if hasattr(fn, "quality") else fn, loss)
    call, inputs = call_of(fn, "tradeoff", args), inputs_named(args)
    check_flags("tradeoff", flags, FLAGS)
    if budgets is None:
        raise PreskError(None, "`tradeoff` needs `budgets`, to solve at each")
    if holdout is not None and not (isinstance(holdout, tuple | list) and holdout):
        raise PreskError(None, "`holdout` is a tuple of all the function's arguments")
    other = None if holdout is None else fn.invocation(*holdout)
    points = analysis.tradeoff(
        call, budgets=budgets, loss=loss, holdout=other, reference=reference, bits=bits, **flags
    )
    truth, measured = Truth(reference, bits), list[analysis.Point]()
    sizes = describe(fn.options, call.dims).rpartition(",")[0]
    caption = f"`{fn.entry.name}` at {sizes}; measured on {inputs}, against {truth}."

    live = Live(lambda: Tradeoff(fn, measured, caption, loss))
    with meter("Compiling, solving and timing"):
        for point in points:
            measured.append(point)
            live.tick()
    view = at_dims(Tradeoff(fn, measured, caption, loss), dims)
    live.show(view)
    return view


class Tradeoff(LiveView):
    """A row for each uniform type and each solve."""

    size = (9.0, 4.2)

    def __init__(
        self, fn: Function, points: Sequence[analysis.Point], caption: str, loss: str | None = None
    ) -> None:
        self.loss = loss
        gaps = f"the {LOSS_LABELS[loss]}" if loss else "relative to the largest output"
        self.points = {point.name: point for point in points}
        numbers = dict.fromkeys(("budget", "holdout_gap"), float)
        df = pd.DataFrame(map(_record, points)).astype(numbers)
        source = fn.program.compiler.checked.source
        super().__init__(
            df.assign(pareto=analysis.pareto(points)),
            title=f"Error against cost for {fn.entry.name}",
            caption=f"{caption} Gaps are {gaps}, and zero is drawn "
            f"at the bottom. Times are medians of {analysis.REPEATS} calls, with their MAD.",
            call="wb.tradeoff(fn, *args, budgets=…)",
            sources={source.name: source.text},
        )

    def pick(self, name: str) -> dict[str, Any]:
        """That row's realization, for `prog.compile(…, realize=…)` or for a JSON file."""
        if name not in self.points:
            known = ", ".join(map(repr, self.points))
            raise PreskError(None, f"no row is named {name!r}", notes=[f"the names are {known}"])
        return self.points[name].record

    def choices(self) -> Sequence[Choice]:
        return (Choice("point", list(self.points)[::-1]),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        rows = self.df[self.df["gap"] < math.inf]
        positive = rows["gap"][rows["gap"] > 0]
        heights = rows["gap"].clip(lower=positive.min() / 30 if len(positive) else 1e-16)
        by_time, by_size = figure.subplots(1, 2, sharey=True)
        tick, unit = unit_of(rows["seconds"].max(), SECONDS)
        times, front = rows["seconds"] / tick, rows[rows["pareto"]].sort_values("seconds").index
        by_time.errorbar(times, heights, xerr=rows["mad"] / tick, fmt="none", color=style.MUTED)
        by_time.step(times[front], heights[front], "o-", where="post", **FRONT)
        label = LOSS_LABELS[self.loss] if self.loss else "relative gap"
        by_time.set(yscale="log", xlabel=f"a call, in {unit}", ylabel=label)
        divisor, prefix = unit_of(self.df["param_bytes"].max())
        by_size.set_xlabel(f"parameters, in {prefix}B")
        for axes, places in ((by_time, times), (by_size, rows["param_bytes"] / divisor)):
            self._scatter(style.tidy(axes), places, heights, state["point"])
        handles, labels = by_time.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right center")

    def picture_html(self, **state: Any) -> str:
        name = state.get("point", self.choices()[0].options[0])
        realization = self.points[name].realization
        integers = [quant.name for quant in realization.quant.values()]
        groups: dict[str, list[str]] = {
            "stored value": list(realization.storage.values()),
            "parameter": [*realization.params.values(), *integers],
        }
        parts = [
            f"{counted(count, what)} in {ty}"
            for what, types in groups.items()
            for ty, count in Counter(types).items()
        ]
        text = ", ".join([*parts, f"{'the rest' if parts else 'all'} in {realization.default}"])
        return super().picture_html(**state) + note(f"{name}: {text}")

    def _scatter(
        self, axes: Axes, places: pd.Series[Any], heights: pd.Series[Any], chosen: str
    ) -> None:
        for series, name in enumerate(self.df["name"]):
            if series in places.index:
                axes.scatter(
                    places[series],
                    heights[series],
                    s=110 if name == chosen else 45,
                    color=style.color(series),
                    marker="s" if self.points[name].budget is None else "o",
                    label=name,
                    zorder=2,
                )
        axes.set_xlim(0, 1.15 * places.max() or 1)
        axes.margins(y=0.1)


def _record(point: analysis.Point) -> dict[str, Any]:
    return {
        "name": point.name,
        "budget": point.budget,
        "gap": point.gap,
        "holdout_gap": point.holdout_gap,
        "ok": point.ok,
        "seconds": point.times.median,
        "mad": point.times.mad,
        "param_bytes": point.param_bytes,
    }
