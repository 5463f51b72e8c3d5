"""Axes of microseconds, for the views of sweeps and rankings."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from workbench import style

MARGIN = 1.05


def plain_ticks(axis: Axis) -> None:
    """Label a finished logarithmic axis with a few round numbers, however little it spans."""
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high < 100 * low else (1,)
    even = MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(even if high < 8 * low else LogLocator(subs=steps))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))


def against_prediction(axes: Axes) -> None:
    """Finish a plot of measured over predicted times, with a true prediction on its diagonal."""
    axes.set(xscale="log", yscale="log", xlabel="predicted, µs", ylabel="measured, µs")
    axes.autoscale_view()
    limits = (*axes.get_xlim(), *axes.get_ylim())
    ends = (min(limits) / MARGIN, max(limits) * MARGIN)
    axes.plot(ends, ends, color=style.MUTED, linewidth=1, zorder=1, label="as predicted")
    axes.set(xlim=ends, ylim=ends)
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
