"""The tensor algebra of the machine backends: each operation adds nodes to the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from presk.core.algebra import (
    Algebra,
    Distribution,
    Factors,
    Lengths,
    Position,
    Scalar,
    Sides,
    Step,
    Tensor,
)
from presk.core.ir import Number
from presk.data.keys import LEAST_UNIFORM
from presk.lowering.graph import indexing
from presk.lowering.graph.composed import COMPOSITIONS
from presk.lowering.graph.dots import weights_last
from presk.lowering.graph.graph import Graph, Loop, Node
from presk.lowering.graph.indexing import Affine, Sizes
from presk.lowering.graph.operations import (
    Argmax,
    Carry,
    Constant,
    Contract,
    Cumsum,
    Gather,
    Host,
    Maximum,
    Merge,
    Normal,
    Operation,
    Pick,
    Positions,
    Ranked,
    Scatter,
    SplitKey,
    Stacked,
    Sum,
    TreeSum,
    Uniform,
)
from presk.lowering.graph.products import realized_product
from presk.lowering.graph.scalars import HostScalar, to_float
from presk.lowering.graph.summation import ROW_PIECE
from presk.lowering.realize.products import Products
from presk.lowering.realize.realization import Order
from presk.types import Dim, DimVar
from presk.types.formats import Format, join
from presk.types.polynomial import Size, product, size_of
from presk.types.units import IntegerDots, TensorCore

# The nearest binary64 numbers. The square root of the rounded 2π is one below √(2π)'s.
_IRRATIONAL = {"pi": math.pi, "sqrt2": math.sqrt(2), "sqrt2pi": 2.5066282746310007}

# A scatter is long if its positions get more than a piece each, or it has so many pieces in all.
CROWDS = 16


def sizes(lengths: Lengths) -> Sizes:
    return tuple(map(size_of, lengths))


def _without(lengths: Lengths, axes: Sequence[int]) -> Lengths:
    return tuple(length for axis, length in enumerate(lengths) if axis not in axes)


def _row_major(lengths: Sizes) -> Affine:
    return indexing.combine(
        [(product(lengths[k + 1 :]), indexing.axis(k)) for k in range(len(lengths))]
    )


def _counting(count: Size, dtype: Format) -> Format:
    """An arithmetic that holds this type, and every whole number below the count."""
    short = isinstance(count, int) and count <= 1 << 24
    return Format.F32 if short and dtype is not Format.F64 else Format.F64


@dataclass(frozen=True, eq=False)
class MachineAlgebra(Algebra):
    """Computes in `dtype`. `scalars` numbers what the host has to supply."""

    graph: Graph
    dtype: Format
    order: Order
    scalars: dict[HostScalar, int]
    products: Products | None = None
    # What `contract` adds with, once `products` have rounded its operands.
    unit: TensorCore | None = None
    # Whether a product with a compressed matrix rounds its other factor to int8.
    has_dots: bool = False

    def _make(
        self, op: Operation, args: Sequence[Node], shape: Lengths, dtype: Format | None = None
    ) -> Tensor:
        node = self.graph.node(op, args, sizes(shape), dtype or self.dtype)
        return Tensor(self, node, shape)

    def _real(self, x: Tensor) -> Node:
        return self.graph.convert(x.data, self.dtype)

    def number(self, value: Any) -> Tensor:
        if isinstance(value, Number):
            node = self.graph.constant(to_float(value), Format.F64)
        else:
            slot = self.scalars.setdefault(value, len(self.scalars))
            node = self.graph.node(Host(slot), (), (), Format.F64)
        return Tensor(self, self.graph.convert(node, self.dtype), ())

    def zero(self) -> Tensor:
        return Tensor(self, self.graph.constant(0, self.dtype, missing=True), ())

    def irrational(self, name: Literal["pi", "sqrt2", "sqrt2pi"]) -> Tensor:
        return self.number(_IRRATIONAL[name])

    def count(self, lengths: Lengths) -> Tensor:
        return self.number(product(sizes(lengths)))

    def positions(self, length: Dim) -> Tensor:
        return self._make(Positions(), (), (length,), Format.I64)

    def split_key(self, key: Tensor, index: int) -> Tensor:
        return self._make(SplitKey(index), [key.data], key.shape, Format.I64)

    def draw(self, kind: Distribution, key: Tensor, shape: Lengths) -> Tensor:
        if kind == "paired":
            return self.binary64._paired(key, shape)
        return self.binary64._make(Uniform() if kind == "uniform" else Normal(), [key.data], shape)

    def _paired(self, key: Tensor, shape: Lengths) -> Tensor:
        """The uniform draws are one long row, since short ones waste the cipher's work."""
        lengths = sizes(shape)
        row = self.graph.node(Uniform(), [key.data], (2 * product(lengths),), Format.F64)
        places = (indexing.combine([(2, _row_major(lengths))], start) for start in (0, 1))
        size, turn = (Tensor(self, self.graph.view(row, lengths, (x,)), shape) for x in places)
        size = self.select(size > 0, size, LEAST_UNIFORM)
        radius = self.apply(Scalar.SQRT, self.apply(Scalar.LOG, size) * -2)
        return radius * self.apply(Scalar.COS, turn * math.tau)

    def view(self, x: Tensor, shape: Lengths, positions: Sequence[Position]) -> Tensor:
        index = tuple(
            indexing.combine(
                [(size_of(step), indexing.axis(axis)) for axis, step in position.steps.items()],
                size_of(position.start),
            )
            for position in positions
        )
        return Tensor(self, self.graph.view(x.data, sizes(shape), index), shape)

    def merge(self, x: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        return Tensor(self, self._merged(x.data, axis), shape)

    def _merged(self, x: Node, axis: int) -> Node:
        shape = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        if isinstance(x.op, Constant):
            return self.graph.view(x, shape, ())
        return self.graph.node(Merge(axis), [x], shape, x.dtype)

    def concat(self, axis: int, parts: Sequence[Tensor]) -> Tensor:
        length = sum((part.shape[axis] for part in parts), Dim(0))
        shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
        return Tensor(self, self.graph.concat(axis, [part.data for part in parts]), shape)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return Tensor(self, self._gathered(x.data, index.data), index.shape)

    def _gathered(self, table: Node, index: Node) -> Node:
        # Converting commutes with gathering, and only the gathered elements then need it.
        # But matrices are chosen again and again, and a product widens a narrow type itself.
        conversions, is_matrix = [], len(index.shape) - len(indexing.axes_read(index.index)) > 1
        while table.base.op is Scalar.CAST and (
            not is_matrix or table.base.args[0].dtype.is_narrow
        ):
            conversions.append(table.dtype)
            table = self.graph.view(table.base.args[0], table.shape, table.index)
        node = self.graph.node(Gather(), [table, index], index.shape, table.dtype)
        for dtype in reversed(conversions):
            node = self.graph.convert(node, dtype)
        return node

    def take(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        flat, shape = x.data, indices[0].data.shape
        while len(flat.shape) > 1:
            flat = self._merged(flat, 0)
        table = self.graph.view(flat, (*shape, *flat.shape), (indexing.axis(len(shape)),))
        return Tensor(self, self._gathered(table, self._flat(indices, x.shape)), indices[0].shape)

    def put(self, values: Tensor, indices: Sequence[Tensor], shape: Lengths) -> Tensor:
        lengths, terms = sizes(shape), [self._real(values), self._flat(indices, shape)]
        if not values.shape:
            terms = [self.graph.view(term, (1,), ()) for term in terms]
        summed = 0, len(terms[0].shape)
        is_long = self._is_long(product(terms[0].shape), ROW_PIECE)
        flat = self._scattered(terms, summed, (product(lengths),), is_long)
        return Tensor(self, self.graph.view(flat, lengths, (_row_major(lengths),)), shape)

    def _flat(self, indices: Sequence[Tensor], lengths: Lengths) -> Node:
        """The number of the element at these indices, in row-major order.

        Indices that come from reals are combined as reals, for which there are vector instructions.
        """
        graph = self.graph
        terms: list[Node] = [index.data for index in indices]
        dtype = Format.I64
        if terms[1:] and all(x.op is Scalar.CAST for x in terms):
            dtype = _counting(product(sizes(lengths)), join(x.args[0].dtype for x in terms))
            terms = [
                graph.map(Scalar.FLOOR, [graph.convert(x.args[0], dtype)], dtype) for x in terms
            ]
        number = terms[0]
        for term, length in zip(terms[1:], lengths[1:], strict=True):
            count = graph.convert(self.binary64.count((length,)).data, dtype)
            rows = graph.map(Scalar.MUL, [number, graph.view(count, number.shape, ())], dtype)
            number = graph.map(Scalar.ADD, [rows, term], dtype)
        return graph.convert(number, Format.I64)

    def overlap(self, g: Tensor, axis: int, stride: int, dilation: int, length: Dim) -> Tensor:
        place = Position({axis: Dim(stride), axis + 1: Dim(dilation)})
        index = self.view(self.positions(length), g.shape, [place])
        shape = (*g.shape[:axis], length, *g.shape[axis + 2 :])
        apart = stride // math.gcd(stride, dilation)  # Of the offsets that meet at a position.
        is_long = self._is_long(size_of(g.shape[axis + 1]), ROW_PIECE * apart)
        totals = self._scattered(
            [self._real(g), index.data], (axis, axis + 2), sizes(shape), is_long
        )
        return Tensor(self, totals, shape)

    def _is_long(self, terms: Size, limit: int) -> bool:
        is_open = self.order.kind == "tree" and self.dtype is not Format.F64
        return is_open and self.graph.exceeds(terms, limit)

    def _scattered(
        self, operands: Sequence[Node], summed: tuple[int, int], shape: Sizes, is_long: bool
    ) -> Node:
        """The indices decide which terms meet, so a long scatter has no pieces: it adds in f64."""
        dtype = Format.F64 if is_long else self.dtype
        args = [self.graph.convert(operands[0], dtype), operands[1]]
        totals = self.graph.node(Scatter(*summed), args, shape, dtype)
        return self.graph.convert(totals, self.dtype)

    def index(self, x: Tensor, bound: Dim) -> Tensor:
        wide = replace(self, dtype=_counting(size_of(bound), x.data.dtype))
        x, last = wide.cast(x), wide.count((bound - Dim(1),))
        x = wide.select(x > 0, x, 0)
        clamped = wide.select(x < last, x, last).data
        return Tensor(self, self.graph.map(Scalar.CAST, [clamped], Format.I64), x.shape)

    def cumsum(self, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor:
        return self._make(Cumsum(axis, reverse), [self._real(x)], x.shape)

    def scatter(self, index: Tensor, rows: Tensor, count: Dim) -> Tensor:
        spread = self.repeat(index, rows.shape, len(index.shape))
        shape = (count, rows.shape[-1])
        summed = 0, len(index.shape)
        is_long = self._is_long(product(sizes(index.shape)), ROW_PIECE)
        totals = self._scattered([self._real(rows), spread.data], summed, sizes(shape), is_long)
        return Tensor(self, totals, shape)

    def scatter_along(
        self, terms: Tensor, index: Tensor, axes: tuple[int, int], count: Dim, *, largest: bool
    ) -> Tensor:
        (first, end), args = axes, [self._real(terms), index.data]
        shape = (*terms.shape[:first], count, *terms.shape[end:])
        if largest:
            return self._make(Scatter(first, end, largest=True), args, shape)
        many = product(sizes(terms.shape[first:end]))
        is_long = self._is_long(many, CROWDS * ROW_PIECE) or self._is_long(
            many - ROW_PIECE * size_of(count), 0
        )
        return Tensor(self, self._scattered(args, axes, sizes(shape), is_long), shape)

    def map(self, op: Scalar, operands: Sequence[Tensor]) -> Tensor:
        shape = operands[0].shape
        if op is Scalar.CAST:
            return Tensor(self, self._real(operands[0]), shape)
        if op in COMPOSITIONS:
            bits = 53 if self.dtype is Format.F64 else 24
            return COMPOSITIONS[op](self, bits, *map(self.cast, operands))
        args = [x.data if x.data.dtype is Format.I64 else self._real(x) for x in operands]
        dtype = Format.I64 if args[-1].dtype is Format.I64 else self.dtype
        return Tensor(self, self.graph.map(op, args, dtype), shape)

    def rounded(self, x: Tensor, format: Format, *, saturate: bool = False) -> Tensor:
        return Tensor(self, self.graph.rounded(self._real(x), format, saturate=saturate), x.shape)

    def sum(self, x: Tensor, axes: Sequence[int], *, row: bool = False) -> Tensor:
        in_lanes = self.order.kind == "tree" and (row or len(x.shape) - 1 in axes)
        op = (TreeSum if in_lanes else Sum)(tuple(axes))
        return self._make(op, [self._real(x)], _without(x.shape, axes))

    def maximum(self, x: Tensor, axis: int) -> Tensor:
        return self._make(Maximum((axis,)), [self._real(x)], _without(x.shape, [axis]))

    def product(
        self, factors: Factors, kept: Lengths, summed: Lengths, *, sides: Sides | None, dot: bool
    ) -> Tensor:
        if self.products and sides:
            return realized_product(self, self.products, factors, kept, summed, sides, dot)
        return super().product(factors, kept, summed, sides=sides, dot=dot)

    def contract(
        self,
        factors: tuple[tuple[Tensor, Sequence[int]], tuple[Tensor, Sequence[int]]],
        kept: Lengths,
        summed: Lengths,
        *,
        dot: bool = False,
    ) -> Tensor:
        args = [self._real(self.broadcast(x, kept + summed, axes)) for x, axes in factors]
        if self.has_dots and not self.unit and (pair := weights_last(args, len(kept))):
            return self._make(Contract(sizes(summed), IntegerDots()), pair, kept)
        partials = self.order.size if dot and self.order.kind == "interleaved" else None
        if partials and partials > 1 and int(summed[0]) % partials == 0:
            return self._interleaved(args, kept, summed[0] / partials, partials)
        return self._make(Contract(sizes(summed), self.unit), args, kept)

    def _interleaved(self, args: list[Node], kept: Lengths, rounds: Dim, partials: int) -> Tensor:
        """Term `r · partials + t` goes to accumulator t, a new first axis of the product."""
        shape = (Dim(partials), *kept)
        term = Affine(((0, 1), (len(shape), partials)))
        index = (*(indexing.axis(k + 1) for k in range(len(kept))), term)
        views = [self.graph.view(arg, sizes((*shape, rounds)), index) for arg in args]
        return self.sum(self._make(Contract(sizes((rounds,)), self.unit), views, shape), [0])

    def recur(self, count: Dim, state: Tensor, step: Step, *, reverse: bool = False) -> Tensor:
        graph = self.graph
        parent = graph.loops[-1] if graph.loops else None
        loop = Loop(graph.fresh_index(), size_of(count), reverse, parent, has_layers=False)
        carry = self._make(Carry(loop, 0), [self._real(state)], state.shape)
        graph.loops.append(loop)
        following, y = step(Dim.of(DimVar(loop.index)), carry)
        loop.following = {carry.data: following.data}
        graph.loops.pop()
        return self._make(Stacked(loop), [y.data], (count, *y.shape))

    def argmax(self, x: Tensor) -> Tensor:
        return self._make(Argmax(), [self.binary64._real(x)], x.shape[:-1], Format.I64)

    def ranked(self, x: Tensor, count: Dim) -> Tensor:
        return self._make(Ranked(), [self.binary64._real(x)], (*x.shape[:-1], count), Format.I64)

    def pick(self, scores: Tensor, uniform: Tensor) -> Tensor:
        draws = self.repeat(uniform, scores.shape, len(uniform.shape))
        args = [self.binary64._real(scores), draws.data]
        return self._make(Pick(), args, uniform.shape, Format.I64)

    @property
    def binary64(self) -> MachineAlgebra:
        return replace(self, dtype=Format.F64)

    @property
    def widest(self) -> MachineAlgebra:
        return self.binary64

    def require(self, mask: Tensor, message: str) -> None:
        pass
