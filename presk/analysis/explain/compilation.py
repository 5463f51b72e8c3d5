"""One compilation with everything that is worked out about it, each part once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from presk.analysis.explain.accuracy import Accuracy, study
from presk.analysis.explain.ledger import Ledger
from presk.analysis.explain.measurement import Measurement, measure
from presk.analysis.explain.memory import CallMemory, StepMemory, call_memory, step_memory
from presk.analysis.explain.memory.owners import Owners
from presk.analysis.explain.memory.step import step_dims, under_each_policy
from presk.analysis.explain.network.diagram import Diagram
from presk.analysis.explain.provenance.calls import add_call_costs
from presk.analysis.explain.provenance.derivatives import add_derivatives
from presk.analysis.explain.provenance.derived import add_differentiated, add_rewritten
from presk.analysis.explain.provenance.exported import add_c
from presk.analysis.explain.provenance.launches import Launched, add_launches
from presk.analysis.explain.provenance.layouts import add_layouts
from presk.analysis.explain.provenance.rounding_groups import Grouped, add_rounding_groups
from presk.analysis.explain.provenance.table import Provenance, Table
from presk.analysis.explain.provenance.types import add_types
from presk.analysis.explain.provenance.written import add_written
from presk.analysis.explain.request import ExplainRequest
from presk.analysis.lab.tune.planner import Planning, plan
from presk.core.defined import check_defined
from presk.diag import Code, PreskError, did_you_mean
from presk.diag.spelling import option
from presk.interop.export.c.interface import check_exportable
from presk.interop.export.c.model import Model, model_of
from presk.running.call.compiler import Compiler
from presk.running.pipeline import Pipeline
from presk.running.train.plan import Settings, make_recipe
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class Compilation:
    """`pipeline` has the solved types and planned layouts. A string says why a part is missing."""

    request: ExplainRequest
    pipeline: Pipeline
    accuracy: Accuracy | str
    layouts: Planning | str
    diagram: Diagram
    memory: CallMemory
    measurement: Measurement | None
    c: Model | str
    nests: tuple[Grouped, ...]
    steps: tuple[Launched, ...]
    provenance: Provenance

    @property
    def studied(self) -> Accuracy | None:
        return None if isinstance(self.accuracy, str) else self.accuracy

    @property
    def planning(self) -> Planning | None:
        return None if isinstance(self.layouts, str) else self.layouts

    @property
    def generated(self) -> list[str]:
        """The functions that differentiation made, of those that the entry reaches."""
        reached = self.pipeline.differentiated.reachable([self.pipeline.entry.function])
        return [fn.name for fn in reached if fn.name not in self.pipeline.core.functions]

    @property
    def groups(self) -> list[Grouped]:
        """The element-wise nests, also those of one operation, but for lone constants."""
        return [nest for nest in self.nests if nest.stop and nest.steps != ("real",)]

    @cached_property
    def costliest(self) -> dict[str, float]:
        """The sites that steps store, by decreasing measured seconds, or else operations."""
        costs: dict[str, float] = defaultdict(float)
        for step in self.steps:
            work = step.runs * evaluate(step.step.work, self.request.call.dims)
            costs[step.site] += (step.seconds or 0.0) if self.measurement else work
        return dict(sorted(costs.items(), key=lambda item: -item[1]))

    @cached_property
    def step_memory(self) -> tuple[StepMemory, ...] | str:
        """Under each policy if the entry is the training objective, or why it cannot be counted."""
        checked, options = self.request.call.checked, self.pipeline.options
        objective = checked.training and checked.entry(checked.training.objective)
        if not objective or objective.function != self.pipeline.entry.function:
            return ()
        try:
            recipe = make_recipe(checked, Settings(), replace(options, mode="training"))
            dims, compiler = step_dims(checked, recipe, self.request.call.dims), Compiler(checked)
            return tuple(step_memory(compiler, x, dims) for x in under_each_policy(recipe).values())
        except PreskError as error:
            return error.found[0].message


def compile_request(request: ExplainRequest) -> Compilation:
    pipeline, dims = request.call.pipeline, request.call.dims
    _check(request)
    accuracy = study(request)
    studied = None if isinstance(accuracy, str) else accuracy
    if studied and studied.solution:
        options = replace(pipeline.options, realization=studied.solution.realization)
        pipeline = replace(pipeline, options=options)
    layouts = _plan(request, pipeline)
    planning = None if isinstance(layouts, str) else layouts
    if planning and pipeline.options.plan is None:
        pipeline = replace(pipeline, options=replace(pipeline.options, plan=planning.plan))
    diagram, memory = Diagram(request.call.checked, pipeline, dims), call_memory(pipeline, dims)
    measurement = measure(request, pipeline, accuracy) if request.measure else None

    table, core = Table(), pipeline.core
    reached = {fn.name for fn in core.reachable([pipeline.entry.function])}
    add_written(table, request.call.checked, core, reached)
    add_derivatives(table, core, pipeline.entry.function)
    add_differentiated(table, pipeline)
    add_types(table, pipeline, diagram.network, studied)
    if pipeline.options.opt:
        add_rewritten(table, pipeline)
    nests = add_rounding_groups(table, request.call.checked, pipeline)
    add_layouts(table, pipeline, planning)
    steps = add_launches(table, pipeline, dims, nests, measurement.profile if measurement else None)
    ledger = Ledger(Owners(diagram.network, pipeline), steps)
    add_call_costs(table, ledger)
    c = _as_c(pipeline, dims)
    if "c" in request.targets and isinstance(c, Model):
        add_c(table, c, steps)
    return Compilation(
        request=request,
        pipeline=pipeline,
        accuracy=accuracy,
        layouts=layouts,
        diagram=diagram,
        memory=memory,
        measurement=measurement,
        c=c,
        nests=tuple(nests),
        steps=tuple(steps),
        provenance=table.finish(ledger),
    )


def _plan(request: ExplainRequest, pipeline: Pipeline) -> Planning | str:
    if request.profile is None:
        return "no profile was given"
    unplanned = replace(pipeline, options=replace(pipeline.options, plan=None))
    try:
        with request.stages("Planning the layouts") as progress:
            name = request.profile_name
            return plan(unplanned, request.call.dims, request.profile, name=name, progress=progress)
    except PreskError as error:
        request.note(f"no layout is planned: {error.found[0].message}")
        return error.found[0].message


def _as_c(pipeline: Pipeline, dims: Mapping[str, int]) -> Model | str:
    if not pipeline.options.device.is_cpu:
        return "only a trainer is exported for a GPU"
    try:
        check_exportable(pipeline, dims)
        return model_of(pipeline, dims)
    except PreskError as error:
        return error.found[0].message


def _check(request: ExplainRequest) -> None:
    """All that can be refused before the long work."""
    pipeline = request.call.pipeline
    if request.menu is not None and request.budget is None:
        message = f"{option('menu')} lists the types that {option('budget')} may choose"
        raise PreskError(None, f"{message}, so it needs that")
    if pipeline.options.opt and request.budget is not None:
        message = f"{option('budget')} types sites by number, and {option('opt')} renumbers them"
        raise PreskError(None, message)
    if pipeline.options.opt and (request.profile or pipeline.options.plan):
        raise PreskError(None, f"a plan names nests by number, and {option('opt')} renumbers them")
    if request.profile:
        pipeline.options.require_cpu(f"the plan of {option('profile')}")
    if "c" in request.targets:
        pipeline.options.require_cpu("the export to C")
    if request.measure:
        pipeline.options.machine.require()
    _ = pipeline.warnings
    check_defined(pipeline.differentiated, pipeline.entry, request.call.dims)
    if "c" in request.targets:
        check_exportable(pipeline, request.call.dims)
    for site in request.sites:
        resolve_site(pipeline, site)


def resolve_site(pipeline: Pipeline, text: str) -> list[str]:
    """The elements that `f/%3` or `f/name` stands for: as written if it was, else as generated."""
    known = []
    for stage, core in (("core", pipeline.core), ("ad", pipeline.differentiated)):
        elements = []
        for fn in core.reachable([pipeline.entry.function]):
            for var in (*fn.params, *(let.var for let in fn.body)):
                spellings = [f"{fn.name}/{label}" for label in (var, var.name) if label]
                elements += [f"{stage}:{spellings[0]}"] * (text in spellings)
                known += spellings
        if elements:
            return elements
    raise PreskError(
        Code.E7002,
        f"`{pipeline.entry.name}` reaches no site `{text}`",
        help=did_you_mean(text, known) or "a site is FUNCTION/%NUMBER or FUNCTION/NAME",
    )
