"""The typing rules of operators on indices. No result can exceed the bound of its type."""

from __future__ import annotations

from dataclasses import replace

from presk.core import ops
from presk.core.ops.choice import Relation
from presk.core.ops.indices import IndexOperator
from presk.diag import Code, Span, limits
from presk.language.front import typed
from presk.language.front.broadcast import line_up
from presk.language.front.context import Context, constant_value
from presk.language.front.terms import Tensor
from presk.types import Dim, Element, ScalarType

_OPERATORS: dict[str, IndexOperator] = {"+": "add", "-": "sub", "*": "mul"}


def is_index(context: Context, node: typed.Expr) -> bool:
    term = context.type_of(node)
    return isinstance(term, Tensor) and term.element is Element.INDEX


def are_indices(context: Context, *nodes: typed.Expr) -> bool:
    """Whether one is an index tensor, and the others are too or are `nat`s."""
    others = [node for node in nodes if not is_index(context, node)]
    return len(others) < len(nodes) and all(context.type_of(x) is ScalarType.NAT for x in others)


def as_index(context: Context, node: typed.Expr, *, needs_bound: bool = True) -> typed.Expr:
    if is_index(context, node):
        return node
    value = constant_value(node)
    if value is None and needs_bound:
        message = "a `nat` that is not a constant has no bound, so it is no index"
        help = "pass an `idx[n][]`, or clamp it with `index(a: n, real(…))`"
        raise context.refusal(Code.E2009, message, node, help=help)
    if needs_bound:
        _check_bound(context, Dim.of(int(value or 0) + 1), node)
    bound = limits.ELEMENTS + 1 if value is None else min(int(value), limits.ELEMENTS) + 1
    term = Tensor(Element.INDEX, bound=Dim(bound))
    return context.operation(ops.AsIndex(bound), term, node.span, node)


def _check_bound(context: Context, bound: Dim, *nodes: typed.Expr) -> None:
    if max([bound.constant, *(k for _, k in bound.terms)]) > limits.ELEMENTS:
        message = f"the bound of an index may be 2^48, and this needs {bound}"
        raise context.refusal(Code.E1005, message, *nodes)


def _bound(context: Context, node: typed.Expr) -> Dim:
    term = context.type_of(node)
    assert isinstance(term, Tensor) and term.bound is not None
    return term.bound


def _is(operator: IndexOperator, node: typed.Expr) -> bool:
    primitive = node.primitive if isinstance(node, typed.Operation) else None
    return isinstance(primitive, ops.IndexArithmetic) and primitive.operator == operator


def _least(node: typed.Expr) -> int:
    """The sum of the constants that are added into it."""
    total, pending = 0, [node]
    while pending:
        if isinstance(part := pending.pop(), typed.Operation):
            pending += part.operands if _is("add", part) else ()
            total += part.primitive.bound - 1 if isinstance(part.primitive, ops.AsIndex) else 0
    return total


def refuse_stopped(context: Context, node: typed.Expr, user: str) -> None:
    """Whoever goes on computing with `i - j` most likely expects its sign."""
    if not (isinstance(node, typed.Operation) and _is("sub", node)):
        return
    left, right = node.operands
    if not context.solver.facts.at_most(_bound(context, right) - 1, Dim(_least(left))):
        message = f"a difference of indices stops at 0, so `{user}` would not see its sign"
        help = "subtract last, as in `i + 7 - j`; compare `i < j + 4`; or write `real(i) - real(j)`"
        raise context.refusal(Code.E2009, message, node, help=help)


def _lined_up(
    context: Context, user: str, *operands: typed.Expr
) -> tuple[Tensor, tuple[ops.Align, ...]]:
    return line_up(context, {x: context.tensor(x, user, Element.INDEX) for x in operands}, user)


def compare(context: Context, sign: Relation, span: Span, *sides: typed.Expr) -> typed.Expr:
    for side in sides:
        refuse_stopped(context, side, sign)
    operands = [as_index(context, side, needs_bound=False) for side in sides]
    result, align = _lined_up(context, sign, *operands)
    mask = replace(result, element=Element.BOOL, bound=None)
    return context.operation(ops.Compare(sign, align=align), mask, span, *operands)


def arithmetic(context: Context, sign: str, span: Span, *sides: typed.Expr) -> typed.Expr | None:
    """`None` if this is no operation on indices."""
    if sign not in _OPERATORS or not are_indices(context, *sides):
        return None
    for side in sides if sign == "+" else sides[1:] if sign == "-" else ():
        refuse_stopped(context, side, sign)
    left, right = (as_index(context, side) for side in sides)
    bounds = _bound(context, left), _bound(context, right)
    if sign == "*" and not any(bound.is_constant for bound in bounds):
        message = "one factor of a product of indices must have a constant bound"
        raise context.refusal(Code.E2009, message, left, right)
    result, align = _lined_up(context, sign, left, right)
    primitive = ops.IndexArithmetic(_OPERATORS[sign], align=align)
    _check_bound(context, bound := primitive.bound(*bounds), left, right)
    return context.operation(primitive, replace(result, bound=bound), span, left, right)
