"""The typing rules of what runs along one axis: `pad`, `windows` and `cumsum`."""

from __future__ import annotations

from presk.core import ops
from presk.core.ops.sliding import reach
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.syntax import tree
from presk.types import Axis


def _pad(
    at: Site, name: tree.Name, lo: tree.Expr, hi: tree.Expr, x: typed.Expr, *value: typed.Expr
) -> typed.Expr:
    tensor = at.tensor(x)
    axis = at.context.axis(tensor, name)
    pad = ops.Pad(axis, at.constant(lo, "a margin"), at.constant(hi, "a margin"))
    outside = [at.real(node) for node in value]
    if outside and at.tensor(outside[0]) != terms.REAL:
        message = "the `value` of `pad` must be a number or a real scalar"
        raise at.context.refusal(Code.E2002, message, *outside)
    return at.result(pad, tensor.spliced(axis, 1, pad.grown(tensor.axes[axis])), x, *outside)


def _windows(
    at: Site, name: tree.Name, window: Axis, x: typed.Expr, **steps: tree.Expr
) -> typed.Expr:
    context, tensor = at.context, at.tensor(x)
    axis = context.axis(tensor, name)
    along = tensor.axes[axis]
    stride, dilation = (at.step(steps.get(kind), f"the {kind}") for kind in ("stride", "dilation"))
    covered = reach(window.length, dilation)
    at.unused(window.name, tensor, x)
    rest = context.solver.facts.remainder(along.length - covered, stride)
    if rest is None:
        raise fault(
            Code.E1006,
            f"the number of windows of {window.length} in `{along}` is no linear form",
            at.span,
            f"the stride {stride} must divide the factor of each dimension",
            help=f"declare the length as a multiple of the stride, such as `{stride}*N`",
        )

    def check() -> None:
        room = context.solver.dim(along.length) + stride
        if not (verdict := context.solver.facts.at_most(covered, room)):
            raise fault(
                Code.E2014,
                f"these windows need `{covered} <= {room}`, which {verdict.reason}",
                at.span,
                f"the axis is `{along}`",
                help="pad the axis first, or give its length a constant term, as in `N + 2`",
            )

    context.once_known(along.length, check)
    windows = ops.Windows(axis, window, stride, dilation, rest - rest.constant)
    return at.result(windows, tensor.spliced(axis, 1, windows.starts(along), window), x)


def _cumsum(at: Site, name: tree.Name, x: typed.Expr) -> typed.Expr:
    tensor = at.tensor(x)
    return at.result(ops.Cumsum(at.context.axis(tensor, name)), tensor, x)


_STEPS = ("", ", stride = s", ", dilation = d", ", stride = s, dilation = d")
SLIDING = {
    "pad": Builtin(["axis a, lo, hi, x", "axis a, lo, hi, x, value = c"], _pad, ["lo", "hi"]),
    "windows": Builtin(
        [f"axis a, w: k, x{steps}" for steps in _STEPS],
        _windows,
        ["stride = s", "dilation = d"],
        by_name=True,
    ),
    "cumsum": Builtin(["axis a, x"], _cumsum),
}
