"""Whether an entry has a value at given dimensions. This reads only types."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from presk.core.entry import Entry
from presk.core.evaluate import Frame
from presk.core.ir import Call, Closure, Core, Fold, Let, Var, functions_of
from presk.core.ops import Primitive
from presk.diag import Code, Label, PreskError
from presk.types import Binding, Dim, FunctionType, TensorType, TupleType, Type, leaves

MAX_ELEMENTS = 1 << 48


def entry_frame(core: Core, entry: Entry, dims: Mapping[str, int] | None = None) -> Frame:
    """The entry's own call, at these values of its dimensions or else symbolic in them."""
    binding = entry.binding if dims is None else Binding.numbers(dims).enter(entry.binding, ())
    return Frame(core[entry.function], binding)


def check_defined(core: Core, entry: Entry, dims: Mapping[str, int]) -> None:
    """Refuses an undefined operation (E7003), and a length that is no natural number (E7001)."""
    numbers = Binding.numbers(dims)
    at = ", ".join(f"{name} = {value}" for name, value in dims.items())
    where = f" at {at}" if at else ""
    ends = TupleType((*(parameter.type for parameter in entry.parameters), entry.result))
    if any(isinstance(leaf.type, FunctionType) for leaf in leaves(numbers.type(ends))):
        message = f"`{entry.name}` takes or returns a function, which exists only inside a program"
        raise PreskError(Code.E7001, message, help="apply it, as in `grad(λ p. e)(x)`")
    for parameter in entry.parameters:
        for ty in _tensors(numbers.type(parameter.type)):
            _check_lengths(ty, f"the parameter `{parameter.name}`{where}", [])
            if ty.bound == 0 and 0 not in ty.lengths:
                message = f"the parameter `{parameter.name}` : `{ty}` has no value{where}"
                raise PreskError(Code.E7003, message)

    pending, seen = [entry_frame(core, entry, dims)], set()
    while pending:
        frame = pending.pop()
        if (key := (frame.function.name, frame.binding)) not in seen:
            seen.add(key)
            pending.extend(_check_body(core, frame, where))


def _check_body(core: Core, frame: Frame, where: str) -> Iterator[Frame]:
    fn = frame.function
    escaping = {arg for let in fn.body for arg in let.args} | {fn.result}
    for let in fn.body:
        labels = [Label(let.span, "here")] if let.span else []
        name = fn.source or fn.name
        match op := let.op:
            case Primitive():
                use = frame.use(let)
                for ty in _tensors(use.result):
                    _check_lengths(ty, f"`{op.name}` in `{name}`{where}", labels)
                if reason := op.undefined(use):
                    message = f"`{op.name}` in `{name}` is undefined{where}: {reason}"
                    raise PreskError(Code.E7003, message, labels=labels)
            case Fold() if op.times(frame.binding) != 0:
                yield from (frame.enter(core[each], let) for each in functions_of(op))
            case Call():
                inner = frame.enter(core[op.callee], let)
                _check_arguments(frame, inner, let, labels)
                yield inner
            case Closure(callee) if let.var in escaping:
                yield Frame(core[callee], frame.binding)


def _check_arguments(outer: Frame, inner: Frame, call: Let, labels: list[Label]) -> None:
    """A tree's type leaves out the `dim`s of its file, so a call can disagree with its tree."""

    def lengths(frame: Frame, var: Var) -> list[tuple[str, tuple[Dim, ...]]]:
        typed = leaves(frame.binding.type(var.type))
        return [(x.path, x.type.lengths) for x in typed if isinstance(x.type, TensorType)]

    for arg, param in zip(call.args, inner.function.params, strict=True):
        pairs = zip(lengths(outer, arg), lengths(inner, param), strict=True)
        for (path, actual), (_, wanted) in pairs:
            if actual != wanted and all(length.is_constant for length in actual + wanted):
                raise PreskError(
                    Code.E7001,
                    f"`{inner.function.source or inner.function.name}` needs "
                    f"`{path or param.name}` of shape {list(wanted)}, but it has {list(actual)}",
                    labels=labels,
                )


def _tensors(ty: Type) -> list[TensorType]:
    return [leaf.type for leaf in leaves(ty) if isinstance(leaf.type, TensorType)]


def _check_lengths(ty: TensorType, subject: str, labels: list[Label]) -> None:
    for length in ty.lengths:
        if length.variables:
            problem = f"needs the dimension `{length.variables[0].name}`, which nothing fixes"
        elif not isinstance(length.constant, int) or length.constant < 0:
            problem = f"has an axis of length {length}, which is no natural number"
        else:
            continue
        raise PreskError(Code.E7001, f"{subject} {problem}", labels=labels)
    if (size := max([math.prod(ty.extents), *ty.extents])) > MAX_ELEMENTS:
        message = f"{subject} has {size:,} elements, above the limit of 2^48"
        raise PreskError(Code.E7001, message, labels=labels)
