"""A picture as a list of shapes, which SVG, TikZ and matplotlib all draw."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from presk.analysis.explain import palette
from presk.analysis.explain.network import cards
from presk.analysis.explain.network.cards import Paragraph, line
from presk.analysis.explain.network.layout import PADDING, TAG_MARGIN, Layout, Point, Rect, Route
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.shading import Shading, colors_of, heat, tint

MARGIN = 12
LEGEND_ROW = 14
STEPS = 8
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
    network: Network, layout: Layout, shading: Shading, marked: Collection[int] = ()
) -> Scene:
    """`marked` nodes get a heavy outline."""
    top = network.nodes[layout.opening.top]

    def ground(box: Node) -> str:
        return OPEN_FILLS[(box.depth - top.depth) % 2]

    opened = [network.nodes[number] for number in layout.rects if number in layout.headers]
    folded = [network.nodes[number] for number in layout.rects if number not in layout.headers]
    values = [shading.values[node.id] for node in folded if node.id in shading.values]
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)

    shapes: list[Shape] = []
    for node in opened:
        shapes += _frame(node, layout.rects[node.id], ground(node), node.id in marked)
    for number, route in layout.routes.items():
        shapes.append(_arrow(network.edges[number], route))
    for node in opened:
        shapes += _backed(_header(node, layout.headers[node.id], shading), ground(node))
    for node in folded:
        rect = layout.rects[node.id]
        shapes += _frame(node, rect, _fill(node, shading, largest), node.id in marked)
        shapes += _card(node, rect, shading)
    for number, route in layout.routes.items():
        if at := route.label:
            under = [box for box in opened if layout.rects[box.id].holds_centre_of(at)] or [top]
            tag = _column(at.x + TAG_MARGIN, at.y, cards.tag(network.edges[number]))
            shapes += _backed(tag, ground(under[-1]))

    legend = list(_legend(network, layout, shading, values, largest))
    right = max(x.x + x.paragraph.width for x in legend if isinstance(x, Text))
    bottom = max(x.y + x.paragraph.height for x in legend if isinstance(x, Text))
    width, height = round(max(layout.width, right), 1), round(bottom, 1)
    return Scene(f"The network of {network.entry}", width, height, (*shapes, *legend))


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
    facts = [node.path if node.is_box else node.label, node.element, *node.text]
    hint = "\n".join(filter(None, [*facts, f"{node.type}, {node.dtype}"]))
    yield Box(rect, fill, stroke, width, radius, node.kind == "param", hint)


def _header(node: Node, rect: Rect, shading: Shading) -> Iterator[Text]:
    paragraphs = cards.card(node, is_open=True)
    yield from _column(rect.x, rect.y, paragraphs)
    if node.id in shading.values:
        badge = line(shading.shown(shading.values[node.id]), "small")
        yield Text(rect.x + paragraphs[0].width + 2 * PADDING, rect.y + 2, badge)


def _backed(texts: Iterable[Text], ground: str) -> Iterator[Shape]:
    """Each text with the ground's colour behind it, since an arrow may pass there."""
    for text in texts:
        under = Rect(text.x, text.y, text.paragraph.width, text.paragraph.height)
        yield Box(under, ground, ground, width=0, radius=0)
        yield text


def _card(node: Node, rect: Rect, shading: Shading) -> Iterator[Text]:
    paragraphs = cards.card(node, is_open=False)
    if not node.is_box:
        for text in _column(0, rect.y + PADDING / 2, paragraphs, palette.INK):
            yield replace(text, x=rect.x + (rect.w - text.paragraph.width) / 2)
        return
    for text in _column(rect.x + PADDING, rect.y + PADDING, paragraphs, palette.INK):
        yield replace(text, room=rect.w - 2 * PADDING)
    if node.id in shading.values:
        badge = line(shading.shown(shading.values[node.id]), "small")
        yield Text(rect.x + rect.w - PADDING - badge.width, rect.y + PADDING + 2, badge)


def _column(
    x: float, y: float, paragraphs: Sequence[Paragraph], small: str = palette.MUTED
) -> Iterator[Text]:
    for paragraph in paragraphs:
        yield Text(x, y, paragraph, small if paragraph.style == "small" else palette.INK)
        y += paragraph.height


def _arrow(edge: Edge, route: Route) -> Arrow:
    width = round(max(0.6, min(0.3 * math.log10(edge.bytes + 1) - 0.2, 3)), 1)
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
    sizes = "".join(f"{name} = {value}; " for name, value in network.dims.items())
    key = line(f"{sizes}θ parameters, W operations and Q bytes of one run", "small")
    yield Text(8, y + LEGEND_ROW, key, palette.MUTED)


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
