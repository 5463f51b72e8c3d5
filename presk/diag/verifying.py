"""Checks what a pass returns, once the tests have turned that on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

ENABLED = False


class InvalidIR(AssertionError):
    """A fault of the pass that ran last."""


def verified(
    faults: Callable[[T], Iterable[str]],
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Marks a pass, whose result must have none of these faults."""

    def decorate(run: Callable[P, T]) -> Callable[P, T]:
        @wraps(run)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            result = run(*args, **kwargs)
            if ENABLED and (fault := next(iter(faults(result)), None)):
                raise InvalidIR(f"after `{run.__name__}`, {fault}")
            return result

        return checked

    return decorate
