"""An entry: a function as a caller sees it, over dimensions that have plain names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from presk.core.ir import Number
from presk.diag import Span
from presk.types import Axis, Binding, Dim, DimVar, Shape, TensorType, Type, leaves


@dataclass(frozen=True)
class Parameter:
    """`default` is the value of a hyperparameter's, or of a real scalar's, default."""

    name: str
    type: Type
    default: Number | None = None


@dataclass(frozen=True)
class Bound:
    """`dim name <= limit`, or among an entry's `floors`, `dim name >= limit`."""

    name: str
    limit: Dim
    span: Span | None = None


@dataclass(frozen=True)
class Entry:
    """`binding` takes the function's dimensions to forms in the unscoped variables of `dims`.

    The types of the parameters and of the result are already under that binding.
    """

    name: str
    function: str
    dims: tuple[str, ...]
    binding: Binding
    parameters: tuple[Parameter, ...]
    result: Type
    bounds: tuple[Bound, ...] = ()
    floors: tuple[Bound, ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether a parameter has a prefix that is still to be given."""
        return any(
            isinstance(leaf.type, TensorType) and leaf.type.shape.open
            for parameter in self.parameters
            for leaf in leaves(parameter.type)
        )

    def with_prefix(self, names: Sequence[str], *, named: bool = True) -> Entry:
        """The entry whose prefix has one axis, and so one more dimension, for each name."""
        axes = tuple(Axis(Dim.of(DimVar(name)), name if named else None) for name in names)
        closing = Binding(prefix=Shape(axes))
        return replace(
            self,
            dims=(*self.dims, *names),
            binding=replace(self.binding, prefix=closing.prefix),
            parameters=tuple(replace(p, type=closing.type(p.type)) for p in self.parameters),
            result=closing.type(self.result),
        )
