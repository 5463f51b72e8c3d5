"""A cost summed over every operation that a call runs, without running or unrolling it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from presk.core.evaluate import Frame
from presk.core.ir import Call, Closure, Core, Fold, Let, functions_of
from presk.core.ops import Primitive
from presk.types import Binding

Cost = TypeVar("Cost", int, float)


def total(
    core: Core, start: Frame, cost: Callable[[Frame, Let, Primitive], Cost], per_step: Cost
) -> Cost:
    """Each step of a fold adds `per_step`. A function is visited once for each of its bindings."""
    known: dict[tuple[str, Binding], Cost] = {}

    def of_call(frame: Frame) -> Cost:
        key = frame.function.name, frame.binding
        if key not in known:
            known[key] = sum(of_binding(frame, let) for let in frame.function.body)
        return known[key]

    def of_binding(frame: Frame, let: Let) -> Cost:
        match op := let.op:
            case Primitive():
                return cost(frame, let, op)
            case Call(callee):
                return of_call(frame.enter(core[callee], let))
            case Fold() if count := int(op.times(frame.binding)):
                inner = (frame.enter(core[each], let) for each in functions_of(op))
                return count * (per_step + sum(map(of_call, inner)))
            case Closure(callee):
                return of_call(Frame(core[callee], frame.binding))
        return 0

    return of_call(start)
