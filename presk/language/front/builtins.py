"""The built-in functions: the form of each one's arguments, and its typing rule."""

from __future__ import annotations

from functools import partial
from typing import Any

from presk.core import ops
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.broadcast import spread
from presk.language.front.callbacks import CALLBACKS
from presk.language.front.choices import CHOICES
from presk.language.front.context import NUMBERS, Context
from presk.language.front.leafwise import elementwise_type, of_reals
from presk.language.front.operators import contract
from presk.language.front.report import fault
from presk.language.front.reshaping import RESHAPING
from presk.language.front.scope import natural
from presk.language.front.site import Builtin, Site
from presk.language.front.sliding import SLIDING
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import KEY, Axis, Element, ScalarType

_CONFUSED = {
    "max": "`maximum(axis a, x)` gives the largest along an axis",
    "min": "`minimum(axis a, x)` gives the smallest along an axis",
    "maximum": "`max(a, b)` gives the larger of two, element by element",
    "minimum": "`min(a, b)` gives the smaller of two, element by element",
}


def call_builtin(context: Context, name: str, syntax: tree.Call) -> typed.Expr:
    builtin = BUILTINS[name]
    forms = [_form(argument) for argument in syntax.arguments]
    for usage in builtin.usages:
        parts = usage.split(", ")
        if parts[-1] == "…":
            parts[-1:] = parts[-2:-1] * (len(forms) - len(parts) + 1)
        if forms == [_usage_form(part) for part in parts]:
            arguments = [
                argument.value if part in builtin.untyped else _argument(context, argument)
                for part, argument in zip(parts, syntax.arguments, strict=True)
            ]
            return builtin.rule(Site(context, name, syntax.span), *arguments)
    expected = " or ".join(f"`{name}({usage})`" for usage in builtin.usages)
    message = f"the arguments of `{name}` do not have its form"
    raise fault(Code.E2004, message, syntax.span, f"expected {expected}", help=_CONFUSED.get(name))


def _form(argument: tree.Argument) -> str:
    is_keyword = argument.form == "keyword"
    return f"{argument.name.text} =" if is_keyword and argument.name else argument.form


def _usage_form(part: str) -> str:
    if " = " in part:
        return part.rpartition(" ")[0]
    return "axis" if part.startswith("axis ") else "new axis" if ":" in part else "positional"


def _argument(context: Context, argument: tree.Argument) -> Any:
    if argument.form == "axis":
        return tree.bare_name(argument.value)
    if argument.form != "new axis":
        return context.infer(argument.value)
    assert argument.name
    subject = f"the length of `{argument.name.text}`"
    length = context.dim(argument.value, Code.E2001, subject)
    if length.is_constant:
        natural(length, argument.value.span, subject)
    return Axis(length, argument.name.text)


def _elementwise(primitive: ops.Elementwise, at: Site, x: typed.Expr) -> typed.Expr:
    return at.result(primitive, of_reals(at.context, at.name, x), x)


def _extreme(family: type[ops.Elementwise], at: Site, a: typed.Expr, b: typed.Expr) -> typed.Expr:
    a, b = at.context.beside_tensors(a, b)
    result, align = elementwise_type(at.context, at.name, a, b)
    return at.result(family(align=align), result, a, b)


def _clamp(at: Site, *operands: typed.Expr) -> typed.Expr:
    x, low, high = at.context.beside_tensors(*operands)
    return _extreme(ops.Min, at, _extreme(ops.Max, at, x, low), high)


def _real(at: Site, value: typed.Expr) -> typed.Expr:
    term = at.context.type_of(value)
    if term in NUMBERS:
        return at.result(ops.Real(), terms.REAL, value)
    if isinstance(term, Tensor) and term.element is Element.INDEX:
        return at.result(ops.Real(of_index=True), term.as_reals(), value)
    message = f"`real` needs a number or an index tensor, not {kind_of(term)}"
    raise at.context.refusal(Code.E2002, message, value)


def _reduction(family: type[ops.Sum], at: Site, *arguments: Any) -> typed.Expr:
    *names, x = arguments
    if family is ops.Sum and not names:
        of_reals(at.context, at.name, x)
        return at.result(family(), terms.REAL, x)
    tensor = at.tensor(x)
    if not names:
        return at.result(family(), terms.REAL, x)
    axis = at.context.axis(tensor, names[0])
    return at.result(family(axis), tensor.spliced(axis, 1), x)


def _softmax(
    at: Site, name: tree.Name, x: typed.Expr, mask: typed.Expr | None = None
) -> typed.Expr:
    tensor = at.tensor(x)
    axis = at.context.axis(tensor, name)
    if mask is None:
        return at.result(ops.Softmax(axis), tensor, x)
    subject = "the mask does not broadcast into the scores"
    _, align = spread(at.context, at.tensor(mask, Element.BOOL), tensor, subject, mask, x)
    return at.result(ops.Softmax(axis, align), tensor, x, mask)


def _matmul(at: Site, a: typed.Expr, b: typed.Expr) -> typed.Expr:
    for operand in (a, b):
        at.matrix(operand)
    return contract(at.context, ops.Matmul(), at.name, at.span, a, b)


def _split_key(at: Site, key: typed.Expr) -> typed.Expr:
    at.draws(key)
    return at.result(ops.SplitKey(), terms.Tuple((KEY, KEY)), key)


def _dropout(at: Site, rate: typed.Expr, key: typed.Expr, x: typed.Expr) -> typed.Expr:
    if at.context.type_of(rate) not in (ScalarType.F64, ScalarType.NAT, ScalarType.RAT, terms.REAL):
        message = "the rate of `dropout` must be an `f64`, a `nat`, a `rat` or a real scalar"
        raise at.context.refusal(Code.E2002, message, rate)
    at.draws(key)
    return typed.Dropout(at.span, at.tensor(x), rate, key, x)


# `grad` has its rule among the lambdas.
BUILTINS: dict[str, Builtin] = {
    **{op.name: Builtin(["x"], partial(_elementwise, op)) for op in ops.UNARY},
    "max": Builtin(["a, b"], partial(_extreme, ops.Max)),
    "min": Builtin(["a, b"], partial(_extreme, ops.Min)),
    "clamp": Builtin(["x, lo, hi"], _clamp),
    "real": Builtin(["v"], _real),
    "sum": Builtin(["x", "axis a, x"], partial(_reduction, ops.Sum)),
    "mean": Builtin(["x", "axis a, x"], partial(_reduction, ops.Mean)),
    "softmax": Builtin(["axis a, x", "axis a, x, where = mask"], _softmax),
    "matmul": Builtin(["a, b"], _matmul),
    "split_key": Builtin(["key"], _split_key),
    "dropout": Builtin(["rate, key, x"], _dropout),
    **RESHAPING,
    **CHOICES,
    **SLIDING,
    **CALLBACKS,
}
