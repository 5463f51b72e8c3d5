"""The nests of an entry at given dimensions, each as a program of its own. Nothing runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from presk.backends.cpu.counting import counted
from presk.backends.cpu.layout.counting import Counted
from presk.backends.cpu.layout.decisions import Layout, Split
from presk.backends.cpu.layout.plan import NestKind, Planned, epilogue_obstacle, pattern_of
from presk.backends.cpu.layout.planned import Layouts, launching
from presk.backends.cpu.layout.rewrites import contraction
from presk.backends.cpu.layout.rules import NARROWEST_VECTOR, Geometry, split_axis
from presk.backends.cpu.program import HostProgram, Step, launches, runs_of
from presk.core.algebra import Tensor
from presk.core.defined import check_defined
from presk.core.entry import Entry, Parameter
from presk.core.evaluate import Frame
from presk.core.ir import Core, Let, Var, site_name
from presk.core.ops import Primitive
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.lowering.graph.graph import Node, needed
from presk.lowering.graph.recall import Recompute
from presk.lowering.graph.trace import Trace, node_of, trace
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing
from presk.lowering.schedule.buffers import Buffer, Home
from presk.running.pipeline import Options, Pipeline
from presk.types import TensorType, TupleType, Type, flatten, leaves
from presk.types.formats import Format
from presk.types.polynomial import evaluate


@dataclass(frozen=True, eq=False)
class Nest:
    """A site at one set of shapes and one type. It is launched `launches` times a call.

    `core` holds its bindings alone, as the function of `entry`, whose parameters are its operands.
    `sources` has the operands of its first launch, as leaves of the entry's unrolled graph.
    """

    site: str
    core: Core
    entry: Entry
    realization: Realization
    takes_epilogue: bool
    sources: tuple[Any, ...] = field(repr=False)
    graph: Trace = field(repr=False)
    launches: int = 1

    @property
    def members(self) -> tuple[Let, ...]:
        return self.core[self.entry.function].body

    @property
    def op(self) -> str:
        root = self.members[-1].op
        assert isinstance(root, Primitive)
        return "fused" if self.members[1:] else root.name

    @property
    def dtype(self) -> Format:
        return self.realization.default

    @property
    def kind(self) -> NestKind:
        return self.geometry.pattern.kind

    @property
    def signature(self) -> str:
        """Such as `kernel dot (%0 : f32[row: 6, 32], %1 : f32[32, 8]) -> %2 : f32[row: 6, 8]`."""
        types = [*(operand.type for operand in self.entry.parameters), self.entry.result]
        *inputs, output = (
            f"%{k} : {str(ty).replace('ℝ[', f'{self.dtype}[')}" for k, ty in enumerate(types)
        )
        return f"kernel {self.op} ({', '.join(inputs)}) -> {output}"

    @property
    def shape(self) -> str:
        """The operands' extents, such as `[6, 32] [32, 16]`."""
        types = (leaf.type for operand in self.entry.parameters for leaf in leaves(operand.type))
        return " ".join(str(list(ty.extents)) for ty in types if isinstance(ty, TensorType))

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.core, self.entry, Options(realization=self.realization))

    @cached_property
    def traced(self) -> Trace:
        with deep_stack():
            graph = trace(
                self.core, self.entry, self.realization, recompute=Recompute.NOTHING, dims={}
            )
        # A broadcast of the value is its readers' business, as it is in the entry.
        outputs = tuple(x.base if isinstance(x, Node) else x for x in graph.outputs)
        return replace(graph, outputs=outputs)

    def program(self, layout: Layout, vector_bytes: int) -> HostProgram:
        """The nest alone on dense operands. It has no dimensions."""
        planned = Planned(self.site, pattern_of(self.members[-1]), layout)
        layouts = Layouts({self.site: planned}, vector_bytes, {})
        return self.pipeline.assembled(self.traced, merge=False, layouts=layouts)

    @cached_property
    def geometries(self) -> list[Geometry]:
        """That of each launch. A nest over a parameter tree has some for each leaf."""
        program = self.program(Layout(lanes=1, split="none"), NARROWEST_VECTOR)
        return [launch.share.nest for launch, _ in launches(program.body) if launch.share]

    @cached_property
    def geometry(self) -> Geometry:
        lengths = zip(*(geometry.kept for geometry in self.geometries), strict=False)
        shortest = tuple(min(evaluate(n, {}) for n in axis) for axis in lengths)
        return replace(self.geometries[-1], kept=shortest)

    @cached_property
    def _counted(self) -> dict[tuple[Layout, int], tuple[Counted, ...]]:
        return {}

    def kernels(self, layout: Layout, vector_bytes: int) -> tuple[Counted, ...]:
        """The loops that a complete layout runs, a pack's first."""
        split = layout.split
        if layout.form in ("tiled", "row-wise") and isinstance(split, Split):
            *pack, last = self.kernels(replace(layout, split="none"), vector_bytes)
            axis, _ = split_axis(layout, self.geometry, split.depth)
            shared = (replace(x, split=_longest(x), workers=split.workers) for x in pack)
            return (*shared, replace(last, split=axis, workers=split.workers))
        if (key := (layout, vector_bytes)) not in self._counted:
            self._counted[key] = self._lowered(*key)
        return self._counted[key]

    def _lowered(self, layout: Layout, vector_bytes: int) -> tuple[Counted, ...]:
        """Tiles, lanes and orders change only the loops, so they need no program of their own."""
        order = "IJ" if layout.kblock == "none" else "IJK"
        plain = replace(layout, tile=(1, 1), lanes=1, order=order)
        if layout.form != "tiled" or layout.split != "none" or layout.epilogue or layout == plain:
            return tuple(counted(self.program(layout, vector_bytes), vector_bytes))
        *pack, last = self.kernels(plain, vector_bytes)
        naive = self.kernels(replace(plain, kblock="none", order="IJ"), vector_bytes)[-1].loops
        loops = contraction(naive.operands, len(self.geometry.kept), replace(layout, split=None))
        return (*pack, replace(last, loops=loops))


def _longest(copy: Counted) -> int | None:
    """A pack is cut into blocks, as any elementwise launch is."""
    return max(range(len(copy.extents)), key=copy.extents.__getitem__, default=None)


@dataclass(frozen=True)
class _Seen:
    frame: Frame
    members: tuple[Let, ...]
    realization: Realization
    operands: dict[Var, Any]
    roots: tuple[Node, ...]


def nests_of(pipeline: Pipeline, dims: Mapping[str, int]) -> list[Nest]:
    """The nests that have loops of their own, in the order of their first launches."""
    _ = pipeline.warnings
    if pipeline.options.realization.activations:
        message = "products of int8 activations have no layouts to choose among"
        raise PreskError(None, message, help="plan and tune in f32")
    if units := {x.unit for x in pipeline.options.realization.all_products} - {"fma"}:
        message = f"products on the unit `{min(units)}` have no layouts to choose among"
        raise PreskError(None, message, help="plan and tune with the unit `fma`")
    check_defined(pipeline.differentiated, pipeline.entry, dims)
    with deep_stack():
        seen, graph = _watched(pipeline, dims)
        rolled = pipeline.traced(dims)
        live, sites = _launching(graph), {root.origin.site for root in _launching(rolled)}
    first: dict[tuple[str, tuple[Type, ...], str], _Seen] = {}
    counts: Counter[tuple[str, tuple[Type, ...], str]] = Counter()
    for execution in seen:
        site = site_name(execution.frame.function.name, execution.members[-1].var.id)
        roots = {root for root in execution.roots if root in live and root.origin.site == site}
        if roots and site in sites:
            live -= roots
            types = tuple(execution.frame.binding.type(var.type) for var in execution.operands)
            result = execution.frame.binding.type(execution.members[-1].var.type)
            key = (site, (*types, result), execution.realization.default)
            first.setdefault(key, execution)
            counts[key] += execution.frame.times
    nests = (
        _nest(pipeline, key[0], execution, graph, counts[key]) for key, execution in first.items()
    )
    return [nest for nest in nests if nest.geometries]


def _launching(traced: Trace) -> set[Node]:
    outputs = [x for x in traced.outputs if isinstance(x, Node)]
    return launching(needed(outputs), outputs, traced.stored)


def _watched(pipeline: Pipeline, dims: Mapping[str, int]) -> tuple[list[_Seen], Trace]:
    """Each execution of a nest, in the graph whose folds are unrolled and abridged."""
    core, realization = pipeline.final, pipeline.options.realization
    typing = Typing(core, realization)
    values: dict[tuple[str, tuple[str, ...], int], Any] = {}
    groups: dict[tuple[str, int], tuple[Let, ...]] = {}
    seen: list[_Seen] = []

    def tap(frame: Frame, var: Var, value: Any) -> Any:
        fn, nest_of = frame.function, typing.nests(frame)
        values[fn.name, frame.path, var.id] = value
        if var.id not in nest_of or nest_of[var.id].root != var.id:
            return value
        if (fn.name, var.id) not in groups:
            inside = {number for number, nest in nest_of.items() if nest.root == var.id}
            groups[fn.name, var.id] = tuple(let for let in fn.body if let.var.id in inside)
        members = groups[fn.name, var.id]
        own = {let.var for let in members}
        operands = {
            arg: values[fn.name, frame.path, arg.id]
            for let in members
            for arg in let.args
            if arg not in own
        }
        roots = tuple(x.data.base for x in flatten(var.type, value) if isinstance(x, Tensor))
        stored = nest_of[var.id].format
        alone = Realization(stored, {fn.name: stored}, order=realization.order)
        alone = replace(alone, products=typing.products(frame.path))
        seen.append(_Seen(frame, members, alone, operands, roots))
        return value

    entry = pipeline.entry
    return seen, trace(
        core, entry, realization, recompute=Recompute.NOTHING, dims=dims, tap=tap, abridge=True
    )


def _nest(pipeline: Pipeline, site: str, seen: _Seen, graph: Trace, count: int) -> Nest:
    fn, binding, root = seen.frame.function, seen.frame.binding, seen.members[-1]
    body = tuple(replace(let, derivation=None) for let in seen.members)
    alone = replace(
        fn, params=tuple(seen.operands), body=body, result=root.var, source=None, role=None
    )
    parameters = tuple(Parameter(str(var), binding.type(var.type)) for var in seen.operands)
    entry = Entry(site, fn.name, (), binding, parameters, binding.type(root.var.type))
    values = flatten(TupleType(tuple(x.type for x in parameters)), tuple(seen.operands.values()))
    sources = tuple(node_of(x) if isinstance(x, Tensor) else x for x in values)
    takes_epilogue = pattern_of(root).kind is NestKind.CONTRACTION and not epilogue_obstacle(
        pipeline.final, fn, root, pipeline.options.realization
    )
    core = Core({fn.name: alone})
    return Nest(site, core, entry, seen.realization, takes_epilogue, sources, graph, count)


@dataclass(frozen=True)
class Fusion:
    """What a site shares its launches with when no plan states it, and so what a layout gives up.

    `bytes` of a call stay in a worker's cache or registers, and would go through memory. A launch
    that is `clipped` skips the masked part of its products.
    """

    sites: tuple[str, ...]
    bytes: int
    clipped: bool


def fusions_of(pipeline: Pipeline, dims: Mapping[str, int]) -> dict[str, Fusion]:
    """The merges of each site that has some."""
    program = replace(pipeline, options=replace(pipeline.options, plan=None)).host(dims)
    fusions: dict[str, Fusion] = {}
    for launch, loops in launches(program.body):
        sites = list(dict.fromkeys(origin.site for origin in launch.origins))
        clipped = any(step.clip is not None for step in launch.steps)
        for site in sites if sites[1:] else ():
            steps = [x for x in launch.steps if any(origin.site == site for origin in x.origins)]
            cached = {x.buffer for step in steps for x in step.slots if x.buffer}
            cached = {x for x in cached if x.home is Home.SCRATCH}
            # A value that is computed inside its reader's loop has no buffer at all.
            cached |= _written([x for x in steps if x.origins[0].site != site])
            size = evaluate(sum(x.bytes for x in cached) * runs_of(loops), dims)
            old = fusions.get(site, Fusion((), 0, False))
            others = tuple(dict.fromkeys([*old.sites, *(x for x in sites if x != site)]))
            fusions[site] = Fusion(others, old.bytes + size, old.clipped or clipped)
    return fusions


def _written(steps: Sequence[Step]) -> set[Buffer]:
    return {slot.buffer for step in steps for slot in step.written if slot.buffer}
