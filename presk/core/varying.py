"""What both directions of differentiation start from: which values vary with some parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from presk.core import ops
from presk.core.ir import Apply, Call, Closure, Core, Fold, Function, Grad, Let, Var
from presk.diag import Code, Label, PreskError
from presk.types import (
    Binding,
    Element,
    FunctionType,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
)

NOTHING = TupleType(())


def cotangent_type(ty: Type) -> Type:
    """The type itself, with `()` in place of whatever holds no real. A tangent has it too."""
    match ty:
        case TensorType(Element.REAL) | TreeType():
            return ty
        case StackType(_, layer) if cotangent_type(layer) != NOTHING:
            return ty
        case TupleType(items) if any(cotangent_type(item) != NOTHING for item in items):
            return TupleType(tuple(map(cotangent_type, items)))
    return NOTHING


def refusal(message: str, let: Let, code: Code = Code.E6001) -> PreskError:
    return PreskError(code, message, labels=[Label(let.span, "here")] if let.span else [])


def active_variables(fn: Function, positions: Iterable[int]) -> frozenset[Var]:
    """Those on a path of reals from one of these parameters to the result."""
    varying = {fn.params[position] for position in positions}
    for let in fn.body:
        flat = isinstance(let.op, ops.Flat)
        if not flat and not varying.isdisjoint(let.args) and _carries_reals(let.var.type):
            varying.add(let.var)
    active = {fn.result} & varying
    for let in reversed(fn.body):
        if let.var in active:
            active.update(arg for arg in let.args if arg in varying)
            if isinstance(let.op, ops.Adjoint):
                message = f"`{let.op.name}` belongs to a derivative and has none of its own"
                raise refusal(message, let, Code.E6002)
            if isinstance(let.op, Fold) and let.op.until:
                raise refusal("`iterate` with `until` has no derivative", let, Code.E3001)
    return frozenset(active)


def _carries_reals(ty: Type) -> bool:
    """A function counts, since it may capture reals."""
    if cotangent_type(ty) != NOTHING:
        return True
    if isinstance(ty, TupleType):
        return any(map(_carries_reals, ty.items))
    return isinstance(ty, FunctionType)


def with_calls(core: Core, fn: Function) -> Function:
    """The function with each application of its own lambdas turned into a call."""
    return replace(fn, body=tuple(_with_calls(core, fn)))


def _with_calls(core: Core, fn: Function) -> Iterator[Let]:
    closures: dict[Var, tuple[Function, tuple[Var, ...]]] = {}
    for let in fn.body:
        match let.op:
            case Closure(callee):
                closures[let.var] = core[callee], let.args
            case Grad():
                raise refusal(f"`grad` stands inside `{fn.name}`, which is differentiated", let)
            case Apply() if let.args[0] not in closures:
                message = f"`{fn.name}` is differentiated, and applies a lambda of another body"
                raise refusal(message, let)
            case Apply():
                target, captured = closures[let.args[0]]
                call = Call(target.name, Binding.identity(target.dims))
                let = replace(let, op=call, args=captured + let.args[1:])
        yield let
