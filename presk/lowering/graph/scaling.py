"""The operand of a product in a scaled format, from operations that every backend has.

A block is a run of the summed axes in row-major order, and the last one may be short.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.graph import Graph, Node
from presk.lowering.graph.indexing import Sizes
from presk.lowering.graph.operations import Gather, Maximum, Merge, Positions, Scatter
from presk.types.formats import Format
from presk.types.polynomial import product
from presk.types.scaled import Scaled, elements, own_scale, tensor_scale

# Adding it to a small `f32` leaves no bit for a fraction.
_WHOLE = 1.5 * 2**23


@dataclass(frozen=True)
class _Nodes:
    """The `Arithmetic` of scales, on `f32` nodes."""

    graph: Graph

    def apply(self, op: Scalar, *operands: Node | float) -> Node:
        like = next(x for x in reversed(operands) if isinstance(x, Node))
        args = [
            x if isinstance(x, Node) else self.graph.constant(x, like.dtype, like.shape)
            for x in operands
        ]
        return self.graph.map(op, args, like.dtype)

    def times(self, a: Node, b: Node | float) -> Node:
        return self.apply(Scalar.MUL, a, b)

    def over(self, a: Node | float, b: Node | float) -> Node:
        return self.apply(Scalar.DIV, a, b)

    def at_least(self, a: Node, least: float) -> Node:
        return self.apply(Scalar.SELECT, self.apply(Scalar.LT, a, least), least, a)

    def power_below(self, a: Node) -> Node:
        """Rump's unit in the first place, in `f64`, where no `f32` overflows or is subnormal."""
        large = self.times(self.graph.convert(a, Format.F64), 2.0**52 + 1)
        step = self.apply(Scalar.SUB, large, self.times(large, 1 - 2.0**-53))
        return self.graph.convert(step, Format.F32)

    def rounded(self, a: Node, element: Format | int) -> Node:
        if isinstance(element, Format):
            return self.graph.rounded(a, element, saturate=True)
        return self.apply(Scalar.SUB, self.apply(Scalar.ADD, a, _WHOLE), _WHOLE)

    def spread(self, x: Node, shape: Sizes, without: Sequence[int]) -> Node:
        """`x` repeated along these axes of the shape."""
        kept = (indexing.axis(k) for k in range(len(shape)) if k not in without)
        return self.graph.view(x, shape, tuple(kept))

    def largest(self, sizes: Node, axes: Sequence[int]) -> Node:
        for axis in sorted(axes, reverse=True):
            shape = (*sizes.shape[:axis], *sizes.shape[axis + 1 :])
            sizes = self.graph.node(Maximum((axis,)), [sizes], shape, sizes.dtype)
        return sizes


def scaled_operand(
    graph: Graph, x: Node, format: Scaled, summed: range
) -> tuple[Node, Node | None]:
    """What a unit multiplies in place of an `f32` node, and the scale that it leaves to the sum.

    That scale is a scalar, or has the axes of `x` that are not summed.
    """
    m, every = _Nodes(graph), range(len(x.shape))
    if format.block is None:
        shared = every if format.scaling == "tensor" else summed
        scale = own_scale(m, format, m.largest(m.apply(Scalar.ABS, x), shared), None)
        return elements(m, format, x, m.spread(scale, x.shape, shared), None), scale

    last = x.shape[summed[-1]] if summed else None
    is_even = isinstance(last, int) and last % format.block == 0
    blocks = (_even if is_even else _ragged)(m, x, format.block, summed)
    outer = None
    if format.reads_tensor:
        outer = tensor_scale(m, format, m.largest(blocks.peaks, range(len(blocks.peaks.shape))))

    def beside(node: Node) -> Node | None:
        return outer and graph.view(outer, node.shape, ())

    scale = blocks.to_elements(own_scale(m, format, blocks.peaks, beside(blocks.peaks)))
    values = m.times(elements(m, format, blocks.values, scale, beside(scale)), scale)
    if is_even:
        values = graph.node(Merge(summed[-1]), [values], x.shape, values.dtype)
    return values, outer


@dataclass(frozen=True)
class _Blocks:
    values: Node
    # The largest magnitude of each block.
    peaks: Node
    # Gives each of the values its block's element of a node like `peaks`.
    to_elements: Callable[[Node], Node]


def _even(m: _Nodes, x: Node, block: int, summed: range) -> _Blocks:
    """Whole blocks fill the last summed axis, so they are a view with one more axis."""
    axis, length = summed[-1], x.shape[summed[-1]]
    assert isinstance(length, int)
    shape = (*x.shape[:axis], length // block, block, *x.shape[axis + 1 :])
    index = [indexing.axis(k + (k > axis)) for k in range(len(x.shape))]
    index[axis] = indexing.Affine(((axis, block), (axis + 1, 1)))
    values = m.graph.view(x, shape, tuple(index))
    peaks = m.largest(m.apply(Scalar.ABS, values), [axis + 1])
    return _Blocks(values, peaks, lambda node: m.spread(node, shape, [axis + 1]))


def _ragged(m: _Nodes, x: Node, block: int, summed: range) -> _Blocks:
    """Each element finds its block by an index. Sizes have no quotient, so where the length is
    no number there is room for as many blocks as elements.
    """
    graph, first, end = m.graph, summed.start, summed.stop
    if not summed:
        return _Blocks(x, m.apply(Scalar.ABS, x), lambda node: node)
    lengths = x.shape[first:end]
    terms = product(lengths)
    count = math.ceil(terms / block) if isinstance(terms, int) else terms
    places = graph.convert(graph.node(Positions(), (), (terms,), Format.I64), Format.F64)
    numbers = graph.convert(m.apply(Scalar.FLOOR, m.times(places, 1 / block)), Format.I64)
    steps = [(product(lengths[k + 1 :]), indexing.axis(first + k)) for k in range(len(lengths))]
    index = graph.view(numbers, x.shape, (indexing.combine(steps),))
    shape = (*x.shape[:first], count, *x.shape[end:])
    op = Scatter(first, end, largest=True)
    peaks = graph.node(op, [m.apply(Scalar.ABS, x), index], shape, x.dtype)

    def to_elements(node: Node) -> Node:
        axes = (*range(first), len(x.shape), *range(end, len(x.shape)))
        table = graph.view(node, (*x.shape, count), tuple(map(indexing.axis, axes)))
        return graph.node(Gather(), [table, index], x.shape, node.dtype)

    return _Blocks(x, peaks, to_elements)
