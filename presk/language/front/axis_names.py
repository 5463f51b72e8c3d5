"""Type parameters of the kind `axis`: names that stand for whatever a call's arguments have."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from presk.language.front import terms
from presk.language.front.terms import Tensor, Term
from presk.types import Axis


@dataclass
class AxisNames:
    """`found` has the caller's name for each of the callee's `variables` that has one so far."""

    variables: Collection[str]
    found: dict[str, str] = field(default_factory=dict)

    def in_caller(self, declared: Term) -> Term:
        """An axis whose name is not known yet has none, and so matches any."""

        def renamed(axis: Axis) -> Axis:
            if axis.name is None or axis.name not in self.variables:
                return axis
            return Axis(axis.length, self.found.get(axis.name))

        def leaf(part: Term) -> Term:
            if isinstance(part, Tensor):
                return replace(part, axes=tuple(map(renamed, part.axes)))
            return part

        return terms.rewritten(declared, leaf) if self.variables else declared

    def learn(self, declared: Term, actual: Term) -> None:
        """From an argument that fits."""
        for own, given in zip(terms.parts(declared), terms.parts(actual), strict=False):
            if isinstance(own, Tensor) and isinstance(given, Tensor):
                for variable, name in zip(own.names[::-1], given.names[::-1], strict=False):
                    if variable and variable in self.variables and name:
                        self.found.setdefault(variable, name)
