"""Matching Python's positional and keyword arguments to an entry's parameters."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from presk.core.entry import Parameter
from presk.core.varying import NOTHING, cotangent_type
from presk.diag import Code, PreskError, did_you_mean
from presk.diag.notebooks import without_traceback
from presk.diag.text import brief
from presk.types import Type

_ALIASES = {"θ": "theta"}


def _folded(name: str) -> str:
    """Python turns the keyword `ℓ` into `l` before any function sees it."""
    return unicodedata.normalize("NFKC", name)


class ArgumentError(TypeError):
    """Arguments that do not match the parameters, which IPython shows as it does a refusal."""

    def _render_traceback_(self) -> list[str]:
        return without_traceback(self, f"TypeError: {self}")


class Signature:
    def __init__(self, name: str, parameters: Sequence[Parameter]) -> None:
        self.name = name
        self.parameters = tuple(parameters)
        numbered = list(enumerate(parameter.name for parameter in parameters))
        # Of several spellings that meet, the one that is the source's own wins.
        self._positions = {_ALIASES[own]: i for i, own in numbered if own in _ALIASES}
        self._positions |= {_folded(own): i for i, own in numbered}
        self._positions |= {own: i for i, own in numbered}

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{p.name} : {p.type}' for p in self.parameters)})"

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each parameter, in order."""
        if len(args) == len(self.parameters) and not named:
            return args
        if len(args) > len(self.parameters):
            count = len(self.parameters)
            raise ArgumentError(
                f"{self} takes at most {count} arguments, and {len(args)} were given"
            )
        values = dict(enumerate(args))
        for name, value in named.items():
            position = self._find(name)
            if position is None:
                raise ArgumentError(f"{self} has no argument named `{name}`")
            if position in values:
                raise ArgumentError(f"{self} was given `{name}` twice")
            values[position] = value
        for position, parameter in enumerate(self.parameters):
            if position not in values and parameter.default is None:
                raise ArgumentError(f"{self} is missing the argument `{parameter.name}`")
        return [values.get(i, parameter.default) for i, parameter in enumerate(self.parameters)]

    def position(self, which: object) -> int:
        """The position that an item of `wrt` names."""
        count = len(self.parameters)
        if isinstance(which, int) and not isinstance(which, bool) and -count <= which < count:
            return which % count
        if isinstance(which, str) and (position := self._find(which)) is not None:
            return position
        advice = did_you_mean(which, self._positions) if isinstance(which, str) else None
        message = f"`wrt` is {brief(which)}, which is no argument of {self}"
        raise PreskError(None, message, help=advice)

    def require_reals(self, positions: Sequence[int], result: Type) -> None:
        """Refuses a derivative of the result in these arguments, if there is none."""
        if not positions or len(set(positions)) < len(positions):
            raise PreskError(None, "`wrt` names one or more arguments, each once")
        chosen = [self.parameters[position] for position in positions]
        subjects = [(f"`{parameter.name}`", parameter.type) for parameter in chosen]
        for what, ty in [*subjects, ("the result", result)]:
            if cotangent_type(ty) == NOTHING:
                message = f"{what} has the type `{ty}`, which holds no real to differentiate"
                raise PreskError(Code.E7001, message)

    def _find(self, name: str) -> int | None:
        return self._positions.get(name, self._positions.get(_folded(name)))
