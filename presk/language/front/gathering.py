"""The typing rules of `gather`, the scatters and sorting."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from presk.core import ops
from presk.core.ops.base import trailing
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.context import brief
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Axis, Element


def _indices_into(at: Site, node: typed.Expr, axis: Axis) -> Tensor:
    solver, index = at.context.solver, at.tensor(node, Element.INDEX)
    bound = index.bound
    assert bound is not None
    differs = solver.attempt(lambda: solver.equate(axis.length, bound))
    if differs and not solver.facts.at_most(bound, axis.length):
        message = f"indices below {bound} may be outside the axis `{axis}`"
        help = f"`index({axis}, {brief(node.span)})` clamps them to its last position"
        raise at.context.refusal(Code.E2014, message, node, help=help)
    return index


def _places(at: Site, result: Tensor, x: typed.Expr, i: typed.Expr, lined: list[Axis]) -> list[int]:
    """Where these axes of the indices lie in the result, which has their names and their prefix."""
    solver, index = at.context.solver, at.tensor(i, Element.INDEX)
    names = [axis.name for axis in index.axes if axis.name]
    if twice := [name for name in names if names.count(name) + result.names.count(name) > 2]:
        message = f"`{at.name}` lines axes up by name, and two are named `{twice[0]}`"
        raise at.context.refusal(Code.E2003, message, x, i, help="`rename` one of them")
    places = [result.names.index(axis.name) - len(result.axes) for axis in lined]
    with at.context.matching("the indices do not line up with the tensor", i, x):
        if index.prefix is not None:
            solver.unify_shapes(replace(result, axes=()), replace(index, axes=()))
        solver.unify_axes([result.axes[place] for place in places], lined)
    return places


def _gather(at: Site, name: tree.Name, x: typed.Expr, i: typed.Expr) -> typed.Expr:
    table = at.any_tensor(x)
    axis = at.context.axis(table, name)
    index, others = _indices_into(at, i, table.axes[axis]), table.spliced(axis, 1).names
    if None in index.names and None in others:
        message = "`gather` lines axes up by name, and both operands have an axis without one"
        help = "name the indices' axes: those that the tensor lacks are new in the result"
        raise at.context.refusal(Code.E2003, message, x, i, help=help)
    new = [own for own in index.axes if own.name not in others]
    result = table.spliced(axis, 1, *new)
    result = replace(result, prefix=index.prefix) if table.prefix is None else result
    shared = iter(_places(at, result, x, i, [own for own in index.axes if own.name in others]))
    picks = range(axis - len(new) + 1, axis + 1)
    fresh, kept = iter(picks), tuple(k for k in trailing(len(result.axes)) if k not in picks)
    align = tuple(next(shared if own.name in others else fresh) for own in index.axes)
    return at.result(ops.Gather(axis, kept, align), result, x, i)


def _scatter(
    family: type[ops.Scattering],
    at: Site,
    name: tree.Name,
    onto: Axis,
    x: typed.Expr,
    i: typed.Expr,
) -> typed.Expr:
    values, index = at.tensor(x), _indices_into(at, i, onto)
    axis = at.context.axis(values, name)
    at.unused(onto.name, values.spliced(axis, 1), x)
    if name.text not in index.names or not set(index.names) <= set(values.names) - {None}:
        message = f"the indices of `{at.name}` need the axis `{name.text}`, and may have only "
        raise at.context.refusal(Code.E2003, message + "axes that the values have, by name", i, x)
    align = tuple(_places(at, values, x, i, list(index.axes)))
    kept = tuple(k for k in trailing(len(values.axes)) if k != axis)
    return at.result(family(axis, kept, align, onto), values.spliced(axis, 1, onto), x, i)


def _ordered(
    family: type[ops.Ordering], at: Site, name: tree.Name, x: typed.Expr, top: Axis | None = None
) -> typed.Expr:
    tensor = at.any_tensor(x)
    tensor = at.tensor(x) if tensor.element is Element.BOOL else tensor
    axis = at.context.axis(tensor, name)
    result = tensor.spliced(axis, 1, top) if top else tensor
    if family is ops.Argsort:
        result = replace(result, element=Element.INDEX, bound=tensor.axes[axis].length)
    return at.result(family(axis, top), result, x)


def _top_k(at: Site, name: tree.Name, top: Axis, x: typed.Expr) -> typed.Expr:
    context, tensor = at.context, at.any_tensor(x)
    axis = context.axis(tensor, name)
    along = tensor.axes[axis]
    at.unused(top.name, tensor.spliced(axis, 1), x)

    def check() -> None:
        length = context.solver.dim(along.length)
        if not (verdict := context.solver.facts.at_most(top.length, length)):
            message = f"`top_k` needs `{top.length} <= {length}`, which {verdict.reason}"
            help = None if length.is_constant else "bound the length below, as in `dim N >= 2`"
            raise fault(Code.E2014, message, at.span, f"the axis is `{along}`", help=help)

    context.once_known(along.length, check)
    # Both results read the operand, which is computed once.
    local = x.local if isinstance(x, typed.Variable) else typed.Local(x.span, tensor, "ranked", 0)
    parts = tuple(
        _ordered(family, at, name, typed.Variable(x.span, tensor, local), top)
        for family in (ops.Sort, ops.Argsort)
    )
    pair = typed.Tuple(at.span, terms.Tuple(tuple(part.term for part in parts)), parts)
    if isinstance(x, typed.Variable):
        return pair
    return typed.Lets(at.span, pair.term, ((local, x),), pair)


GATHERING = {
    "gather": Builtin(["axis a, x, indices"], _gather),
    **{
        family.name: Builtin(["axis a, b: n, values, indices"], partial(_scatter, family))
        for family in (ops.ScatterAdd, ops.ScatterMean, ops.ScatterMax)
    },
    "sort": Builtin(["axis a, x"], partial(_ordered, ops.Sort)),
    "argsort": Builtin(["axis a, x"], partial(_ordered, ops.Argsort)),
    "top_k": Builtin(["axis a, k: n, x"], _top_k),
}
