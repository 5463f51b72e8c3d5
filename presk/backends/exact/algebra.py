"""The tensor algebra on arrays of `mpfr`. Indices and masks are int64, and keys uint64."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import gmpy2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from presk.backends.exact.arrays import Array, compact, each, real, reals
from presk.backends.exact.effort import Meter
from presk.backends.exact.product import product
from presk.backends.exact.special import check_angles, erf, nearest
from presk.core.algebra import Algebra, Distribution, Lengths, Position, Scalar, Tensor
from presk.core.work import Work
from presk.data import keys
from presk.data.nearest import Rounding
from presk.diag import Code, PreskError
from presk.types import Dim
from presk.types.formats import Format

_MASKS: dict[Scalar, Callable[..., Any]] = {
    Scalar.LT: operator.lt,
    Scalar.LE: operator.le,
    Scalar.EQ: operator.eq,
    Scalar.AND: operator.and_,
    Scalar.OR: operator.or_,
    Scalar.NOT: operator.not_,
}
_ARITHMETIC = (Scalar.ADD, Scalar.SUB, Scalar.MUL, Scalar.DIV, Scalar.NEG, Scalar.ABS, Scalar.FLOOR)


def _extents(shape: Lengths) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _larger(a: Any, b: Any) -> Any:
    return b if b > a or b != b else a


class Exact(Algebra):
    """Each operation rounds once, in an MPFR context. Numbers enter without rounding."""

    def __init__(self, context: Any, meter: Meter) -> None:
        self.context = context
        self.meter = meter

    def tensor(self, data: Any) -> Tensor:
        array = np.asarray(data)
        return Tensor(self, array, tuple(map(Dim, array.shape)))

    def reals(self, values: Any) -> Tensor:
        return self.tensor(reals(values, self.context.precision))

    def key(self, key: bytes) -> Tensor:
        return self.tensor(np.frombuffer(key, np.uint64))

    def number(self, value: Any) -> Tensor:
        return self.cast(self.tensor(real(value, self.context.precision)))

    def zero(self) -> Tensor:
        return self.number(0)

    def irrational(self, name: Literal["pi", "sqrt2", "sqrt2pi"]) -> Tensor:
        if name == "pi":
            return self.tensor(self.context.const_pi())
        square = self.number(2) if name == "sqrt2" else self.irrational("pi") * 2
        return self.apply(Scalar.SQRT, square)

    def count(self, lengths: Lengths) -> Tensor:
        return self.number(math.prod(_extents(lengths)))

    def positions(self, length: Dim) -> Tensor:
        return self.tensor(np.arange(int(length), dtype=np.int64))

    def split_key(self, key: Tensor, index: int) -> Tensor:
        return self.key(keys.split(key.data.tobytes(), index))

    def draw(self, kind: Distribution, key: Tensor, shape: Lengths) -> Tensor:
        source, extents = keys.DISTRIBUTIONS[kind], _extents(shape)
        return self.reals(source(key.data.tobytes(), math.prod(extents)).reshape(extents))

    def view(self, x: Tensor, shape: Lengths, positions: Sequence[Position]) -> Tensor:
        extents = _extents(shape)
        if 0 in extents:
            return self.tensor(np.empty(extents, x.data.dtype))
        strides = [0] * len(shape)
        for position, stride, length in zip(positions, x.data.strides, x.data.shape, strict=True):
            steps = {axis: int(step) for axis, step in position.steps.items()}
            last = int(position.start) + sum(n * (extents[axis] - 1) for axis, n in steps.items())
            ends = int(position.start), last
            assert min(ends) >= 0 and max(ends) < length, "a view reads outside its tensor"
            for axis, step in steps.items():
                strides[axis] += step * stride
        corner = x.data[*(slice(int(position.start), None) for position in positions), ...]
        return self.tensor(as_strided(corner, extents, strides, writeable=False))

    def merge(self, x: Tensor, axis: int) -> Tensor:
        shape = x.data.shape
        merged = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
        return self.tensor(x.data.reshape(merged))

    def concat(self, axis: int, parts: Sequence[Tensor]) -> Tensor:
        return self.tensor(np.concatenate([part.data for part in parts], axis))

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return self.tensor(np.take_along_axis(x.data, index.data[..., None], -1)[..., 0])

    def scatter_along(
        self, terms: Tensor, index: Tensor, axes: tuple[int, int], count: Dim, *, largest: bool
    ) -> Tensor:
        (first, end), shape = axes, terms.data.shape
        start, step = (-math.inf, _larger) if largest else (0, self.context.add)
        out = np.full((*shape[:first], int(count), *shape[end:]), self.number(start).data, object)
        tick = self.meter.ticker(Work.ARITHMETIC)
        for place, term in np.ndenumerate(terms.data):
            target = (*place[:first], index.data[place], *place[end:])
            out[target] = step(out[target], term)
            tick(1)
        return self.tensor(out) + 0 if largest else self.tensor(out)

    def take(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        return self.tensor(x.data[*(index.data for index in indices), ...])

    def put(self, values: Tensor, indices: Sequence[Tensor], shape: Lengths) -> Tensor:
        out = self._zeros(_extents(shape))
        places = zip(*(index.data.flat for index in indices), strict=True)
        for place, value in zip(places, values.data.flat, strict=True):
            out[place] = self.context.add(out[place], value)
        return self.tensor(out)

    def overlap(self, g: Tensor, axis: int, stride: int, dilation: int, length: Dim) -> Tensor:
        windows = np.moveaxis(g.data, (axis, axis + 1), (0, 1))
        out = self._zeros((int(length), *windows.shape[2:]))
        for number, window in enumerate(windows):
            covered = out[number * stride :: dilation][: len(window)]
            covered[...] = self._each(self.context.add, [covered, window])
        return self.tensor(np.moveaxis(out, 0, axis))

    def index(self, x: Tensor, bound: Dim) -> Tensor:
        last = int(bound) - 1

        def position(value: Any) -> int:
            return last if value >= last else math.floor(value) if value > 0 else 0

        return self.tensor(each(position, [x.data], dtype=np.int64))

    def cumsum(self, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor:
        terms = np.moveaxis(x.data, axis, 0)
        out, total = np.empty(terms.shape, object), self._zeros(terms.shape[1:])
        for k in range(len(terms))[:: -1 if reverse else 1]:
            out[k, ...] = total = self._each(self.context.add, [total, terms[k, ...]])
        return self.tensor(np.moveaxis(out, 0, axis))

    def map(self, op: Scalar, operands: Sequence[Tensor]) -> Tensor:
        arrays = [x.data for x in operands]
        if op is Scalar.CAST:
            return self.reals(arrays[0])
        if op is Scalar.SELECT:
            return self.tensor(np.broadcast_to(np.where(*compact(*arrays)), arrays[0].shape))
        if op in _MASKS:
            return self.tensor(each(_MASKS[op], arrays, dtype=np.int64))
        if arrays[0].dtype == np.int64:
            return self.tensor(getattr(operator, op.value)(*arrays))
        if op in (Scalar.SIN, Scalar.COS):
            check_angles(arrays[0])
        others = {
            Scalar.NEG: self.context.minus,
            Scalar.ERF: partial(erf, self.context),
            Scalar.FLOOR: self.context.rint_floor,
            Scalar.ROUND: self.context.rint,
            Scalar.POW: lambda x, p, k: self.context.pow(x, self.context.sub(p, k) if k else p),
        }
        function = others.get(op) or getattr(self.context, op.value)
        work = Work.ARITHMETIC if op in _ARITHMETIC else Work.TRANSCENDENTAL
        return self.tensor(self._each(function, arrays, work))

    def rounded(self, x: Tensor, format: Format, *, saturate: bool = False) -> Tensor:
        to = Rounding(format, saturate)
        return self.tensor(self._each(partial(nearest, self.context, to), [x.data]))

    def sum(self, x: Tensor, axes: Sequence[int], *, row: bool = False) -> Tensor:
        return self._reduce(self.context.add, 0, x, axes)

    def maximum(self, x: Tensor, axis: int) -> Tensor:
        return self._reduce(_larger, -math.inf, x, [axis])

    def contract(
        self,
        factors: tuple[tuple[Tensor, Sequence[int]], tuple[Tensor, Sequence[int]]],
        kept: Lengths,
        summed: Lengths,
        *,
        dot: bool = False,
    ) -> Tensor:
        extents = _extents(kept + summed)
        (_, first), (_, second) = factors
        batch = [k for k in range(len(kept)) if k in first and k in second]
        rows = [k for k in range(len(kept)) if k not in second]
        columns = [k for k in range(len(kept)) if k not in first]
        depth = list(range(len(kept), len(extents)))

        def matrices(x: Tensor, own: Sequence[int], *groups: list[int]) -> Array:
            order = [k for group in groups for k in group]
            shape = tuple(Dim(extents[k]) for k in order)
            arranged: Array = self.broadcast(x, shape, [order.index(k) for k in own]).data
            return arranged.reshape([math.prod(extents[k] for k in group) for group in groups])

        left = matrices(*factors[0], batch, rows, depth)
        right = matrices(*factors[1], batch, depth, columns)
        out = np.empty((*left.shape[:2], right.shape[2]), object)
        tick = self.meter.ticker_to_end(math.prod(extents))
        for k in range(len(out)):
            out[k] = product(left[k], right[k], self.context, tick)
        order = batch + rows + columns
        return self.broadcast(self.tensor(out.reshape([extents[k] for k in order])), kept, order)

    def argmax(self, x: Tensor) -> Tensor:
        last = len(x.shape) - 1
        x = self.select(self.apply(Scalar.EQ, x, x), x, -math.inf)  # A NaN never beats a number.
        largest = self.apply(Scalar.EQ, x, self.repeat(self.maximum(x, last), x.shape, last))
        return self.tensor((largest.data * np.arange(int(x.shape[last]))).max(-1))

    def ranked(self, x: Tensor, count: Dim) -> Tensor:
        return self.tensor(np.argsort(x.data, kind="stable")[..., : int(count)])

    def pick(self, scores: Tensor, uniform: Tensor) -> Tensor:
        shape, last = scores.shape, len(scores.shape) - 1
        terms = self.apply(
            Scalar.EXP, scores - self.repeat(self.maximum(scores, last), shape, last)
        )
        shares = terms / self.repeat(self.sum(terms, [last]), shape, last)
        chosen = np.full(uniform.data.shape, int(shape[last]) - 1, np.int64)
        for place, draw in np.ndenumerate(uniform.data):
            total = gmpy2.zero()
            for index, share in enumerate(shares.data[place]):
                if draw < (total := self.context.add(total, share)):
                    chosen[place] = index
                    break
        return self.tensor(chosen)

    @cached_property
    def binary64(self) -> Algebra:
        return _Binary64(gmpy2.ieee(64), self.meter)

    @property
    def widest(self) -> Algebra:
        return self

    def require(self, mask: Tensor, message: str) -> None:
        if not mask.data.all():
            raise PreskError(Code.E7001, message)

    def _zeros(self, extents: tuple[int, ...]) -> Array:
        return np.full(extents, self.zero().data, object)

    def _each(
        self, function: Callable[..., Any], arrays: Sequence[Array], work: Work = Work.ARITHMETIC
    ) -> Array:
        return each(function, arrays, self.meter.ticker(work))

    def _reduce(
        self, step: Callable[[Any, Any], Any], start: float, x: Tensor, axes: Sequence[int]
    ) -> Tensor:
        """`step` over the elements along these axes, in row-major order."""
        moved = np.moveaxis(x.data, list(axes), range(-len(axes), 0))
        out = np.empty(moved.shape[: moved.ndim - len(axes)], object)
        first, tick = self.number(start).data.item(), self.meter.ticker(Work.ARITHMETIC)
        for place in np.ndindex(out.shape):
            total, terms = first, moved[*place, ...]
            for term in terms.flat:
                total = step(total, term)
            out[place] = total
            tick(terms.size)
        return self.tensor(out)


class _Binary64(Exact):
    def reals(self, values: Any) -> Tensor:
        return self.tensor(self._each(self.context.plus, [super().reals(values).data]))
