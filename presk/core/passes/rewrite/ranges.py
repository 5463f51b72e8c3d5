"""What the program alone says about a class's size, so that a rule cannot leave a type's range."""

from __future__ import annotations

import math

from presk.core import ops
from presk.core.ir import Constant, Number
from presk.core.passes.rewrite.egraph import EGraph

# A factor that is moved may push a subnormal down by this much, which costs it 8 bits at most.
MOST_SCALING = 256
# Adding this to the largest finite number of any type leaves it finite.
_SMALL = 2**64
_BOUNDED = (ops.Tanh, ops.Sigmoid, ops.Erf, ops.Sin, ops.Cos, ops.Softmax)
_NEVER_NEGATIVE = (ops.Exp, ops.Abs, ops.Relu, ops.Sigmoid, ops.Softmax)


def literal(graph: EGraph, number: int) -> Number | None:
    """The value of a real literal or constant, if it is small."""
    for real in graph.members(number, ops.Real):
        for constant in graph.members(real.args[0], Constant):
            assert isinstance(constant.op, Constant)
            if -_SMALL <= constant.op.value <= _SMALL:
                return constant.op.value
    return None


def scales_by(graph: EGraph, number: int, least: float, most: float) -> bool:
    """Whether the class is a literal, or the root of one, of a size between these."""
    roots = (literal(graph, root.args[0]) for root in graph.members(number, ops.Sqrt))
    values = [literal(graph, number), *(math.sqrt(x) for x in roots if x and x > 0)]
    return any(x is not None and least <= math.fabs(x) <= most for x in values)


def is_small(graph: EGraph, number: int) -> bool:
    is_bounded = any(graph.members(number, kind) for kind in _BOUNDED)
    return is_bounded or literal(graph, number) is not None


def is_never_negative(graph: EGraph, number: int) -> bool:
    return any(graph.members(number, kind) for kind in _NEVER_NEGATIVE)
