"""The typing rules of operators and of selection."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, get_args

from presk.core import ops
from presk.core.ops.choice import Relation
from presk.diag import Code, Span
from presk.language.front import indices, typed
from presk.language.front.broadcast import broadcast
from presk.language.front.context import NUMBERS, Context, brief, conversion_hint
from presk.language.front.leafwise import elementwise_type, of_reals
from presk.language.front.report import fault
from presk.language.front.site import Site
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Axis, Dim, Element, ScalarType

_ARITHMETIC: dict[str, tuple[type[ops.Elementwise], Literal["add", "sub", "mul", "div"]]] = {
    "+": (ops.Add, "add"),
    "-": (ops.Sub, "sub"),
    "*": (ops.Mul, "mul"),
    "/": (ops.Div, "div"),
}
_COMPARISONS: dict[str, Relation] = {sign: sign for sign in get_args(Relation)}


def binary(context: Context, link: tree.Link, left: typed.Expr, right: typed.Expr) -> typed.Expr:
    sign = link.operator.text
    if sign in _ARITHMETIC:
        return _arithmetic(context, sign, link.span, *context.beside_tensors(left, right))
    if sign == "·":
        return contract(context, ops.Dot(), sign, link.span, left, right)
    if sign in _COMPARISONS:
        return _compare(
            context, _COMPARISONS[sign], link.span, *context.beside_tensors(left, right)
        )
    place = "`static assert`" if sign == "%" else "configuration blocks and module expressions"
    message = f"`{sign}` has no meaning in a function"
    raise fault(Code.E2015, message, link.operator.span, f"it belongs to {place}")


def _compare(
    context: Context, sign: Relation, span: Span, left: typed.Expr, right: typed.Expr
) -> typed.Expr:
    if indices.are_indices(context, left, right):
        return indices.compare(context, sign, span, left, right)
    sides = context.type_of(left), context.type_of(right)
    if any(isinstance(side, Tensor) and side.element is not Element.BOOL for side in sides):
        result, align = broadcast(context, left, right, sign)
        mask = replace(result, element=Element.BOOL)
        return context.operation(ops.Compare(sign, align=align), mask, span, left, right)
    masks = [isinstance(side, Tensor) for side in sides]
    if masks == [True, False]:
        message = f"`{sign}` needs a real tensor here, not a mask"
        help = "comparisons do not chain; write `and(a < x, x < b)`"
        raise context.refusal(Code.E2002, message, left, help=help)
    with context.matching(f"the sides of `{sign}` differ", left, right):
        context.solver.unify(left.term, right.term)
    return context.without_value(span, ScalarType.BOOL, "a comparison without a real tensor")


def _arithmetic(
    context: Context, sign: str, span: Span, left: typed.Expr, right: typed.Expr
) -> typed.Expr:
    if of_indices := indices.arithmetic(context, sign, span, left, right):
        return of_indices
    elementwise, operator = _ARITHMETIC[sign]
    a, b = context.type_of(left), context.type_of(right)
    for node, term in ((left, a), (right, b)):
        if isinstance(term, Tensor) and term.element is Element.INDEX:
            message = f"an index tensor cannot be an operand of `{sign}`"
            message += "" if sign == "/" else " beside anything but indices or a `nat`"
            raise context.refusal(Code.E2009, message, node, help=conversion_hint(node, term))
    if a in NUMBERS and b in NUMBERS:
        if a != b:
            message = f"`{sign}` needs two numbers of one type, not `{a}` and `{b}`"
            help = "write both literals in one form, as in `1.0 - t`, or convert with `real(…)`"
            raise context.refusal(Code.E2002, message, left, right, help=help)
        return _hyper(context, ops.HyperArithmetic(operator), span, left, right)
    result, align = elementwise_type(context, sign, left, right)
    return context.operation(elementwise(align=align), result, span, left, right)


def _hyper(
    context: Context, primitive: ops.HyperArithmetic, span: Span, *operands: typed.Expr
) -> typed.Expr:
    first = context.type_of(operands[0])
    assert isinstance(first, ScalarType)
    result = primitive.infer(first)
    assert isinstance(result, ScalarType)
    return context.operation(primitive, result, span, *operands)


def negation(context: Context, syntax: tree.Negation) -> typed.Expr:
    operand = context.infer(syntax.operand)
    if context.type_of(operand) in NUMBERS:
        return _hyper(context, ops.HyperArithmetic("neg"), syntax.span, operand)
    return context.operation(ops.Neg(), of_reals(context, "-", operand), syntax.span, operand)


def power(context: Context, syntax: tree.Power) -> typed.Expr:
    base, exponent = context.infer(syntax.base), context.infer(syntax.exponent)
    term, kind = context.type_of(base), context.type_of(exponent)
    if term in NUMBERS and kind in NUMBERS:
        if kind is not ScalarType.NAT or not isinstance(exponent, typed.Literal):
            message = "the exponent of a hyperparameter must be a natural literal or a constant"
            help = f"write `real({brief(base.span)}) ^ real({brief(exponent.span)})`"
            raise context.refusal(Code.E2002, message, exponent, help=help)
        return _hyper(context, ops.HyperArithmetic("pow"), syntax.span, base, exponent)
    if isinstance(exponent, typed.Literal):
        of_reals(context, "^", base)
        if kind is ScalarType.NAT:
            return context.operation(ops.Pow(int(exponent.value)), term, syntax.span, base)
        if exponent.value == 0.5:
            return context.operation(ops.Sqrt(), term, syntax.span, base)
    base, exponent = context.beside_tensors(base, exponent)
    result, align = elementwise_type(context, "^", base, exponent)
    return context.operation(ops.RealPow(align=align), result, syntax.span, base, exponent)


def contract(
    context: Context, primitive: ops.Dot, user: str, span: Span, left: typed.Expr, right: typed.Expr
) -> typed.Expr:
    a, b = context.tensor(left, user), context.tensor(right, user)
    if not a.axes:
        message = f"the left operand of `{user}` has no last axis to contract"
        raise context.refusal(Code.E2003, message, left)
    if not b.axes or b.prefix is not None:
        message = f"the right operand of `{user}` has no known first axis to contract"
        raise context.refusal(Code.E2003, message, right)
    with context.matching(f"`{user}` cannot contract these axes", left, right):
        context.solver.equate(a.axes[-1].length, b.axes[0].length)
    return context.operation(primitive, a.spliced(-1, 1, *b.axes[1:]), span, left, right)


def selection(context: Context, syntax: tree.Selection) -> typed.Expr:
    operand = context.infer(syntax.operand)
    tensor = context.type_of(operand)
    if not isinstance(tensor, Tensor):
        help = "take a tuple apart with `let (a, b) = …`" if kind_of(tensor) == "a tuple" else None
        message = f"only a tensor can be selected from, not {kind_of(tensor)}"
        raise context.refusal(Code.E2002, message, operand, help=help)
    for selector in syntax.selectors:
        axis = _selected_axis(context, tensor, selector)
        primitive: ops.Primitive
        if selector.stop is None:
            primitive = ops.Index(axis, _position(context, selector.start))
            tensor = tensor.spliced(axis, 1)
        else:
            start, stop = (
                context.dim(bound, Code.E1007, "a bound of a slice")
                for bound in (selector.start, selector.stop)
            )
            _check_slice(context, selector.span, start, stop, tensor.axes[axis])
            primitive = ops.Slice(axis, start, stop)
            tensor = tensor.spliced(axis, 1, replace(tensor.axes[axis], length=stop - start))
        operand = context.operation(primitive, tensor, syntax.span, operand)
        if selector.step:
            stride = _stride(Site(context, "by", selector.span), selector.step, tensor, axis)
            tensor = tensor.spliced(axis, 1, stride.thinned(tensor.axes[axis]))
            operand = context.operation(stride, tensor, syntax.span, operand)
    return operand


def _stride(at: Site, written: tree.Expr, tensor: Tensor, axis: int) -> ops.Stride:
    step, length = at.step(written, "the step"), tensor.axes[axis].length
    if step > 1 and any(k % step for _, k in length.terms):
        raise fault(
            Code.E1006,
            f"the number of steps of {step} in {length} positions is no linear form",
            at.span,
            f"the step {step} must divide the factor of each dimension",
            help=f"declare the length as a multiple of the step, such as `{step}*N`",
        )
    return ops.Stride(axis, step)


def _selected_axis(context: Context, tensor: Tensor, selector: tree.Selector) -> int:
    if selector.axis:
        return context.axis(tensor, selector.axis)
    if not tensor.axes or tensor.prefix is not None:
        message = "a selector without a name needs a known first axis"
        raise fault(Code.E2008, message, selector.span, f"the tensor has shape `{tensor.shape}`")
    if tensor.axes[0].name is None:
        context.without_value(selector.span, tensor, "a selector on an unnamed axis")
    return -len(tensor.axes)


def _position(context: Context, expr: tree.Expr) -> int:
    magnitude = expr.operand if isinstance(expr, tree.Negation) else expr
    if isinstance(magnitude, tree.Atom) and magnitude.kind == "NAT":
        value: int | None = int(magnitude.text)
    elif isinstance(magnitude, tree.Path) and str(magnitude) not in context.locals:
        value = context.scope.constant(magnitude)
    else:
        value = None
    if value is None:
        message = "a position must be a whole literal or a constant"
        help = "`-1` is the last position, and `embed` selects by computed indices"
        raise fault(Code.E2002, message, expr.span, "this is neither", help=help)
    return value if magnitude is expr else -value


def _check_slice(context: Context, span: Span, start: Dim, stop: Dim, axis: Axis) -> None:
    solver = context.solver
    for bound in (start, stop):
        if not solver.facts.divides(1, bound):
            message = f"the bound `{bound}` of this slice is not a whole number"
            raise fault(Code.E1007, message, span, "sliced here")

    def check() -> None:
        length = solver.dim(axis.length)
        for low, high in ((Dim(0), start), (start, stop), (stop, length)):
            if not (verdict := solver.facts.at_most(low, high)):
                raise fault(
                    Code.E2014,
                    f"this slice needs `{low} <= {high}`, which {verdict.reason}",
                    span,
                    f"the axis is `{replace(axis, length=length)}`",
                    help="only `dim T <= N` bounds a dimension" if low.terms else None,
                )

    context.once_known(axis.length, check)
