"""Two compiled functions side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from presk.analysis.explain.comparison import REPEAT, TURNS, Comparison, Figures, Side, compare
from presk.analysis.precision.case import ReferenceKind, Truth
from presk.api.function import Function
from presk.data.listeners import Stages, silent
from presk.diag import PreskError

__all__ = [
    "REPEAT",
    "TURNS",
    "Comparison",
    "Figures",
    "ReferenceKind",
    "Side",
    "Truth",
    "compare_calls",
]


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
        fn.options.require_cpu("`compare`")
    if not isinstance(b_args, tuple | list | None):
        raise PreskError(None, f"`b_args` is a tuple of arguments, not a `{type(b_args).__name__}`")
    truth, shared = Truth(reference), args or tuple(a.inputs().values())
    first, same_inputs = a.invocation(*shared), b_args is None
    try:
        second = b.invocation(*(shared if b_args is None else b_args))
    except (PreskError, TypeError):
        if args or b_args is not None:
            raise
        second, same_inputs = b.invocation(**b.inputs()), False
    bound = [name for name, fn in (("a", a), ("b", b)) if fn.held is not None]
    return compare(
        first,
        second,
        truth,
        bound=bound,
        same_inputs=same_inputs,
        measure=bool(measure),
        stages=stages,
    )
