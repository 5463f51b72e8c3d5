"""Cholesky's factor, and solving with a triangular matrix. Leading axes hold many matrices.

Both eliminate one column after another, each by one pass over what is left. Their derivatives are
further solutions, so nothing is kept of the steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from presk.core.algebra import Algebra, Position, Scalar, Tensor, along
from presk.core.error import Bound, Rounding
from presk.core.ops.base import Cotangents, Primitive, Tangents, Use, added
from presk.core.ops.choice import Where
from presk.core.ops.contraction import PREFIX, Ein
from presk.core.ops.source import CausalMask
from presk.core.ops.views import Transpose
from presk.core.value import Value
from presk.types import Axis, Dim, TensorType, Type

_SWAP = Transpose(-2, -1)


def _at(m: Algebra, x: Tensor, axis: int, position: Dim) -> Tensor:
    """`x` at one position of an axis, which counts from the end."""
    axis += len(x.shape)
    positions = [along(k) for k in range(len(x.shape) - 1)]
    positions.insert(axis, Position(start=position))
    return m.view(x, (*x.shape[:axis], *x.shape[axis + 1 :]), positions)


def _over(m: Algebra, line: Tensor, pivot: Tensor) -> Tensor:
    return line / m.repeat(pivot, line.shape, len(pivot.shape))


def _eliminated(m: Algebra, rest: Tensor, column: Tensor, row: Tensor) -> Tensor:
    """The rows that are done change too, and are never read again."""
    last = len(rest.shape) - 1
    return rest - m.repeat(column, rest.shape, last) * m.repeat(row, rest.shape, last - 1)


def _product(spelled: str, a: Value, b: Value) -> Value:
    """Of two matrices or vectors under any leading axes, as in `ik kj ij`."""
    *inputs, output = ((PREFIX, *names) for names in spelled.split())
    return a.then(Ein(tuple(inputs), output, sides=None), b)


def _triangle(x: Value, *, upper: bool, outside: Value | int = 0) -> Value:
    """The diagonal and one side of it."""
    mask = x.emitter.apply(CausalMask(Axis(x.tensor.lengths[-1], "i")))
    return (mask.then(_SWAP) if upper else mask).then(Where(), x, outside)


@dataclass(frozen=True)
class Conditioned(Primitive):
    """A primitive whose error grows with a condition number, which no envelope of sizes tells."""

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return 0.0 if 0 in at.shape else math.inf


@dataclass(frozen=True)
class SolveTriangular(Conditioned):
    """The x of t·x = b. It reads one triangle of t, and b is a matrix or a `vector`."""

    upper: bool = False
    vector: bool = False

    name = "solve_triangular"
    rowwise = True

    @property
    def detail(self) -> str:
        return "upper" * self.upper

    def infer(self, t: TensorType, b: TensorType) -> Type:
        return b

    def value(self, m: Algebra, at: Use, t: Tensor, b: Tensor) -> Tensor:
        if t.shape[-1] == 0:
            return b
        rows = len(t.shape) - 2

        def step(j: Dim, rest: Tensor) -> tuple[Tensor, Tensor]:
            column = _at(m, t, -1, j)
            row = _over(m, _at(m, rest, -2, j), _at(m, column, -1, j))
            return _eliminated(m, rest, column, row), row

        sides = m.repeat(b, (*b.shape, Dim(1)), rows + 1) if self.vector else b
        x = m.moved(m.recur(t.shape[-1], sides, step, reverse=self.upper), 0, rows)
        return _at(m, x, -1, Dim(0)) if self.vector else x

    def vjp(self, dy: Value, y: Value, t: Value, b: Value) -> Cotangents:
        db = t.then(_SWAP).then(replace(self, upper=not self.upper), dy)
        outer = _product("i j ij" if self.vector else "ik jk ij", db, y)
        return _triangle(-outer, upper=self.upper), db

    def jvp(self, dxs: Tangents, y: Value, t: Value, b: Value) -> Value | None:
        (dt, db), spelled = dxs, "ij j i" if self.vector else "ij jk ik"
        moved = added([db, dt and -_product(spelled, _triangle(dt, upper=self.upper), y)])
        return moved and t.then(self, moved)


def _symmetric(x: Value) -> Value:
    return (x + x.then(_SWAP)) / 2


def _lower_half(x: Value) -> Value:
    """The triangular matrix that gives a symmetric `x` when its transpose is added."""
    return _triangle(_triangle(x / 2, upper=True, outside=x), upper=False)


def _from_both_sides(t: Value, x: Value, *, upper: bool) -> Value:
    """t⁻¹·xᵀ·t⁻ᵀ."""
    solve = SolveTriangular(upper)
    return t.then(solve, t.then(solve, x).then(_SWAP))


class Cholesky(Conditioned):
    """The lower triangular l with a positive diagonal and l·lᵀ = (a + aᵀ)/2."""

    name = "cholesky"
    rowwise = True

    def infer(self, a: TensorType) -> Type:
        return a

    def value(self, m: Algebra, at: Use, a: Tensor) -> Tensor:
        size, last = a.shape[-1], len(a.shape) - 1
        if size == 0:
            return a

        def step(j: Dim, rest: Tensor) -> tuple[Tensor, Tensor]:
            # The matrix stays symmetric, and its rows are contiguous.
            line = _at(m, rest, -2, j)
            pivot = _at(m, line, -1, j)
            m.require(pivot > 0, "the matrix of `cholesky` is not positive definite")
            column = _over(m, line, m.apply(Scalar.SQRT, pivot))
            return _eliminated(m, rest, column, column), column

        columns = m.recur(size, a / 2 + m.moved(a, last, last - 1) / 2, step)
        i, j = (m.broadcast(m.positions(size), a.shape, [axis]) for axis in (last - 1, last))
        return m.select(j <= i, m.moved(columns, 0, last), 0)

    def vjp(self, dy: Value, y: Value, a: Value) -> Cotangents:
        inner = _lower_half(_product("ki kj ij", y, dy))
        return [_symmetric(_from_both_sides(y.then(_SWAP), inner, upper=True))]

    def jvp(self, dxs: Tangents, y: Value, a: Value) -> Value | None:
        whitened = dxs[0] and _from_both_sides(y, _symmetric(dxs[0]), upper=False)
        return whitened and _product("ik kj ij", y, _lower_half(whitened))
