"""The typing rules of the builtins that make or read positions and classes."""

from __future__ import annotations

from functools import partial

from presk.core import ops
from presk.language.front import typed
from presk.language.front.site import Builtin, Site
from presk.language.front.terms import Tensor
from presk.types import Axis, Dim, Element


def _positions(at: Site, axis: Axis) -> typed.Expr:
    return at.result(ops.Positions(axis), Tensor(Element.INDEX, (axis,), bound=axis.length))


def _square(family: type[ops.CausalMask | ops.Offsets], at: Site, axis: Axis) -> typed.Expr:
    ty = ops.base.tensor(family(axis).infer())
    return at.result(family(axis), Tensor(ty.element, ty.axes))


def _indices(at: Site, node: typed.Expr) -> tuple[Tensor, Dim]:
    tensor = at.tensor(node, Element.INDEX)
    assert tensor.bound is not None
    return tensor, tensor.bound


def _one_hot(at: Site, index: typed.Expr) -> typed.Expr:
    tensor, bound = _indices(at, index)
    return at.result(ops.OneHot(), tensor.as_reals(Axis(bound)), index)


def _embed(at: Site, table: typed.Expr, index: typed.Expr) -> typed.Expr:
    rows, columns = at.matrix(table).axes
    tensor, bound = _indices(at, index)
    with at.context.matching("the indices' bound must be the table's number of rows", index, table):
        at.context.solver.equate(rows.length, bound)
    return at.result(ops.Embed(), tensor.as_reals(columns), table, index)


def _cross_entropy(at: Site, scores: typed.Expr, labels: typed.Expr) -> typed.Expr:
    rows = at.scores(scores)
    tensor, bound = _indices(at, labels)
    with at.context.matching("the labels do not fit the scores", labels, scores):
        at.context.solver.unify_shapes(rows.spliced(-1, 1), tensor)
        at.context.solver.equate(rows.axes[-1].length, bound, "class counts")
    return at.result(ops.CrossEntropy(), tensor.as_reals(), scores, labels)


def _choice(at: Site, primitive: ops.Choice, *operands: typed.Expr) -> typed.Expr:
    rows = at.scores(operands[-1])
    result = Tensor(Element.INDEX, rows.axes[:-1], rows.prefix, rows.axes[-1].length)
    return at.result(primitive, result, *operands)


def _argmax(at: Site, scores: typed.Expr) -> typed.Expr:
    return _choice(at, ops.Argmax(), scores)


def _sample(at: Site, key: typed.Expr, scores: typed.Expr) -> typed.Expr:
    at.draws(key)
    return _choice(at, ops.Sample(), key, scores)


INDICES = {
    "positions": Builtin(["a: n"], _positions),
    "causal_mask": Builtin(["a: n"], partial(_square, ops.CausalMask)),
    "offsets": Builtin(["a: n"], partial(_square, ops.Offsets)),
    "one_hot": Builtin(["indices"], _one_hot),
    "embed": Builtin(["table, indices"], _embed),
    "cross_entropy": Builtin(["scores, labels"], _cross_entropy),
    "argmax": Builtin(["scores"], _argmax),
    "sample": Builtin(["key, scores"], _sample),
}
