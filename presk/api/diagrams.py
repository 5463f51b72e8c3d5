"""An entry's network as boxes and arrows, and the shapes that draw it."""

from __future__ import annotations

from presk.analysis.explain.network.cards import POINTS
from presk.analysis.explain.network.diagram import COLORS, Diagram
from presk.analysis.explain.network.scene import MARGIN, Arrow, Box, Scene, Shape, Text
from presk.analysis.explain.network.svg import as_svg
from presk.analysis.explain.network.tikz import as_tikz
from presk.api.function import Function
from presk.api.subjects import shapes_of
from presk.diag import PreskError

__all__ = [
    "COLORS",
    "MARGIN",
    "POINTS",
    "Arrow",
    "Box",
    "Diagram",
    "Scene",
    "Shape",
    "Text",
    "as_svg",
    "as_tikz",
    "diagram",
]


def diagram(fn: Function) -> Diagram:
    """Counted from the types: nothing runs or is allocated."""
    if not isinstance(fn, Function):
        raise PreskError(None, "`network` takes the result of `prog.compile(…)`")
    call = shapes_of(fn)
    return Diagram(call.checked, call.pipeline, call.dims)
