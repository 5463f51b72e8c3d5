"""Traces an infinity or a NaN in the result back to where it first arose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import gmpy2

from presk.backends.exact.arrays import not_finite
from presk.core.algebra import Tensor
from presk.diag import Code, Label, PreskError, Span


@dataclass(frozen=True, order=True)
class _Cause:
    number: int
    text: str = field(compare=False)
    span: Span | None = field(compare=False)


def _suspects(value: Any) -> Iterator[Any]:
    match value:
        case Tensor(data=data) if data.dtype == object:
            yield from not_finite(data)
        case dict():
            yield from _suspects(list(value.values()))
        case tuple() | list():
            for part in value:
                yield from _suspects(part)


class Blame:
    """Knows a cause for each non-finite `mpfr` object, whose identity views and stacks preserve.

    So a value that vanishes again, such as a mask of −∞, is not blamed for another one.
    """

    def __init__(self) -> None:
        self._causes: dict[int, _Cause] = {}
        self._alive: list[Any] = []  # A freed object's identity could pass to another.

    def record(self, result: Any, operands: Sequence[Any], maker: str, span: Span | None) -> None:
        """`maker` is the cause of the result's new non-finite values, unless an operand had one."""
        new = [x for x in _suspects(result) if id(x) not in self._causes]
        if not new:
            return
        own = _Cause(len(self._alive), f"{maker} {_name(new[0])}", span)
        cause = min((self._causes.get(id(x), own) for x in _suspects(operands)), default=own)
        self._causes.update((id(x), cause) for x in new)
        self._alive.extend(new)

    def check(self, result: Any, entry: str) -> None:
        if causes := [self._causes[id(x)] for x in _suspects(result)]:
            first = min(causes)
            raise PreskError(
                Code.E7001,
                f"the result of `{entry}` has no real value: {first.text}",
                labels=[Label(first.span, "this is not finite")] if first.span else [],
                notes=["machine backends return such a result, with its infinities and NaNs"],
            )


def _name(x: Any) -> str:
    return "NaN" if gmpy2.is_nan(x) else "∞" if x > 0 else "−∞"
