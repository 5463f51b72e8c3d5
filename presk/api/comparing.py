"""Two compiled functions side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from presk.analysis.explain.comparison import ComparedCall, Comparison, compare
from presk.analysis.precision.case import ReferenceKind, Stages, Truth, silent
from presk.api.function import Function
from presk.diag import PreskError


def compare_calls(
    a: Function,
    b: Function,
    /,
    *args: Any,
    b_args: Sequence[Any] | None = None,
    reference: ReferenceKind = "f64",
    measure: bool = True,
    stages: Stages = silent,
) -> Comparison:
    """Both take `args`, or else `a.inputs()`, unless `b` has its own `b_args`.

    If `b` cannot take the synthesized arguments of `a`, it takes `b.inputs()`.
    """
    for fn in (a, b):
        if not isinstance(fn, Function) or fn.options.device.is_exact:
            raise PreskError(None, "`compare` takes two results of `prog.compile(…)`")
    if not isinstance(b_args, tuple | list | None):
        raise PreskError(None, f"`b_args` is a tuple of arguments, not a `{type(b_args).__name__}`")
    truth, given = Truth(reference), args or tuple(a.inputs().values())
    first, same_inputs = _call(a, given), b_args is None
    try:
        second = _call(b, given if b_args is None else b_args)
    except (PreskError, TypeError):
        if args or b_args is not None:
            raise
        second, same_inputs = _call(b, tuple(b.inputs().values())), False
    return compare(
        first, second, truth, same_inputs=same_inputs, measure=bool(measure), stages=stages
    )


def _call(fn: Function, args: Sequence[Any]) -> ComparedCall:
    values, fit = fn.check(*args)
    return ComparedCall(
        fn.program.checked, fit.compiled, values, fit.dims, bound=fn.held is not None
    )
