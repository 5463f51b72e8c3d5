"""An explanation as `explain.json`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from operator import itemgetter
from typing import Any

from presk.analysis.explain.compilation import Compilation
from presk.analysis.explain.ledger import Figures
from presk.analysis.explain.memory import StepMemory
from presk.analysis.explain.memory.symbolic import symbolic
from presk.analysis.explain.network import outline
from presk.analysis.explain.network.diagram import MEMORY
from presk.analysis.explain.network.marks import element_of
from presk.analysis.explain.network.model import Node
from presk.analysis.explain.network.opening import unnumbered
from presk.analysis.explain.provenance.table import STAGES, Element, grouped
from presk.analysis.explain.report import Explanation
from presk.backends.cpu.program import launches
from presk.core.passes.rewrite.rules import RULES
from presk.interop.export.c.model import has_c_result, model_of
from presk.language.notation import tex
from presk.lowering.realize.file import as_json as realization_json

FORMAT = 4


def as_record(explanation: Explanation) -> dict[str, Any]:
    compilation, table = explanation.compilation, explanation.provenance
    diagram, layout = compilation.diagram, compilation.diagram.default_layout
    stages = ((stage, *about, table.stage(stage)) for stage, about in STAGES.items())
    return {
        "format": FORMAT,
        "compiler": compilation.request.version,
        "program": _program(compilation),
        "traced": list(explanation.traces),
        "sources": [
            {"id": number, "path": path, "text": text}
            for number, (path, text) in enumerate(explanation.sources.items())
        ],
        "stages": [
            {"stage": stage, "title": title, "section": section, "elements": [*map(_element, xs)]}
            for stage, title, section, xs in stages
            if xs
        ],
        "links": [
            {"child": link.child, "parents": link.parents, "how": link.how, **link.details}
            for link in table.links
        ],
        "rules": _rules(compilation),
        "precision": _precision(compilation),
        "network": outline.as_json(diagram.network, layout, diagram.shading(MEMORY)),
        "memory": _memory(compilation),
        "figures": as_figures(explanation),
        "document": asdict(explanation.document),
    }


def _element(x: Element) -> dict[str, Any]:
    named = {"key": x.key, "label": x.label, "group": x.group, "summary": x.summary}
    return named | {"facts": dict(x.facts), "ends": x.ends}


def as_figures(explanation: Explanation) -> dict[str, Any]:
    """Each selection has the position of its figures in `table`, which holds equal ones once."""
    provenance, network = explanation.provenance, explanation.compilation.diagram.network
    ledger, table = provenance.ledger, dict[Figures, int]()

    def position(figures: Figures) -> int:
        return table.setdefault(figures, len(table))

    def line(number: int, spans: Sequence[str]) -> dict[str, Any]:
        # A span that only reaches over the line has been counted where it starts.
        starting = (x for x in spans if provenance.elements[x].facts["lines"][0] == number)
        own = ledger.of_own(provenance.descendants(*starting))
        whole = position(provenance.figures(*spans))
        return {"line": number, "spans": spans, "figures": whole, "own": position(own)}

    def node(x: Node) -> dict[str, Any]:
        element = element_of(x)
        return {
            "element": element if element in provenance.elements else x.element,
            "figures": position(ledger.of_node(x)),
            "steps": [f"launch:{step.key}" for step in ledger.steps_of(x)],
        }

    lines = grouped((file, line(number, x)) for (file, number), x in provenance.lines.items())
    return {
        "lines": [sorted(lines.get(x, ()), key=itemgetter("line")) for x in explanation.sources],
        "elements": {name: position(provenance.figures(name)) for name in provenance.elements},
        "nodes": list(map(node, network.nodes)),
        "buffers": [
            {"node": network.operations[x.operation].node, "held": x.bytes * x.is_live_at_peak}
            for x in ledger.owners.buffers
        ],
        "table": [asdict(figures) for figures in table],
    }


def _program(compilation: Compilation) -> dict[str, Any]:
    request, options = compilation.request, compilation.pipeline.options
    return {
        "file": request.call.checked.source.name,
        "entry": compilation.pipeline.entry.name,
        "dims": list(request.call.dims.items()),
        "consts": list(request.call.checked.consts.items()),
        "realization": realization_json(options.realization),
        "opt": options.opt,
        "planned": options.plan is not None,
        "differentiated": bool(compilation.generated),
    }


def _rules(compilation: Compilation) -> dict[str, dict[str, str]]:
    """An adjoint rule is given as its first use has it."""
    table = compilation.provenance
    adjoint: dict[str, str] = {}
    for facts in (x.facts for x in table.stage("core") if "derivative_tex" in x.facts):
        adjoint.setdefault(facts["rule"], r",\quad ".join(facts["derivative_tex"]))
    used = {x.facts.get("rule") for x in table.stage("opt")}
    rewrite = {rule.name: tex.code(rule.statement) for rule in RULES if rule.name in used}
    return {"adjoint": adjoint, "rewrite": rewrite}


def _precision(compilation: Compilation) -> dict[str, Any] | None:
    if (accuracy := compilation.studied) is None or (solution := accuracy.solution) is None:
        return None
    return {
        "estimate": solution.estimate,
        "budget": solution.budget,
        "measured": solution.gap,
        "bound": accuracy.tightest.value if accuracy.tightest else None,
    }


def _memory(compilation: Compilation) -> dict[str, Any]:
    memory, network = compilation.memory, compilation.diagram.network
    dims, at, root = network.dims, memory.peak_at, network.root
    calls = []
    for call in memory.calls:
        boxes = [box for box in network.boxes if box.path == unnumbered(call.path)]
        sizes = {"runs": call.runs, "share": call.share, "own": call.own_peak}
        callee = boxes[0].callee if boxes else None
        calls.append({"path": call.path, "func": callee, **sizes, "nodes": [x.id for x in boxes]})
    steps, arena = compilation.step_memory, None
    if has_c_result(compilation.pipeline):
        model = model_of(compilation.pipeline, dims)
        arena = {"total": model.arena, "inputs": memory.inputs, "flat": model.unreleased}
    return {
        "params": {"count": root.params, "bytes": memory.parameters, "types": root.param_types},
        "inputs": memory.inputs,
        "outputs": memory.outputs,
        "peak": memory.peak,
        "at": at and at.number,
        "site": at and at.site,
        "call": at and at.path,
        "needs": memory.needs,
        "own": memory.calls[0].own_share,
        "live": memory.live,
        "launches": sum(1 for _ in launches(compilation.pipeline.host(dims).body)),
        "arena": arena,
        "placed": memory.arena,
        "calls": calls,
        "step": None if isinstance(steps, str) or not steps else {x.remat: _step(x) for x in steps},
        "symbolic": symbolic(compilation.pipeline, dims),
    }


def _step(memory: StepMemory) -> dict[str, Any]:
    phases = {"gradient": memory.gradient_peak, "update": memory.update_peak}
    held = dict(memory.held)
    named = {"params": "parameters", "moments": "moments", "gradients": "gradient"}
    parts = {field: held.pop(name, 0) for field, name in named.items()}
    return parts | {
        "others": sum(held.values()),
        "kept": memory.kept,
        "phases": phases,
        "peak": memory.needs,
        "terms": [*memory.held.items(), *phases.items()],
    }
