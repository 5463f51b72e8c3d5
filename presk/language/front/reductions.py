"""The typing rules of reductions, and of the shares that `softmax` and `log_softmax` give."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from presk.core import ops
from presk.language.front import typed
from presk.language.front.broadcast import spread
from presk.language.front.site import Along, Builtin, Site
from presk.language.syntax import tree
from presk.types import Element

ALONG = ["axis a, x", "axis (a, b), x"]


def reduced(
    family: Callable[[int], ops.Primitive], at: Site, names: Along, x: typed.Expr
) -> typed.Expr:
    """Several axes go one at a time from the last, in whatever order they are written."""
    tensor = at.tensor(x)
    for gone, axis in enumerate(reversed(at.axes(tensor, names))):
        tensor = tensor.spliced(axis + gone, 1)
        x = at.result(family(axis + gone), tensor, x)
    return x


def _log_softmax(at: Site, names: Along, x: typed.Expr) -> typed.Expr:
    tensor = at.tensor(x)
    return at.result(ops.LogSoftmax(at.axes(tensor, names)), tensor, x)


def _softmax(at: Site, names: Along, x: typed.Expr, mask: typed.Expr | None = None) -> typed.Expr:
    tensor = at.tensor(x)
    if not isinstance(names, tree.Name):
        return at.result(ops.Exp(), tensor, _log_softmax(at, names, x))
    axis = at.context.axis(tensor, names)
    if mask is None:
        return at.result(ops.Softmax(axis), tensor, x)
    subject = "the mask does not broadcast into the scores"
    _, align = spread(at.context, at.tensor(mask, Element.BOOL), tensor, subject, mask, x)
    return at.result(ops.Softmax(axis, align), tensor, x, mask)


REDUCTIONS = {
    "maximum": Builtin(ALONG, partial(reduced, ops.Maximum)),
    "minimum": Builtin(ALONG, partial(reduced, ops.Minimum)),
    "logsumexp": Builtin(ALONG, partial(reduced, ops.LogSumExp)),
    "softmax": Builtin([*ALONG, "axis a, x, where = mask"], _softmax),
    "log_softmax": Builtin(ALONG, _log_softmax),
}
