"""Where the nodes and arrows of an opening go, in points from the top left corner.

Graphviz gets only numbered rectangles of fixed sizes. It never sees a user's text and measures no
font, so a layout is the same on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

from pygraphviz import AGraph

from presk.analysis.explain.network.cards import Paragraph, card, tag
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.opening import Opening
from presk.diag import PreskError

MAX_DRAWN = 1500
# Graphviz's time grows steeply. With more nodes, arrows have no labels and are less straight.
MAX_LABELLED = 300
INCH = 72
PADDING = 6
# Beside the title of a box there is room for the value that colours it, and if it is open for two.
BADGE = 56
# The width and the height of a stack's bars, with their labels.
CHART = 180, 26
TAG_MARGIN = 5
OVERHANG = 6

Point = tuple[float, float]


@dataclass(frozen=True)
class Rect:
    x: float
    y: float
    w: float
    h: float

    def holds_centre_of(self, other: Rect) -> bool:
        x, y = other.x + other.w / 2 - self.x, other.y + other.h / 2 - self.y
        return 0 <= x <= self.w and 0 <= y <= self.h

    def overlaps(self, other: Rect) -> bool:
        """By more than Graphviz's rounding."""
        across = min(self.x + self.w, other.x + other.w) - max(self.x, other.x)
        down = min(self.y + self.h, other.y + other.h) - max(self.y, other.y)
        return min(across, down) >= 1


@dataclass(frozen=True)
class Route:
    """`points` are a start and then three for each cubic Bézier curve. The arrow ends at `tip`."""

    points: tuple[Point, ...]
    tip: Point
    label: Rect | None


@dataclass(frozen=True)
class Layout:
    """`rects` has the nodes, and `headers` the part of each open box that holds its title."""

    opening: Opening
    width: float
    height: float
    rects: Mapping[int, Rect]
    headers: Mapping[int, Rect]
    routes: Mapping[int, Route]


def lay_out(network: Network, opening: Opening) -> Layout:
    shown = opening.shown(network)
    if len(shown) > MAX_DRAWN:
        message = f"this opening has {len(shown):,} nodes, and at most {MAX_DRAWN:,} are drawn"
        raise PreskError(None, message, help="choose a lower level, or one box")
    numbers = {node.id for node in shown}
    arrows = list(_arrows(network, opening, numbers))
    is_large = len(shown) > MAX_LABELLED
    labelled = set() if is_large else _labelled(network, opening, [edge for edge, _, _ in arrows])

    lines = [
        "digraph {",
        "nodesep=0.22; ranksep=0.2; newrank=true; labeljust=l;" + " nslimit=5;" * is_large,
    ]
    lines += ['node [shape=box, fixedsize=true, label=""];', "edge [arrowsize=0.6];"]
    lines += _statements(network, opening, shown[0], numbers)
    for edge, source, target in arrows:
        label = f", label={_blank(*_tag_size(edge))}" if edge.id in labelled else ""
        weight = 1 if network.nodes[source].kind == "param" or edge.dtype == "i64" else 4
        lines.append(f"n{source} -> n{target} [id={edge.id}, weight={weight}{label}];")
    # A node that nothing reads would rise to the top of the picture, and stretch its box.
    read = {source for _, source, _ in arrows} | opening.open
    for node in shown:
        if node.parent is not None and node.id not in read and node.kind != "output":
            result = network.nodes[node.parent].children[-1]
            lines.append(f"n{node.id} -> n{result} [style=invis];")
    graph = AGraph(string="\n".join([*lines, "}"]))
    graph.layout(prog="dot")
    return _read(network, opening, graph)


def size_of(paragraphs: Sequence[Paragraph], badge: float = 0) -> tuple[float, float]:
    widths = [paragraphs[0].width + badge, *(part.width for part in paragraphs)]
    return max(widths), sum(part.height for part in paragraphs)


def _card_size(network: Network, opening: Opening, node: Node) -> tuple[int, int]:
    is_open = node.id in opening.open
    paragraphs = card(network, node, is_open, opening.formulas)
    width, height = size_of(paragraphs, BADGE * node.is_box * (1 + is_open))
    if node.id in opening.charted:
        width, height = max(width, CHART[0]), height + CHART[1]
    if is_open:
        return ceil(width), ceil(height)
    return ceil(width + 2 * PADDING), ceil(height + (2 if node.is_box else 1) * PADDING)


def _tag_size(edge: Edge) -> tuple[int, int]:
    width, height = size_of(tag(edge))
    return ceil(width + 2 * TAG_MARGIN), ceil(height)


def _blank(width: int, height: int) -> str:
    size = f'FIXEDSIZE="TRUE" WIDTH="{width}" HEIGHT="{height}"'
    return f'<<TABLE BORDER="0" {size}><TR><TD></TD></TR></TABLE>>'


def _statements(network: Network, opening: Opening, node: Node, shown: set[int]) -> Iterator[str]:
    width, height = _card_size(network, opening, node)
    if node.id not in opening.open:
        yield f"n{node.id} [width={width / INCH:.4f}, height={height / INCH:.4f}];"
        return
    yield f"subgraph cluster{node.id} {{ margin=10; label={_blank(width, height)};"
    for child in network.children(node):
        if child.id in shown:
            yield from _statements(network, opening, child, shown)
    yield "}"


def _arrows(network: Network, opening: Opening, shown: set[int]) -> Iterator[tuple[Edge, int, int]]:
    """Each arrow with its ends: in an open box, those are an input and the result."""
    for edge in network.edges:
        source, target = edge.source, edge.target
        if source in opening.open:
            source = network.nodes[source].children[-1]
        if target in opening.open and edge.port is not None:
            target = edge.port
        is_inside = edge.parent in opening.open and {source, target} <= shown
        if is_inside and (opening.keys or not edge.key):
            yield edge, source, target


def _labelled(network: Network, opening: Opening, edges: Sequence[Edge]) -> set[int]:
    """A value is labelled once, where it starts. A parameter's node has its shape already."""
    first: dict[tuple[int, str], int] = {}
    for edge in edges:
        kind = network.nodes[edge.source].kind
        passes_on = edge.source in opening.open or (kind == "input" and edge.parent != opening.top)
        if kind != "param" and not passes_on:
            first.setdefault((edge.source, edge.shape), edge.id)
    return set(first.values())


def _read(network: Network, opening: Opening, graph: AGraph) -> Layout:
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return round(x, 1), round(height - y, 1)

    def centred(text: str, size: tuple[int, int]) -> Rect:
        (x, y), (w, h) = point(text), size
        return Rect(round(x - w / 2, 1), round(y - h / 2, 1), w, h)

    rects, headers, routes = {}, {}, {}
    clusters = [graph.get_subgraph(f"cluster{opening.top}")] if opening.open else []
    while clusters:
        cluster = clusters.pop()
        clusters += cluster.subgraphs()
        box = network.nodes[int(cluster.name.removeprefix("cluster"))]
        left, bottom, right, top = map(float, cluster.graph_attr["bb"].split(","))
        sides = (left, height - top, right - left, top - bottom)
        rects[box.id] = Rect(*(round(side, 1) for side in sides))
        headers[box.id] = centred(cluster.graph_attr["lp"], _card_size(network, opening, box))
    for drawn in graph.nodes():
        node = network.nodes[int(drawn[1:])]
        rects[node.id] = centred(drawn.attr["pos"], _card_size(network, opening, node))
    # An arrow may curve out of a cluster, so the outermost box takes the whole width.
    rects[opening.top] = replace(rects[opening.top], x=-OVERHANG, w=width + 2 * OVERHANG)
    if opening.open:
        headers[opening.top] = replace(headers[opening.top], x=PADDING)
    taken = [*headers.values(), *(rects[number] for number in rects.keys() - headers.keys())]
    for drawn in (arrow for arrow in graph.edges() if arrow.attr["id"]):
        edge = network.edges[int(drawn.attr["id"])]
        tip, *points = map(point, drawn.attr["pos"].split())
        label = centred(drawn.attr["lp"], _tag_size(edge)) if drawn.attr["lp"] else None
        # Graphviz may move a label onto another as it straightens arrows. The tooltip remains.
        if label and any(map(label.overlaps, taken)):
            label = None
        taken += [label] if label else []
        routes[edge.id] = Route(tuple(points), tip, label)
    ordered = {node.id: rects[node.id] for node in opening.shown(network)}
    return Layout(opening, width, height, ordered, headers, dict(sorted(routes.items())))
