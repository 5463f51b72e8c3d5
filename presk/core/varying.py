"""What both directions of differentiation start from: which values vary with some parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from presk.core import ops
from presk.core.dependence import Dependence, Has, anywhere, overlap
from presk.core.ir import Apply, Call, Closure, Core, Fold, Function, FunctionRole, Let, Var
from presk.diag import Code, Label, PreskError, limits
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
_TRANSFORMED = (
    FunctionRole.FORWARD, FunctionRole.BACKWARD, FunctionRole.VJP, FunctionRole.VALUE_VJP,
    FunctionRole.GRAD, FunctionRole.SCAN, FunctionRole.STEP, FunctionRole.MAP,
)  # fmt: skip


def cotangent_type(ty: Type) -> Type:
    """The type itself, with `()` in place of whatever holds no real. A tangent has it too."""
    match ty:
        case TensorType(Element.REAL) | TreeType():
            return ty
        case StackType(count, layer) if (inner := cotangent_type(layer)) != NOTHING:
            return StackType(count, inner)
        case TupleType(items) if any(cotangent_type(item) != NOTHING for item in items):
            return TupleType(tuple(map(cotangent_type, items)))
    return NOTHING


def refusal(message: str, let: Let, code: Code = Code.E6001, help: str | None = None) -> PreskError:
    return PreskError(
        code, message, labels=[Label(let.span, "here")] if let.span else [], help=help
    )


def check_size(body: Sequence[Let]) -> None:
    """Each order of a derivative is several times the size of the one before."""
    if len(body) > limits.TANGENT_BINDINGS:
        message = f"this derivative has more than {limits.TANGENT_BINDINGS:,} operations"
        raise refusal(message, next((x for x in reversed(body) if x.span), body[0]), Code.E0010)


class Varying:
    """The paths of reals in a program. `function` has its own lambdas' applications as calls.

    What a reverse sweep keeps travels in tuples, so there each component counts alone. A constant
    among them would otherwise get a tangent, and a value that nothing reads a cotangent, of zeros.
    """

    def __init__(self, core: Core) -> None:
        self.function = cache(lambda name: with_calls(core, core[name]))
        self.paths = Dependence(self.function, _passes, partial(is_transformed, core))

    def active(self, name: str, given: Sequence[Has], wanted: Has = True) -> dict[Var, Has]:
        """The variables on a path from these parts of the parameters to those of the result.

        Each has its parts that vary.
        """
        varying, read = self.paths.forward(name, given), self.paths.backward(name, wanted)
        active = {var: varying[var] for var, has in read.items() if overlap(has, varying[var])}
        for let in reversed(self.function(name).body):
            if let.var in active and isinstance(let.op, Call) and let.op.backward:
                self._check_captures(let.op.callee, let, varying)
            elif let.var in active and isinstance(let.op, Fold) and let.op.until:
                raise refusal("`iterate` with `until` has no derivative", let, Code.E3001)
        return active

    def passed(self, caller: str, let: Let, active: Mapping[Var, Has]) -> list[Has]:
        """The parts that vary of the parameters of a call's or a fold's callee."""
        given = [active.get(arg, False) for arg in let.args]
        if not self.paths.apart(self.function(caller)):
            given = [*map(anywhere, given)]
            # From the second layer on, the accumulator varies with whatever the first one read.
            return [given[0], True, *given[2:]] if isinstance(let.op, Fold) else given
        if isinstance(let.op, Fold):
            given[1] = self.paths.state(let.op, given)
        return given

    def _check_captures(self, name: str, call: Let, varying: Mapping[Var, Has]) -> None:
        callee = self.function(name)
        read = self.paths.backward(name, True)
        for arg, param in zip(call.args[:-1], callee.params, strict=False):
            if overlap(varying[arg], read.get(param, False)):
                message = f"the rule of `custom_grad` gives no derivative for `{param.name}`"
                help = "pass what varies in the last argument, or put it under `stop_grad`"
                raise refusal(f"{message}, which it captures", call, help=help)


def _passes(let: Let, varies: bool) -> bool:
    return varies and not isinstance(let.op, ops.Flat) and _carries_reals(let.var.type)


def is_transformed(core: Core, fn: Function) -> bool:
    """Whether a reverse sweep or batching made the function, or one that it was made from."""
    while fn.role not in _TRANSFORMED:
        if fn.source is None:
            return False
        fn = core[fn.source]
    return True


def multiples(core: Core, fn: Function) -> dict[Var, tuple[int, Var]]:
    """A sweep's products with a cotangent that may be 0: the operand that has it, and itself.

    Where it is 0 their other operands may hold a NaN, which must not reach a second derivative.
    """
    guards = {let.args[0] for let in fn.body if isinstance(let.op, ops.UnlessZero)}
    found: dict[Var, tuple[int, Var]] = {}
    for let in fn.body if guards and is_transformed(core, fn) else ():
        if not isinstance(let.op, ops.Mul | ops.Div | ops.Neg):
            continue
        for position, arg in enumerate(let.args[: 1 if isinstance(let.op, ops.Div) else 2]):
            if (arg in guards or arg in found) and _has_the_shape(let, let.op, position):
                found.setdefault(let.var, (position, arg if arg in guards else found[arg][1]))
    return found


def _has_the_shape(let: Let, op: ops.Elementwise, position: int) -> bool:
    x, y = (ops.base.tensor(var.type).shape for var in (let.args[position], let.var))
    is_straight = not op.align or list(op.align[position]) == sorted(op.align[position])
    return is_straight and (x.open, len(x.axes)) == (y.open, len(y.axes))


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
            case Apply() if let.args[0] in closures:
                target, captured = closures[let.args[0]]
                call = Call(target.name, Binding.identity(target.dims))
                let = replace(let, op=call, args=captured + let.args[1:])
        yield let
