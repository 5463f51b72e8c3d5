"""The typing rules of positions and classes, of masks, of choices by value, and of `stop_grad`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from presk.core import ops
from presk.core.ops.base import covering
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.broadcast import line_up
from presk.language.front.indices import are_indices, as_index, is_index
from presk.language.front.leafwise import elementwise_type, of_reals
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


def _logical(family: type[ops.Logical], at: Site, *masks: typed.Expr) -> typed.Expr:
    result, align = line_up(at.context, {m: at.tensor(m, Element.BOOL) for m in masks}, at.name)
    return at.result(family(align=align), result, *masks)


def _where(at: Site, mask: typed.Expr, *branches: typed.Expr) -> typed.Expr:
    tensors = {mask: at.tensor(mask, Element.BOOL)}
    if any(terms.has_leaves(at.context.type_of(branch)) for branch in branches):
        if tensors[mask] != Tensor(Element.BOOL):
            message = "between trees or tuples, `where` needs a mask without axes"
            raise at.context.refusal(Code.E2003, message, mask)
        wholes = [at.real(branch) for branch in branches]
        return at.result(
            ops.Where(), elementwise_type(at.context, at.name, *wholes)[0], mask, *wholes
        )
    if are_indices(at.context, *branches):
        a, b = (as_index(at.context, branch) for branch in branches)
    else:
        a, b = map(at.real, branches)
    first = at.any_tensor(a)
    tensors |= {a: first, b: at.tensor(b, first.element)}
    result, align = line_up(at.context, tensors, at.name)
    result = replace(result, element=first.element, bound=covering(first.bound, tensors[b].bound))
    return at.result(ops.Where(align=align), result, *tensors)


def _index(at: Site, axis: Axis, x: typed.Expr) -> typed.Expr:
    source = at.tensor(x, Element.INDEX if is_index(at.context, x) else Element.REAL)
    result = replace(source, element=Element.INDEX, bound=axis.length)
    return at.result(ops.IndexOf(axis), result, x)


def _take(at: Site, x: typed.Expr, *indices: typed.Expr) -> typed.Expr:
    context, source = at.context, at.tensor(x)
    if source.prefix is not None or len(source.axes) != len(indices):
        message = (
            f"`take` needs a closed shape with one axis for each of its {len(indices)} indices"
        )
        raise context.refusal(Code.E2003, message, x)
    first = at.tensor(indices[0], Element.INDEX)
    for axis, index in zip(source.axes, indices, strict=True):
        tensor, bound = _indices(at, index)
        with context.matching(f"this index does not fit the axis `{axis}`", index, x):
            context.solver.equate(axis.length, bound)
        with context.matching("the indices of `take` must have one shape", index, indices[0]):
            context.solver.unify_shapes(first, tensor)
    return at.result(ops.Take(), Tensor(Element.REAL, first.axes, first.prefix), x, *indices)


def _stop_grad(at: Site, x: typed.Expr) -> typed.Expr:
    return at.result(ops.StopGrad(), of_reals(at.context, at.name, x), x)


CHOICES = {
    "positions": Builtin(["a: n"], _positions),
    "causal_mask": Builtin(["a: n"], partial(_square, ops.CausalMask)),
    "offsets": Builtin(["a: n"], partial(_square, ops.Offsets)),
    "one_hot": Builtin(["indices"], _one_hot),
    "embed": Builtin(["table, indices"], _embed),
    "cross_entropy": Builtin(["scores, labels"], _cross_entropy),
    "argmax": Builtin(["scores"], _argmax),
    "sample": Builtin(["key, scores"], _sample),
    "and": Builtin(["m, n"], partial(_logical, ops.And)),
    "or": Builtin(["m, n"], partial(_logical, ops.Or)),
    "not": Builtin(["m"], partial(_logical, ops.Not)),
    "where": Builtin(["m, a, b"], _where),
    "index": Builtin(["a: n, x"], _index),
    "take": Builtin(["x, i, …"], _take),
    "stop_grad": Builtin(["x"], _stop_grad),
}
