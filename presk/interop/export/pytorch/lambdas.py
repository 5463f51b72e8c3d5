"""Lambdas, and the builtins that run one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from presk.interop.export.pytorch.code import Code, Level, Operand, call, method, tuple_of
from presk.interop.export.pytorch.frame import Target
from presk.language.front import terms, typed
from presk.types import Dim

if TYPE_CHECKING:
    from presk.interop.export.pytorch.body import Body


_SHORT = 60


def function(body: Body, node: typed.Lambda, name: str | None = None) -> Code:
    """A `def` if it has a name or needs one, and else a `lambda`."""
    parameters = [str(body.target(local)) for local in node.parameters]
    code = _defined(body, parameters, lambda: body.tensor(node.body), name, "function")
    if name:
        body.defined[node] = code
    return code


def applied(body: Body, node: typed.Expr) -> Code:
    if isinstance(node, typed.Lambda):
        return function(body, node, body.frame.space.fresh("function"))
    return body.code(node)


def scan(body: Body, node: typed.Scan) -> Code:
    start, inputs = body.tensor(node.start), body.tensor(node.inputs)
    step, places = _callback(body, node.step, "step", ("state", "element")), iter(node.places)
    both = body.function.type_of(node)
    assert isinstance(both, terms.Tuple)
    dim = _dims(body.function.type_of(node.inputs), lambda _: next(places))
    stacked = _dims(both.items[1], lambda y: 0 if y.prefix is None else -len(y.axes))
    more = {} if stacked == 0 else {"out_dim": stacked}
    return call("ops.scan", step, start, inputs, dim=dim, **more)


def mapped(body: Body, node: typed.Map) -> Code:
    inputs, places = _weights(body, node.inputs), iter(node.places)
    step = _callback(body, node.step, "each", ("element",))
    dim = _dims(body.function.type_of(node.inputs), lambda _: next(places))
    stacked = _dims(body.function.type_of(node), lambda y: 0 if y.prefix is None else -len(y.axes))
    more: dict[str, Operand] = {} if stacked == 0 else {"out_dim": stacked}
    more |= {"loop": "True"} if body.printer.flow.needs_loop(node) else {}
    more |= (
        {} if node.places or not node.axis.length.is_constant else {"count": str(node.axis.length)}
    )
    return call("ops.mapped", step, inputs, dim=dim, **more)


def _weights(body: Body, node: typed.Expr) -> Code:
    """With the state dict of each `use` in place of its module."""
    if isinstance(node, typed.Tuple):
        return tuple_of(_weights(body, item) for item in node.items)
    if isinstance(node, typed.Member) and isinstance(node.term, terms.Tree):
        return method(body.code(node), "state_dict", keep_vars="True")
    return body.tensor(node)


def reduced(body: Body, node: typed.Reduced) -> Code:
    places = iter(node.places)
    dim = _dims(body.function.type_of(node.operand), lambda _: next(places))
    return call("ops.reduced", f"torch.{node.family.name}", body.tensor(node.operand), dim=dim)


def custom_grad(body: Body, node: typed.CustomGrad) -> Code:
    point = body.tensor(node.point)
    forward = _callback(body, node.function, "function", ("x",))
    rule = _callback(body, node.rule, "rule", ("x", "y", "dy"))
    return call("ops.custom_grad", forward, rule, point)


def iterate(body: Body, node: typed.Iterate) -> Code:
    start, count = body.tensor(node.start), body.speller(node.span)(Dim(node.count))
    step = _callback(body, node.step, "step", ("state",))
    until = {"until": _callback(body, node.until, "stops", ("state",))} if node.until else {}
    return call("ops.iterate", count, step, start, **until)


def jvp(body: Body, node: typed.Jvp) -> Code:
    point, direction = body.tensor(node.point), body.tensor(node.direction)
    return call("ops.jvp", _callback(body, node.function, "function", ("x",)), point, direction)


def _dims(term: terms.Term, axis: Callable[[terms.Tensor], int]) -> Operand:
    """An axis for each tensor in nested tuples, or the one that they share."""
    if isinstance(term, terms.Tensor):
        return axis(term)
    if not isinstance(term, terms.Tuple):
        return 0
    items = [_dims(item, axis) for item in term.items]
    if all(isinstance(item, int) and item == items[0] for item in items):
        return items[0] if items else 0
    return tuple_of(items)


def _defined(
    body: Body, parameters: Sequence[str], result: Callable[[], Code], name: str | None, wanted: str
) -> Code:
    frame, start = body.frame, len(body.frame.statements)
    with frame.block("def "):
        value = result()
        is_short = len(frame.statements) == start + 1 and len(value.text) < _SHORT
        frame.line("return ", value.bare)
    frame.space.release(parameters)
    header, listed = frame.statements[start], ", ".join(parameters)
    if is_short and len(parameters) == 1 and not name:
        del frame.statements[start:]
        frame.remarks = header.remarks
        return Code(f"lambda {listed}: {value}", Level.LAMBDA, value.depth + 1)
    name = name or frame.space.fresh(wanted)
    frame.statements[start] = replace(header, head=f"def {name}", value=f"({listed})")
    return Code(name)


def _callback(body: Body, node: typed.Callback, wanted: str, takes: Sequence[str]) -> Code:
    """A function of the arguments `takes`, which it unpacks into the lambda's parameters."""
    frame, named = body.frame, body.defined.get(node.function)
    paths = node.paths if len(takes) > 1 else [(0, *path) for path in node.paths]
    if named and list(paths) == [(k,) for k in range(len(takes))]:
        return named
    names = [
        frame.space.fresh(local.name) if named else str(body.target(local))
        for local in node.function.parameters
    ]
    whole = _pattern(dict(zip(paths, names, strict=True)))
    parts = [] if isinstance(whole, str) else list(whole)
    parameters = [
        part if part and isinstance(part, str) else frame.space.fresh(name)
        for part, name in zip([*parts, (), (), ()], takes, strict=False)
    ]

    def result() -> Code:
        if isinstance(whole, str):
            frame.assign(whole, tuple_of(parameters))
        for part, parameter in zip(parts, parameters, strict=False):
            if part and not isinstance(part, str):
                frame.assign(part, Code(parameter))
        return call(named, *names) if named else body.tensor(node.function.body)

    code = _defined(body, parameters, result, None, wanted)
    frame.space.release(name for name in names if name != code.text)
    return code


def _pattern(names: dict[typed.Path, str]) -> Target:
    """The nested target that has each name at its path. A component without one is `()`."""
    if () in names:
        return names[()]
    count = 1 + max((path[0] for path in names), default=-1)
    return tuple(
        _pattern({path[1:]: name for path, name in names.items() if path[0] == k})
        for k in range(count)
    )
