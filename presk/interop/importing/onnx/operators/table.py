"""The operators, by their names in ONNX.

A function takes a node's inputs by position and its attributes by name, so one parameter serves
the versions in which it is either. It may also ask for the opset's `version`, the number of
`outputs`, and the types `source` and `elem` of the first input and output. If it gives
`NotImplemented`, ONNX's own definition is expanded.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Row:
    function: Callable[..., Any]
    parameters: Sequence[str]
    # The inputs that must be constants. They come as numbers, lengths and lists of those.
    fixed: Collection[str]
    # Whether it hands attributes that it does not name on.
    is_open: bool

    def takes(self, name: str) -> bool:
        return self.is_open or name in self.parameters

    def is_fixed(self, position: int) -> bool:
        return position < len(self.parameters) and self.parameters[position] in self.fixed


ROWS: dict[str, Row] = {}


def onnx(*names: str, fixed: str = "") -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        assert ROWS.keys().isdisjoint(names), names
        parameters = inspect.signature(function).parameters
        is_open = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
        named = [name for name, x in parameters.items() if x.kind is not x.VAR_POSITIONAL]
        row = Row(function, named, fixed.split(), is_open)
        ROWS.update(dict.fromkeys(names, row))
        return function

    return register
