"""A network as text and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

from presk.analysis.explain.network.cards import describe, numbers
from presk.analysis.explain.network.frames import Frame, card_size, frames_of
from presk.analysis.explain.network.layout import Layout, lay_out
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.opening import ALL, opening
from presk.analysis.explain.network.shading import Shading
from presk.diag.text import printable

# Graphviz's time grows steeply, so a larger opening is laid out only when it is asked for.
MAX_UNASKED = 300
LAYER_GAP = 28


def as_text(network: Network, layout: Layout, memory: Shading | None = None) -> str:
    """The totals, each box's nodes and arrows, and the places of one opening's nodes."""
    root = network.root
    sizes = ", ".join(f"{name} = {value}" for name, value in network.dims.items())
    arrows: dict[int, list[Edge]] = defaultdict(list)
    for edge in network.edges:
        arrows[edge.parent].append(edge)

    def lines(node: Node) -> Iterator[str]:
        margin = "  " * node.depth
        facts = [f"[{node.id}] {node.kind} {node.title if node.is_box else node.label}"]
        facts += [node.element, numbers(node)]
        if memory and node.id in memory.values:
            facts.append(f"{memory.values[node.id]:.0f} B at the peak")
        yield margin + "  ".join(filter(None, facts))
        for child in network.children(node):
            yield from lines(child)
        for edge in arrows[node.id]:
            yield f"{margin}  {edge.source} → {edge.target}: {edge.site}  {describe(edge)}"

    text = [
        f"network of {network.entry}{f' at {sizes}' if sizes else ''}, stage {network.stage}",
        f"{len(network.nodes)} nodes, {len(network.edges)} arrows, {root.params} parameters in "
        f"{root.param_bytes} B, W {root.work}, Q {root.bytes} B",
        "",
        *lines(root),
        "",
        f"opening of {layout.width} × {layout.height} pt, open: {sorted(layout.headers)}",
        *(f"  [{k}] at {x.x}, {x.y}: {x.w} × {x.h}" for k, x in layout.rects.items()),
    ]
    return "".join(f"{printable(line)}\n" for line in text)


def as_json(network: Network, layout: Layout, memory: Shading | None = None) -> dict[str, Any]:
    nodes = list(map(_node, network.nodes))
    for number, share in memory.values.items() if memory else ():
        nodes[number]["memory"] = round(share)
    everything = opening(network, ALL)
    views = {"default": layout}
    if len(everything.shown(network)) <= MAX_UNASKED:
        views[ALL] = lay_out(network, everything)
    return {
        "entry": network.entry,
        "stage": network.stage,
        "dims": dict(network.dims),
        "default": sorted(layout.headers),
        "params": network.root.params,
        "work": network.root.work,
        "bytes": network.root.bytes,
        "nodes": nodes,
        "edges": [_edge(network, edge) for edge in network.edges],
        "frames": [
            _frame(network, box, frame)
            for box, frame in frames_of(network).items()
            if len(frame.children) < MAX_UNASKED
        ],
        "views": [_view(name, view) for name, view in views.items()],
    }


def _node(node: Node) -> dict[str, Any]:
    fields = asdict(node)
    made = {"kind": node.generated, "of": fields.pop("generated_from")}
    return fields | {"generated": made if node.generated else None, "numbers": numbers(node)}


def _edge(network: Network, edge: Edge) -> dict[str, Any]:
    names = {"source": "from", "target": "to"}
    arg = None if edge.port is None else network.nodes[edge.port].index
    return {names.get(name, name): x for name, x in asdict(edge).items()} | {"arg": arg}


def _routes(layout: Layout) -> list[list[float]]:
    routes = layout.routes.items()
    return [[k, *(x for xy in (*r.points, r.tip) for x in xy)] for k, r in routes]


def _view(name: str, layout: Layout) -> dict[str, Any]:
    return {
        "name": name,
        "open": sorted(layout.headers),
        "width": layout.width,
        "height": layout.height,
        "rects": [[number, *astuple(rect)] for number, rect in layout.rects.items()],
        "routes": _routes(layout),
    }


def _frame(network: Network, box: int, frame: Frame) -> dict[str, Any]:
    """A route runs straight down through each layer, and curves between them."""
    sizes = [card_size(network, child) for child in frame.children]
    slots = [(k, slot) for k, layer in enumerate(frame.layers) for slot in layer]
    halves = {slot: 0 if slot.is_lane else sizes[slot.child][0] / 2 for _, slot in slots}
    left = min(slot.x - half for slot, half in halves.items())
    middles = {(frame.children[slot.child].id, k): slot.x - left for k, slot in slots}
    layers: list[list[int]] = []
    rects: dict[int, list[Any]] = {}
    top = 0
    for k, layer in enumerate(frame.layers):
        for slot in (slot for slot in layer if not slot.is_lane):
            x = slot.x - left - halves[slot]
            rects[frame.children[slot.child].id] = [k, x, top, *sizes[slot.child]]
        layers.append([top, max(sizes[slot.child][1] for slot in layer if not slot.is_lane)])
        top += layers[-1][1] + LAYER_GAP

    def route(edge: Edge) -> Iterator[float]:
        first, _, y, _, height = rects[edge.source]
        last, x, y = rects[edge.target][0], middles[edge.source, first], y + height
        yield from (x, y)
        for k in range(first + 1, last + 1):
            to, (top, _) = middles[edge.target if k == last else edge.source, k], layers[k]
            start, middle = top - LAYER_GAP, top - LAYER_GAP / 2
            yield from (x, y, x, start, x, start, x, middle, to, middle, to, top)
            x, y = to, top
        yield from (x, y)

    return {
        "box": box,
        "w": max(slot.x + half for slot, half in halves.items()) - left,
        "h": top - LAYER_GAP,
        "layers": layers,
        "rects": [[number, *rect] for number, rect in sorted(rects.items())],
        "routes": [[edge.id, *route(edge)] for edge in frame.edges],
    }
