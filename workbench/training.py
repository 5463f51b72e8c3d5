"""Views of training: one run as it happens, and groups of runs side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from presk.api import Trainer
from presk.api.options import natural
from presk.api.training import HELD_OUT
from presk.diag import PreskError, did_you_mean
from workbench import style
from workbench.live import Live, LiveView
from workbench.reports import add_source
from workbench.status import COMPILING, meter
from workbench.view import Choice

LABELS = {
    "loss": "training loss",
    "val_loss": "validation loss",
    "lr": "learning rate",
    "grad_norm": "gradient norm",
    "ms": "milliseconds a step",
}
# On a linear scale, the end of a curve that falls by more than this looks flat.
WIDEST_LINEAR_RATIO = 20
# About one for each column of pixels.
STRETCHES = 800
METRICS_IN_A_ROW = 3
# In inches.
METRIC_HEIGHT = 2.0

_Shown = TypeVar("_Shown", bound=LiveView)
# Of a `watch` that did not end: the `steps` that it was given, and the step that it was to reach.
_GOALS: WeakKeyDictionary[Trainer, tuple[int, int]] = WeakKeyDictionary()


def watch(trainer: Trainer, steps: int | None = None) -> Watch:
    """Train for `steps` more steps, or to the end, drawing its log.

    The kernel's interrupt stops it and keeps the last picture. The same call then takes only the
    steps that are left. With `steps=0` it is a view of the log so far.
    """
    if not isinstance(trainer, Trainer):
        raise PreskError(None, "`watch` takes the result of `prog.trainer(…)`")
    if steps is None:
        _GOALS.pop(trainer, None)
        return _train(trainer, lambda stop: Watch(trainer, stop))
    if not (count := natural(steps, "`steps`")):
        return Watch(trainer)
    asked, last = _GOALS.get(trainer, (0, 0))
    last = last if asked == count and trainer.step <= last else trainer.step + count
    _GOALS[trainer] = count, last
    view = _train(_until(trainer, last), lambda stop: Watch(trainer, stop))
    del _GOALS[trainer]
    return view


def _until(trainer: Trainer, last: int) -> Iterator[object]:
    """Counting records would fall short: an interrupt may have held back that of a step taken."""
    while trainer.step < last and (record := next(trainer, None)) is not None:
        yield record


def curves(runs: Mapping[str, Trainer | Sequence[Trainer]], y: str = "loss") -> Curves:
    """Finish the trainers, and draw the mean and the range of `y` for each named group."""
    groups = _groups(runs)
    trainers = [trainer for group in groups.values() for trainer in group]
    if y not in (shared := _shared_columns(trainers)):
        if str(y).startswith(HELD_OUT) and y.removeprefix(HELD_OUT) in shared:
            raise PreskError(None, f"`{y}` is logged only by trainers that were given `valid=`")
        message = f"`y` is one of {', '.join(shared)}, not {y!r}"
        raise PreskError(None, message, help=did_you_mean(str(y), shared))
    steps = (record for trainer in trainers for record in trainer)
    return _train(steps, lambda stop: Curves(groups, y, stop))


class Watch(LiveView):
    """The log of one run."""

    def __init__(self, trainer: Trainer, stop: str = "") -> None:
        self.last_step, self.metrics = trainer.steps, trainer.metrics
        self.size = (8.0, 3.8 + METRIC_HEIGHT * math.ceil(len(self.metrics) / METRICS_IN_A_ROW))
        progress = f"Step {trainer.step:,} of {trainer.steps:,}, measured."
        super().__init__(
            _log(trainer),
            title=f"Training {trainer.model}",
            caption=f"{progress} {trainer.description}{stop}",
            call="wb.watch(trainer)",
            sources={trainer.source.name: trainer.source.text},
        )

    def choices(self) -> Sequence[Choice]:
        return (_scale(self.df["loss"]),)

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        rows = math.ceil(len(self.metrics) / METRICS_IN_A_ROW)
        heights = [self.size[1] - METRIC_HEIGHT * rows, *[METRIC_HEIGHT] * rows]
        bands = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        grid = bands[0].subgridspec(2, 2, width_ratios=(2, 1))
        places = {"loss": grid[:, 0], "lr": grid[0, 1], "grad_norm": grid[1, 1]}
        for row in range(rows):
            cells = bands[1 + row].subgridspec(1, min(len(self.metrics), METRICS_IN_A_ROW))
            names = self.metrics[row * METRICS_IN_A_ROW :][:METRICS_IN_A_ROW]
            places |= {name: cells[k] for k, name in enumerate(names)}
        for column, place in places.items():
            axes = _step_axes(figure.add_subplot(place), self.last_step)
            drawn = _outline(self.df.set_index("step")[column])
            axes.plot(drawn.index, drawn, color=style.BLUE, linewidth=1)
            title = LABELS[column] if column in ("lr", "grad_norm") else style.literal(column)
            axes.set_title(title)
            if HELD_OUT + column in self.df:
                held_out = self.df.set_index("step")[HELD_OUT + column].dropna()
                axes.plot(held_out.index, held_out, "o-", color=style.VERMILION, ms=4)
        loss = figure.axes[0]
        loss.set_yscale(state["scale"])
        if (self.df["grad_norm"] > 0).all():
            figure.axes[2].set_yscale(state["scale"])
        if "val_loss" in self.df:
            loss.legend([LABELS["loss"], LABELS["val_loss"]])


class Curves(LiveView):
    """The logs of groups of runs, with the columns `group`, `run` and `seed` before the log's."""

    def __init__(self, groups: Mapping[str, Sequence[Trainer]], y: str, stop: str = "") -> None:
        self.y, self.columns = y, _shared_columns([x for group in groups.values() for x in group])
        self.last_step = max(trainer.steps for group in groups.values() for trainer in group)
        logs = []
        sources: dict[str, str] = {}
        for name, group in groups.items():
            for run, trainer in enumerate(group):
                names: dict[str, Any] = {"group": name, "run": run, "seed": trainer.seed}
                log = _log(trainer)
                logs.append(log.assign(**names)[[*names, *log.columns]])
                add_source(sources, trainer.source.name, trainer.source.text)
        firsts = "\n".join(f"{name}, run 0: {runs[0].description}" for name, runs in groups.items())
        super().__init__(
            pd.concat(logs, ignore_index=True),
            title=_label(y)[0].upper() + _label(y)[1:],
            caption=f"Lines are groups' means and bands their ranges, measured.\n{firsts}{stop}",
            call="wb.curves(runs)",
            sources=sources,
        )

    def choices(self) -> Sequence[Choice]:
        others = [column for column in self.columns if column != self.y]
        return (Choice("y", (self.y, *others)), _scale(self.df[self.y]))

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        y = state["y"]
        axes = _step_axes(figure.add_subplot(), self.last_step)
        lines, labels = [], []
        for series, (name, rows) in enumerate(self.df.groupby("group", sort=False)):
            spread = rows.dropna(subset=y).groupby("step")[y].agg(["mean", "min", "max"])
            spread = spread.loc[_outline(spread["mean"]).index]
            color = style.color(series)
            axes.fill_between(
                spread.index, spread["min"], spread["max"], color=color, alpha=0.2, linewidth=0
            )
            lines += axes.plot(
                spread.index,
                spread["mean"],
                color=color,
                linestyle=style.dashes(series),
                marker="o" if len(spread) <= 40 else "",
                markersize=4,
            )
            count = rows["run"].nunique()
            labels.append(style.literal(f"{name} ({count} {'run' if count == 1 else 'runs'})"))
        axes.set_ylabel(style.literal(_label(y)))
        axes.set_yscale(state["scale"])
        if lines:
            axes.legend(lines, labels)


def _train(steps: Iterable[object], snapshot: Callable[[str], _Shown]) -> _Shown:
    """Take the steps under a live picture, which stays and says why if they stop early."""
    live, steps = Live(lambda: snapshot("")), iter(steps)
    try:
        with meter(COMPILING):
            if next(steps, None) is not None:
                live.tick()
        for _ in steps:
            live.tick()
    except KeyboardInterrupt:
        live.show(snapshot("\nInterrupted; the same call goes on from here."))
        raise
    except PreskError as error:
        live.show(snapshot(f"\nStopped: {error}"))
        raise
    view = snapshot("")
    live.show(view)
    return view


def _groups(runs: object) -> dict[str, list[Trainer]]:
    usage = PreskError(None, "`curves` takes a dict from names to trainers or lists of trainers")
    if not isinstance(runs, Mapping) or not runs:
        raise usage
    groups = {}
    for name, group in runs.items():
        members = list(group) if isinstance(group, list | tuple) else [group]
        if not members or not all(isinstance(member, Trainer) for member in members):
            raise usage
        groups[str(name)] = members
    return groups


def _shared_columns(trainers: Sequence[Trainer]) -> list[str]:
    """Those that can be drawn against the step."""
    columns = dict.fromkeys([*LABELS, *trainers[0].columns])
    shared = (x for x in columns if all(x in trainer.columns for trainer in trainers))
    return [column for column in shared if column not in ("step", "epoch")]


def _label(column: str) -> str:
    is_held_out = column.startswith(HELD_OUT)
    return LABELS.get(column, "validation " * is_held_out + column.removeprefix(HELD_OUT))


def _log(trainer: Trainer) -> pd.DataFrame:
    columns = trainer.columns
    types = {column: int if column in ("step", "epoch") else float for column in columns}
    return pd.DataFrame(trainer.log, columns=columns).astype(types)


def _outline(values: pd.Series[float]) -> pd.Series[float]:
    """Of a long curve, the lowest and highest point of each stretch, which draw the same line."""
    if len(values) <= 2 * STRETCHES:
        return values
    values = values.dropna()
    stretches = values.groupby(np.arange(len(values)) * STRETCHES // len(values))
    return values.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]


def _scale(values: pd.Series[float]) -> Choice:
    is_wide = 0 < WIDEST_LINEAR_RATIO * values.min() < values.max()
    return Choice("scale", ("log", "linear") if is_wide else ("linear", "log"))


def _step_axes(axes: Axes, last_step: int) -> Axes:
    axes.set_xlim(-0.015 * max(last_step, 1), 1.02 * max(last_step, 1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return style.tidy(axes)
