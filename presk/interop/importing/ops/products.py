"""Sums of products."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from presk.interop.importing import layout
from presk.interop.importing.graph import current
from presk.interop.importing.lining import Labels, line_up
from presk.interop.importing.names import unused
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import Operand, add, mul
from presk.interop.importing.ops.reductions import axes_text, summed
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import is_linear
from presk.interop.importing.tensor import Tensor, as_reals, literal, solid
from presk.types.polynomial import product


def contract(
    a: Tensor,
    left: Labels,
    b: Tensor,
    right: Labels,
    result: Labels,
    names: Mapping[Any, str] | None = None,
) -> Tensor:
    """As `einsum` of two operands, neither of which has a label twice."""
    dtype = max(a.dtype, b.dtype)
    lined = line_up([solid(as_reals(a)), solid(as_reals(b))], [left, right], names=names)
    terms = [axis for label, own in lined.factors.items() if label not in result for axis in own]
    if any(axis.length == 0 for axis in terms):
        return lined.result(literal(0).node, result, dtype)
    nodes, emit = [x.node for x in lined.tensors], current().emit
    for k in range(2):
        # `ein` might take such an axis for a numbered copy of another.
        if lone := [
            x for x in terms if x in nodes[k].axes and x not in lined.tensors[1 - k].node.axes
        ]:
            axes = [axis for axis in nodes[k].axes if axis not in lone]
            nodes[k] = emit(
                "sum(axis {}, {})", axes_text([x.name for x in lone]), nodes[k], axes=axes
            )
    axes = lined.axes(result)
    if all(node.axes for node in nodes):
        node = emit("ein[{}]({} * {})", ", ".join(x.name for x in axes), *nodes, axes=axes)
    else:
        node = emit("{} * {}", *nodes, axes=nodes[0].axes or nodes[1].axes)
    copies = product(axis.length for axis in terms if not axis.name)
    return mul(copies, lined.result(node, result, dtype))


@aten("matmul", "mm.default", "bmm.default", "dot", "mv")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return summed(mul(a, b), -1)
    is_matrix = b.node.is_stored and b.dims in (((0,), (1,)), ((1,), (0,)))
    if is_matrix and is_linear(a.shape[-1]):
        return _with_matrix(a, b)
    if a.rank == 1:
        return shapes.select(matmul(shapes.unsqueeze(a, 0), b), -2, 0)
    left, right = [*range(2 - a.rank, 0), "i", "k"], [*range(2 - b.rank, 0), "k", "j"]
    batch = range(2 - max(a.rank, b.rank), 0)
    return contract(
        a, left, b, right, [*batch, "i", "j"], {"j": "feature"} if b.node.leaf else None
    )


def _with_matrix(x: Tensor, w: Tensor) -> Tensor:
    """`·` needs no names to agree, so that one text serves every input."""
    x = layout.last(as_reals(x), x.rank - 1)
    *kept, inner = x.node.axes
    rows, columns = w.order
    wish = "feature" if w.node.free or not w.node.leaf else w.node.names[columns]
    names = {columns: unused(wish, [axis.name for axis in kept])}
    w = layout.renamed(w, names | ({rows: "inp"} if w.node.free else {}))
    text = "{} · transpose({})" if rows else "{} · {}"
    axes = [*kept, w.node.axes[columns]]
    node = current().emit(text, x.node, w.node, axes=axes, pins=[inner.name])
    return Tensor(node, x.dims, max(x.dtype, w.dtype))


@aten("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = matmul(x, shapes.transpose(weight, 0, -1))
    return y if bias is None else add(y, bias)


@aten("addmm.default", "baddbmm.default", "addmv")
def addmm(c: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    y = mul(alpha, matmul(a, b))
    return y if beta == 0 else add(y, c, beta)


@aten("addbmm.default")
def addbmm(c: Tensor, a: Tensor, b: Tensor, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    y = mul(alpha, contract(a, "bik", b, "bkj", "ij"))
    return y if beta == 0 else add(y, c, beta)


@aten("bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    batch = range(a.rank - 1)
    half = contract(a, [*batch, "i"], weight, "oij", [*batch, "o", "j"])
    y = contract(half, [*batch, "o", "j"], b, [*batch, "j"], [*batch, "o"])
    return y if bias is None else add(y, bias)
