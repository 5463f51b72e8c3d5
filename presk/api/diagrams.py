"""An entry's network as boxes and arrows, and the shapes that draw it."""

from __future__ import annotations

from presk.analysis.explain.network import component
from presk.analysis.explain.network.cards import POINTS
from presk.analysis.explain.network.diagram import COLORS, MEMORY, Diagram
from presk.analysis.explain.network.layout import MAX_DRAWN, MAX_LABELLED
from presk.analysis.explain.network.marks import elements_of, lit_nodes
from presk.analysis.explain.network.opening import Opening, opening
from presk.analysis.explain.network.scene import MARGIN, Arrow, Box, Scene, Shape, Text
from presk.analysis.explain.network.shading import by_path
from presk.analysis.explain.network.svg import as_svg
from presk.analysis.explain.network.tikz import as_tikz
from presk.api.function import Function
from presk.api.subjects import shapes_of
from presk.diag import PreskError

__all__ = [
    "COLORS",
    "MARGIN",
    "MAX_DRAWN",
    "MAX_LABELLED",
    "MEMORY",
    "POINTS",
    "Arrow",
    "Box",
    "Diagram",
    "Opening",
    "Scene",
    "Shape",
    "Text",
    "as_svg",
    "as_tikz",
    "by_path",
    "component",
    "diagram",
    "elements_of",
    "lit_nodes",
    "opening",
]


def diagram(fn: Function) -> Diagram:
    """Counted from the types: nothing runs or is allocated."""
    if not isinstance(fn, Function):
        raise PreskError(None, "`network` takes the result of `prog.compile(…)`")
    call = shapes_of(fn)
    return Diagram(call.checked, call.pipeline, call.dims)
