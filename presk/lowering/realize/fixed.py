"""Which values of a call are *fixed*: computed only from indices, buffers and constants.

Positions, angles and decay rates are such values. They are few, and rounding them to a narrow type
moves every element of the result the same way, so no default does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, assert_never

from presk.core.evaluate import Frame
from presk.core.ir import (
    Apply,
    Call,
    Closure,
    Constant,
    Core,
    Field,
    Fold,
    Function,
    FunctionRole,
    Grad,
    Let,
    MakeRecord,
    MakeTuple,
    Project,
)
from presk.core.ops import Primitive
from presk.core.ops.structure import leaf_types
from presk.types import (
    Element,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    buffer_paths,
    is_real,
)


@dataclass(frozen=True)
class _Lambda:
    callee: str
    captured: tuple[Fact, ...]


# Whether all of a value is fixed, or that of each component of a tuple.
Fact: TypeAlias = "bool | _Lambda | tuple[Fact, ...]"
_BACKWARD = (FunctionRole.BACKWARD, FunctionRole.VJP, FunctionRole.VALUE_VJP)
_COPYING = (FunctionRole.FORWARD, FunctionRole.BACKWARD, FunctionRole.VJP, FunctionRole.JVP)


def is_fixed(fact: Fact) -> bool:
    if isinstance(fact, _Lambda):
        return is_fixed(fact.captured)
    return fact if isinstance(fact, bool) else all(map(is_fixed, fact))


def _of_argument(ty: Type) -> Fact:
    if isinstance(ty, TupleType):
        return tuple(map(_of_argument, ty.items))
    return not any(is_real(x) or isinstance(x, FunctionType) for x in leaf_types(ty))


def _component(fact: Fact, index: int) -> Fact:
    return fact[index] if isinstance(fact, tuple) else fact


def _both(a: Fact, b: Fact) -> Fact:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(map(_both, a, b))
    return a if a == b or b is True else b if a is True else False


class FixedValues:
    """The facts of a program's calls, each worked out once for the facts of its arguments."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._known: dict[tuple[str, tuple[Fact, ...]], dict[int, Fact]] = {}

    def arguments(self, frame: Frame) -> tuple[Fact, ...]:
        """Without a caller, every real argument is taken for data."""
        if frame.caller is None:
            return tuple(_of_argument(param.type) for param in frame.function.params)
        outer, let = frame.caller
        facts = self.of(outer.function, self.arguments(outer))
        args = [facts[arg.id] for arg in let.args]
        if isinstance(let.op, Fold):
            args[1] = self._state(let.op, args)
            return tuple(args[frame.function.name == let.op.until :])
        if isinstance(let.op, Apply):
            count = len(frame.function.params) - len(args) + 1
            captured = args[0].captured if isinstance(args[0], _Lambda) else (False,) * count
            return (*captured, *args[1:])
        return tuple(args)

    def of(self, fn: Function, arguments: tuple[Fact, ...]) -> dict[int, Fact]:
        """The fact of each variable, by its number."""
        if (fn.name, arguments) not in self._known:
            facts = {param.id: fact for param, fact in zip(fn.params, arguments, strict=True)}
            # `grad` starts from a literal 1 and `vjp` from an argument. They must agree.
            facts |= dict.fromkeys(self._seeds(fn), False)
            for let in fn.body:
                facts[let.var.id] = self._binding(let, [facts[arg.id] for arg in let.args])
            self._known[fn.name, arguments] = facts
        return self._known[fn.name, arguments]

    def _seeds(self, fn: Function) -> Iterator[int]:
        """The parameters that are cotangents, in this function or in one whose body it copies."""
        if fn.role in _BACKWARD:
            yield fn.params[-1].id
        if fn.role in _COPYING and fn.source:
            yield from self._seeds(self.core[fn.source])

    def _result(self, callee: str, arguments: Sequence[Fact]) -> Fact:
        fn = self.core[callee]
        return self.of(fn, tuple(arguments))[fn.result.id]

    def _binding(self, let: Let, args: list[Fact]) -> Fact:
        ty = let.var.type
        if isinstance(ty, TensorType) and ty.element is Element.INDEX:
            return True
        if isinstance(let.op, Field) and let.op.name in buffer_paths(let.args[0].type):
            return True
        match op := let.op:
            case Primitive() | Constant() | MakeRecord() | Field() | Grad():
                return all(map(is_fixed, args))
            case MakeTuple():
                return tuple(args)
            case Project(index):
                return _component(args[0], index)
            case Call(callee):
                return self._result(callee, args)
            case Closure(callee):
                return _Lambda(callee, tuple(args))
            case Apply():
                if not isinstance(target := args[0], _Lambda):
                    return False
                return self._result(target.callee, [*target.captured, *args[1:]])
            case Fold():
                state = self._state(op, args)
                step = self._result(op.callee, [args[0], state, *args[2:]])
                return (state, _component(step, 1)) if op.emits else state
            case _:
                assert_never(op)

    def _state(self, op: Fold, args: Sequence[Fact]) -> Fact:
        """What holds at every step, so that a loop and its steps written out agree."""
        stack, state, *extras = args
        while True:
            step = self._result(op.callee, [stack, state, *extras])
            following = _both(state, _component(step, 0) if op.emits else step)
            if op.until:
                following = _both(following, self._result(op.until, [state, *extras]))
            if following == state:
                return state
            state = following
