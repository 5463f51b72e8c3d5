"""A picture as a list of shapes, which SVG, TikZ and matplotlib all draw."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from presk.analysis.explain import palette
from presk.analysis.explain.network import cards
from presk.analysis.explain.network.cards import Paragraph, line
from presk.analysis.explain.network.layout import (
    CHART,
    PADDING,
    TAG_MARGIN,
    Layout,
    Point,
    Rect,
    Route,
)
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.shading import (
    Shading,
    arrow_width,
    colors_of,
    heat,
    strength,
    tint,
)

MARGIN = 12
LEGEND_ROW = 14
STEPS = 8
HINT_LENGTH = 500
PALE = 0.16
OPEN_FILLS = (palette.PAPER, tint(palette.MUTED, 0.06))


@dataclass(frozen=True)
class Box:
    rect: Rect
    fill: str
    stroke: str
    width: float = 0.8
    radius: float = 3
    dashed: bool = False
    hint: str = ""


@dataclass(frozen=True)
class Text:
    """`x` and `y` are the top left corner. A formula may be as wide as `room`."""

    x: float
    y: float
    paragraph: Paragraph
    color: str = palette.INK
    room: float = 0

    @property
    def baselines(self) -> list[float]:
        points = cards.POINTS[self.paragraph.style]
        rows = range(len(self.paragraph.lines))
        return [round(self.y + (row * cards.LEADING + 1) * points, 1) for row in rows]


@dataclass(frozen=True)
class Arrow:
    points: tuple[Point, ...]
    head: tuple[Point, Point, Point]
    color: str
    width: float
    hint: str


Shape = Box | Text | Arrow


@dataclass(frozen=True)
class Scene:
    """Shapes from back to front. The picture has a margin around (0, 0) to (width, height)."""

    title: str
    width: float
    height: float
    shapes: tuple[Shape, ...]


def compose(
    network: Network,
    layout: Layout,
    shading: Shading,
    marked: Collection[int] = (),
    remark: str = "",
) -> Scene:
    """`marked` nodes get a heavy outline, and the `remark` ends the legend.

    An open box is painted by its own part of its number, on the scale of the closed ones.
    """
    opening, top = layout.opening, network.nodes[layout.opening.top]
    opened = [network.nodes[number] for number in layout.rects if number in layout.headers]
    folded = [network.nodes[number] for number in layout.rects if number not in layout.headers]
    painted = (shading.painted(number, number in layout.headers) for number in layout.rects)
    values = [value for value in painted if value is not None]
    largest = _largest(values)
    # Grey would not read on a painted ground.
    small = palette.INK if shading.own else palette.MUTED

    def ground(box: Node) -> str:
        if box.id in shading.own:
            return heat(shading.own[box.id], largest)
        return palette.PAPER if shading.own else OPEN_FILLS[(box.depth - top.depth) % 2]

    def written(node: Node, rect: Rect) -> Iterator[Shape]:
        is_open = node.id in layout.headers
        paragraphs = cards.card(network, node, is_open, opening.formulas)
        badge = shading.badge(node.id, is_open)
        if is_open:
            yield from _backed(_header(paragraphs, badge, rect, small), ground(node))
        else:
            yield from _card(node, paragraphs, badge, rect)
        if node.id in opening.charted:
            inset = 0 if is_open else PADDING
            corner = rect.x + inset, rect.y + inset + sum(x.height for x in paragraphs)
            yield from _chart(*corner, shading, shading.bars[node.id])

    shapes: list[Shape] = []
    for node in opened:
        shapes += _frame(node, layout.rects[node.id], ground(node), node.id in marked)
    for number, route in layout.routes.items():
        arrow = _arrow(network.edges[number], route)
        casing = replace(arrow, color=palette.PAPER, width=arrow.width + 1.6, hint="")
        shapes += [casing, arrow] if network.edges[number].parent in shading.own else [arrow]
    for node in opened:
        shapes += written(node, layout.headers[node.id])
    for node in folded:
        rect = layout.rects[node.id]
        shapes += _frame(node, rect, _fill(node, shading, largest), node.id in marked)
        shapes += written(node, rect)
    for number, route in layout.routes.items():
        if at := route.label:
            under = [box for box in opened if layout.rects[box.id].holds_centre_of(at)] or [top]
            tag = _column(at.x + TAG_MARGIN, at.y, cards.tag(network.edges[number]), small)
            shapes += _backed(tag, ground(under[-1]))

    legend = list(_legend(network, layout, shading, values, largest))
    if remark:
        below = max(x.y for x in legend if isinstance(x, Text)) + LEGEND_ROW
        legend.append(Text(8, below, line(remark, "small"), palette.VERMILION))
    right = max(x.x + x.paragraph.width for x in legend if isinstance(x, Text))
    bottom = max(x.y + x.paragraph.height for x in legend if isinstance(x, Text))
    width, height = round(max(layout.width, right), 1), round(bottom, 1)
    return Scene(f"The network of {network.entry}", width, height, (*shapes, *legend))


def _largest(values: Iterable[float]) -> float:
    return max((abs(value) for value in values if math.isfinite(value)), default=0)


def _fill(node: Node, shading: Shading, largest: float) -> str:
    if node.id in shading.values:
        return heat(shading.values[node.id], largest)
    category = shading.categories.get(node.id, "")
    color = colors_of(shading.title, [category]).get(category)
    if color is None or node.kind in ("input", "output"):
        return palette.PAPER
    return tint(color, PALE)


def _frame(node: Node, rect: Rect, fill: str, is_marked: bool) -> Iterator[Box]:
    stroke, width = (palette.VERMILION, 2.5) if is_marked else (palette.MUTED, 0.8)
    if node.kind == "stack":
        behind = Rect(rect.x + 3, rect.y - 3, rect.w, rect.h)
        yield Box(behind, palette.PAPER, palette.MUTED)
    radius = rect.h / 2 if node.kind in ("input", "output") else 3
    equations = (text[:HINT_LENGTH] for text in node.text[: cards.EQUATIONS])
    facts = [node.path if node.is_box else node.label, node.element, *equations]
    hint = "\n".join(filter(None, [*facts, f"{node.type}, {node.dtype}"]))
    yield Box(rect, fill, stroke, width, radius, node.kind == "param", hint)


def _header(paragraphs: Sequence[Paragraph], badge: str, rect: Rect, small: str) -> Iterator[Text]:
    yield from _column(rect.x, rect.y, paragraphs, small)
    if badge:
        yield Text(rect.x + paragraphs[0].width + 2 * PADDING, rect.y + 2, line(badge, "small"))


def _chart(x: float, y: float, shading: Shading, bars: Sequence[float]) -> Iterator[Shape]:
    """A bar for each layer, and the number of the tallest."""
    tallest = max(range(len(bars)), key=lambda layer: abs(bars[layer]))
    label = line(f"most in [{tallest}]", "small")
    width, height = CHART[0] - label.width - 2 * PADDING, CHART[1] - PADDING
    step, largest = min(width / len(bars), 14), _largest(bars)
    ground = Rect(x, y + 3, step * len(bars) + label.width + 2 * PADDING, height + 2)
    yield Box(ground, palette.PAPER, palette.RULE, width=0.4, radius=2)
    for layer, value in enumerate(bars):
        tall = 1 + (height - 3) * strength(value, largest)
        rect = Rect(x + 3 + layer * step, y + 3 + height - tall, 0.8 * step, tall)
        hint = f"layer {layer}: {shading.shown(value)}"
        color = palette.SKY if value < 0 else palette.PURPLE
        yield Box(rect, color, color, width=0, radius=0, hint=hint)
    yield Text(x + step * len(bars) + PADDING, y + height - label.height + 2, label)


def _backed(texts: Iterable[Text], ground: str) -> Iterator[Shape]:
    """Each text with the ground's colour behind it, since an arrow may pass there."""
    for text in texts:
        under = Rect(text.x, text.y, text.paragraph.width, text.paragraph.height)
        yield Box(under, ground, ground, width=0, radius=0)
        yield text


def _card(node: Node, paragraphs: Sequence[Paragraph], badge: str, rect: Rect) -> Iterator[Text]:
    if not node.is_box:
        for text in _column(0, rect.y + PADDING / 2, paragraphs, palette.INK):
            yield replace(text, x=rect.x + (rect.w - text.paragraph.width) / 2)
        return
    for text in _column(rect.x + PADDING, rect.y + PADDING, paragraphs, palette.INK):
        yield replace(text, room=rect.w - 2 * PADDING)
    if badge:
        figure = line(badge, "small")
        yield Text(rect.x + rect.w - PADDING - figure.width, rect.y + PADDING + 2, figure)


def _column(
    x: float, y: float, paragraphs: Sequence[Paragraph], small: str = palette.MUTED
) -> Iterator[Text]:
    for paragraph in paragraphs:
        yield Text(x, y, paragraph, small if paragraph.style == "small" else palette.INK)
        y += paragraph.height


def _arrow(edge: Edge, route: Route) -> Arrow:
    width = arrow_width(edge.bytes)
    (x, y), (tip_x, tip_y) = route.points[-1], route.tip
    scale = (2 + width / 2) / (math.hypot(tip_x - x, tip_y - y) or 1)
    across, down = (tip_y - y) * scale, (x - tip_x) * scale
    head = (route.tip, (x + across, y + down), (x - across, y - down))
    color = colors_of("dtype", [edge.dtype]).get(edge.dtype, palette.MUTED)
    return Arrow(route.points, head, color, width, cards.describe(edge))


def _legend(
    network: Network, layout: Layout, shading: Shading, values: Sequence[float], largest: float
) -> Iterator[Shape]:
    y = layout.height + 2.0
    if shading.categories:
        present = {shading.categories[number] for number in layout.rects}
        colors = colors_of(shading.title, present).items()
        keys = [(name, tint(color, PALE), color) for name, color in colors]
        yield from _keys(y, shading.title, keys)
    else:
        yield from _scale(y, shading, -largest if min(values, default=0) < 0 else 0, largest)
    if shading.title != "dtype":
        carried = {network.edges[number].dtype for number in layout.routes}
        keys = [(name, x, x) for name, x in colors_of("dtype", carried).items()]
        yield from _keys(y := y + LEGEND_ROW, "arrows", keys)
    yield Text(8, y + LEGEND_ROW, line(cards.key(network), "small"), palette.MUTED)


def _keys(y: float, title: str, keys: Sequence[tuple[str, str, str]]) -> Iterator[Shape]:
    yield (text := Text(8, y, line(title, "small")))
    for name, fill, stroke in keys:
        x = text.x + text.paragraph.width + 10
        yield Box(Rect(x, y + 1, 12, 8), fill, stroke, radius=1)
        yield (text := Text(x + 16, y, line(name, "small")))


def _scale(y: float, shading: Shading, least: float, largest: float) -> Iterator[Shape]:
    yield (text := Text(8, y, line(f"{shading.title}:  {shading.shown(least)}", "small")))
    x = text.x + text.paragraph.width + 4
    for step in range(STEPS + 1):
        fill = heat(least + (largest - least) * step / STEPS, largest)
        yield Box(Rect(x + 9 * step, y + 1, 9, 8), fill, palette.RULE, width=0.4, radius=0)
    yield Text(x + 9 * (STEPS + 1) + 4, y, line(shading.shown(largest), "small"))
