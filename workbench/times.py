"""`wb.timing`: the measured time of a call, by the calls inside it and by site."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from presk.api import Function, benchmarks
from presk.api.display import SECONDS, describe, duration, unit_of
from presk.api.subjects import call_of, with_dims
from presk.diag import counted
from workbench import style
from workbench.paths import shared_start, shortened
from workbench.requests import at_dims
from workbench.status import COMPILING, meter
from workbench.view import Choice, View

COLUMNS = ("path", "site", "launches", "seconds", "work", "bytes")
REPEAT = 5
BARS = 12
LABEL_CHARACTERS = 36


@meter(COMPILING)
def timing(fn: Function, /, *args: Any, **named: Any) -> Timing:
    """Time a few calls of a native function, on these arguments or else on `fn.inputs()`.

    `dims` gives dimensions, unless the function has an argument of that name.
    """
    is_argument = isinstance(fn, Function) and any(x.name == "dims" for x in fn.entry.parameters)
    fn = with_dims(fn, dims := None if is_argument else named.pop("dims", None))
    is_named = bool(named) and isinstance(fn, Function)
    call = fn.invocation(*args, **named) if is_named else call_of(fn, "timing", args, unbound=False)
    measured = benchmarks.timing(call, repeat=REPEAT)
    return at_dims(Timing(fn, call.dims, measured, is_given=bool(args or named)), dims)


class Timing(View):
    """A row for each site under each call path. `host` and `compiling` are seconds beside those."""

    size = (10.0, 4.2)

    def __init__(
        self, fn: Function, dims: Mapping[str, int], measured: benchmarks.Timing, *, is_given: bool
    ) -> None:
        self.sites, self.name = measured.sites, fn.entry.name
        self.host, self.compiling = measured.host, measured.compiling
        rows = [
            (".".join(x.labels), x.site, x.launches, x.seconds, x.work, x.bytes) for x in self.sites
        ]
        self.kernels = sum(x.seconds for x in self.sites)
        inputs = "the given arguments" if is_given else "the arguments of `fn.inputs()`"
        source = fn.program.checked.source
        super().__init__(
            pd.DataFrame(rows, columns=COLUMNS),
            title=f"Time of {self.name}",
            caption=f"`{self.name}` at {describe(fn.options, dims)}, on {inputs}, with "
            f"{counted(measured.threads, 'thread')}. Measured: medians of {REPEAT} calls. The "
            "host's time includes converting the arguments, which `fn.bind` does once.",
            call="wb.timing(fn, *args)" if is_given else "wb.timing(fn)",
            sources={source.name: source.text},
        )

    def choices(self) -> Sequence[Choice]:
        depths = range(1, max((len(x.labels) for x in self.sites), default=0) + 1) or [1]
        fitting = [k for k, depth in enumerate(depths) if len(self.by_call(depth)) <= BARS]
        return (Choice("depth", depths, slider=True, start=max(fitting, default=0)),)

    def by_call(self, depth: int) -> dict[str, float]:
        """Seconds by path, cut at this depth. A call above it has only its own operations."""
        seconds: dict[str, float] = {}
        for x in self.sites:
            path = ".".join(x.labels[:depth])
            seconds[path] = seconds.get(path, 0) + x.seconds
        return seconds

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        figure.set_layout_engine(None)
        parts = {"kernels": self.kernels, "host": self.host, "compiling, once": self.compiling}
        totals = "     ".join(f"{name}: {duration(seconds)}" for name, seconds in parts.items())
        figure.text(0.01, 0.97, totals, va="top", fontsize=10, color=style.INK)

        calls = self.by_call(state["depth"])
        shared = shared_start({x.labels[: state["depth"]] for x in self.sites})
        names = {path: path.removeprefix(shared) or self.name for path in calls}
        left = figure.add_axes((0.235, 0.125, 0.245, 0.73))
        self._bars(left, "By call", [(names[x], calls[x]) for x in calls], style.BLUE)

        by_site: dict[str, float] = {}
        for x in self.sites:
            label = f"{x.site}  {x.op}"
            by_site[label] = by_site.get(label, 0) + x.seconds
        right = figure.add_axes((0.74, 0.125, 0.245, 0.73))
        self._bars(right, "By site", list(by_site.items()), style.GREEN)

    def _bars(self, axes: Axes, title: str, bars: list[tuple[str, float]], color: str) -> None:
        bars = sorted(bars, key=lambda bar: -bar[1])
        if len(bars) > BARS:
            rest = bars[BARS - 1 :]
            bars[BARS - 1 :] = [(f"{len(rest)} others", sum(seconds for _, seconds in rest))]
        longest = max((seconds for _, seconds in bars), default=0)
        unit, name = unit_of(self.kernels, SECONDS)
        axes.barh(range(len(bars)), [seconds / unit for _, seconds in bars], 0.7, color=color)
        # Plain texts are cheaper to draw than ticks, and a slider has to be quick.
        beside = axes.get_yaxis_transform()
        for row, (label, seconds) in enumerate(bars):
            share = f" {seconds / (self.kernels or 1):.0%}"
            axes.text(seconds / unit, row, share, va="center", fontsize=8.5, color=style.MUTED)
            text = style.literal(shortened(label, LABEL_CHARACTERS))
            axes.text(-0.02, row, text, transform=beside, ha="right", va="center", fontsize=8.5)
        rows = max(len(bars), BARS // 2)
        axes.set(xlim=(0, 1.2 * longest / unit or 1), ylim=(rows - 0.5, -0.6), yticks=[])
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(f"time in a call ({name})")
        axes.set_title(title, y=1.0)
        style.tidy(axes)
