"""The two panels of `wb.memory`. They are laid out by hand, so that a slider redraws quickly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from presk.api.display import amount, unit_of
from presk.api.memory import Demand
from workbench import style

# Beyond this many values an axis labels only some, and the cells hold no text.
LABELLED = 7
COLORS = {
    "parameters": style.BLUE,
    "moments": style.SKY,
    "averages": to_rgba(style.BLUE, 0.35),
    "gradient": style.GREEN,
    "sum of shards": style.VERMILION,
    "outputs": style.GREEN,
    "arguments": style.PURPLE,
    "batch": style.PURPLE,
    "conversions": style.MUTED,
    "scalars": style.BLACK,
}
# A layer that is a smaller part of the whole than this cannot be seen, and gets no legend.
VISIBLE = 0.002
LEGEND: dict[str, Any] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.17),
}


def panels(figure: Figure, *, has_map: bool) -> tuple[Axes | None, Axes]:
    figure.set_layout_engine(None)
    if not has_map:
        return None, figure.add_axes((0.07, 0.27, 0.91, 0.64))
    return figure.add_axes((0.085, 0.27, 0.39, 0.64)), figure.add_axes((0.56, 0.27, 0.42, 0.64))


def draw_map(
    axes: Axes,
    ranges: Mapping[str, Sequence[int]],
    needs: Mapping[tuple[int, ...], int],
    dims: Mapping[str, int],
    limit: float,
    policy: str,
) -> None:
    """`needs` goes by the values of the one or two `ranges`, and `dims` is the cell to frame."""
    places = [{value: k for k, value in enumerate(values)} for values in ranges.values()]

    def cell(values: Sequence[int]) -> tuple[int, int]:
        x, y, *_ = *(place[value] for place, value in zip(places, values, strict=True)), 0
        return x, y

    width, height, *_ = *map(len, places), 1
    colors = np.zeros((height, width, 4))
    has_text = max(width, height) <= LABELLED
    for values, size in needs.items():
        x, y = cell(values)
        colors[y, x] = _color(size / limit)
        if has_text:
            text = amount(size).replace(" ", "\n" if width > 5 else " ")
            axes.text(x, y, text, ha="center", va="center", fontsize=8.5, color=style.INK)
    edges = np.arange(width + 1) - 0.5, np.arange(height + 1) - 0.5
    axes.pcolormesh(*edges, colors, edgecolors=style.PAPER, linewidth=1.5 * has_text)
    x, y = cell([dims[name] for name in ranges])
    frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, edgecolor=style.INK, linewidth=1.5)
    frame.set_clip_on(False)
    axes.add_patch(frame)

    axes.set_yticks([])
    for axis, (name, ticks) in zip((axes.xaxis, axes.yaxis), ranges.items(), strict=False):
        every = -(-len(ticks) // LABELLED)
        axis.set_ticks(range(0, len(ticks), every), [f"{x:,}" for x in ticks[::every]])
        axis.set_label_text(style.literal(name))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=9, colors=style.MUTED)
    axes.set_title(f"Bytes needed{policy}", y=1.0)
    keys = [Patch(color=_color(1)), Patch(color=_color(1.01))]
    axes.legend(keys, [f"fits in {amount(limit)}", "does not fit"], ncols=2, **LEGEND)


def draw_live(axes: Axes, demand: Demand, dims: Mapping[str, int], limit: float, at: str) -> None:
    """What is held throughout, and above it the first call's arena, launch by launch."""
    live = demand.calls[0].live_at(dims) or [0]
    needs, held = demand.needs_at(dims), demand.held_at(dims)
    unit, prefix = unit_of(needs)
    end, floor = len(live), 0.0
    keys: list[Artist] = []
    labels = []
    for label, size in held.items():
        if size > VISIBLE * needs:
            band = Rectangle((0, floor), end, size / unit, facecolor=COLORS[label], linewidth=0)
            keys.append(axes.add_patch(band))
            labels.append(label)
        floor += size / unit
    tops = [floor + size / unit for size in live]
    keys.append(axes.stairs(tops, baseline=floor, fill=True, color=style.ORANGE, linewidth=0))
    labels.append("values in between")

    # A limit far above would squash everything else.
    top = max(needs, limit if limit <= 2 * needs else 0, 1) / unit
    if limit / unit <= top:
        keys.append(axes.axhline(limit / unit, color=style.INK, linestyle="dashed", linewidth=1))
        labels.append("limit")
    axes.set(xlim=(0, end), ylim=(0, 1.06 * top))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.set_xlabel("launch")
    axes.set_ylabel(f"live bytes ({prefix}B)")
    title = style.literal(f"{amount(needs)} at {at}" if at else amount(needs))
    axes.set_title(title, y=1.0)
    style.tidy(axes).grid(False, axis="x")
    axes.legend(keys, labels, ncols=3, columnspacing=1.2, handlelength=1.4, **LEGEND)


def _color(ratio: float) -> tuple[float, float, float, float]:
    """Deeper as the need nears the limit, and again as it leaves the limit behind."""
    if ratio <= 1:
        return to_rgba(style.SKY, 0.2 + 0.5 * ratio)
    return to_rgba(style.VERMILION, 0.75 - 0.3 / ratio)
