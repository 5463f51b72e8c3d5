"""Reductions, orders and sums of products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.ops import matrices, products, reductions, shapes
from presk.interop.importing.ops.arithmetic import div, equal, formula, mul, power, sub, where
from presk.interop.importing.ops.functions import absolute
from presk.interop.importing.ops.reductions import Dims, summed
from presk.interop.importing.ops.running import cumprod
from presk.interop.importing.tensor import DType, Tensor, positions


def norm(p: float, x: Tensor, dims: Dims, keepdim: bool = False) -> Tensor:
    return power(summed(power(x if p == 2 else absolute(x), p), dims, keepdim), 1 / p)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Sum": summed,
    "Mean": reductions.mean,
    "Max": reductions.largest,
    "Min": reductions.smallest,
    "Prod": reductions.multiplied,
    "LogSumExp": reductions.logsumexp,
    "L1": partial(norm, 1),
    "L2": partial(norm, 2),
    "SumSquare": lambda x, *rest: summed(power(x, 2), *rest),
    "LogSum": lambda x, *rest: formula("log({})", summed(x, *rest)),
}


def _reduce(
    name: str, x: Tensor, axes: Dims = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Tensor:
    if axes in (None, []) and noop_with_empty_axes:
        return _REDUCTIONS[name](shapes.unsqueeze(x, 0), 0, False)
    if x.dtype is DType.BOOL:
        by = reductions.anywhere if name == "Max" else reductions.everywhere
        return by(x, axes or None, bool(keepdims))
    return _REDUCTIONS[name](x, axes, bool(keepdims))


for _name in _REDUCTIONS:
    onnx(f"Reduce{_name}", fixed="axes")(partial(_reduce, _name))


def _place(
    find: Callable[..., Tensor], x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    if not select_last_index:
        return find(x, axis, bool(keepdims))
    return sub(x.shape[axis] - 1, find(shapes.flip(x, [axis]), axis, bool(keepdims)))


onnx("ArgMax")(partial(_place, reductions.argmax))
onnx("ArgMin")(partial(_place, reductions.argmin))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    best = shapes.unsqueeze(reductions.argmax(x, axis), -1)
    return shapes.moved(equal(best, positions(x.shape[axis])), -1, axis)


def _shares(function: Callable[..., Tensor], x: Tensor, *, axis: int, version: int) -> Tensor:
    """Before opset 13, they are of all the dimensions from `axis` on."""
    if version >= 13 or (d := x.dim(axis)) == x.rank - 1:
        return function(x, axis)
    return shapes.reshape(function(shapes.flatten(x, d, x.rank), -1), x.shape)


onnx("Softmax")(partial(_shares, reductions.softmax))
onnx("LogSoftmax")(partial(_shares, reductions.log_softmax))
onnx("Hardmax")(partial(_shares, _hardmax))


@onnx("LpNormalization")
def normalised(x: Tensor, *, axis: int, p: int) -> Tensor:
    length = norm(p, x, axis, True)
    return where(equal(length, 0), 0, div(x, length))


def _running(
    function: Callable[..., Tensor],
    start: int,
    x: Tensor,
    axis: Any,
    *,
    exclusive: int,
    reverse: int,
) -> Tensor:
    d = x.dim(axis[0] if isinstance(axis, list) else axis)
    x = shapes.flip(x, [d] if reverse else [])
    y = function(shapes.pad(x, d, 1, -1, start) if exclusive else x, d)
    return shapes.flip(y, [d] if reverse else [])


onnx("CumSum", fixed="axis")(partial(_running, reductions.cumsum, 0))
onnx("CumProd", fixed="axis")(partial(_running, cumprod, 1))


@onnx("TopK", fixed="k")
def top_k(x: Tensor, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return reductions.top_k(x, k[0] if isinstance(k, list) else k, axis, bool(largest))


onnx("MatMul")(products.matmul)


@onnx("MatMulInteger")
def whole_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = shapes.unsqueeze(a_zero, 1) if a_zero and a_zero.rank == 1 else a_zero
    return products.matmul(sub(a, a_zero or 0), sub(b, b_zero or 0))


@onnx("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Any:
    if (a.rank, b.rank) != (2, 2):
        return NotImplemented
    a, b = shapes.transpose(a, 0, int(bool(transA))), shapes.transpose(b, 0, int(bool(transB)))
    return mul(alpha, products.matmul(a, b)) if c is None else products.addmm(c, a, b, beta, alpha)


def _labels(term: str, rank: int) -> list[Hashable]:
    """The dimensions of an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


@onnx("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    terms, arrow, output = equation.replace(" ", "").partition("->")
    pairs = zip(operands, terms.split(","), strict=True)
    (x, labels), *rest = own = [_distinct(x, _labels(term, x.rank)) for x, term in pairs]
    if not arrow:
        counts = Counter(filter(str.isalpha, terms))
        output = "..." + "".join(sorted(name for name, count in counts.items() if count == 1))
    open_ones = {label for _, each in own for label in each if isinstance(label, int)}
    result = _labels(output, len(open_ones) + len(output.replace("...", "")))
    while rest:
        (y, theirs), *rest = rest
        needed = {*result, *(label for _, each in rest for label in each)}
        kept = [x for x in dict.fromkeys([*result, *labels, *theirs]) if x in needed]
        kept = [label for label in kept if label in labels or label in theirs]
        x, labels = products.contract(x, labels, y, theirs, kept), kept
    if gone := [d for d, label in enumerate(labels) if label not in result]:
        x, labels = summed(x, gone), [label for label in labels if label in result]
    return shapes.permute(x, [labels.index(label) for label in result])


def _distinct(x: Tensor, labels: Sequence[Hashable]) -> tuple[Tensor, list[Hashable]]:
    """The diagonal, for each label that is there twice."""
    for label in labels:
        if len(dims := [d for d, own in enumerate(labels) if own == label][:2]) == 2:
            others = [own for d, own in enumerate(labels) if d not in dims]
            return _distinct(matrices.diagonal(x, 0, *dims), [*others, label])
    return x, list(labels)
