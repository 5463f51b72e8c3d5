"""The tensor algebra on NumPy's float64, with an optional tape. Its bits are not specified."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import Any, Literal

import numpy as np
from threadpoolctl import ThreadpoolController

from presk.analysis.precision.tape import Array, Cell, Rounding, Window, scaled
from presk.core.algebra import (
    CUMSUM_BLOCK,
    Algebra,
    Distribution,
    Lengths,
    Position,
    Scalar,
    Tensor,
)
from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.error import COMPOSED
from presk.core.evaluate import Evaluator, Tap
from presk.core.ir import Core
from presk.data import keys
from presk.data.nearest import nearest
from presk.data.reals import convert
from presk.lowering.graph.elements import COMPARISONS, ELEMENTARY, compute
from presk.lowering.graph.scalars import to_float
from presk.lowering.realize.realization import Order
from presk.types import Dim, Element, KeyType, TensorType, Type
from presk.types.formats import Format
from presk.types.leaves import map_leaves

LANES = 16
ELEMENTARY_ROUNDINGS = 4  # Two units in the last place.

_IRRATIONAL = {"pi": math.pi, "sqrt2": math.sqrt(2), "sqrt2pi": math.sqrt(2 * math.pi)}
_EXACT = (Scalar.NEG, Scalar.ABS, Scalar.FLOOR, Scalar.ROUND, Scalar.SELECT)
_COMPOSED: dict[Scalar, Callable[..., Array]] = {
    Scalar.ROUND: np.rint,
    Scalar.LOG1P: np.log1p,
    Scalar.EXPM1: np.expm1,
    Scalar.ATAN2: np.arctan2,
    Scalar.POW: lambda x, p, k: np.power(x, p - k),
}

# The derivative by each operand, from the result and the operands.
_SLOPES: dict[Scalar, Callable[..., Sequence[Array | float | None]]] = {
    Scalar.ADD: lambda y, a, b: (1.0, 1.0),
    Scalar.SUB: lambda y, a, b: (1.0, -1.0),
    Scalar.MUL: lambda y, a, b: (b, a),
    Scalar.DIV: lambda y, a, b: (1 / b, -y / b),
    Scalar.NEG: lambda y, x: (-1.0,),
    Scalar.ABS: lambda y, x: (np.sign(x),),
    Scalar.SQRT: lambda y, x: (0.5 / y,),
    Scalar.EXP: lambda y, x: (y,),
    Scalar.LOG: lambda y, x: (1 / x,),
    Scalar.TANH: lambda y, x: (np.cosh(x) ** -2,),
    Scalar.SIN: lambda y, x: (np.cos(x),),
    Scalar.COS: lambda y, x: (-np.sin(x),),
    Scalar.ERF: lambda y, x: (np.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    Scalar.FLOOR: lambda y, x: (None,),
    Scalar.ROUND: lambda y, x: (None,),
    Scalar.LOG1P: lambda y, x: (1 / (1 + x),),
    Scalar.EXPM1: lambda y, x: (np.exp(x),),
    Scalar.ATAN2: lambda y, a, b: (b / (size := np.hypot(a, b)) / size, -a / size / size),
    Scalar.POW: lambda y, x, p, k: (
        scaled(p - k, np.power(x, p - k - 1)),
        scaled(y, np.log(np.abs(x))),
        None,
    ),
    Scalar.SELECT: lambda y, mask, a, b: (None, mask != 0, mask == 0),
}


def _extents(shape: Lengths) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _single(y: Array, units: int = 1) -> Rounding:
    return Rounding(lambda: (units * np.abs(y), y * y / 6), units)


def _summed(y: Array, count: int, total: Callable[[Callable[[Array], Array]], Array]) -> Rounding:
    """`total` repeats the sum on a function of its operands. A term meets `count` roundings."""
    return Rounding(
        lambda: (count * total(np.abs), count * (y * y / 3 + total(np.square) / 6) / 6), count
    )


def _added_at(places: tuple[Array, ...], terms: Array, shape: tuple[int, ...]) -> Array:
    out = np.zeros(shape)
    np.add.at(out, places, terms)
    return out


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _ein(
    a: Array, first: Sequence[int], b: Array, second: Sequence[int], out: Sequence[int]
) -> Array:
    # The threads of a BLAS spin while they wait, and on a busy machine cost a hundred times more.
    with _libraries().limit(limits=1, user_api="blas"):
        return np.asarray(np.einsum(a, list(first), b, list(second), list(out), optimize=True))


@dataclass(frozen=True, eq=False)
class Doubles(Algebra):
    """New cells join the `tape`, if there is one. `disturb` changes each result that is rounded.

    `order` decides only how many roundings a sum is said to have.
    """

    tape: list[Cell] | None = None
    order: Order = field(default_factory=Order)
    disturb: Callable[[Array], Array] | None = None

    def tensor(
        self,
        array: Any,
        back: Callable[[Array], None] | None = None,
        rounding: Rounding | None = None,
        copies: Sequence[Tensor] = (),
    ) -> Tensor:
        array = np.asarray(array)
        cell = Cell(np.asarray(self.disturb(array)) if self.disturb and rounding else array)
        if self.tape is not None and array.dtype.kind == "f":
            cell.back, cell.rounding = back, rounding
            # Every step of a scan copies from the stack of all steps, whose set they must share.
            sets = [x.data.cell.sources for x in copies]
            cell.sources = sets[0] if len(sets) == 1 else frozenset().union(*sets)
            self.tape.append(cell)
        return Tensor(self, Window.whole(cell), tuple(map(Dim, array.shape)))

    def leaf(self, ty: Type, argument: Any) -> Any:
        """A leaf of an argument, as an executable takes it."""
        match ty:
            case TensorType(Element.REAL):
                return self.tensor(convert(np.asarray(argument), Format.F64))
            case TensorType():
                return self.tensor(np.asarray(argument, np.int64))
            case KeyType():
                return self.tensor(np.frombuffer(argument, np.uint64))
        return argument

    def marked(self, x: Tensor) -> Tensor:
        """The same values in a cell of their own, whose cotangent is that of this use alone."""
        return self.tensor(np.asarray(x.data.array, np.float64), x.data.add, copies=[x])

    def number(self, value: Any) -> Tensor:
        y = np.asarray(to_float(value))
        is_exact = not np.isfinite(y) or Fraction(float(y)) == value == float(np.float32(y))
        return self.tensor(y, rounding=None if is_exact else _single(y))

    def zero(self) -> Tensor:
        return self.number(0)

    def irrational(self, name: Literal["pi", "sqrt2", "sqrt2pi"]) -> Tensor:
        return self.number(_IRRATIONAL[name])

    def count(self, lengths: Lengths) -> Tensor:
        return self.number(math.prod(_extents(lengths)))

    def positions(self, length: Dim) -> Tensor:
        return self.tensor(np.arange(int(length), dtype=np.int64))

    def split_key(self, key: Tensor, index: int) -> Tensor:
        child: Tensor = self.leaf(KeyType(), keys.split(key.data.array.tobytes(), index))
        return child

    def draw(self, kind: Distribution, key: Tensor, shape: Lengths) -> Tensor:
        source, extents = keys.DISTRIBUTIONS[kind], _extents(shape)
        drawn = source(key.data.array.tobytes(), math.prod(extents))
        return self.binary64.tensor(drawn.reshape(extents))

    def view(self, x: Tensor, shape: Lengths, positions: Sequence[Position]) -> Tensor:
        return Tensor(self, x.data.view(_extents(shape), positions), shape)

    def merge(self, x: Tensor, axis: int) -> Tensor:
        shape = x.data.array.shape
        merged = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
        y = x.data.array.reshape(merged)
        return self.tensor(y, lambda g: x.data.add(g.reshape(shape)), copies=[x])

    def concat(self, axis: int, parts: Sequence[Tensor]) -> Tensor:
        def back(g: Array) -> None:
            ends = np.cumsum([int(part.shape[axis]) for part in parts])
            for part, piece in zip(parts, np.split(g, ends[:-1], axis), strict=True):
                part.data.add(piece)

        y = np.concatenate([part.data.array for part in parts], axis)
        return self.tensor(y, back, copies=parts)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        places = index.data.array
        y = np.take_along_axis(x.data.array, places[..., None], -1)[..., 0]
        return self.tensor(y, lambda g: x.data.add_at(places, g), copies=[x])

    def scatter_along(
        self, terms: Tensor, index: Tensor, axes: tuple[int, int], count: Dim, *, largest: bool
    ) -> Tensor:
        (first, end), x = axes, terms.data.array
        grid = np.indices(x.shape, sparse=True)
        places = (*grid[:first], index.data.array, *grid[end:])
        shape = (*x.shape[:first], int(count), *x.shape[end:])
        if largest:
            np.maximum.at(y := np.full(shape, -np.inf), places, x)
            wins = x == y[places]
            shares = wins / np.maximum(_added_at(places, wins, shape), 1)[places]
            return self.tensor(y, lambda g: terms.data.add(g[places] * shares))

        def total(change: Callable[[Array], Array]) -> Array:
            return _added_at(places, change(x), shape)

        y, most = total(np.asarray), int(total(np.ones_like).max(initial=1))
        return self.tensor(y, lambda g: terms.data.add(g[places]), _summed(y, most - 1, total))

    def take(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        places = tuple(index.data.array for index in indices)

        def back(g: Array) -> None:
            x.data.add(_added_at(places, g, x.data.array.shape))

        return self.tensor(x.data.array[places], back, copies=[x])

    def put(self, values: Tensor, indices: Sequence[Tensor], shape: Lengths) -> Tensor:
        places, terms = tuple(index.data.array for index in indices), values.data.array

        def total(change: Callable[[Array], Array]) -> Array:
            return _added_at(places, change(terms), _extents(shape))

        y, most = total(np.asarray), int(total(np.ones_like).max(initial=1))
        return self.tensor(y, lambda g: values.data.add(g[places]), _summed(y, most - 1, total))

    def overlap(self, g: Tensor, axis: int, stride: int, dilation: int, length: Dim) -> Tensor:
        terms = g.data.array
        count, width = terms.shape[axis : axis + 2]
        places = np.add.outer(stride * np.arange(count), dilation * np.arange(width))

        def total(change: Callable[[Array], Array]) -> Array:
            windows = np.moveaxis(change(terms), (axis, axis + 1), (0, 1))
            out = np.zeros((int(length), *windows.shape[2:]))
            for offset in range(width):
                out[places[:, offset]] += windows[:, offset]
            return np.moveaxis(out, 0, axis)

        y, most = total(np.asarray), max(math.ceil(width * math.gcd(stride, dilation) / stride), 1)
        return self.tensor(
            y, lambda h: g.data.add(h.take(places, axis)), _summed(y, most - 1, total)
        )

    def index(self, x: Tensor, bound: Dim) -> Tensor:
        return self.tensor(np.fmin(np.fmax(x.data.array, 0), int(bound) - 1).astype(np.int64))

    def cumsum(self, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor:
        def running(terms: Array, down: bool) -> Array:
            return np.flip(np.flip(terms, axis).cumsum(axis), axis) if down else terms.cumsum(axis)

        y, length = running(x.data.array, reverse), int(x.shape[axis])
        count = min(max(length - 1, 0), CUMSUM_BLOCK + length // CUMSUM_BLOCK)
        return self.tensor(
            y,
            lambda g: x.data.add(running(g, not reverse)),
            _summed(y, count, lambda change: running(change(x.data.array), reverse)),
        )

    def map(self, op: Scalar, operands: Sequence[Tensor]) -> Tensor:
        arrays = [x.data.array for x in operands]
        if op in COMPARISONS or (op is not Scalar.CAST and arrays[-1].dtype.kind == "i"):
            return self.tensor(compute(op, Format.I64, *arrays))
        if op is Scalar.CAST:
            y = np.asarray(arrays[0], np.float64)
            # Two disturbed runs must round in the same places, whatever their values are.
            is_exact = not self.disturb and np.array_equal(y, y.astype(np.float32))
            return self.tensor(y, operands[0].data.add, None if is_exact else _single(y))
        y = (
            np.asarray(_COMPOSED[op](*arrays))
            if op in _COMPOSED
            else compute(op, Format.F64, *arrays)
        )

        def back(g: Array) -> None:
            for x, slope in zip(operands, _SLOPES[op](y, *arrays), strict=True):
                if slope is not None:
                    x.data.add(g if isinstance(slope, float) and slope == 1 else scaled(g, slope))

        units = ELEMENTARY_ROUNDINGS if op in ELEMENTARY else COMPOSED if op in _COMPOSED else 1
        return self.tensor(y, back, None if op in _EXACT else _single(y, units))

    def rounded(self, x: Tensor, format: Format, *, saturate: bool = False) -> Tensor:
        """Between its jumps, as with `floor`, no error passes."""
        if format is Format.F64:
            return x
        return self.tensor(nearest(x.data.array, format, saturate=saturate), lambda g: None)

    def sum(self, x: Tensor, axes: Sequence[int], *, row: bool = False) -> Tensor:
        terms, over = x.data.array, tuple(axes)
        count = max(math.prod(terms.shape[axis] for axis in over) - 1, 0)
        if self.order.kind == "tree" and (row or terms.ndim - 1 in over):
            count = min(count, count // LANES + 4)
        y = terms.sum(over)
        return self.tensor(
            y,
            lambda g: x.data.add(np.broadcast_to(np.expand_dims(g, over), terms.shape)),
            _summed(y, count, lambda change: np.asarray(change(terms).sum(over))),
        )

    def maximum(self, x: Tensor, axis: int) -> Tensor:
        y = np.max(x.data.array, axis, initial=-np.inf)

        def back(g: Array) -> None:
            largest = x.data.array == np.expand_dims(y, axis)
            x.data.add(largest * np.expand_dims(g / np.maximum(largest.sum(axis), 1), axis))

        return self.tensor(y, back)

    def contract(
        self,
        factors: tuple[tuple[Tensor, Sequence[int]], tuple[Tensor, Sequence[int]]],
        kept: Lengths,
        summed: Lengths,
        *,
        dot: bool = False,
    ) -> Tensor:
        (a, first), (b, second) = factors
        out = range(len(kept))

        def total(change: Callable[[Array], Array]) -> Array:
            return _ein(change(a.data.array), first, change(b.data.array), second, out)

        def back(g: Array) -> None:
            for (x, own), (other, others) in (factors, factors[::-1]):
                shared = [k for k in own if k in out or k in others]
                alone = [axis for axis, k in enumerate(own) if k not in shared]
                part = np.expand_dims(_ein(g, out, other.data.array, others, shared), alone)
                x.data.add(np.broadcast_to(part, x.data.array.shape))

        y = total(np.asarray)
        return self.tensor(y, back, _summed(y, math.prod(_extents(summed)), total))

    def argmax(self, x: Tensor) -> Tensor:
        scores = np.where(np.isnan(x.data.array), -np.inf, x.data.array)
        return self.tensor(scores.shape[-1] - 1 - scores[..., ::-1].argmax(-1))

    def ranked(self, x: Tensor, count: Dim) -> Tensor:
        return self.tensor(np.argsort(x.data.array, kind="stable")[..., : int(count)])

    def pick(self, scores: Tensor, uniform: Tensor) -> Tensor:
        x = scores.data.array
        terms = np.exp(x - x.max(-1, keepdims=True))
        totals = np.cumsum(terms / terms.sum(-1, keepdims=True), -1)
        return self.tensor((totals[..., :-1] <= uniform.data.array[..., None]).sum(-1))

    @property
    def binary64(self) -> Doubles:
        return replace(self, disturb=None)

    @property
    def widest(self) -> Doubles:
        return self.binary64

    def require(self, mask: Tensor, message: str) -> None:
        pass


class DoublesEvaluator(Evaluator):
    def __init__(self, core: Core, tap: Tap | None = None, doubles: Doubles | None = None) -> None:
        super().__init__(core, tap)
        self._doubles = doubles or Doubles()

    @property
    def algebra(self) -> Doubles:
        return self._doubles

    def call(self, entry: Entry, args: Sequence[Any], dims: Mapping[str, int]) -> Any:
        """The arguments are as an executable takes them."""
        pairs = zip(entry.parameters, args, strict=True)
        values = [map_leaves(self.algebra.leaf, parameter.type, arg) for parameter, arg in pairs]
        return self.run(entry_frame(self.core, entry, dims), values)


def array_of(x: Tensor | Array) -> Array:
    """The elements of a tensor in this algebra or in the exact one."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    return np.asarray(x.data.array if isinstance(x.data, Window) else x.data)


def floats_of(x: Tensor | Array) -> Array:
    return convert(array_of(x), Format.F64)
