"""Lining up two shapes: by position if possible, and else by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.core.ops import Align
from presk.core.ops.base import trailing
from presk.diag import Code, PreskError
from presk.language.front import typed
from presk.language.front.context import Context
from presk.language.front.solver import Mismatch
from presk.language.front.terms import Tensor
from presk.types import Axis


def broadcast(
    context: Context, left: typed.Expr, right: typed.Expr, user: str
) -> tuple[Tensor, tuple[Align, ...]]:
    """The shape of an elementwise result, and the `align` of its primitive."""
    return line_up(context, {x: context.tensor(x, user) for x in (left, right)}, user)


def line_up(
    context: Context, operands: Mapping[typed.Expr, Tensor], user: str
) -> tuple[Tensor, tuple[Align, ...]]:
    """`broadcast` for any number of operands, each of which spreads into the first longest."""
    longest = max(operands, key=lambda x: (operands[x].prefix is not None, len(operands[x].axes)))
    result, aligns, plain = operands[longest], [], True
    subject = f"the operands of `{user}` do not broadcast"
    for node, tensor in operands.items():
        align = trailing(len(tensor.axes))
        if node is not longest:
            result, align = spread(context, tensor, result, subject, *operands)
        same_prefix = tensor.prefix is None or len(tensor.axes) == len(result.axes)
        plain = plain and same_prefix and align == trailing(len(tensor.axes))
        aligns.append(align)
    return result, () if plain else tuple(aligns)


def spread(
    context: Context, short: Tensor, long: Tensor, subject: str, *nodes: typed.Expr
) -> tuple[Tensor, Align]:
    """The long shape, with any names that it gains, and where the short one's axes lie in it."""
    solver = context.solver

    def refusal(reason: str, help: str | None = None) -> PreskError:
        return context.refusal(Code.E2003, f"{subject}: {reason}", *nodes, help=help)

    if len(short.axes) > len(long.axes):
        raise refusal(f"`{short.shape}` has more axes than `{long.shape}` shows")
    if short.prefix is not None:
        prefixes = replace(long, axes=()), replace(short, axes=())
        if long.prefix is None or solver.attempt(lambda: solver.unify_shapes(*prefixes)):
            raise refusal(f"`{long.shape}` lacks the prefix of `{short.shape}`")

    cut = len(long.axes) - len(short.axes)
    by_position = solver.attempt(lambda: solver.unify_axes(long.axes[cut:], short.axes))
    if by_position is None:
        pairs = zip(long.axes[cut:], short.axes, strict=True)
        named = tuple(Axis(own.length, own.name or other.name) for own, other in pairs)
        return replace(long, axes=long.axes[:cut] + named), trailing(len(short.axes))

    if None in short.names or len(set(short.names)) < len(short.names):
        raise refusal(by_position.reason, by_position.help)
    for name in short.names:
        if name not in long.names:
            raise refusal(f"`{long.shape}` has no axis `{name}`", _missing_hint(name, short, long))
    align = tuple(long.names.index(name) - len(long.axes) for name in short.names)
    for axis, position in zip(short.axes, align, strict=True):
        try:
            solver.equate(long.axes[position].length, axis.length)
        except Mismatch as mismatch:
            message = f"along `{axis.name}`, {mismatch.reason}"
            cause = context.refusal(mismatch.code, message, *nodes)
            help = "an axis of length 1 is never stretched" if axis.length == 1 else None
            effect = refusal(f"`{axis.name}` has two lengths", help)
            raise PreskError.of(cause.found + effect.found) from None
    return long, align


def _missing_hint(name: str | None, short: Tensor, long: Tensor) -> str:
    outer = "an outer product is written `ein[i, j](a * b)`"
    length = short.axes[short.names.index(name)].length
    for axis in reversed(long.axes):
        if axis.length == length and axis.name and axis.name not in short.names:
            return f"if they are one axis, write `rename(axis {name}, {axis.name}, y)`; {outer}"
    return outer
