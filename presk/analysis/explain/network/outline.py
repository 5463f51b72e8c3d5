"""A network as text and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

from presk.analysis.explain.network.cards import describe, numbers
from presk.analysis.explain.network.layout import Layout, lay_out
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.opening import ALL, Opening, opening
from presk.analysis.explain.network.shading import Shading
from presk.diag.text import printable

# Graphviz's time grows steeply, so a larger opening is laid out only when it is asked for.
MAX_UNASKED = 300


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
        "frames": frames(network, range(MAX_UNASKED + 1)),
        "views": [_view(name, view) for name, view in views.items()],
    }


def frames(network: Network, sizes: range, *, keys: bool = False) -> list[dict[str, Any]]:
    """Each box alone whose count of nodes is in `sizes`. With `keys`, only those that have any."""
    keyed = {part.parent for parts in (network.nodes, network.edges) for part in parts if part.key}
    boxes = (box.id for box in network.boxes if box.id in keyed or not keys)
    openings = (Opening(box, frozenset({box}), keys) for box in boxes)
    fitting = (alone for alone in openings if len(alone.shown(network)) in sizes)
    return [_frame(lay_out(network, alone, as_frame=True)) for alone in fitting]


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


def _frame(layout: Layout) -> dict[str, Any]:
    """A layer is a run of nodes that overlap in height."""
    box = layout.opening.top
    children = {number: rect for number, rect in layout.rects.items() if number != box}
    spans: list[tuple[float, float]] = []
    rects = []
    for number, rect in sorted(children.items(), key=lambda item: item[1].y):
        top, bottom = spans.pop() if spans and rect.y < spans[-1][1] else (rect.y, rect.y)
        rects.append([number, len(spans), *astuple(rect)])
        spans.append((top, max(bottom, rect.y + rect.h)))
    return {
        "box": box,
        "w": layout.width,
        "h": layout.height,
        "layers": [[top, round(bottom - top, 1)] for top, bottom in spans],
        "rects": sorted(rects),
        "routes": _routes(layout),
    }
