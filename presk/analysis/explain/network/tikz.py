"""A scene as a TikZ picture, in which equations are formulas."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import assert_never

from presk.analysis.explain.network.cards import POINTS
from presk.analysis.explain.network.layout import Point
from presk.analysis.explain.network.scene import MARGIN, Arrow, Box, Scene, Shape, Text
from presk.language.notation.tex import MACROS, code

# TeX's largest length is about 16,000 points.
LARGEST = 12_000

_FITTED = r"""\providecommand{\preskfit}[2]{%
  \resizebox{\ifdim\width>#1 #1\else\width\fi}{!}{$\thickmuskip=4mu #2$}}
"""


def as_tikz(scene: Scene, *, standalone: bool = False) -> str:
    """A `tikzpicture` that needs the packages tikz, amsmath and amssymb, or a whole document."""
    pen = _Pen(min(1, LARGEST / max(scene.width, scene.height)))
    corner = pen.at((scene.width + MARGIN, scene.height + MARGIN))
    lines = [
        r"\begin{tikzpicture}[x=1bp, y=-1bp, inner sep=0pt]",
        rf"\useasboundingbox {pen.at((-MARGIN, -MARGIN))} rectangle {corner};",
        *(line for shape in scene.shapes for line in pen.commands(shape)),
        r"\end{tikzpicture}",
    ]
    picture = MACROS + _FITTED + "".join(f"{line}\n" for line in lines)
    if not standalone:
        return picture
    width, height = (pen.length(side + 2 * MARGIN + 2) for side in (scene.width, scene.height))
    return (
        "\\documentclass{article}\n"
        f"\\usepackage[paperwidth={width},paperheight={height},margin=0pt]{{geometry}}\n"
        "\\usepackage{amsmath,amssymb,tikz}\n\\pagestyle{empty}\n"
        f"\\begin{{document}}\\noindent\n{picture}\\end{{document}}\n"
    )


def _color(color: str) -> str:
    red, green, blue = (int(color[k : k + 2], 16) for k in (1, 3, 5))
    return f"{{rgb,255:red,{red};green,{green};blue,{blue}}}"


@dataclass(frozen=True)
class _Pen:
    scale: float

    def at(self, point: Point) -> str:
        return f"({point[0] * self.scale:.1f},{point[1] * self.scale:.1f})"

    def length(self, points: float) -> str:
        return f"{points * self.scale:.1f}bp"

    def commands(self, shape: Shape) -> Iterator[str]:
        match shape:
            case Box(rect):
                style = f"fill={_color(shape.fill)}, rounded corners={self.length(shape.radius)}"
                if shape.width:
                    style += f", draw={_color(shape.stroke)}, line width={self.length(shape.width)}"
                ends = self.at((rect.x, rect.y)), self.at((rect.x + rect.w, rect.y + rect.h))
                yield rf"\path[{style}{', dashed' * shape.dashed}] {ends[0]} rectangle {ends[1]};"
            case Text():
                yield from self._text(shape)
            case Arrow(points, head, color, width):
                start, *rest = map(self.at, points)
                curves = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
                path = start + "".join(f" .. controls {a} and {b} .. {c}" for a, b, c in curves)
                yield rf"\draw[draw={_color(color)}, line width={self.length(width)}] {path};"
                yield rf"\fill[fill={_color(color)}] {' -- '.join(map(self.at, head))} -- cycle;"
            case _:
                assert_never(shape)

    def _text(self, text: Text) -> Iterator[str]:
        paragraph, baselines = text.paragraph, text.baselines
        rows = list(zip(map(code, paragraph.lines), baselines, strict=True))
        if paragraph.tex:
            rows = [(paragraph.tex, (baselines[0] + baselines[-1]) / 2)]
        # The text is set in the document's 10 points, since not every font has every size.
        zoom = POINTS[paragraph.style] * self.scale / 10
        style = f"anchor=base west, scale={zoom:.3f}, text={_color(text.color)}"
        room = f"{max(paragraph.width, text.room) * self.scale / zoom:.1f}bp"
        for formula, y in rows:
            yield rf"\node[{style}] at {self.at((text.x, y))} {{\preskfit{{{room}}}{{{formula}}}}};"
