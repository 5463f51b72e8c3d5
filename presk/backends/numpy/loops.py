"""Executes the loop IR on NumPy arrays: summed loops step by step, and the others all at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from cython_kernels import elementary
from presk.backends.cpu.layout.ir import Apply, Block, For, Loops, Read, Set, Var, When, Write
from presk.backends.numpy.strides import as_strided
from presk.lowering.graph.elements import Array, compute
from presk.lowering.graph.graph import literal


def run_loops(loops: Loops, operands: Sequence[Array]) -> None:
    """Each operand is a view with all the axes."""
    _Run(loops, operands).block(loops.body, {})


class _Run:
    """A variable has an axis for the iterations of each kept loop, and a last one for its lanes."""

    def __init__(self, loops: Loops, operands: Sequence[Array]) -> None:
        self.loops, self.operands, self.extents = loops, operands, operands[0].shape
        self.summed = [axis for axis, is_summed in enumerate(loops.summed) if is_summed]
        self.kept = [axis for axis, is_summed in enumerate(loops.summed) if not is_summed]
        self.position = dict.fromkeys(self.summed, 0)
        self.values: dict[Var, Array] = {}
        self.views: dict[int, Array] = {}

    def block(self, block: Block, steps: Mapping[int, int]) -> None:
        """`steps` has the step of each kept loop around the block."""
        values = self.values
        for statement in block:
            match statement:
                case Apply(var, "fma", (a, b, c)):
                    values[var] = elementary.fma(values[a], values[b], values[c])
                case Apply(var, op, args) if op != "fma":
                    values[var] = compute(op, var.dtype, *(values[arg] for arg in args))
                case Read(var, operand):
                    elements = self.elements(statement, operand, steps)
                    values[var] = elements if operand else elements.copy()
                case Write(var):
                    self.elements(statement, 0, steps)[...] = values[var]
                case Set(var, value):
                    values[var] = literal(value, var.dtype)
                case For(axis, body, step) if self.loops.summed[axis]:
                    for position in range(0, self.extents[axis], step):
                        self.position[axis] = position
                        self.block(body, steps)
                    self.position[axis] = 0
                case For(axis, body, step) if self.extents[axis]:
                    self.block(body, {**steps, axis: step})
                case When(edge, axes, body, otherwise):
                    ends = (0 if edge == "first" else self.extents[axis] - 1 for axis in axes)
                    holds = [self.position[axis] for axis in axes] == list(ends)
                    self.block(body if holds else otherwise, steps)

    def elements(self, access: Read | Write, operand: int, steps: Mapping[int, int]) -> Array:
        if id(access) not in self.views:
            self.views[id(access)] = self.view(access, self.operands[operand], steps)
        found: Array = self.views[id(access)][tuple(self.position.values())]
        return found

    def view(self, access: Read | Write, x: Array, steps: Mapping[int, int]) -> Array:
        """What the access reaches in all iterations, with the summed axes first."""
        offsets, vector_axis = dict(access.offsets), self.loops.vector_axis
        # An empty sum leaves the output a stride of 0 along an axis of no length.
        shape = [max(1, self.extents[axis]) for axis in self.summed]
        strides = [x.strides[axis] for axis in self.summed]
        for axis in self.kept:
            step, lanes = steps.get(axis, 1), access.var.lanes if axis == vector_axis else 1
            assert offsets.get(axis, 0) + lanes <= step and self.extents[axis] % step == 0
            shape.append(self.extents[axis] // step if axis in steps else 1)
            strides.append(x.strides[axis] * step)
        shape.append(access.var.lanes)
        strides.append(0 if vector_axis is None else x.strides[vector_axis])
        whole = as_strided(x, [max(1, n) for n in x.shape])
        start = whole[tuple(slice(offsets.get(axis, 0), None) for axis in range(x.ndim))]
        return as_strided(start, shape, strides)
