"""The types of PSK-Core. Each prints in the language's Unicode syntax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum
from typing import Literal, TypeVar

from presk.types.dims import Dim

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Axis:
    length: Dim
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.length}" if self.name else str(self.length)


@dataclass(frozen=True, slots=True)
class Shape:
    """Axes, after the enclosing function's prefix `...` if the shape is open."""

    axes: tuple[Axis, ...] = ()
    open: bool = False

    def __str__(self) -> str:
        return "[" + ", ".join(["..."] * self.open + [str(axis) for axis in self.axes]) + "]"


class Element(Enum):
    REAL = "ℝ"
    INDEX = "idx"
    BOOL = "bool"


@dataclass(frozen=True, slots=True)
class TensorType:
    """`bound` is the N of `idx[N]`, and `None` for other elements."""

    element: Element
    shape: Shape = Shape()
    bound: Dim | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.shape.axes

    @property
    def lengths(self) -> tuple[Dim, ...]:
        return tuple(axis.length for axis in self.shape.axes)

    @property
    def extents(self) -> tuple[int, ...]:
        """The lengths as numbers, once all dimensions are bound."""
        return tuple(int(axis.length) for axis in self.shape.axes)

    def with_axes(self, axes: tuple[Axis, ...]) -> TensorType:
        return replace(self, shape=Shape(axes, self.shape.open))

    def __str__(self) -> str:
        bound = "" if self.bound is None else f"[{self.bound}]"
        return f"{self.element.value}{bound}{self.shape}"


class ScalarType(StrEnum):
    """Hyperparameters. Their values are Python's `int`, `Fraction`, `float` and `bool`."""

    NAT = "nat"
    INT = "int"
    RAT = "rat"
    F64 = "f64"
    BOOL = "bool"


@dataclass(frozen=True, slots=True)
class KeyType:
    def __str__(self) -> str:
        return "key"


@dataclass(frozen=True, slots=True)
class TupleType:
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return "(" + ", ".join(map(str, self.items)) + ")"


InitKind = Literal[
    "zeros", "ones", "constant", "uniform", "normal", "xavier_uniform", "xavier_normal",
    "kaiming_uniform", "kaiming_normal", "lecun_uniform", "lecun_normal",
]  # fmt: skip

# The variance of each of these, times the sum of its fans.
BY_FAN: dict[str, int] = {
    f"{family}_{draw}": variance
    for family, variance in (("xavier", 2), ("kaiming", 2), ("lecun", 1))
    for draw in ("uniform", "normal")
}


@dataclass(frozen=True, slots=True)
class Init:
    """A parameter's `init =` clause. `arguments` holds the numbers in its brackets."""

    kind: InitKind = "zeros"
    arguments: tuple[float, ...] = ()
    # The positions of the axes that each fan counts.
    fans: tuple[tuple[int, ...], ...] = ()

    @property
    def is_uniform(self) -> bool:
        return self.kind.endswith("uniform")

    @property
    def spread(self) -> float:
        """Over the sum of the fans, it is the square of a draw's limit or deviation."""
        (gain,) = self.arguments or (1,)
        return BY_FAN[self.kind] * (3 if self.is_uniform else 1) * gain * gain

    def fan_lengths(self, shape: Sequence[T]) -> list[tuple[T, ...]]:
        """Plain `xavier_uniform` counts the first axis and the last."""
        named = [tuple(shape[k] for k in fan) for fan in self.fans]
        return named or [tuple(shape[:1]), tuple(shape[-1:])]


@dataclass(frozen=True, slots=True)
class TreeType:
    """`params M{arguments}`: a module's `param`s and then its `use`s. Its values are dicts.

    A field is a real tensor, a tree or a stack. `inits` names the fields that are tensors.
    """

    module: str
    arguments: tuple[Dim, ...]
    fields: tuple[tuple[str, Type], ...]
    inits: tuple[tuple[str, Init], ...] = field(default=(), compare=False)
    # The tensors that are declared with `buffer`.
    buffers: tuple[str, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        arguments = "{" + ", ".join(map(str, self.arguments)) + "}" if self.arguments else ""
        return f"params {self.module}{arguments}"


@dataclass(frozen=True, slots=True)
class StackType:
    """`count` values of one type, held as one value with a new first axis on every leaf.

    Only the steps of a `scan` can have a count that is no number.
    """

    count: int | Dim
    layer: Type

    def __str__(self) -> str:
        return f"stack{{{self.count}}}({self.layer})"


@dataclass(frozen=True, slots=True)
class FunctionType:
    parameters: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))}) -> {self.result}"


Type = TensorType | ScalarType | KeyType | TupleType | TreeType | StackType | FunctionType

REAL = TensorType(Element.REAL)
KEY = KeyType()


def is_real(ty: Type) -> bool:
    return isinstance(ty, TensorType) and ty.element is Element.REAL
