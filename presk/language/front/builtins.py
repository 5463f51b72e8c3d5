"""The built-in functions: the form of each one's arguments, and its typing rule."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from presk.core import ops
from presk.diag import Code, did_you_mean
from presk.language.front import terms, typed
from presk.language.front.callbacks import CALLBACKS
from presk.language.front.choices import CHOICES
from presk.language.front.context import NUMBERS, Context
from presk.language.front.draws import DRAWS
from presk.language.front.filled import FILLED
from presk.language.front.gathering import GATHERING
from presk.language.front.indices import refuse_stopped
from presk.language.front.leafwise import elementwise_type, of_reals
from presk.language.front.operators import contract
from presk.language.front.reductions import ALONG, REDUCTIONS, reduced
from presk.language.front.report import fault
from presk.language.front.reshaping import RESHAPING
from presk.language.front.scope import natural
from presk.language.front.site import Builtin, Site
from presk.language.front.sliding import SLIDING
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor
from presk.language.front.transformations import TRANSFORMATIONS, reduced_leaves
from presk.language.front.triangular import TRIANGULAR
from presk.language.front.views import VIEWS
from presk.language.syntax import tree
from presk.types import KEY, Axis, Element, ScalarType
from presk.types.formats import ELEMENTS, LISTED, format_named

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
        parts = re.split(r", (?![^(]*\))", usage)
        if parts[-1] == "…":
            parts[-1:] = parts[-2:-1] * (len(forms) - len(parts) + 1)
        if forms == [_usage_form(part) for part in parts]:
            arguments = [
                argument.value if part in builtin.untyped else _argument(context, argument)
                for part, argument in zip(parts, syntax.arguments, strict=True)
            ]
            keywords = [form[:-2] * (builtin.by_name and form.endswith(" =")) for form in forms]
            pairs = list(zip(keywords, arguments, strict=True))
            positional = (value for keyword, value in pairs if not keyword)
            named = {keyword: value for keyword, value in pairs if keyword}
            return builtin.rule(Site(context, name, syntax.span), *positional, **named)
    expected = " or ".join(f"`{name}({usage})`" for usage in builtin.usages)
    message = f"the arguments of `{name}` do not have its form"
    raise fault(Code.E2004, message, syntax.span, f"expected {expected}", help=_CONFUSED.get(name))


def _form(argument: tree.Argument) -> str:
    is_keyword = argument.form == "keyword"
    return f"{argument.name.text} =" if is_keyword and argument.name else argument.form


def _usage_form(part: str) -> str:
    if " = " in part:
        return part.rpartition(" ")[0]
    if part.startswith("axis "):
        return "axes" if "(" in part else "axis"
    return "new axis" if ":" in part else "positional"


def _argument(context: Context, argument: tree.Argument) -> Any:
    if argument.form == "axis":
        return tree.bare_name(argument.value)
    if argument.form == "axes" and isinstance(argument.value, tree.Tuple):
        return tuple(map(tree.bare_name, argument.value.items))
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


def _of_two(family: type[ops.Elementwise], at: Site, a: typed.Expr, b: typed.Expr) -> typed.Expr:
    a, b = at.context.beside_tensors(a, b)
    result, align = elementwise_type(at.context, at.name, a, b)
    return at.result(family(align=align), result, a, b)


def _clamp(at: Site, *operands: typed.Expr) -> typed.Expr:
    x, low, high = at.context.beside_tensors(*operands)
    return _of_two(ops.Min, at, _of_two(ops.Max, at, x, low), high)


def _rounded(at: Site, written: tree.Expr, x: typed.Expr) -> typed.Expr:
    name = tree.bare_name(written)
    if name is None or (format := format_named(name.text)) is None:
        message, label = "`rounded` needs the name of a number type first", f"expected {LISTED}"
        advice = did_you_mean(name.text, ELEMENTS) if name else None
        raise fault(Code.E2004, message, written.span, label, help=advice)
    return _elementwise(ops.Rounded(format), at, x)


def _real(at: Site, value: typed.Expr) -> typed.Expr:
    term = at.context.type_of(value)
    if term in NUMBERS:
        return at.result(ops.Real(), terms.REAL, value)
    if isinstance(term, Tensor) and term.element is Element.INDEX:
        refuse_stopped(at.context, value, at.name)
        return at.result(ops.Real(of_index=True), term.as_reals(), value)
    message = f"`real` needs a number or an index tensor, not {kind_of(term)}"
    raise at.context.refusal(Code.E2002, message, value)


def _reduction(family: type[ops.Sum], at: Site, *arguments: Any) -> typed.Expr:
    *names, x = arguments
    if family is ops.Sum and not names:
        of_reals(at.context, at.name, x)
        return at.result(family(), terms.REAL, x)
    if names and isinstance(names[0], tree.Name) and terms.has_leaves(at.context.type_of(x)):
        return reduced_leaves(family, at, names[0], x)
    at.tensor(x)
    return reduced(family, at, names[0], x) if names else at.result(family(), terms.REAL, x)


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
    "max": Builtin(["a, b"], partial(_of_two, ops.Max)),
    "min": Builtin(["a, b"], partial(_of_two, ops.Min)),
    "atan2": Builtin(["y, x"], partial(_of_two, ops.Atan2)),
    "clamp": Builtin(["x, lo, hi"], _clamp),
    "rounded": Builtin(["TYPE, x"], _rounded, untyped=["TYPE"]),
    "real": Builtin(["v"], _real),
    "sum": Builtin(["x", *ALONG], partial(_reduction, ops.Sum)),
    "mean": Builtin(["x", *ALONG], partial(_reduction, ops.Mean)),
    "matmul": Builtin(["a, b"], _matmul),
    "split_key": Builtin(["key"], _split_key),
    "dropout": Builtin(["rate, key, x"], _dropout),
    **REDUCTIONS,
    **RESHAPING,
    **VIEWS,
    **FILLED,
    **TRIANGULAR,
    **CHOICES,
    **DRAWS,
    **GATHERING,
    **SLIDING,
    **CALLBACKS,
    **TRANSFORMATIONS,
}
