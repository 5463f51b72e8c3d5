"""How much work a binding is, in terms that every cost model shares."""

from __future__ import annotations

import math
from enum import Enum, auto

from presk.core import ops
from presk.core.ir import Op
from presk.types import TensorType, Type, leaves


class Work(Enum):
    NONE = auto()
    ARITHMETIC = auto()
    TRANSCENDENTAL = auto()
    CONTRACTION = auto()


def work_of(op: Op) -> Work:
    """The heaviest kind of operation in a binding. A callee's work is its own."""
    if not isinstance(op, ops.Primitive) or op.role in (ops.Role.CARRIED, ops.Role.HOST):
        return Work.NONE
    match op:
        case ops.Zeros() | ops.Pi() | ops.Real(of_index=False):
            return Work.NONE
        case ops.Dot() | ops.DotVjpLeft() | ops.DotVjpRight() | ops.Ein(inputs=[_, _, *_]):
            return Work.CONTRACTION
    return Work.TRANSCENDENTAL if op.transcendental else Work.ARITHMETIC


def elements(ty: Type) -> int:
    """In all the tensors of a type whose lengths are numbers."""
    return sum(math.prod(x.type.extents) for x in leaves(ty) if isinstance(x.type, TensorType))


def multiply_adds(op: ops.Primitive, use: ops.Use) -> int:
    """Of a contraction whose lengths are numbers."""
    if isinstance(op, ops.Ein):
        return math.prod(op.extents(use).values())
    # The two operands and the result are I·K, K·J and I·J in some order.
    return math.isqrt(math.prod(map(elements, (*use.operands, use.result))))
