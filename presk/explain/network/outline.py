"""A network as text and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

from presk.diag.text import printable
from presk.explain.network.cards import describe, numbers
from presk.explain.network.layout import Layout
from presk.explain.network.model import Edge, Network, Node
from presk.explain.network.shading import Shading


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
    names = {"source": "from", "target": "to"}
    nodes = [asdict(node) | {"numbers": numbers(node)} for node in network.nodes]
    for number, share in memory.values.items() if memory else ():
        nodes[number]["memory"] = round(share)
    routes = layout.routes.items()
    view = {
        "name": "default",
        "open": sorted(layout.headers),
        "width": layout.width,
        "height": layout.height,
        "rects": [[number, *astuple(rect)] for number, rect in layout.rects.items()],
        "routes": [[k, *(x for xy in (*r.points, r.tip) for x in xy)] for k, r in routes],
    }
    return {
        "entry": network.entry,
        "stage": network.stage,
        "dims": dict(network.dims),
        "default": view["open"],
        "params": network.root.params,
        "work": network.root.work,
        "bytes": network.root.bytes,
        "nodes": nodes,
        "edges": [{names.get(k, k): x for k, x in asdict(edge).items()} for edge in network.edges],
        "views": [view],
    }
