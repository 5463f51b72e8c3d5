"""The typing rules of `normal`, `uniform` and `randint`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from presk.core import ops
from presk.diag import Code
from presk.language.front import typed
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Element


def _like(at: Site, key: typed.Expr, like: typed.Expr) -> Tensor:
    at.draws(key)
    if not isinstance(term := at.context.type_of(like), Tensor):
        message = f"`{at.name}` takes its shape from a tensor, not from {kind_of(term)}"
        help = "`like = real(0)` gives a scalar"
        raise at.context.refusal(Code.E2002, message, like, help=help)
    return term.as_reals()


def _reals(primitive: ops.Primitive, at: Site, key: typed.Expr, like: typed.Expr) -> typed.Expr:
    return at.result(primitive, _like(at, key, like), key, like)


def _randint(at: Site, key: typed.Expr, count: tree.Expr, like: typed.Expr) -> typed.Expr:
    bound = at.context.dim(count, Code.E2001, "the bound of `randint`")
    if bound.is_constant and not at.constant(count, "the bound"):
        raise fault(Code.E1005, "the bound of `randint` must be positive", count.span, "this is 0")
    result = replace(_like(at, key, like), element=Element.INDEX, bound=bound)
    return at.result(ops.RandInt(bound), result, key, like)


DRAWS = {
    "normal": Builtin(["key, like = x"], partial(_reals, ops.Normal())),
    "uniform": Builtin(["key, like = x"], partial(_reals, ops.Uniform())),
    "randint": Builtin(["key, n, like = x"], _randint, ["n"]),
}
