"""The operators, by their names in ATen. The other formats' are made of the same functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

# A name alone stands for all the overloads that have no row of their own.
OPERATORS: dict[str, Callable[..., Any]] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


def aten(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        assert OPERATORS.keys().isdisjoint(names), names
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register
