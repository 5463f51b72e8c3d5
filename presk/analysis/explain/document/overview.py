"""The whole document: the parameters, the summary, and the other sections in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from presk.analysis.explain.document import machine, precision, program, results, targets
from presk.analysis.explain.document.blocks import Block, Document, table
from presk.analysis.explain.document.writer import Writer
from presk.analysis.explain.figures import brief, with_relative
from presk.analysis.explain.provenance.table import Trace
from presk.diag import counted
from presk.diag.quantities import amount, duration, scaled
from presk.language.notation.markdown import code
from presk.running.call.options import describe

Rows = Iterator[tuple[str, str, str]]


def write(w: Writer, traces: Mapping[str, Trace]) -> Document:
    pipeline = w.compilation.pipeline
    rows = [*_precision(w), *_machine(w)]
    sections = (
        w.section(0, "Summary", "", table(("What", "Value", "Kind"), rows)),
        program.source(w),
        program.elaboration(w),
        program.lowered(w),
        program.differentiation(w),
        program.rewriting(w),
        precision.precision(w),
        machine.rounding_groups(w),
        machine.layouts(w),
        machine.kernels(w),
        targets.targets(w),
        results.measured(w),
        results.sites(w, traces),
        results.memory(w),
    )
    title = f"{code(pipeline.entry.name)} in {code(w.request.call.checked.source.name)}"
    subtitle = describe(pipeline.options, w.request.call.dims)
    return Document(title, subtitle, tuple(_header(w)), sections)


def _header(w: Writer) -> Iterator[Block]:
    rows = [(code(row.name), code(row.value), row.origin) for row in w.request.settings]
    rows.append(("compiler", f"presk {w.request.version}", ""))
    yield table(("Option", "Value", "Origin"), rows)
    if digests := w.request.digests:
        yield table(("File", "SHA-256"), [(code(name), code(x)) for name, x in digests.items()])


def _precision(w: Writer) -> Rows:
    accuracy, typed = w.compilation.studied, w.compilation.provenance.stage("precision")
    solution = accuracy.solution if accuracy else None
    decisions = [x.facts for x in typed if x.facts["kind"] == "decision"]
    counts = [
        f"{what}: " + ", ".join(f"{n} in {ty}" for ty, n in Counter(types).most_common())
        for what, is_parameter in (("sites", False), ("parameters", True))
        if (types := [x["type"] for x in decisions if ("parameter" in x) == is_parameter])
    ]
    default = str(w.compilation.pipeline.options.realization.default)
    yield "Realization", "; ".join(counts) or default, "decision" if solution else "parameter"
    if solution:
        yield ("Budget", with_relative(solution.budget, solution.magnitude), "parameter")
    if accuracy:
        gap = with_relative(accuracy.gap, accuracy.forward.magnitude)
        outside = ": outside the budget" * bool(solution and not solution.inside)
        yield "Gap", f"{gap} from {w.request.truth}{outside}", "measurement"
    if solution:
        yield "Estimate", f"{brief(solution.estimate)}, to first order", "estimate"
        shown = duration if solution.timed else amount
        cost = f"{shown(solution.cost)}, against {shown(solution.full_cost)} in f64"
        yield "Cost", cost, "estimate" if solution.timed else "fact"
    if accuracy:
        best = accuracy.tightest
        bound = best and f"{brief(best.value or 0.0)}, by the rule {code(best.model)}"
        yield "Bound", bound or "no rule gives one", "bound"


def _machine(w: Writer) -> Rows:
    compilation, provenance = w.compilation, w.compilation.provenance
    groups = compilation.groups
    operations = counted(sum(len(group.members) for group in groups), "operation")
    nests, fused = (
        counted(len(compilation.nests), "nest"),
        counted(len(groups), "element-wise group"),
    )
    yield "Rounding groups", f"{nests}, with {fused} of {operations}", "fact"
    plan, planning = compilation.pipeline.options.plan, compilation.planning
    is_planned = planning is not None and compilation.request.call.pipeline.options.plan is None
    layouts = f"{len(plan.stated)} stated, and the default for the rest" if plan else "the default"
    yield "Layouts", layouts, "decision" if is_planned else "parameter"
    if planning:
        yield "Nests' time", duration(sum(nest.seconds for nest in planning.nests)), "estimate"
    kernels = counted(len(provenance.stage("kernel")), "kernel")
    yield "Kernels", f"{kernels}, in {counted(len(compilation.steps), 'step')}", "fact"
    runs = {step.number: step.runs for step in compilation.steps}.values()
    repeated = f", which loops repeat to {sum(runs):,} in a call" * (sum(runs) != len(runs))
    yield "Launches", f"{len(runs):,}{repeated}", "fact"
    yield "Operations", f"{scaled(compilation.diagram.network.root.work)}, before fusion", "fact"
    if compilation.measurement:
        yield "A call", duration(compilation.measurement.host.plain.median), "measurement"
        yield "Its steps", f"{duration(provenance.ledger.seconds)}, timed apart", "measurement"
    memory = compilation.memory
    between = f"values in between take at most {amount(memory.peak)}"
    yield "Memory", f"needs {amount(memory.needs)}, of which {between}", "fact"
