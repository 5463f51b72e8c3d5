"""The operations on indices, and those that read, add and sort by them."""

from __future__ import annotations

from dataclasses import replace

from presk.core import ops
from presk.interop.export.pytorch.code import Code, binary, call, method
from presk.interop.export.pytorch.site import Site

_SIGNS = {"add": "+", "sub": "-", "mul": "*"}


def arithmetic(at: Site, primitive: ops.IndexArithmetic, *operands: Code) -> Code:
    i, j = at.broadcast(primitive, *operands)
    result = binary(i, _SIGNS[primitive.operator], j)
    return method(result, "clamp", min=0) if primitive.operator == "sub" else result


def gather(at: Site, primitive: ops.Gather, x: Code, index: Code) -> Code:
    picks = primitive.rank - len(primitive.others)
    count = {} if picks == 1 else {"count": picks}
    copy = call("ops.gather", x, at.aligned(1, index, primitive.align), dim=primitive.axis, **count)
    is_closed = at.type(0).prefix is None and at.type(1).prefix is None
    are_matrices = len(primitive.others) > 1 and 0 < picks == len(primitive.align)
    return replace(copy, chosen=(x, index, primitive.axis)) if is_closed and are_matrices else copy


def scatter(at: Site, primitive: ops.Scattering, values: Code, index: Code) -> Code:
    index = replace(at, result=at.type(0)).aligned(1, index, primitive.align)
    length = at.dim(primitive.onto.length)
    return call(f"ops.{primitive.name}", values, index, dim=primitive.axis, length=length)


def ordered(at: Site, primitive: ops.Ordering, x: Code) -> Code:
    top = {"top": at.dim(primitive.top.length)} if primitive.top else {}
    return call(f"ops.{primitive.name}", x, dim=primitive.axis, **top)
