"""Calls of some of a stack's layers, and the number that a layer is told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.diag import Code, PreskError
from presk.language.front import terms, typed
from presk.language.front.context import Context
from presk.language.front.names import Target, through_module
from presk.language.front.report import fault
from presk.language.syntax import tree
from presk.types import ScalarType


def chosen_layers(context: Context, callee: tree.Expr) -> Target | None:
    """The target of `layers[3].f` or `layers[0..2].f`."""
    if not isinstance(callee, tree.Member):
        return None
    selectors: list[tree.Selector] = []
    inner = callee.operand
    while isinstance(inner, tree.Selection):
        selectors[:0], inner = inner.selectors, inner.operand
    name, module = tree.bare_name(inner), context.module
    if not name or name.text in context.locals or not module or name.text not in module.uses:
        return None
    target = through_module(context, tree.Path(callee.span, (name, callee.name)))
    if len(selectors) > len(target.stacks):
        label = f"`{name.text}` is `{module.uses[name.text].module}`"
        span = selectors[len(target.stacks)].span
        raise fault(Code.E2002, "only a stack has layers to select", span, label)
    whole = every_layer(target.stacks)
    chosen = [_selected(context, *pair) for pair in zip(selectors, whole, strict=False)]
    return replace(target, layers=(*chosen, *whole[len(chosen) :]))


def every_layer(stacks: Sequence[terms.Stack]) -> tuple[range, ...]:
    for stack in stacks:
        if not stack.count.is_constant:
            raise uncounted(stack)
    return tuple(range(int(stack.count)) for stack in stacks)


def uncounted(stack: terms.Stack) -> PreskError:
    message = "the count of a stack must be a constant"
    help = "make it a `const`, which `--const` can change"
    return fault(Code.E5002, message, stack.span, f"this is `{stack.count}`", help=help)


def _selected(context: Context, selector: tree.Selector, every: range) -> int | range:
    def number(expr: tree.Expr) -> int:
        value = context.dim(expr, Code.E1007, "the number of a layer")
        if not value.is_constant or not isinstance(value.constant, int):
            message = "the number of a layer must be a whole constant"
            raise fault(Code.E1007, message, expr.span, f"this is `{value}`")
        return value.constant

    if selector.axis or selector.step:
        label = "write `layers[3]` or `layers[0..2]`"
        raise fault(Code.E2004, "a stack's selector has no name and no step", selector.span, label)
    start, count = number(selector.start), every.stop
    if selector.stop is None and -count <= start < count:
        return start % count
    if selector.stop and 0 <= start <= (stop := number(selector.stop)) <= count:
        return range(start, stop)
    raise fault(Code.E2014, "this lies outside the stack", selector.span, f"it has {count} layers")


def layer_index(target: Target, expr: tree.Expr) -> typed.LayerIndex | None:
    """The argument `layers.index` of a call through `layers`."""
    is_index = target.member and isinstance(expr, tree.Path) and target.stacks
    if is_index and target.member and str(expr) == f"{target.member.text}.index":
        return typed.LayerIndex(expr.span, ScalarType.NAT, 0)
    return None
