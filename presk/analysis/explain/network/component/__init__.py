"""The live diagram of the notebook and of the offline page: its script, styles and data.

The script gets every place within a box, every figure and every figure's text from here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from importlib.resources import files
from typing import Any

from presk.analysis.explain.mathml import TYPESET_LENGTH, as_mathml
from presk.analysis.explain.network import cards
from presk.analysis.explain.network.frames import PIXELS, Frame, card_size, frames_of
from presk.analysis.explain.network.model import Edge, Network, Node
from presk.analysis.explain.network.opening import levels, searched
from presk.analysis.explain.network.shading import (
    COLUMNS,
    Shading,
    arrow_width,
    by_column,
    colors_of,
    outermost_stack,
)
from presk.diag.text import printable

# They share one scope, from which only `createDiagram` is seen.
SCRIPTS = "tree nesting figures picture viewport toolbar legend strip diagram"


def script() -> str:
    """JavaScript that defines `createDiagram`, and the makers of elements that it uses."""
    body = "\n".join(_read(f"{name}.js") for name in SCRIPTS.split())
    scoped = f"const createDiagram = (() => {{\n{body}\nreturn createDiagram;\n}})();\n"
    return _read("elements.js") + scoped


def style() -> str:
    return _read("diagram.css")


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def as_data(network: Network) -> dict[str, Any]:
    """What `createDiagram` takes, with a colouring for each column."""
    shapes: dict[object, int] = {}
    nodes = [_node(network, node) for node in network.nodes]

    def entry(frame: Frame) -> dict[str, Any]:
        return {
            "children": [child.id for child in frame.children],
            "edges": [edge.id for edge in frame.edges],
            "shape": shapes.setdefault(frame.layers, len(shapes)),
        }

    for field, keys in (("frame", False), ("keyFrame", True)):
        for box, frame in frames_of(network, keys=keys).items():
            nodes[box][field] = entry(frame)
    for outer in network.boxes:
        nodes[outer.id]["levels"] = [[x.id for x in level] for level in levels(network, outer)]
    types = {x.dtype for x in network.nodes} | {x.dtype for x in network.edges}
    return {
        "nodes": nodes,
        "edges": list(map(_edge, network.edges)),
        "shapes": list(shapes),
        "layers": _depth(network),
        "key": cards.key(network),
        "types": colors_of("dtype", types),
        "colorings": {x: coloring(network, partial(by_column, network, x)) for x in COLUMNS},
    }


def _depth(network: Network) -> int:
    """Of the deepest stack of layers."""
    return max(box.stack or 0 for box in network.boxes if network.has_path(box))


def coloring(network: Network, shade: Callable[[int | None], Shading]) -> dict[str, Any]:
    """`shade` gives the shading of all layers, or of one.

    `layers` has the figures within stacks for each layer, or once if the layers are all alike.
    """
    whole = shade(None)
    if whole.categories:
        colors = colors_of(whole.title, set(whole.categories.values()))
        return {"title": whole.title, "field": whole.title, "colors": colors}
    stacked = [number for number in whole.values if outermost_stack(network, network.nodes[number])]
    count = _depth(network) if whole.bars else bool(stacked)
    layers = [_figures(shade(layer), stacked) for layer in range(count)]
    return {
        "title": printable(whole.title),
        "figures": _figures(whole, whole.values),
        "layers": [] if layers == [_figures(whole, stacked)] else layers,
        "bars": {k: [_figure(whole, x) for x in bars] for k, bars in whole.bars.items()},
    }


def typeset(node: Node) -> list[str | None]:
    """The node's formulas as MathML. One that is too long stays text, which can wrap."""
    return [as_mathml(tex) if len(tex) <= TYPESET_LENGTH else None for tex in node.tex]


def _figures(shading: Shading, numbers: Iterable[int]) -> dict[int, dict[str, Any]]:
    figures = {}
    for number in (number for number in numbers if number in shading.values):
        figures[number] = _figure(shading, shading.values[number])
        if number in shading.own:
            figures[number]["own"] = _figure(shading, shading.own[number])
    return figures


def _figure(shading: Shading, value: float) -> dict[str, Any]:
    """JSON has no number that is not finite."""
    return {"value": value if math.isfinite(value) else None, "text": shading.shown(value)}


def _node(network: Network, node: Node) -> dict[str, Any]:
    texts = {
        "title": node.title,
        "name": node.label if node.kind == "param" else node.title,
        "path": node.path,
        "site": node.element.partition(":")[2],
        "shapes": cards.shapes(network, node),
        "numbers": cards.numbers(node),
    }
    width, height = card_size(network, node)
    return {
        **{field: printable(text) for field, text in texts.items()},
        **{field: getattr(node, field) for field in ("id", "parent", "depth", "kind", "dtype")},
        "formulas": list(map(printable, node.text)),
        "searched": searched(node),
        "w": width,
        "h": height,
    }


def _edge(edge: Edge) -> dict[str, Any]:
    return {
        "from": edge.source,
        "to": edge.target,
        "port": edge.port,
        "dtype": edge.dtype,
        "width": round(max(1, 0.8 * PIXELS * arrow_width(edge.bytes)), 1),
        "hint": printable(cards.describe(edge)),
    }
