"""The forms of `presk dump` that are meant for a reader: equations and the network diagram."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING

from presk.cli.shared.options import note
from presk.diag import counted
from presk.types import TreeType

if TYPE_CHECKING:
    from presk.analysis.explain.network.diagram import Diagram
    from presk.cli.dump import DumpFlags
    from presk.language.notation.listing import Section


def source_equations(request: DumpFlags) -> str:
    from presk.language.notation.listing import source_listing

    return _printed(request, source_listing(request.checked, request.module, request.function))


def core_equations(request: DumpFlags) -> str:
    from presk.language.notation.listing import core_listing
    from presk.running.pipeline import derived

    core = derived(request.core, request.options)
    return _printed(request, core_listing(request.checked, core, request.module, request.function))


def _printed(request: DumpFlags, sections: list[Section]) -> str:
    from presk.language.notation.documents import as_latex, as_unicode

    if request.format == "latex":
        return as_latex(sections, standalone=request.standalone)
    return as_unicode(sections)


def _drawn(request: DumpFlags) -> Diagram:
    """The entry as `presk explain` compiles it from the same flags."""
    from presk.analysis.explain.network.diagram import Diagram
    from presk.analysis.lab.tune.planner import plan
    from presk.analysis.lab.tune.profile import load_profile
    from presk.running.call.weights import weight_leaves

    # With --opt the profile prices the rewrites. Otherwise it plans the layouts.
    planned_by = None if request.opt else request.profile
    request = request if planned_by is None else replace(request, profile=None)
    call = request.call
    pipeline, dims = call.pipeline, call.dims
    if request.weights is not None:
        tree = pipeline.entry.parameters[0].type
        assert isinstance(tree, TreeType)
        count = sum(1 for _ in weight_leaves(tree, request.weights, dims, note))
        note(f"--weights fits, with {counted(count, 'tensor')}; the diagram shows no values")
    if planned_by is not None:
        profile = load_profile(planned_by, note)
        if request.plan is not None:
            note("the layouts are those of --plan, so --profile has none to choose")
        elif not request.memory:
            note("the layouts that --profile chooses show only in --memory")
        else:
            layouts = plan(pipeline, dims, profile, name=planned_by).plan
            pipeline = replace(pipeline, options=replace(pipeline.options, plan=layouts))
    return Diagram(request.checked, pipeline, dims)


def network(request: DumpFlags) -> str:
    from presk.analysis.explain.network import outline
    from presk.analysis.explain.network.diagram import MEMORY
    from presk.analysis.explain.network.opening import opening
    from presk.analysis.explain.network.scene import compose
    from presk.analysis.explain.network.svg import as_svg
    from presk.analysis.explain.network.tikz import as_tikz

    diagram = _drawn(request)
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
