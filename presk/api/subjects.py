"""What an analysis is of: a compiled function with its arguments, or an `Invocation`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from presk.api.function import Function
from presk.api.options import Dims
from presk.diag import PreskError
from presk.running.call.dims import check_limits, complete, given_dims, with_given_prefix
from presk.running.call.numbers import seed_of
from presk.running.invocation import Invocation, open_prefix

Subject = Function | Invocation


def call_of(
    subject: Subject,
    what: str,
    args: Sequence[Any] = (),
    seed: int = 0,
    *,
    unbound: bool = True,
    on_gpu: bool = False,
) -> Invocation:
    """Without `args` the call is on `fn.inputs(seed)`, made only if something runs.

    `what` names the analysis. Most need the function `unbound`, to store its weights in other ways.
    """
    if isinstance(subject, Subject) and not on_gpu:
        subject.options.require_cpu("this analysis")
    if isinstance(subject, Invocation):
        if args:
            raise PreskError(None, f"an `Invocation` has its own arguments, so `{what}` takes none")
        return subject
    if not isinstance(subject, Function):
        raise PreskError(None, f"`{what}` takes the result of `prog.compile(…)`")
    if unbound and subject.held is not None:
        message = f"`{what}` needs the weights before their rounding, and `bind` has rounded them"
        raise PreskError(None, message, help="pass the unbound function, with the weights first")
    if args:
        return subject.invocation(*args)
    if subject.held is not None:
        return subject.invocation(**subject.inputs(seed))
    return shapes_of(subject, seed)


def shapes_of(fn: Function, seed: int = 0) -> Invocation:
    """The call at the function's own dimensions, whatever it is bound to."""
    if fn.entry.is_open:
        raise open_prefix(fn.entry)
    dims = complete(fn.core, fn.entry, fn.dims)
    return Invocation(fn.program.checked, fn.compiled(fn.entry), dims, seed_of(seed))


def with_dims(fn: Function, dims: Dims) -> Function:
    """The function as if `compile` had been given these dimensions too, in place of its own."""
    if dims is None:
        return fn
    if not isinstance(fn, Function):
        raise PreskError(None, "`dims` goes with the result of `prog.compile(…)`")
    sizes = {**fn.dims, **given_dims(dims)}
    entry = with_given_prefix(fn.entry, sizes)
    check_limits(entry, sizes)
    return replace(fn, entry=entry, dims=sizes)
