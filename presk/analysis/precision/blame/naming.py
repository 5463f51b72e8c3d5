"""What a user calls the paths and the values that are blamed."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile

from presk.analysis.precision.unrolled import Step
from presk.core.algebra import Side
from presk.core.ir import Core, Function, FunctionRole, Let, Var
from presk.core.ops import Primitive
from presk.lowering.realize.paths import Path, spelled

_OPERANDS: dict[Side | None, str] = {
    None: "",
    "left": "'s left operand",
    "right": "'s right operand",
    "cotangent": "'s cotangent",
}


def is_backward(let: Let | None) -> bool:
    return bool(let and let.derivation and let.derivation.how == "adjoint")


def origin(core: Core, fn: Function, var: Var) -> tuple[Function, int]:
    """The function that a user wrote and the number in it, from which a binding was generated."""
    number = var.id
    while (source := fn.source or "") in core.functions and fn.role is not FunctionRole.LAMBDA:
        made = next((let.derivation for let in fn.body if let.var.id == number), None)
        if made and made.function in core.functions:
            fn, number = core[made.function], made.id
        else:
            fn = core[source]
    return fn, number


class Names:
    """If one call of a module holds all the modules, paths start inside it, as PyTorch's do."""

    def __init__(self, core: Core, paths: Iterable[Path]) -> None:
        self._core = core
        heads = set(filter(None, map(self._head, set(paths))))
        self._dropped = heads.pop() if len(heads) == 1 else ()
        self._origins: dict[tuple[str, Var], str] = {}

    def _head(self, path: Path) -> Path:
        """Up to the last function of a module, among the plain calls that a pattern may omit."""
        plain = list(takewhile(lambda x: x.partition("#")[0] in self._core.functions, path))
        return path[: max((k + 1 for k, label in enumerate(plain) if "." in label), default=0)]

    def path(self, path: Path) -> str:
        count = len(self._dropped)
        return spelled(path[count:] if path[:count] == self._dropped else path)

    def value(self, step: Step, leaf: str, side: Side | None) -> str:
        name = self._backward(step) if is_backward(step.let) else _name(step.var, step.let)
        return ".".join(filter(None, (name, leaf))) + _OPERANDS[side]

    def _backward(self, step: Step) -> str:
        """After the binding whose derivative it is a part of."""
        key = step.frame.function.name, step.var
        if key not in self._origins:
            fn, number = origin(self._core, step.frame.function, step.var)
            lets = (_name(let.var, let) for let in fn.body if let.var.id == number)
            self._origins[key] = f"backward {next(lets, '') or _name(step.var, step.let)}"
        return self._origins[key]


def _name(var: Var, let: Let | None) -> str:
    return var.name or (let.op.name if let and isinstance(let.op, Primitive) else "")
