"""Every value of a call as the machine computes it, one segment at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case
from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.tape import Array
from presk.analysis.precision.taps import run_part, traced_with
from presk.analysis.precision.unrolled import Kind, Ref, Step, Unrolled
from presk.analysis.precision.walk import argument_leaves, loaded
from presk.backends.arguments import AtRest, stored
from presk.core import ops
from presk.core.algebra import Factors, Lengths, Side, Sides, Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Let, Var
from presk.data.listeners import Progress
from presk.data.reals import widen
from presk.lowering.graph.algebra import MachineAlgebra
from presk.lowering.graph.cut import cut
from presk.lowering.graph.graph import Node
from presk.lowering.graph.operations import Constant, Input, View
from presk.lowering.graph.products import realized_product
from presk.lowering.graph.trace import node_of
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.realize.products import Products
from presk.lowering.realize.sites import computes
from presk.types import TensorType, TupleType, flatten, leaves, unflatten

PRODUCTS = (ops.Dot, ops.DotVjpLeft, ops.DotVjpRight, ops.Ein)
_SIDES: tuple[Side, ...] = ("left", "right", "cotangent")


@dataclass(frozen=True)
class Values:
    """Of one segment, with all that it reads. Reals are in `f32` unless they are wider."""

    tensors: Mapping[Ref, Tensor]
    # Of a product, by its step: its value once the operand on one more side is rounded.
    stages: Mapping[Step, Sequence[tuple[Side, Array]]]


@dataclass(frozen=True)
class _Nodes:
    # There are none for a key, which is the same in every algebra.
    results: Sequence[Node]
    stages: Sequence[tuple[Side, Node]] = ()
    products: Products | None = None


class Realized:
    """The forward run, of which only what passes between segments is kept."""

    def __init__(self, case: Case, unrolled: Unrolled, progress: Progress) -> None:
        self._case, self._unrolled = case, unrolled
        pipeline = case.pipeline
        watcher = _Watcher()
        traced = traced_with(pipeline, case.dims, watcher.tap)
        computing = (step for step in unrolled.steps if step.kind is Kind.COMPUTES)
        self._nodes = dict(zip(computing, watcher.seen, strict=True))
        self._parts, known = [], set[Node]()
        for segment in unrolled.segments:
            outputs = [node for step in segment for node in self._outputs(step)]
            outputs = list(dict.fromkeys(outputs))
            part, taken = cut(traced, outputs, known)
            self._parts.append((pipeline.assembled(part, merge=False), outputs, taken))
            known.update(x for x in outputs if not isinstance(x.op, View | Constant | Input))
        self._taken = {node for *_, taken in self._parts for node in taken}
        self._arrays: dict[Node, Array] = {}

        self.storage: list[Storage] = [
            how for each in leaf_formats(pipeline.realization, pipeline.entry) for how in each
        ]
        self._kept: dict[Ref, Tensor] = {}
        self._args = self._load()
        for number in range(len(unrolled.segments)):
            self._last: tuple[int, Values] | None = None
            tensors = self.segment(number).tensors
            self._kept |= {ref: x for ref, x in tensors.items() if ref in unrolled.kept}
            del tensors
            progress((number + 1) / len(unrolled.segments))

    def kept(self, ref: Ref) -> Array:
        """An argument as it is stored, or a result."""
        array: Array = self._kept[ref].data.array
        return array

    def products(self, step: Step) -> Products | None:
        """How a step computes its product, if the realization says so."""
        return self._nodes[step].products

    def segment(self, number: int) -> Values:
        if self._last and self._last[0] == number:
            return self._last[1]
        self._last = None
        arrays, steps = self._run(number), self._unrolled.segments[number]

        def results(step: Step) -> list[Array]:
            return [arrays[node] for node in self._nodes[step].results]

        stages = {
            step: [(side, arrays[node]) for side, node in self._nodes[step].stages]
            for step in steps
            if step in self._nodes
        }
        self._last = number, Values(carried(steps, self._kept, results), stages)
        return self._last[1]

    def _outputs(self, step: Step) -> Iterator[Node]:
        if nodes := self._nodes.get(step):
            yield from (*nodes.results, *(node for _, node in nodes.stages))

    def _load(self) -> list[Any]:
        """The arguments as the machine takes them, converted once for all segments."""
        entry = self._case.pipeline.entry
        flat = argument_leaves(entry, self._case.args)
        for step in self._unrolled.arguments:
            (ref,), position = step.results, step.position
            if ref.is_real:
                name = step.leaf or step.var.name or ""
                array = stored(np.asarray(flat[position]), self.storage[position], name)
                flat[position] = array.view(AtRest)
            self._kept[ref] = Doubles().tensor(loaded(ref, flat[position]))
        return list(unflatten(TupleType(tuple(x.type for x in entry.parameters)), flat))

    def _run(self, number: int) -> dict[Node, Array]:
        (program, outputs, taken), pipeline = self._parts[number], self._case.pipeline
        if not outputs:
            return {}
        runner, state = pipeline.options.machine.build(program), [self._arrays[x] for x in taken]
        arrays = run_part(pipeline, runner, outputs, state, self._args, self._case.dims)
        self._arrays |= {node: x for node, x in arrays.items() if node in self._taken}
        return {node: widen(np.asarray(arrays.pop(node))) for node in outputs}


def carried(
    steps: Sequence[Step], known: Mapping[Ref, Tensor], results: Callable[[Step], Sequence[Array]]
) -> dict[Ref, Tensor]:
    """The steps' operands and values, given the `results` of those that compute, if any."""
    m, tensors = Doubles(), dict[Ref, Tensor]()
    for step in steps:
        tensors |= {ref: known[ref] for ref in step.operands if ref not in tensors}
        values: Sequence[Tensor] = []
        if step.kind is Kind.COMPUTES:
            values = list(map(m.tensor, results(step)))
        values = values or step.run(m, [tensors[ref] for ref in step.operands])
        tensors.update(zip(step.results, values, strict=True))
    return tensors


class _Watcher:
    """Notes the nodes of each binding that computes, while the graph is traced."""

    def __init__(self) -> None:
        self.seen: list[_Nodes] = []
        self._lets: dict[str, dict[Var, Let]] = {}
        self._values: dict[tuple[str, Var], Any] = {}

    def tap(self, frame: Frame, var: Var, value: Any) -> Any:
        fn = frame.function
        if fn.name not in self._lets:
            self._lets[fn.name] = {let.var: let for let in fn.body if computes(let)}
        self._values[fn.name, var] = value
        if let := self._lets[fn.name].get(var):
            pairs = zip(leaves(frame.binding.type(var.type)), flatten(var.type, value), strict=True)
            nodes = [node_of(x) for leaf, x in pairs if isinstance(leaf.type, TensorType)]
            is_product = isinstance(let.op, PRODUCTS) and value.algebra.products
            self.seen.append(self._product(frame, let, value) if is_product else _Nodes(nodes))
        return value

    def _product(self, frame: Frame, let: Let, value: Tensor) -> _Nodes:
        """Equal computations are one node, which tells the sides that are not rounded."""
        op, met = let.op, list[Products]()
        assert isinstance(op, ops.Primitive)

        def rounding(count: int) -> Node:
            m = _Partly(**vars(value.algebra), sides=_SIDES[:count], met=met)
            operands = (m.cast(self._values[frame.function.name, x]) for x in let.args)
            node: Node = op.value(m, frame.use(let), *operands).data
            return node

        pairs = zip(_SIDES, pairwise(map(rounding, range(len(_SIDES) + 1))), strict=True)
        stages = [(side, after) for side, (before, after) in pairs if after is not before]
        return _Nodes([node_of(value)], stages, met[-1] if met else None)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Partly(MachineAlgebra):
    """Rounds only the operands on these `sides`, and adds in the site's arithmetic."""

    sides: Sequence[Side]
    # What the realization says of each product that it meets.
    met: list[Products]

    def product(
        self, factors: Factors, kept: Lengths, summed: Lengths, *, sides: Sides | None, dot: bool
    ) -> Tensor:
        if not (self.products and sides):
            return super().product(factors, kept, summed, sides=sides, dot=dot)
        self.met.append(chosen := self.products.chosen(factors, kept))
        left, right, cotangents = (chosen.of(x) if x in self.sides else self.dtype for x in _SIDES)
        only = Products(left, right, cotangents)
        return realized_product(self, only, factors, kept, summed, sides, dot)
