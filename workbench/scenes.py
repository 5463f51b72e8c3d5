"""The shapes of a network on a matplotlib figure."""

from __future__ import annotations

from typing import assert_never

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from presk.api.diagrams import MARGIN, POINTS, Arrow, Box, Scene, Shape, Text
from workbench.style import MONOSPACE, literal

INCH = 72
# A larger picture is shrunk, so that its pixels fit in memory.
LONGEST_SIDE = 50 * INCH


def draw_scene(figure: Figure, scene: Scene) -> None:
    width, height = scene.width + 2 * MARGIN, scene.height + 2 * MARGIN
    zoom = min(1, LONGEST_SIDE / max(width, height))
    figure.set_layout_engine("none")
    figure.set_size_inches(width * zoom / INCH, height * zoom / INCH)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-MARGIN, width - MARGIN), ylim=(height - MARGIN, -MARGIN))
    axes.set_axis_off()
    for order, shape in enumerate(scene.shapes):
        _draw(axes, shape, zoom, order)


def _draw(axes: Axes, shape: Shape, zoom: float, order: int) -> None:
    match shape:
        case Box(rect):
            patch = FancyBboxPatch(
                (rect.x, rect.y),
                rect.w,
                rect.h,
                boxstyle=f"round,pad=0,rounding_size={shape.radius}",
                facecolor=shape.fill,
                edgecolor=shape.stroke,
                linewidth=shape.width * zoom,
                linestyle="dashed" if shape.dashed else "solid",
                zorder=order,
            )
            axes.add_artist(patch)
        case Text(x, _, paragraph, color):
            # Outlines have the widths that the layout assumed, which hinted text does not.
            weight = "bold" if paragraph.style == "title" else "normal"
            font = FontProperties(
                family=list(MONOSPACE), weight=weight, size=POINTS[paragraph.style]
            )
            for line, y in zip(paragraph.lines, shape.baselines, strict=True):
                outline = TextPath((0, 0), literal(line), prop=font)
                placed = outline.transformed(Affine2D().scale(1, -1).translate(x, y))
                axes.add_artist(PathPatch(placed, fc=color, lw=0, snap=False, zorder=order))
        case Arrow(points, head, color, width):
            curve = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
            axes.add_artist(PathPatch(curve, fill=False, ec=color, lw=width * zoom, zorder=order))
            axes.add_artist(Polygon(head, facecolor=color, linewidth=0, zorder=order))
        case _:
            assert_never(shape)
