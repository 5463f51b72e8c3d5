"""The typing rules of tensors that are filled with one value, or are written out."""

from __future__ import annotations

from functools import partial

from presk.core import ops
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.context import Context
from presk.language.front.leafwise import of_reals
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Axis, Dim, Element, ScalarType


def _full(at: Site, value: typed.Expr, *new: Axis, like: typed.Expr | None = None) -> typed.Expr:
    value = at.real(value)
    if at.tensor(value) != terms.REAL:
        message = "the value of `full` must be a number or a real scalar"
        help = "`repeat(a: n, x)` gives a tensor a new axis"
        raise at.context.refusal(Code.E2002, message, value, help=help)
    if like:
        return _full_like(at, value, like)
    names = [axis.name for axis in new]
    if twice := [name for k, name in enumerate(names) if name in names[:k]]:
        message = f"`{at.name}` gives two axes the name `{twice[0]}`"
        raise fault(Code.E2003, message, at.span, "the names must differ")
    return at.result(ops.Repeat(new), Tensor(Element.REAL, new), value)


def _full_like(at: Site, value: typed.Expr, like: typed.Expr) -> typed.Expr:
    term = at.context.type_of(like)
    result = term.as_reals() if isinstance(term, Tensor) else of_reals(at.context, at.name, like)
    return at.result(ops.FullLike(), result, value, like)


def _all(number: int, at: Site, *new: Axis, like: typed.Expr | None = None) -> typed.Expr:
    return _full(at, typed.Literal(at.span, ScalarType.NAT, number), *new, like=like)


def listed(context: Context, syntax: tree.Listed) -> typed.Expr:
    at = Site(context, "[…]", syntax.span)
    items = [at.real(item) for item in [context.infer(item) for item in syntax.items]]
    tensors = [at.tensor(item) for item in items]
    for item, tensor in zip(items[1:], tensors[1:], strict=True):
        with context.matching("the items of a list must have one shape", item, items[0]):
            context.solver.unify_shapes(tensors[0], tensor)
    first = context.solver.tensor(tensors[0])
    title = at.unused(syntax.axis.text, first, items[0]) if syntax.axis else None
    result = first.spliced(-len(first.axes), 0, Axis(Dim(len(items)), title))
    return at.result(ops.Listed(-len(result.axes), title), result, *items)


FILLED = {
    "zeros": Builtin(["a: n, …", "like = x"], partial(_all, 0), by_name=True),
    "ones": Builtin(["a: n, …", "like = x"], partial(_all, 1), by_name=True),
    "full": Builtin(["c, a: n, …", "c, like = x"], _full, by_name=True),
}
