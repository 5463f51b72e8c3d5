"""The view of a sweep: each layout's time, against the cost model's prediction."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from presk.api import Function
from presk.api.display import StrPath, describe
from presk.api.options import Dims
from presk.api.ranking import CLASSES
from presk.api.subjects import call_of, with_dims
from presk.api.tuning import (
    LAUNCHES,
    SWEEP_FLAGS,
    TERMS,
    UNPLANNED,
    Line,
    Profile,
    Tuning,
    autotune,
    by_term,
    decisions,
)
from workbench import style
from workbench.live import Live, LiveView
from workbench.requests import at_dims, check_flags, inputs_named
from workbench.status import COMPILING, meter
from workbench.time_axes import against_prediction, plain_ticks
from workbench.tuned_launches import TunedLaunches, changes_of
from workbench.view import Choice, note

ALL = "all"
TITLE_LENGTH = 110
BEST, PICK, BASELINE = "best", "model's pick", "baseline"
_MARKS = {BEST: ("*", style.GREEN), PICK: ("D", style.VERMILION), BASELINE: ("s", style.BLACK)}


@meter(COMPILING)
def tune(
    fn: Function,
    out: StrPath,
    *args: Any,
    profile: Profile | StrPath | None = None,
    fresh: bool = False,
    dims: Dims = None,
    **flags: Any,
) -> Tune | TunedLaunches:
    """Sweep the layouts of nests and launches into the folder `out`, as `presk autotune` does.

    The flags are that command's. An interrupt keeps what was measured, and the same call goes on.
    """
    check_flags("tune", flags, SWEEP_FLAGS)
    call, remarks = call_of(with_dims(fn, dims), "tune", args, flags.get("seed", 0)), list[str]()
    inputs = inputs_named(args)
    caption = f"`{fn.entry.name}` at {describe(fn.options, call.dims)}; measured on {inputs}."

    so_far: Sequence[Line] = ()
    live = Live(lambda: Tune(fn, [x for x in so_far if x.key != UNPLANNED], caption))

    def watch(lines: Sequence[Line]) -> None:
        nonlocal so_far
        so_far = lines
        live.tick()

    with meter("Sweeping") as progress:
        tuning = autotune(
            call,
            out,
            profile=profile,
            fresh=fresh,
            progress=progress,
            note=remarks.append,
            watch=watch,
            **flags,
        )
    assert tuning is not None
    caption = " ".join([caption, *(f"({x})" for x in remarks)])
    view = (
        TunedLaunches(fn, tuning, caption)
        if tuning.recorded.sweep.space == LAUNCHES
        else Tune(fn, tuning.recorded.lines, caption, tuning)
    )
    live.show(at_dims(view, dims))
    if differing := tuning.recorded.sweep.not_identical:
        warnings.warn(f"{differing} points gave other bits than point 0", stacklevel=3)
    return view


class Tune(LiveView):
    """A row for each line of the sweep.

    `plan` is for `prog.compile(…, plan=…)`, and `reasons` says why it states each nest or not.
    `launches` has the changes of launches that were tried afterwards.
    """

    size = (11.0, 4.2)

    def __init__(
        self, fn: Function, lines: Sequence[Line], caption: str, tuning: Tuning | None = None
    ) -> None:
        self.plan = tuning and tuning.record
        outcomes = tuning.recorded.sweep.outcomes if tuning else ()
        rows = [(x.nest, x.stated, x.reason) for x in outcomes]
        self.reasons = pd.DataFrame(rows, columns=["nest", "stated", "reason"])
        self.launches = changes_of(tuning.recorded.sweep.launches if tuning else ())
        df = pd.DataFrame(map(_record, lines), columns=_COLUMNS)
        df = df.astype(dict.fromkeys(("median", "mad", "predicted", *TERMS), float))
        several = df.groupby("nest")["shape"].transform("nunique") > 1
        self._names = df["nest"].where(~several, df["nest"] + " at " + df["shape"])
        source = fn.program.checked.source
        terms = "The terms are predicted, and those from `work` to `mem` overlap."
        terms = terms if df["predicted"].notna().any() else "A `profile` adds the predictions."
        super().__init__(
            df,
            title=f"The layouts of {fn.entry.name}",
            caption=f"{caption} Times are medians with their MAD, of each nest alone. {terms}",
            call="wb.tune(fn, out)",
            sources={source.name: source.text},
        )

    def choices(self) -> Sequence[Choice]:
        fastest = self.df.groupby(self._names, sort=False)["median"].min()
        nests = list(fastest.sort_values(ascending=False, kind="stable").index) or [ALL]
        values = [f"{x}={value}" for x in CLASSES for value in self.df[x].dropna().unique()]
        keys = self.df["key"][~self.df["baseline"].astype(bool)].unique()
        return (
            Choice("nest", nests),
            Choice("decision", [ALL, *values]),
            Choice("point", [*_MARKS, *keys]),
        )

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        rows = self.df[(self._names == state["nest"]) & self.df["median"].notna()]
        if rows.empty:
            figure.text(0.5, 0.5, "No point was timed.", ha="center", color=style.MUTED)
            return
        # The rows stay in the order of the space, which breaks the ties between predictions.
        places = rows["median"].rank(method="first")
        name, _, value = state["decision"].partition("=")
        shown = rows if name == ALL else rows[rows[name] == value]
        marked = _marked(rows, state["point"])
        widths = (3, 3, 2) if rows["predicted"].notna().any() else (1,)
        by_time, *others = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
        first = rows.iloc[0]
        title = f"{first['nest']}: {first['op']} of {first['shape']} in {first['dtype']}"
        title = style.literal(shorten(title, TITLE_LENGTH, placeholder=" …"))
        figure.suptitle(title, x=0.005, ha="left", fontsize=10)

        heights, spreads = 1e6 * shown["median"], 1e6 * shown["mad"]
        by_time.errorbar(
            places[shown.index], heights, spreads, fmt="none", color=style.BLUE, alpha=0.4
        )
        by_time.set(xlabel="layouts, fastest first", ylabel="measured, µs", yscale="log")
        _points(by_time, places, rows, shown, marked, state["decision"])
        by_time.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        plain_ticks(by_time.yaxis)
        if others:
            against, terms = others
            _points(against, 1e6 * rows["predicted"], rows, shown, marked, None)
            against_prediction(against)
            _terms(terms, rows, marked.get(state["point"]), state["point"])
        figure.legend(loc="outside lower center", ncols=7)

    def picture_html(self, **state: Any) -> str:
        chosen = {x.name: x.options[0] for x in self.choices()} | state
        rows = self.df[(self._names == chosen["nest"]) & self.df["median"].notna()]
        place = _marked(rows, chosen["point"]).get(chosen["point"])
        is_predicted = rows["predicted"].notna().any()
        said = "The terms are those of" if is_predicted else "The point is"
        facts = [] if place is None else [f"{said} {rows['key'][place]}."]
        for _, stated, reason in self.reasons[self.reasons["nest"].isin(rows["nest"])].to_numpy():
            facts.append(f"This nest is {'in' if stated else 'not in'} the plan ({reason}).")
        return super().picture_html(**state) + note("\n".join(facts))


_FIELDS = ("entry", "config", "nest", "op", "shape", "dtype", "key", "layout", "baseline", "timed")
_RESULTS = ("seconds", "median", "mad", "predicted", "identical", "interp_checked")
_COLUMNS = [*_FIELDS, *_RESULTS, *CLASSES, "group", "bound", *TERMS]


def _record(line: Line) -> dict[str, Any]:
    row = {name: getattr(line, name) for name in (*_FIELDS, *_RESULTS)} | decisions(line.key)
    if line.predicted:
        main = line.kernels[-1]
        row |= {"group": main.group, "bound": main.bound} | by_term(line.kernels)
    return row


def _marked(rows: pd.DataFrame, point: str) -> dict[str, Any]:
    """The rows of the points that stand out, as far as this nest has them."""
    is_baseline = rows["baseline"].astype(bool)
    orders = {
        BEST: rows["median"][~is_baseline],
        PICK: rows["predicted"][~is_baseline].dropna(),
        BASELINE: rows["median"][is_baseline],
    }
    orders.setdefault(point, rows["median"][rows["key"] == point])
    return {name: times.idxmin() for name, times in orders.items() if len(times)}


def _points(
    axes: Axes,
    places: pd.Series[Any],
    rows: pd.DataFrame,
    shown: pd.DataFrame,
    marked: Mapping[str, Any],
    label: str | None,
) -> None:
    """Without a `label`, nothing goes into the legend."""
    heights = 1e6 * rows["median"]
    others = None if label in (None, ALL) else "other layouts"
    style.tidy(axes).scatter(places, heights, s=10, color=style.FADED, label=others, zorder=2)
    name = "all layouts" if label == ALL else label
    axes.scatter(
        places[shown.index], heights[shown.index], s=12, color=style.BLUE, label=name, zorder=3
    )
    for name, row in marked.items():
        marker, color = _MARKS.get(name, ("o", style.PURPLE))
        axes.scatter(
            places[row],
            heights[row],
            s=150 if name == BEST else 70,
            marker=marker,
            facecolors="none",
            edgecolors=color,
            linewidths=1.5,
            label=label and (name if name in _MARKS else "chosen point"),
            zorder=4,
        )


def _terms(axes: Axes, rows: pd.DataFrame, place: Any, point: str) -> None:
    if place is None or pd.isna(rows["predicted"][place]):
        _instead(axes, "This nest has no such\npoint with a prediction.")
        return
    names = [*TERMS, "predicted", "median"]
    colors = [style.SKY] * len(TERMS) + [style.BLUE, style.MUTED]
    widths = [1e6 * rows[name][place] for name in names]
    bars = style.tidy(axes).barh([*TERMS, "predicted", "measured"], widths, color=colors)
    labels = [f"{x:,.0f}" if x >= 100 else f"{x:.2f}" for x in widths]
    axes.bar_label(bars, labels, padding=3, fontsize=9)
    axes.margins(x=0.3)
    axes.grid(False)
    axes.set_xticks([])
    axes.invert_yaxis()
    axes.set_xlabel(f"terms of the {point if point in _MARKS else 'chosen point'}, µs")


def _instead(axes: Axes, text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", va="center", color=style.MUTED)
