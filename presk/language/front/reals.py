"""Real constant expressions, such as `0.02 / sqrt(2 * L)`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, DecimalException, localcontext

from presk.diag import Code
from presk.language.front.report import fault
from presk.language.front.scope import Scope
from presk.language.syntax import tree

# Decimal arithmetic is the same on every machine, which the C library's `exp` and `log` are not.
_ARITHMETIC = Context(prec=60)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_FUNCTIONS: dict[str, Callable[[Decimal], Decimal]] = {
    "sqrt": Decimal.sqrt,
    "exp": Decimal.exp,
    "log": Decimal.ln,
}
_FORMS = "it is built from numbers and constants by `+ - * / ^`, `sqrt`, `exp` and `log`"


def real_value(expr: tree.Expr, scope: Scope, code: Code) -> float:
    """The nearest binary64 number. Errors have this code."""
    try:
        with localcontext(_ARITHMETIC):
            value = float(_evaluate(expr, scope, code))
    except DecimalException:
        value = math.nan
    if not math.isfinite(value):
        raise fault(code, "a real constant must be finite", expr.span, "this is not")
    return value


def is_decimal(expr: tree.Expr, scope: Scope) -> bool:
    """Whether the expression has a decimal number, a real constant or a function in it."""
    return any(
        isinstance(part, tree.Call)
        or (isinstance(part, tree.Atom) and part.kind == "FLOAT")
        or (isinstance(part, tree.Path) and scope.real(part) is not None)
        for part in tree.parts(expr)
    )


def _evaluate(expr: tree.Expr, scope: Scope, code: Code) -> Decimal:
    match expr:
        case tree.Atom(kind="NAT" | "FLOAT"):
            return Decimal(expr.text)
        case tree.Path():
            if (real := scope.real(expr)) is not None:
                return Decimal(real)
            if not (dim := scope.dim(expr)).is_constant:
                message = f"the dimension `{expr}` is not a constant"
                help = "a `const` is one, and so is a type parameter of the kind `const`"
                raise fault(code, message, expr.span, "used in a real constant", help=help)
            return Decimal(int(dim))
        case tree.Negation():
            return _evaluate(expr.operand, scope, code).copy_negate()
        case tree.Power():
            return _evaluate(expr.base, scope, code) ** _evaluate(expr.exponent, scope, code)
        case tree.Chain() if all(link.operator.text in _OPERATORS for link in expr.links):
            value = _evaluate(expr.first, scope, code)
            for link in expr.links:
                value = _OPERATORS[link.operator.text](value, _evaluate(link.operand, scope, code))
            return value
        case tree.Call(
            callee=tree.Path(names=[tree.Name(text=name)]),
            arguments=[tree.Argument(form="positional", value=operand)],
        ) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate(operand, scope, code))
    raise fault(code, "this is not a constant expression", expr.span, "here", help=_FORMS)
