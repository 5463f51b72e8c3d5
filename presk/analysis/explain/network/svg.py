"""A scene as SVG that stands alone and holds no script."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import assert_never

from presk.analysis.explain.network.cards import POINTS
from presk.analysis.explain.network.layout import Point
from presk.analysis.explain.network.scene import MARGIN, Arrow, Box, Scene, Shape, Text
from presk.analysis.explain.palette import PAPER
from presk.diag.text import printable

FONTS = "'DejaVu Sans Mono', Menlo, 'Liberation Mono', Consolas, monospace"
# Lightness is turned over and hues are kept, so white becomes a dark theme's grey.
THEMED = "@media (prefers-color-scheme: dark) { svg { filter: invert(0.933) hue-rotate(180deg) } }"


def as_svg(scene: Scene, *, themed: bool = False) -> str:
    """A `themed` picture is dark on a dark page."""
    width, height = scene.width + 2 * MARGIN, scene.height + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.1f}pt" height="{height:.1f}pt" '
        f'viewBox="{-MARGIN} {-MARGIN} {width:.1f} {height:.1f}" font-family="{FONTS}">',
        _hint(scene.title) + f"<style>{THEMED}</style>" * themed,
        f'<rect x="{-MARGIN}" y="{-MARGIN}" width="{width:.1f}" height="{height:.1f}" '
        f'fill="{PAPER}"/>',
        *map(_element, scene.shapes),
        "</svg>",
    ]
    return "".join(f"{line}\n" for line in lines)


def _element(shape: Shape) -> str:
    match shape:
        case Box(rect):
            dashes = ' stroke-dasharray="3 2"' * shape.dashed
            return (
                f'<rect x="{rect.x:.1f}" y="{rect.y:.1f}" width="{rect.w:.1f}" '
                f'height="{rect.h:.1f}" rx="{shape.radius:.1f}" fill="{shape.fill}" '
                f'stroke="{shape.stroke}" stroke-width="{shape.width}"{dashes}>'
                f"{_hint(shape.hint)}</rect>"
            )
        case Text(x, _, paragraph, color):
            bold = ' font-weight="bold"' * (paragraph.style == "title")
            return "\n".join(
                f'<text x="{x:.1f}" y="{y}" font-size="{POINTS[paragraph.style]}" fill="{color}"'
                f'{bold} xml:space="preserve" pointer-events="none">{escape(line)}</text>'
                for line, y in zip(paragraph.lines, shape.baselines, strict=True)
            )
        case Arrow(points, head, color, width, hint):
            return (
                f'<g>{_hint(hint)}<path d="M{_points(points[:1])} C{_points(points[1:])}" '
                f'fill="none" stroke="{color}" stroke-width="{width}"/>'
                f'<polygon points="{_points(head)}" fill="{color}"/></g>'
            )
        case _:
            assert_never(shape)


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _hint(text: str) -> str:
    lines = "\n".join(escape(printable(line)) for line in text.split("\n"))
    return f"<title>{lines}</title>" if text else ""
