"""The invariants of PSK-Core. A failure is a fault of the pass that ran last."""

from __future__ import annotations

from collections.abc import Hashable

from presk.core.evaluate import layer_type
from presk.core.ir import Call, Core, Fold, Function, Let, MakeRecord, MakeTuple, functions_of
from presk.core.ops import Primitive
from presk.core.printer import show_function
from presk.types import FunctionType, StackType, TensorType, TreeType, TupleType, Type


class InvalidCore(AssertionError):
    pass


def verify(core: Core) -> None:
    for fn in core.functions.values():
        verify_function(core, fn)


def verify_function(core: Core, fn: Function) -> None:
    if (fn.source is None) != (fn.role is None):
        raise InvalidCore(f"a generated function has a source and a role:\n{show_function(fn)}")
    defined = set(fn.params)
    for let in fn.body:
        if let.var in defined:
            problem: str | None = f"{let.var} is defined twice"
        elif not defined.issuperset(let.args):
            problem = "an operand is not defined yet"
        else:
            problem = _problem(core, let)
        if problem:
            raise InvalidCore(f"{problem}:\n{show_function(fn, let)}")
        defined.add(let.var)
    if fn.result not in defined:
        raise InvalidCore(f"the result is not defined:\n{show_function(fn)}")


def _problem(core: Core, let: Let) -> str | None:
    operands = [arg.type for arg in let.args]
    result = let.var.type
    match op := let.op:
        case Primitive():
            return _mismatch([op.infer(*operands)], [result])
        case MakeTuple():
            return _mismatch([TupleType(tuple(operands))], [result])
        case MakeRecord():
            assert isinstance(result, TreeType)
            return _mismatch([ty for _, ty in result.fields], operands)
        case _ if missing := [name for name in functions_of(op) if name not in core.functions]:
            return f"`{missing[0]}` does not exist"
        case Call() | Fold():
            callee = core[op.callee]
            wanted = [op.binding.type(param.type) for param in callee.params]
            if isinstance(op, Fold):
                return _mismatch(wanted, [layer_type(operands[0]), *operands[1:]])
            return _mismatch([*wanted, op.binding.type(callee.result.type)], [*operands, result])
    return None


def _mismatch(expected: list[Type], actual: list[Type]) -> str | None:
    if list(map(_outline, expected)) == list(map(_outline, actual)):
        return None
    return f"expected {', '.join(map(str, expected))}, found {', '.join(map(str, actual))}"


def _outline(ty: Type) -> Hashable:
    """A type without its names, and without its lengths, whose equality may rest on bounds."""
    match ty:
        case TensorType(element, shape):
            return element, shape.open, len(shape.axes)
        case TupleType(items):
            return tuple(map(_outline, items))
        case TreeType(fields=fields):
            return tuple((name, _outline(field)) for name, field in fields)
        case StackType(_, layer):
            return "stack", _outline(layer)
        case FunctionType():
            return "function"
    return ty
