"""A nest as stages over named arrays of literal dimensions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.backends.cpu.limits import LIMITS
from presk.interop.export.c.text import double
from presk.lowering.graph.graph import Node, needed
from presk.lowering.graph.indexing import Affine
from presk.lowering.schedule.assign import assign_buffers, dense
from presk.lowering.schedule.buffers import Access, Buffer, Home
from presk.lowering.schedule.materialize import materialized
from presk.lowering.schedule.stages import Stage
from presk.lowering.schedule.staging import build_stages
from presk.running.call.nests import Nest
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class Array:
    """One that `is_flat` has a single axis, because some loop runs across two of the buffer's."""

    name: str
    buffer: Buffer
    is_flat: bool

    @property
    def elements(self) -> int:
        return math.prod(evaluate(n, {}) for n in self.buffer.shape)

    @property
    def shape(self) -> list[int]:
        if self.is_flat:
            return [max(1, self.elements)]
        return [evaluate(self.buffer.shape[axis], {}) for axis in self.buffer.order]

    @property
    def parameter(self) -> str:
        first, *rest = self.shape
        ty = "const " * (self.buffer.home is Home.INPUT) + self.buffer.dtype.c_type
        return f"{ty} {self.name}[restrict {first}]" + "".join(f"[{n}]" for n in rest)


@dataclass(frozen=True)
class Staged:
    """`arrays` has the inputs, then the outputs, and then the values between the stages."""

    stages: Sequence[Stage]
    arrays: Mapping[Buffer, Array]
    scalars: Sequence[float]

    def element(self, access: Access, positions: Mapping[int, str]) -> str:
        """Or a counter's value. An axis that has no position is at 0."""
        if access.buffer is None:
            return f"({_affine(access.address, positions)})"
        if access.buffer.home is Home.SCALARS:
            return f"({double(self.scalars[evaluate(access.address.start, {})])})"
        array = self.arrays[access.buffer]
        indices = (
            [access.address] if array.is_flat else [access.index[k] for k in array.buffer.order]
        )
        return array.name + "".join(f"[{_affine(index, positions)}]" for index in indices)


def _affine(index: Affine, positions: Mapping[int, str]) -> str:
    terms = []
    for axis, step in index.steps:
        if axis in positions:
            at = positions[axis]
            terms.append(at if step == 1 else f"{step} * ({at})" if " " in at else f"{step} * {at}")
    terms += [str(index.start)] * (index.start != 0 or not terms)
    return " + ".join(terms).replace("+ -", "- ")


def staged(nest: Nest, scalars: Sequence[float]) -> Staged:
    """`scalars` are the values of those of the nest's graph."""
    traced = nest.traced
    inputs = {
        x: dense(x, Home.INPUT, k) for k, x in enumerate(traced.inputs) if isinstance(x, Node)
    }
    results = [
        (x, dense(x, Home.OUTPUT, k)) for k, x in enumerate(traced.outputs) if isinstance(x, Node)
    ]
    values = [x for x, _ in results]
    nodes = needed(values)
    assignment = assign_buffers(nodes, materialized(nodes, values, (), LIMITS), inputs, results)
    top = build_stages(nodes, assignment, traced.order, LIMITS)
    stages = [x for x in top.items if isinstance(x, Stage)]
    assert len(stages) == len(top.items), "a nest has no fold"

    accesses = [x for stage in stages for x in stage.accesses]
    between = dict.fromkeys(x.buffer for x in accesses if x.buffer and x.buffer.home is Home.ARENA)
    names = {buffer: f"in{k}" for k, buffer in enumerate(inputs.values())}
    names |= {buffer: f"out{k}" if results[1:] else "out" for k, (_, buffer) in enumerate(results)}
    names |= {buffer: f"tmp{k}" for k, buffer in enumerate(between)}
    wrapped = {x.buffer for x in accesses if x.wraps}
    arrays = {
        buffer: Array(name, buffer, buffer in wrapped or not buffer.shape or buffer.bytes == 0)
        for buffer, name in names.items()
    }
    return Staged(stages, arrays, scalars)
