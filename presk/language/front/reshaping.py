"""The typing rules of the builtins that join, split and merge axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from presk.core import ops
from presk.core.ops.base import covering
from presk.diag import Code
from presk.language.front import typed
from presk.language.front.report import fault
from presk.language.front.scope import product
from presk.language.front.site import Builtin, Site
from presk.language.syntax import tree
from presk.types import Axis, Dim


def _concat(at: Site, name: tree.Name, x: typed.Expr, y: typed.Expr) -> typed.Expr:
    first = at.any_tensor(x)
    second = at.tensor(y, first.element)
    axis = at.context.axis(first, name)
    if at.context.axis(second, name) != axis:
        message = f"the operands of `concat` have `{name.text}` at different positions"
        help = "swap axes with `transpose`"
        raise at.context.refusal(Code.E2003, message, x, y, help=help)
    with at.context.matching("the other axes of `concat` do not agree", x, y):
        at.context.solver.unify_shapes(first.spliced(axis, 1), second.spliced(axis, 1))
    joined = Axis(first.axes[axis].length + second.axes[axis].length, name.text)
    result = replace(first.spliced(axis, 1, joined), bound=covering(first.bound, second.bound))
    return at.result(ops.Concat(axis), result, x, y)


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


def _merge(at: Site, first: tree.Name, second: tree.Name, *rest: Any) -> typed.Expr:
    *written, x = rest
    tensor = at.tensor(x)
    axis = at.context.axis(tensor, first)
    if at.context.axis(tensor, second) != axis + 1:
        message = f"`merge` needs `{second.text}` directly after `{first.text}`"
        raise at.context.refusal(Code.E2003, message, x, help="swap axes with `transpose`")
    length = product(tensor.axes[axis].length, tensor.axes[axis + 1].length, at.span)
    title = at.unused(at.title(written[0]), tensor.spliced(axis, 2), x) if written else None
    return at.result(ops.Merge(axis, title), tensor.spliced(axis, 2, Axis(length, title)), x)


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


RESHAPING = {
    "concat": Builtin(["axis a, x, y"], _concat),
    "split": Builtin(["axis a, p: m, q: n, x"], _split),
    "merge": Builtin(["axis p, axis q, x", "axis p, axis q, a, x"], _merge, ["a"]),
    "split_heads": Builtin(["x"], _split_heads),
    "merge_heads": Builtin(["x"], _merge_heads),
}
