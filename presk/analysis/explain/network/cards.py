"""What is written on a node and beside an arrow. Sizes come from the lengths of the strings."""

from __future__ import annotations

import textwrap
import unicodedata
from dataclasses import dataclass
from typing import Literal

from presk.analysis.explain.network.model import Edge, Network, Node
from presk.diag.quantities import scaled
from presk.diag.text import printable

Style = Literal["title", "equation", "small"]

POINTS: dict[Style, float] = {"title": 10, "equation": 9, "small": 8}
# The width of a character of the common monospace fonts, and the height of a line, in ems.
ADVANCE, LEADING = 0.605, 1.3
COLUMNS = 68
SHAPE_COLUMNS = 48
EQUATIONS = 8
LINES_AN_EQUATION = 4


@dataclass(frozen=True)
class Paragraph:
    """`tex` is the same text as a formula, if it is one."""

    lines: tuple[str, ...]
    style: Style
    tex: str | None = None

    @property
    def width(self) -> float:
        return max(map(_columns, self.lines)) * ADVANCE * POINTS[self.style]

    @property
    def height(self) -> float:
        return len(self.lines) * LEADING * POINTS[self.style]


def _columns(line: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in line)


def line(text: str, style: Style) -> Paragraph:
    return Paragraph((printable(text),), style)


def numbers(node: Node) -> str:
    """One run's parameters, work and traffic: `θ 4.16 k f32 · W 1.05 M · Q 82.2 kB`."""
    runs = max(node.runs, 1)
    figures = [
        f"θ {scaled(node.params / runs)} {'/'.join(node.param_types)}" if node.params else "",
        f"W {scaled(node.work / runs)}" if node.work else "",
        f"Q {scaled(node.bytes / runs, 'B')}" if node.bytes else "",
    ]
    return " · ".join(filter(None, figures))


def key(network: Network) -> str:
    """The dimensions, and what the letters of `numbers` mean."""
    sizes = "".join(f"{name} = {value}; " for name, value in network.dims.items())
    return f"{sizes}θ parameters, W operations and Q bytes of one run"


def shapes(network: Network, node: Node) -> str:
    """What a box takes and gives, as in `ℝ[2, 8] → ℝ[2, 4]`, or another node's result."""
    taken = [x.type for x in network.children(node) if x.kind == "input" and not x.key]
    if not taken:
        return node.type
    text = f"{', '.join(taken)} → {node.type}"
    if len(text) > SHAPE_COLUMNS and len(taken) > 1:
        first = next((ty for ty in taken if "[" in ty), taken[0])
        return f"{first} and {len(taken) - 1} more → {node.type}"
    return text


def card(network: Network, node: Node, is_open: bool, formulas: bool = False) -> list[Paragraph]:
    """A closed box has its name, shapes and figures, and its equations if `formulas` asks."""
    lines = [line(node.title, "title" if node.is_box else "equation")]
    if node.is_box and not is_open:
        lines.append(line(shapes(network, node), "small"))
    if node.is_box and not is_open and formulas:
        lines += map(_equation, node.text[:EQUATIONS], node.tex)
        if len(node.text) > EQUATIONS:
            lines.append(line(f"and {len(node.text) - EQUATIONS} more equations", "small"))
    small = node.type if node.kind == "param" else numbers(node)
    return [*lines, line(small, "small")] if small else lines


def _equation(text: str, tex: str) -> Paragraph:
    # A line may end between operands, and not inside a list of indices.
    pieces = text[: COLUMNS * LINES_AN_EQUATION + 1].split("[")
    bound = "[".join([pieces[0], *map(_unbreakable, pieces[1:])])
    lines = textwrap.wrap(
        bound,
        COLUMNS,
        subsequent_indent="    ",
        max_lines=LINES_AN_EQUATION,
        placeholder=" …",
        break_on_hyphens=False,
    )
    is_whole = not lines[-1].endswith("…")
    shown = tuple(printable(row.replace("\N{NO-BREAK SPACE}", " ")) for row in lines)
    return Paragraph(shown, "equation", tex if is_whole else None)


def _unbreakable(piece: str) -> str:
    indices, bracket, rest = piece.partition("]")
    return indices.replace(" ", "\N{NO-BREAK SPACE}") + bracket + rest


def tag(edge: Edge) -> list[Paragraph]:
    size = f"{edge.dtype} · {scaled(edge.bytes, 'B')}"
    return [line(edge.shape, "small"), *([line(size, "small")] if edge.bytes else [])]


def describe(edge: Edge) -> str:
    ty = edge.ty if edge.ty == edge.at else f"{edge.ty} = {edge.at}"
    return f"{ty}, {edge.dtype}, {edge.elems} elements, {edge.bytes} B"
