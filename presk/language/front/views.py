"""The typing rules of the builtins that rename, swap, reverse and repeat axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from presk.core import ops
from presk.diag import Code, Span
from presk.language.front import terms, typed
from presk.language.front.context import Context
from presk.language.front.scope import natural, product
from presk.language.front.site import Along, Builtin, Site
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Axis


def _renamed(context: Context, span: Span, x: typed.Expr, place: int, title: str) -> typed.Expr:
    tensor = context.type_of(x)
    assert isinstance(tensor, Tensor)
    result = tensor.spliced(place, 1, replace(tensor.axes[place], name=title))
    return context.operation(ops.Rename(place, title), result, span, x)


def _rename(at: Site, old: tree.Name, new: tree.Expr, x: typed.Expr) -> typed.Expr:
    tensor = at.any_tensor(x)
    place = at.context.axis(tensor, old)
    title = at.unused(at.title(new), tensor.spliced(place, 1), x)
    return _renamed(at.context, at.span, x, place, title)


def named_as(context: Context, span: Span, x: typed.Expr, written: Tensor) -> typed.Expr:
    """`(x : T)`: the unnamed axes of `x` take their names from `T`, whose `...` is any prefix."""
    solver = context.solver
    context.type_of(x)
    with context.matching(f"this is not `{written}`", x):
        solver.unify(terms.substituted(written, {}, solver.fresh_prefix()), x.term)
    tensor = context.type_of(x)
    assert isinstance(tensor, Tensor)
    for place in range(-len(written.axes), 0):
        if (title := written.names[place]) and not tensor.names[place]:
            x = _renamed(context, span, x, place, title)
    return x


def _transpose(at: Site, *arguments: Any) -> typed.Expr:
    *names, x = arguments
    tensor = at.any_tensor(x)
    if not names and len(tensor.axes) < 2:
        raise at.context.refusal(Code.E2003, "`transpose` needs two last axes", x)
    swap = ops.Transpose(*(at.axes(tensor, names) or (-2, -1)))
    axes = tuple(tensor.axes[k] for k in swap.order(len(tensor.axes)))
    return at.result(swap, replace(tensor, axes=axes), x)


def _flip(at: Site, names: Along, x: typed.Expr) -> typed.Expr:
    tensor = at.any_tensor(x)
    for axis in at.axes(tensor, names):
        x = at.result(ops.Flip(axis), tensor, x)
    return x


def _repeat(at: Site, *arguments: Any) -> typed.Expr:
    return (_repeat_whole if len(arguments) == 2 else _repeat_each)(at, *arguments)


def _repeat_whole(at: Site, new: Axis, x: typed.Expr) -> typed.Expr:
    tensor = at.any_tensor(x)
    at.unused(new.name, tensor, x)
    result = replace(tensor, axes=(new, *tensor.axes))
    return at.result(ops.Repeat((new,), len(tensor.axes)), result, x)


def _repeat_each(at: Site, name: tree.Name, written: tree.Expr, x: typed.Expr) -> typed.Expr:
    tensor, subject = at.any_tensor(x), "the count of `repeat`"
    axis, count = at.context.axis(tensor, name), at.context.dim(written, Code.E1007, subject)
    if count.is_constant:
        natural(count, written.span, subject)
    longer = Axis(product(tensor.axes[axis].length, count, at.span), name.text)
    return at.result(ops.RepeatEach(axis, count), tensor.spliced(axis, 1, longer), x)


VIEWS = {
    "rename": Builtin(["axis a, b, x"], _rename, ["b"]),
    "transpose": Builtin(["x", "axis a, axis b, x"], _transpose),
    "flip": Builtin(["axis a, x", "axis (a, b), x"], _flip),
    "repeat": Builtin(["axis a, n, x", "a: n, x"], _repeat, ["n"]),
}
