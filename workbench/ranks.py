"""The view of a ranking: where the cost model orders layouts as two days measured them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from presk.api import ranking
from presk.api.display import StrPath
from presk.api.ranking import (
    LEAST_ACCURACY,
    MOST_REGRET,
    Pair,
    RankedNest,
    Tally,
    as_markdown,
    nest_record,
)
from presk.diag import counted
from workbench import style, tables
from workbench.requests import check_flags
from workbench.time_axes import against_prediction
from workbench.view import Choice, View, note

FLAGS = {"check", "frozen", "entry", "at", "type", "gemm", "gemm_at"}
ALL = "all"
NESTS_DRAWN = 16
PAIRS_LISTED = 8
WORST_DRAWN = 2
NAME_WIDTH = 44
_TARGET: dict[str, Any] = {"color": style.INK, "linestyle": "dashed", "linewidth": 1}
_PAIR = ["decision", "faster", "slower", "measured_ratio", "predicted_ratio"]


def rank(day1: StrPath, day2: StrPath, **flags: Any) -> Rank:
    """Judge the cost model by two days of `wb.tune` or `presk autotune`, as `presk rank` does.

    The flags are `check`, `frozen`, `entry`, `at`, `type`, `gemm` and `gemm_at`. A configuration is
    a text like `"B=16,T=256"`, or a dict.
    """
    check_flags("rank", flags, FLAGS)
    return Rank(ranking.rank(day1, day2, **flags))


class Rank(View):
    """A row for each nest. `statements` has the verdicts, and `misordered` the pairs got wrong."""

    size = (11.0, 4.6)

    def __init__(self, report: ranking.Ranking) -> None:
        self.markdown = as_markdown(report)
        self._nests = {_name(nest, report.nests): nest for nest in report.nests}
        self._decisions = list(report.classes)
        rows = [(x.letter, x.claim, str(x.verdict), x.evidence) for x in report.statements]
        self.statements = pd.DataFrame(rows, columns=["statement", "claim", "verdict", "evidence"])
        wrong = [(name, *_pair(x)) for name, nest in self._nests.items() for x in nest.misordered]
        self.misordered = pd.DataFrame(wrong, columns=["nest", *_PAIR])
        df = pd.DataFrame(map(nest_record, report.nests))
        ratios = ("accuracy", "decided_accuracy", "undecided", "tied", "regret", "candidate_regret")
        verdicts = "; ".join(f"{x.letter} {x.verdict}" for x in report.statements)
        days = (
            f"Measured in {report.folders[0]} and {report.folders[1]}, and predicted in the first."
        )
        super().__init__(
            df.astype(dict.fromkeys((*ratios, "speedup"), float)) if len(df) else df,
            title="The layout model against measurement",
            caption=" ".join([days, f"{verdicts}.", *report.notes]),
            call="wb.rank(day1, day2)",
        )

    def choices(self) -> Sequence[Choice]:
        names = sorted(self._nests, key=lambda name: -self._nests[name].tally.distinguished)
        return Choice("nest", names or [ALL]), Choice("decision", [ALL, *self._decisions])

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        if not any(nest.priced for nest in self._nests.values()):
            text = "No point was predicted, and timed on both days."
            figure.text(0.5, 0.5, text, ha="center", color=style.MUTED)
            return
        chosen, decision = state["nest"], state["decision"]
        names = list(self.choices()[0].options[:NESTS_DRAWN])
        names[-1] = names[-1] if chosen in names else chosen
        nests = [self._nests[name] for name in names]
        tallies = [x.tally if decision == ALL else x.tally_of(decision) for x in nests]
        colors = [style.BLUE if name == chosen else style.SKY for name in names]
        accuracy, regret, pairs = figure.subplots(1, 3, width_ratios=(3, 2, 4))

        places = range(len(names))
        accuracy.barh(places, [100 * (x.accuracy or 0) for x in tallies], color=colors)
        _beside(accuracy, [_share(x) for x in tallies])
        accuracy.axvline(100 * LEAST_ACCURACY, label="target", **_TARGET)
        accuracy.set_yticks(places, [style.literal(fill(name, NAME_WIDTH)) for name in names])
        accuracy.set(xlim=(0, 100), xticks=(0, 50, 100), xlabel="pairs in order, %")
        regret.barh(places, [(x.regret or 1) - 1 for x in nests], left=1, color=colors)
        _beside(regret, [f"{x.regret:.2f}×" if x.regret else "–" for x in nests])
        regret.axvline(MOST_REGRET, **_TARGET)
        regret.set(yticks=[], xlim=(1, WORST_DRAWN), xlabel="the pick over the best")
        regret.set_xticks((1, (1 + WORST_DRAWN) / 2, WORST_DRAWN))
        for axes in (accuracy, regret):
            style.tidy(axes).set_ylim(max(len(names), 4) - 0.5, -0.5)
            axes.grid(False, axis="y")
        if len(names) < len(self._nests):
            accuracy.set_title(f"{len(names)} of {len(self._nests)} nests")
        pairs.set_title(style.literal(fill(chosen, NAME_WIDTH)))
        _draw_pairs(style.tidy(pairs), self._nests[chosen], decision)
        figure.legend(loc="outside lower center", ncols=4)

    def picture_html(self, **state: Any) -> str:
        chosen = {x.name: x.options[0] for x in self.choices()} | state
        rows = self.misordered[self.misordered["nest"] == chosen["nest"]][_PAIR]
        rows = rows if chosen["decision"] == ALL else rows[rows["decision"] == chosen["decision"]]
        text = f"{chosen['nest']} has {counted(len(rows), 'misordered pair')}."
        if rows.empty:
            return super().picture_html(**state) + note(text)
        heading = note(f"{text} The costliest, with the slower point's time over the faster's:")
        costliest = rows.head(PAIRS_LISTED).rename(columns=lambda x: x.removesuffix("_ratio"))
        pairs = list(zip(costliest["faster"], costliest["slower"], strict=True))
        costliest["faster"] = [_unshared(one, other) for one, other in pairs]
        costliest["slower"] = [_unshared(other, one) for one, other in pairs]
        return super().picture_html(**state) + heading + tables.as_summary(costliest)


def _name(nest: RankedNest, nests: Sequence[RankedNest]) -> str:
    """With as much as tells it from the others."""
    parts = [
        getattr(nest.first, field)
        for field in ("entry", "config", "dtype")
        if any(
            x.name == nest.name and getattr(x.first, field) != getattr(nest.first, field)
            for x in nests
        )
    ]
    return ", ".join([nest.name, *parts])


def _pair(pair: Pair) -> tuple[str, str, str, float, float]:
    measured = pair.slower.seconds / pair.faster.seconds
    return pair.decision, pair.faster.key, pair.slower.key, measured, pair.predicted_ratio


def _unshared(key: str, other: str) -> str:
    """The decisions in which one layout differs from the other."""
    own, others = (re.split(r",(?=\w+=)", each) for each in (key, other))
    return ", ".join(decision for decision in own if decision not in others)


def _share(tally: Tally) -> str:
    if tally.accuracy is None:
        return "no pairs"
    return f"{100 * tally.accuracy:.0f} % of {tally.distinguished:,}"


def _beside(axes: Axes, labels: Sequence[str]) -> None:
    """Write a column to the right of the bars, where none can cover it."""
    for place, label in enumerate(labels):
        axes.text(1.04, place, label, transform=axes.get_yaxis_transform(), va="center", fontsize=9)


def _draw_pairs(axes: Axes, nest: RankedNest, decision: str) -> None:
    places = {point: (1e6 * time, 1e6 * point.seconds) for point, time in nest.priced.items()}
    if not places:
        axes.set_axis_off()
        return
    predicted, measured = zip(*places.values(), strict=True)
    axes.scatter(predicted, measured, s=12, color=style.BLUE, label="a layout", zorder=3)
    wrong = [x for x in nest.misordered if decision in (ALL, x.decision)]
    segments = [(places[pair.faster], places[pair.slower]) for pair in wrong]
    lines = LineCollection(
        segments, colors=style.VERMILION, linewidths=1, label="a misordered pair"
    )
    axes.add_collection(lines)
    against_prediction(axes)
