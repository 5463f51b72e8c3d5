"""Which values depend on which, through calls and folds, with the components of tuples apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from presk.core.ir import Call, Fold, Function, Let, MakeTuple, Project, Var
from presk.types import TupleType

# Whether something holds of a value, or of each component of a tuple. A stack goes by its layer.
Has: TypeAlias = "bool | tuple[Has, ...]"


def anywhere(has: Has) -> bool:
    return has if isinstance(has, bool) else any(map(anywhere, has))


def part(has: Has, index: int) -> Has:
    return has if isinstance(has, bool) else has[index]


def either(a: Has, b: Has) -> Has:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(map(either, a, b))
    return True if b is True else a or b


def overlap(a: Has, b: Has) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return any(map(overlap, a, b))
    return anywhere(a) and anywhere(b)


def _settled(state: Has, step: Callable[[Has], Has]) -> Has:
    while (following := either(state, step(state))) != state:
        state = following
    return state


@dataclass
class Dependence:
    """`passes` says which parts of a binding depend on its operands, if nothing is known inside it.

    In a function that is not `apart`, a tuple is one value and a call one operation.
    """

    function: Callable[[str], Function]
    passes: Callable[[Let, bool], Has]
    apart: Callable[[Function], bool] = lambda fn: True
    _forward: dict[tuple[str, tuple[Has, ...]], dict[Var, Has]] = field(default_factory=dict)
    _backward: dict[tuple[str, Has], dict[Var, Has]] = field(default_factory=dict)

    def forward(self, name: str, given: Iterable[Has]) -> dict[Var, Has]:
        """What depends on these parts of the parameters."""
        if (key := (name, tuple(given))) not in self._forward:
            fn = self.function(name)
            has, apart = dict(zip(fn.params, key[1], strict=True)), self.apart(fn)
            for let in fn.body:
                args = [has[arg] for arg in let.args]
                known = self._reached(let, args) if apart else None
                has[let.var] = self.passes(let, anywhere(tuple(args))) if known is None else known
            self._forward[key] = has
        return self._forward[key]

    def _result(self, name: str, given: Sequence[Has]) -> Has:
        return self.forward(name, given)[self.function(name).result]

    def _reached(self, let: Let, args: list[Has]) -> Has | None:
        match op := let.op:
            case MakeTuple():
                return tuple(args)
            case Project(index):
                return part(args[0], index)
            case Call(backward=None):
                return self._result(op.callee, args)
            case Fold(until=None):
                args[1] = self.state(op, args)
                return (args[1], part(self._result(op.callee, args), 1)) if op.emits else args[1]
        return None

    def state(self, op: Fold, args: Sequence[Has]) -> Has:
        """What holds of a fold's state at some step."""

        def step(state: Has) -> Has:
            result = self._result(op.callee, [args[0], state, *args[2:]])
            return part(result, 0) if op.emits else result

        return _settled(args[1], step)

    def backward(self, name: str, wanted: Has) -> dict[Var, Has]:
        """What these parts of the result depend on. The rest is left out."""
        if (key := (name, wanted)) not in self._backward:
            fn = self.function(name)
            has, apart = {fn.result: wanted}, self.apart(fn)
            for let in reversed(fn.body):
                if anywhere(own := has.get(let.var, False)):
                    known = self._read(let, own) if apart else None
                    parts = known or [anywhere(self.passes(let, True))] * len(let.args)
                    for arg, read in zip(let.args, parts, strict=True):
                        has[arg] = either(has.get(arg, False), read)
            self._backward[key] = has
        return self._backward[key]

    def _parameters(self, name: str, wanted: Has) -> list[Has]:
        has = self.backward(name, wanted)
        return [has.get(param, False) for param in self.function(name).params]

    def _read(self, let: Let, wanted: Has) -> list[Has] | None:
        match op := let.op:
            case MakeTuple():
                return [part(wanted, k) for k in range(len(let.args))]
            case Project(index):
                whole = let.args[0].type
                assert isinstance(whole, TupleType)
                return [tuple(k == index and wanted for k in range(len(whole.items)))]
            case Call(backward=None):
                return self._parameters(op.callee, wanted)
            case Fold(until=None):
                each = self.of_a_step(op, wanted)
                stack, _, *extras = self._parameters(op.callee, each)
                return [stack, part(each, 0) if op.emits else each, *extras]
        return None

    def of_a_step(self, op: Fold, wanted: Has) -> Has:
        """The parts of some step's result on which these parts of the fold's depend."""

        def step(each: Has) -> Has:
            state = self._parameters(op.callee, each)[1]
            return (state, False) if op.emits else state

        return _settled(wanted, step)
