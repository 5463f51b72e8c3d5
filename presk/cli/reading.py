"""The forms of `presk dump` that are meant for a reader: equations and the network diagram."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from presk.cli.dump import Request
    from presk.notation.listing import Section


def source_equations(request: Request) -> str:
    from presk.notation.listing import source_listing

    return _printed(request, source_listing(request.checked, request.module, request.function))


def core_equations(request: Request) -> str:
    from presk.compile import derived
    from presk.notation.listing import core_listing

    core = derived(request.core, request.options)
    return _printed(request, core_listing(request.checked, core, request.module, request.function))


def _printed(request: Request, sections: list[Section]) -> str:
    from presk.notation.documents import as_latex, as_unicode

    if request.format == "latex":
        return as_latex(sections, standalone=request.standalone)
    return as_unicode(sections)


def network(request: Request) -> str:
    from presk.explain.network import outline
    from presk.explain.network.diagram import MEMORY, Diagram
    from presk.explain.network.opening import opening
    from presk.explain.network.scene import compose
    from presk.explain.network.svg import as_svg
    from presk.explain.network.tikz import as_tikz

    call = request.call
    diagram = Diagram(request.checked, call.pipeline, call.dims)
    graph = diagram.network
    is_number = request.level.isdecimal() and len(request.level) < 10
    level = int(request.level) if is_number else request.level
    layout = diagram.layout(opening(graph, level, request.box))
    memory = diagram.shading(MEMORY) if request.memory else None
    if request.format == "text":
        return outline.as_text(graph, layout, memory)
    if request.format == "json":
        return json.dumps(outline.as_json(graph, layout, memory)).replace("<", r"\u003c") + "\n"
    scene = compose(graph, layout, memory or diagram.shading("dtype"))
    if request.format == "svg":
        return as_svg(scene)
    return as_tikz(scene, standalone=request.standalone)
