"""Linear systems, determinants and factorisations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.interop.importing import layout
from presk.interop.importing.graph import current
from presk.interop.importing.lining import line_up
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import (
    add,
    at_least,
    broadcast,
    cast,
    div,
    equal,
    formula,
    greater,
    less,
    logical_and,
    logical_not,
    mul,
    power,
    sub,
    where,
)
from presk.interop.importing.ops.functions import absolute, root, stop_grad
from presk.interop.importing.ops.lookup import gather
from presk.interop.importing.ops.matrices import diagonal, triangle
from presk.interop.importing.ops.reductions import anywhere, argmax, multiplied, summed
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import DType, Tensor, as_reals, literal, positions
from presk.types.polynomial import Size

# Elimination, with pivots or by reflections, is written out column by column.
MOST_COLUMNS = 16


def _turned(x: Tensor, turns: bool = True) -> Tensor:
    return shapes.transpose(x, -1, -2) if turns else x


def _rows(count: Size) -> Tensor:
    return shapes.unsqueeze(positions(count), 1)


def _identity(rows: Size, columns: Size) -> Tensor:
    return cast(equal(_rows(rows), positions(columns)), DType.FLOAT)


def _batched(x: Tensor, other: Tensor, own: int = 2, theirs: int = 2) -> Tensor:
    """With the leading dimensions of both, before its `own` last ones."""
    return broadcast(x, literal(0, [*other.shape[: other.rank - theirs], *[1] * own]))


def _on_matrices(text: str, *operands: Tensor) -> Tensor:
    """A builtin on the last two axes, whose result has the type of the last operand."""
    own = [_batched(_batched(as_reals(x), operands[0]), operands[-1]) for x in operands]
    if 0 in own[-1].shape:
        return own[-1]
    own = [layout.arranged(x) for x in own]
    labels = [[*range(x.rank - 2), ("row", k), ("col", k)] for k, x in enumerate(own)]
    own = line_up(own, labels).tensors
    node = current().emit(text, *(x.node for x in own), axes=own[-1].node.axes)
    return replace(own[-1], node=node, dtype=DType.FLOAT)


@aten("linalg_cholesky", "cholesky")
def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    """As PyTorch, it reads one triangle and shares the gradient between the two."""
    a = _turned(a, upper)
    lower = where(at_least(_rows(a.shape[-1]), positions(a.shape[-1])), a, _turned(a))
    lower = add(stop_grad(lower), sub(a, stop_grad(a)))
    return _turned(_on_matrices("cholesky({})", lower), upper)


@aten("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if unitriangular:
        a = where(_identity(*a.shape[-2:]), 1.0, a)
    text = "solve_triangular(upper = {}, {})" if upper == left else "solve_triangular({}, {})"
    return _turned(_on_matrices(text, _turned(a, not left), _turned(b, not left)), not left)


@aten("triangular_solve.default")
def _with_its_matrix(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = solve_triangular(_turned(a, transpose), b, upper != transpose, True, unitriangular)
    return x, _batched(a, b)


@aten("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = _turned(factor, upper)
    return solve_triangular(_turned(lower), solve_triangular(lower, b, False), True)


@aten("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(*factor.shape[-2:]), factor, upper)


def _swapped(x: Tensor, k: int, other: Tensor) -> Tensor:
    """With the row `k` and the `other` exchanged, which has one number for each matrix."""
    rows, other = _rows(x.shape[-2]), other.with_dims(other.rank, other.rank, (), ())
    order = where(equal(rows, k), other, where(equal(rows, other), k, rows))
    return gather(broadcast(x, order), -2, broadcast(order, x))


def _count(*lengths: Size) -> int:
    count = min(constant(n, "the size of its matrices") for n in lengths)
    if count > MOST_COLUMNS:
        reason = f"it eliminates {count} columns one by one, and the limit is {MOST_COLUMNS}"
        raise Refusal(reason, "solve a positive definite system by `cholesky`")
    return count


def _eliminated(a: Tensor, pivots: bool = True) -> tuple[Tensor, list[Tensor]]:
    """Both triangular factors in one matrix, and the row that each step exchanges with its own."""
    rows, columns, chosen = _rows(a.shape[-2]), positions(a.shape[-1]), []
    for k in range(_count(*a.shape[-2:])):
        sizes = absolute(shapes.sliced(shapes.select(a, -1, k), -1, k, None if pivots else k + 1))
        chosen.append(add(argmax(sizes, -1), k))
        a = _swapped(a, k, chosen[-1]) if chosen[-1].value != k else a
        column = shapes.sliced(a, -1, k, k + 1)
        pivot = shapes.sliced(column, -2, k, k + 1)
        shares = div(column, where(equal(pivot, 0), 1, pivot))
        rest = where(equal(columns, k), shares, sub(a, mul(shares, shapes.sliced(a, -2, k, k + 1))))
        a = where(greater(rows, k), where(less(columns, k), a, rest), a)
        a.node.hint = a.node.hint or "factors"
    return a, chosen


def _exchanged(x: Tensor, chosen: Sequence[Tensor], *, back: bool = False) -> Tensor:
    for k, other in [*enumerate(chosen)][:: -1 if back else 1]:
        x = _swapped(x, k, other)
    return x


def _solved(factors: Tensor, chosen: Sequence[Tensor], b: Tensor, turns: bool = False) -> Tensor:
    own = _turned(factors, turns)
    b = b if turns else _exchanged(b, chosen)
    b = solve_triangular(own, solve_triangular(own, b, False, True, not turns), True, True, turns)
    return _exchanged(b, chosen, back=True) if turns else b


@aten("linalg_solve")
def solve(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    if left and (b.rank == 1 or b.shape == a.shape[:-1]):
        return shapes.select(solve(a, shapes.unsqueeze(b, -1)), -1, 0)
    return _turned(_solved(*_eliminated(a), _turned(b, not left), not left), not left)


@aten("linalg_inv", "inverse")
def inverse(a: Tensor) -> Tensor:
    return _solved(*_eliminated(a), _identity(*a.shape[-2:]))


def _pivots(a: Tensor) -> tuple[Tensor, Tensor]:
    """The elements whose product is the determinant but for a sign, and that sign."""
    (factors, chosen), sign = _eliminated(a), literal(1.0)
    for k, other in enumerate(chosen):
        sign = mul(sign, where(equal(other, k), 1, -1))
    return diagonal(factors, 0, -2, -1), sign


@aten("linalg_det", "det")
def determinant(a: Tensor) -> Tensor:
    pivots, sign = _pivots(a)
    return mul(sign, multiplied(pivots, -1))


@aten("linalg_slogdet", "slogdet")
def signed_logarithm(a: Tensor) -> tuple[Tensor, Tensor]:
    pivots, sign = _pivots(a)
    signs = multiplied(formula("sign({})", pivots), -1)
    return mul(sign, signs), summed(formula("log(abs({}))", pivots), -1)


@aten("logdet")
def logarithm(a: Tensor) -> Tensor:
    sign, size = signed_logarithm(a)
    return where(less(sign, 0), float("nan"), size)


@aten("linalg_lu_factor")
def factored(a: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor]:
    factors, chosen = _eliminated(a, pivot)
    listed = shapes.stack(chosen, -1) if chosen else literal(0, [*a.shape[:-2], 0])
    return factors, add(listed, 1)


def _chosen(listed: Tensor) -> list[Tensor]:
    return [sub(shapes.select(listed, -1, k), 1) for k in range(_count(listed.shape[-1]))]


@aten("linalg_lu_solve")
def solve_factored(
    factors: Tensor, listed: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    x = _solved(factors, _chosen(listed), _turned(b, not left), left == adjoint)
    return _turned(x, not left)


@aten("lu_unpack")
def unpacked(
    factors: Tensor, listed: Tensor, data: bool = True, order: bool = True
) -> list[Tensor]:
    rows, count, nothing = factors.shape[-2], listed.shape[-1], literal(0.0, [0])
    lower = add(triangle(False, shapes.sliced(factors, -1, 0, count), -1), _identity(rows, count))
    upper = triangle(True, shapes.sliced(factors, -2, 0, count))
    exchanges = _exchanged(_batched(_identity(rows, rows), factors), _chosen(listed), back=True)
    return [exchanges if order else nothing, *([lower, upper] if data else [nothing] * 2)]


@aten("linalg_lu")
def triangles(a: Tensor, pivot: bool = True) -> list[Tensor]:
    return unpacked(*factored(a, pivot), order=pivot)


def _status(fails: Tensor) -> Tensor:
    """The number of the first step that fails, counted from 1, or 0."""
    if fails.shape[-1] == 0:
        return literal(0, fails.shape[:-1])
    return where(anywhere(fails, -1), add(argmax(fails, -1), 1), 0)


def _singular(a: Tensor, pivot: bool = True) -> Tensor:
    return _status(equal(diagonal(_eliminated(a, pivot)[0], 0, -2, -1), 0))


@aten("linalg_cholesky_ex")
def _cholesky_ex(a: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, ...]:
    factor = cholesky(a, upper)
    return factor, _status(logical_not(greater(diagonal(factor, 0, -2, -1), 0)))


@aten("linalg_inv_ex")
def _inverse_ex(a: Tensor, check_errors: bool = False) -> tuple[Tensor, ...]:
    return inverse(a), _singular(a)


@aten("linalg_solve_ex")
def _solve_ex(
    a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    return solve(a, b, left), _singular(a)


@aten("linalg_lu_factor_ex")
def _factored_ex(a: Tensor, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, ...]:
    return *factored(a, pivot), _singular(a, pivot)


@aten("geqrf.default")
def reflected(a: Tensor) -> tuple[Tensor, Tensor]:
    """As LAPACK: the triangle with Householder's vectors below it, and their scales."""
    rows, columns = _rows(a.shape[-2]), positions(a.shape[-1])
    scales = [literal(0.0, [*a.shape[:-2], 0])]
    for k in range(_count(*a.shape[-2:])):
        column = shapes.sliced(a, -1, k, k + 1)
        top, below = shapes.sliced(column, -2, k, k + 1), where(greater(rows, k), column, 0.0)
        rest = summed(power(below, 2), -2, True)
        length = mul(where(less(top, 0), 1, -1), root(add(power(top, 2), rest), 2))
        is_done = equal(rest, 0)
        scale = where(is_done, 0.0, sub(1, div(top, where(is_done, 1.0, length))))
        vector = div(below, where(is_done, 1.0, sub(top, length)))
        mirrored = _mirrored(a, vector, scale, k)
        is_vector = logical_and(equal(columns, k), greater(rows, k))
        a = where(less(columns, k), a, where(is_vector, vector, mirrored))
        scales.append(shapes.select(scale, -1, 0))
    return a, shapes.concat(scales, -1)


def _mirrored(x: Tensor, column: Tensor, scale: Tensor, k: int) -> Tensor:
    """By the vector that is 1 in the row `k`, and `column` below."""
    rows = _rows(x.shape[-2])
    vector = where(greater(rows, k), column, cast(equal(rows, k), DType.FLOAT))
    return sub(x, mul(mul(scale, vector), summed(mul(vector, x), -2, True)))


@aten("ormqr.default")
def rotated(
    a: Tensor, scales: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    x = _turned(x, not left)
    for k in range(_count(scales.shape[-1]))[:: 1 if left == transpose else -1]:
        scale = shapes.unsqueeze(shapes.sliced(scales, -1, k, k + 1), -1)
        x = _mirrored(x, shapes.sliced(a, -1, k, k + 1), scale, k)
    return _turned(x, not left)


@aten("linalg_householder_product.default")
def orthogonal(a: Tensor, scales: Tensor, columns: Size | None = None) -> Tensor:
    start = _identity(a.shape[-2], a.shape[-1] if columns is None else columns)
    return rotated(a, scales, _batched(start, a))


@aten("linalg_qr.default")
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    factors, scales = reflected(a)
    count = a.shape[-2] if mode == "complete" else scales.shape[-1]
    upper = triangle(True, shapes.sliced(factors, -2, 0, count))
    return literal(0.0, [0]) if mode == "r" else orthogonal(factors, scales, count), upper
