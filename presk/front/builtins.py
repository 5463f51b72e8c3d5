"""The built-in functions: the form of each one's arguments, and its typing rule."""

from __future__ import annotations

from functools import partial
from typing import Any

from presk.core import ops
from presk.diag import Code
from presk.front import terms, typed
from presk.front.broadcast import broadcast, spread
from presk.front.callbacks import CALLBACKS
from presk.front.choices import CHOICES
from presk.front.context import NUMBERS, Context
from presk.front.operators import contract
from presk.front.report import fault
from presk.front.scope import natural, product
from presk.front.site import Builtin, Site
from presk.front.sliding import SLIDING
from presk.front.solver import kind_of
from presk.front.terms import Tensor
from presk.syntax import tree
from presk.types import KEY, Axis, Dim, Element, ScalarType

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
    return at.result(primitive, at.tensor(x), x)


def _extreme(family: type[ops.Elementwise], at: Site, a: typed.Expr, b: typed.Expr) -> typed.Expr:
    a, b = at.context.beside_tensors(a, b)
    result, align = broadcast(at.context, a, b, at.name)
    return at.result(family(align=align), result, a, b)


def _clamp(at: Site, *operands: typed.Expr) -> typed.Expr:
    x, low, high = at.context.beside_tensors(*operands)
    return _extreme(ops.Min, at, _extreme(ops.Max, at, x, low), high)


def _real(at: Site, value: typed.Expr) -> typed.Expr:
    term = at.context.type_of(value)
    if term in NUMBERS:
        return at.result(ops.Real(), terms.REAL, value)
    if isinstance(term, Tensor) and term.element is Element.INDEX:
        return at.result(ops.Real(of_index=True), _reals(term), value)
    message = f"`real` needs a number or an index tensor, not {kind_of(term)}"
    raise at.context.refusal(Code.E2002, message, value)


def _reals(tensor: Tensor, *more: Axis) -> Tensor:
    return Tensor(Element.REAL, tensor.axes + more, tensor.prefix)


def _reduction(family: type[ops.Sum], at: Site, *arguments: Any) -> typed.Expr:
    *names, x = arguments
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
        _matrix(at, operand)
    return contract(at.context, ops.Matmul(), at.name, at.span, a, b)


def _matrix(at: Site, node: typed.Expr) -> Tensor:
    tensor = at.tensor(node)
    if len(tensor.axes) != 2 or tensor.prefix is not None:
        message = f"`{at.name}` needs a closed shape of two axes here"
        raise at.context.refusal(Code.E2003, message, node)
    return tensor


def _concat(at: Site, name: tree.Name, x: typed.Expr, y: typed.Expr) -> typed.Expr:
    first, second = at.tensor(x), at.tensor(y)
    axis = at.context.axis(first, name)
    if at.context.axis(second, name) != axis:
        message = f"the operands of `concat` have `{name.text}` at different positions"
        raise at.context.refusal(Code.E2003, message, x, y)
    with at.context.matching("the other axes of `concat` do not agree", x, y):
        at.context.solver.unify_shapes(first.spliced(axis, 1), second.spliced(axis, 1))
    joined = Axis(first.axes[axis].length + second.axes[axis].length, name.text)
    return at.result(ops.Concat(axis), first.spliced(axis, 1, joined), x, y)


def _split(at: Site, name: tree.Name, outer: Axis, inner: Axis, x: typed.Expr) -> typed.Expr:
    tensor = at.tensor(x)
    axis = at.context.axis(tensor, name)
    if outer.name == inner.name:
        message = f"`split` gives both new axes the name `{outer.name}`"
        raise fault(Code.E2003, message, at.span, "the names must differ")
    total = product(outer.length, inner.length, at.span)
    with at.context.matching(f"`[{outer}, {inner}]` does not cover `{name.text}`", x):
        at.context.solver.equate(tensor.axes[axis].length, total)
    return at.result(ops.Split(axis, outer, inner), tensor.spliced(axis, 1, outer, inner), x)


def _merge(at: Site, first: tree.Name, second: tree.Name, x: typed.Expr) -> typed.Expr:
    tensor = at.tensor(x)
    axis = at.context.axis(tensor, first)
    if at.context.axis(tensor, second) != axis + 1:
        message = f"`merge` needs `{second.text}` directly after `{first.text}`"
        raise at.context.refusal(Code.E2003, message, x, help="reorder the axes with `ein`")
    length = product(tensor.axes[axis].length, tensor.axes[axis + 1].length, at.span)
    return at.result(ops.Merge(axis), tensor.spliced(axis, 2, Axis(length)), x)


def _heads(at: Site) -> tuple[Dim, Dim]:
    heads, width = (at.context.scope.file.constants.get(name) for name in ("H", "HD"))
    if heads is None or width is None:
        message = f"`{at.name}` needs the constants `H` and `HD` in this file"
        help = "declare the number of heads as `const H`, and their width as `const HD`"
        raise fault(Code.E2012, message, at.span, "called here", help=help)
    return Dim(heads), Dim(width)


def _split_heads(at: Site, x: typed.Expr) -> typed.Expr:
    heads, width = _heads(at)
    tensor = at.tensor(x)
    if len(tensor.axes) < 2:
        raise at.context.refusal(Code.E2003, "`split_heads` needs two last axes", x)
    with at.context.matching("`split_heads` needs a last axis of length H·HD", x):
        at.context.solver.equate(heads * width, tensor.axes[-1].length)
    result = tensor.spliced(-2, 2, Axis(heads, "heads"), tensor.axes[-2], Axis(width, "hd"))
    return at.result(ops.SplitHeads(heads, width), result, x)


def _merge_heads(at: Site, x: typed.Expr) -> typed.Expr:
    heads, width = _heads(at)
    tensor = at.tensor(x)
    if len(tensor.axes) < 3 or tensor.names[-3::2] != ["heads", "hd"]:
        message = "`merge_heads` needs the last axes `heads`, any other, and `hd`"
        raise at.context.refusal(Code.E2003, message, x)
    with at.context.matching("`merge_heads` needs H heads of width HD", x):
        at.context.solver.equate(heads, tensor.axes[-3].length)
        at.context.solver.equate(width, tensor.axes[-1].length)
    result = tensor.spliced(-3, 3, tensor.axes[-2], Axis(heads * width, "model"))
    return at.result(ops.MergeHeads(), result, x)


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
    return at.result(ops.OneHot(), _reals(tensor, Axis(bound)), index)


def _embed(at: Site, table: typed.Expr, index: typed.Expr) -> typed.Expr:
    rows, columns = _matrix(at, table).axes
    tensor, bound = _indices(at, index)
    with at.context.matching("the indices' bound must be the table's number of rows", index, table):
        at.context.solver.equate(rows.length, bound)
    return at.result(ops.Embed(), _reals(tensor, columns), table, index)


def _cross_entropy(at: Site, scores: typed.Expr, labels: typed.Expr) -> typed.Expr:
    rows = at.scores(scores)
    tensor, bound = _indices(at, labels)
    with at.context.matching("the labels do not fit the scores", labels, scores):
        at.context.solver.unify_shapes(rows.spliced(-1, 1), tensor)
        at.context.solver.equate(rows.axes[-1].length, bound, "class counts")
    return at.result(ops.CrossEntropy(), _reals(tensor), scores, labels)


def _choice(at: Site, primitive: ops.Choice, *operands: typed.Expr) -> typed.Expr:
    rows = at.scores(operands[-1])
    result = Tensor(Element.INDEX, rows.axes[:-1], rows.prefix, rows.axes[-1].length)
    return at.result(primitive, result, *operands)


def _argmax(at: Site, scores: typed.Expr) -> typed.Expr:
    return _choice(at, ops.Argmax(), scores)


def _sample(at: Site, key: typed.Expr, scores: typed.Expr) -> typed.Expr:
    at.draws(key)
    return _choice(at, ops.Sample(), key, scores)


def _split_key(at: Site, key: typed.Expr) -> typed.Expr:
    at.draws(key)
    return at.result(ops.SplitKey(), terms.Tuple((KEY, KEY)), key)


def _dropout(at: Site, rate: typed.Expr, key: typed.Expr, x: typed.Expr) -> typed.Expr:
    if at.context.type_of(rate) not in (ScalarType.F64, ScalarType.NAT, ScalarType.RAT, terms.REAL):
        message = "the rate of `dropout` must be an `f64`, a `nat`, a `rat` or a real scalar"
        raise at.context.refusal(Code.E2002, message, rate)
    at.draws(key)
    return typed.Dropout(at.span, at.tensor(x), rate, key, x)


# `grad` has its rule among the calls.
BUILTINS: dict[str, Builtin] = {
    **{each.name: Builtin(["x"], partial(_elementwise, each)) for each in ops.UNARY},
    "max": Builtin(["a, b"], partial(_extreme, ops.Max)),
    "min": Builtin(["a, b"], partial(_extreme, ops.Min)),
    "clamp": Builtin(["x, lo, hi"], _clamp),
    "real": Builtin(["v"], _real),
    "sum": Builtin(["x", "axis a, x"], partial(_reduction, ops.Sum)),
    "mean": Builtin(["x", "axis a, x"], partial(_reduction, ops.Mean)),
    "softmax": Builtin(["axis a, x", "axis a, x, where = mask"], _softmax),
    "matmul": Builtin(["a, b"], _matmul),
    "concat": Builtin(["axis a, x, y"], _concat),
    "split": Builtin(["axis a, p: m, q: n, x"], _split),
    "merge": Builtin(["axis p, axis q, x"], _merge),
    "split_heads": Builtin(["x"], _split_heads),
    "merge_heads": Builtin(["x"], _merge_heads),
    "positions": Builtin(["a: n"], _positions),
    "causal_mask": Builtin(["a: n"], partial(_square, ops.CausalMask)),
    "offsets": Builtin(["a: n"], partial(_square, ops.Offsets)),
    "one_hot": Builtin(["indices"], _one_hot),
    "embed": Builtin(["table, indices"], _embed),
    "cross_entropy": Builtin(["scores, labels"], _cross_entropy),
    "argmax": Builtin(["scores"], _argmax),
    "sample": Builtin(["key, scores"], _sample),
    "split_key": Builtin(["key"], _split_key),
    "dropout": Builtin(["rate, key, x"], _dropout),
    **CHOICES,
    **SLIDING,
    **CALLBACKS,
}
