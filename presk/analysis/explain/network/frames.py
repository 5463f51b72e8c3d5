"""The inside of one box with its children closed, which the live diagram nests in others.

Nodes stand in layers. A value that skips layers passes each of them in one lane, however many
nodes read it. Graphviz orders and places the nodes and the lanes; like `layout.py`, it sees only
numbered rectangles. So boxes that are alike are laid out once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from graphlib import TopologicalSorter
from math import ceil
from statistics import fmean
from typing import NamedTuple

from pygraphviz import AGraph

from presk.analysis.explain.network.cards import line, numbers, shapes
from presk.analysis.explain.network.layout import BADGE, INCH, size_of
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.opening import Opening

# Pixels in a point.
PIXELS = 4 / 3
WIDEST = 440
NODE_GAP, LANE_GAP = 16, 10
# Graphviz would take many seconds over more nodes and lanes than this.
MAX_SLOTS = 4000
# A node whose reader is at most this many layers away stays beside the others of its fork.
NEAR = 5

# A node, by its position among the drawn children, and a layer. In any layer but the node's own
# it is that node's lane.
Spot = tuple[int, int]


class Slot(NamedTuple):
    """The middle of a child, or of the lane of its value."""

    child: int
    x: int
    is_lane: bool


@dataclass(frozen=True)
class Frame:
    """Each layer has its slots from left to right. Lengths are in pixels."""

    children: tuple[Node, ...]
    edges: tuple[Edge, ...]
    layers: tuple[tuple[Slot, ...], ...]


def frames_of(network: Network, *, keys: bool = False) -> dict[int, Frame]:
    """By box. With `keys`, of the boxes that have any, and with those drawn."""
    arrows: dict[int, list[Edge]] = defaultdict(list)
    for edge in network.edges:
        arrows[edge.parent].append(edge)
    frames, arriving = {}, dict[int, int]()
    for box in network.boxes:
        alone = Opening(box.id, frozenset({box.id}), keys)
        frames[box.id] = _frame(network, alone, arrows[box.id], arriving)
        arriving |= _arrivals(frames[box.id])
    keyed = {part.parent for parts in (network.nodes, network.edges) for part in parts if part.key}
    return {box: frame for box, frame in frames.items() if box in keyed or not keys}


def _arrivals(frame: Frame) -> dict[int, int]:
    """For the inputs of the frame's boxes, from where across their arrows come."""
    slots = [(frame.children[x.child].id, k, x) for k, row in enumerate(frame.layers) for x in row]
    across = {(number, k): slot.x for number, k, slot in slots}
    layer = {number: k for number, k, slot in slots if not slot.is_lane}
    return {
        x.port: across[x.source, layer[x.target] - 1] for x in frame.edges if x.port is not None
    }


def card_size(network: Network, node: Node) -> tuple[int, int]:
    """Of a closed node in the live diagram, with room for its figure and a box's two buttons."""
    kinds = line(shapes(network, node), "small")
    if node.is_box:
        width, _ = size_of([line(node.title, "title"), kinds, line(numbers(node), "small")], BADGE)
        return _width(width, 58), 60 if numbers(node) else 46
    has_figure = node.kind not in ("input", "output")
    width, _ = size_of([line(node.title, "equation"), kinds], 0.7 * BADGE * has_figure)
    return _width(width, 26), 38


def _width(points: float, padding: int) -> int:
    """Even, so that a card's sides lie on whole pixels."""
    return min(2 * ceil(PIXELS * points / 2) + padding, WIDEST)


def _frame(
    network: Network, alone: Opening, arrows: Sequence[Edge], arriving: Mapping[int, int]
) -> Frame:
    """The inputs stand in the order in which their arrows arrive."""
    children = tuple(alone.shown(network)[1:])
    at = {child.id: position for position, child in enumerate(children)}
    inside = (x for x in arrows if x.source in at and x.target in at)
    edges = tuple(edge for edge in inside if alone.keys or not edge.key)
    layers = _layers(
        tuple(child.kind for child in children),
        tuple(card_size(network, child)[0] for child in children),
        tuple(dict.fromkeys((at[edge.source], at[edge.target]) for edge in edges)),
        tuple(
            at[number]
            for number in sorted(filter(arriving.__contains__, at), key=arriving.__getitem__)
        ),
    )
    return Frame(children, edges, layers)


@lru_cache(maxsize=1024)
def _layers(
    kinds: tuple[str, ...],
    widths: tuple[int, ...],
    arrows: tuple[tuple[int, int], ...],
    inputs: tuple[int, ...],
) -> tuple[tuple[Slot, ...], ...]:
    ranks = _ranks(kinds, arrows)
    sizes = {(child, rank): widths[child] for child, rank in enumerate(ranks)}
    last = dict(enumerate(ranks))
    for source, target in arrows:
        last[source] = max(last[source], ranks[target] - 1)
    links = [((x, k), (x, k + 1)) for x, end in last.items() for k in range(ranks[x], end)]
    sizes |= {below: 0 for _, below in links}
    links += [((source, ranks[x] - 1), (x, ranks[x])) for source, x in arrows]

    wanted = _by_graphviz(kinds, sizes, links, inputs) if len(sizes) <= MAX_SLOTS else {}
    above: dict[Spot, list[Spot]] = defaultdict(list)
    for upper, lower in links:
        above[lower].append(upper)
    rows: list[list[Spot]] = [[] for _ in range(max(ranks) + 1)]
    for spot in sizes:
        rows[spot[1]].append(spot)

    placed: dict[Spot, int] = {}
    for row in rows:
        # Without Graphviz, each goes under what it reads.
        for spot in row:
            wanted.setdefault(spot, fmean([placed[x] for x in above[spot]] or [0]))
        row.sort(key=wanted.__getitem__)
        edge = float("-inf")
        for spot in row:
            half = (sizes[spot] + (NODE_GAP if sizes[spot] else LANE_GAP)) / 2
            placed[spot] = round(max(wanted[spot], edge + half))
            edge = placed[spot] + half
    return tuple(tuple(Slot(x[0], placed[x], not sizes[x]) for x in row) for row in rows)


def _ranks(kinds: Sequence[str], arrows: Sequence[tuple[int, int]]) -> list[int]:
    """Inputs come first and the result last. What costs no lane waits until it is read."""
    sources: dict[int, list[int]] = {child: [] for child in range(len(kinds))}
    readers: dict[int, list[int]] = defaultdict(list)
    for source, target in arrows:
        sources[target].append(source)
        readers[source].append(target)
    order = list(TopologicalSorter(sources).static_order())
    ranks, constant = [0] * len(kinds), set[int]()
    for child in order:
        ranks[child] = max((ranks[x] + 1 for x in sources[child]), default=0)
        if kinds[child] != "input" and constant.issuperset(sources[child]):
            constant.add(child)
    ranks[-1] = max(ranks[:-1], default=-1) + 1
    for child in reversed(order):
        latest = min((ranks[x] - 1 for x in readers[child]), default=ranks[child])
        is_far = latest - ranks[child] > NEAR and latest + 1 < ranks[-1]
        if child in constant or (len(sources[child]) == 1 and is_far):
            ranks[child] = latest
    used = {rank: position for position, rank in enumerate(sorted(set(ranks)))}
    return [used[rank] for rank in ranks]


def _by_graphviz(
    kinds: Sequence[str],
    sizes: Mapping[Spot, int],
    links: Sequence[tuple[Spot, Spot]],
    inputs: Sequence[int],
) -> dict[Spot, float]:
    """The chain of computations and the lanes are kept straight, and parameters give way."""
    names = {spot: str(number) for number, spot in enumerate(sizes)}
    lines = [
        f"digraph {{ splines=none; nodesep={LANE_GAP / INCH:.4f}; nslimit=8;",
        'node [shape=box, fixedsize=true, label="", height=0.2];',
    ]
    for spot, width in sizes.items():
        lines.append(f"{names[spot]} [width={(width + 8 if width else 1) / INCH:.4f}];")
    for upper, lower in links:
        is_like = bool(sizes[upper]) == bool(sizes[lower])
        weight = 8 if is_like and kinds[upper[0]] != "param" else 1
        lines.append(f"{names[upper]} -> {names[lower]} [weight={weight}];")
    if len(inputs) > 1:
        lines.append(f"{{ rank=same; {' -> '.join(names[x, 0] for x in inputs)} }}")
    graph = AGraph(string="\n".join([*lines, "}"]))
    graph.layout(prog="dot")
    return {x: float(graph.get_node(name).attr["pos"].split(",")[0]) for x, name in names.items()}
