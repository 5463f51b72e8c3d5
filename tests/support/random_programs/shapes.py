"""The generator's own picture of types, which shares nothing with the checker's."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Length:
    """`times · symbol + constant`, which is `value` when the program runs."""

    value: int
    constant: int
    symbol: str = ""
    times: int = 0

    def __str__(self):
        if not self.times:
            return str(self.constant)
        scaled = self.symbol if self.times == 1 else f"{self.times} * {self.symbol}"
        return f"{scaled} + {self.constant}" if self.constant else scaled

    def __add__(self, count):
        return replace(self, value=self.value + count, constant=self.constant + count)

    def __mul__(self, count):
        return Length(self.value * count, self.constant * count, self.symbol, self.times * count)


def fixed(count):
    return Length(count, count)


@dataclass(frozen=True)
class Axis:
    """An open prefix is the axis named `...`, as long as all that it stands for."""

    name: str | None
    length: Length

    def __str__(self):
        if self.is_prefix:
            return "..."
        return f"{self.name}: {self.length}" if self.name else str(self.length)

    @property
    def is_prefix(self):
        return self.name == "..."

    @property
    def count(self):
        return self.length.value


def listed(shape):
    return ", ".join(map(str, shape))


def volume(shape):
    """An empty axis counts as 1, so that what is left when it is summed away stays small too."""
    return math.prod(max(axis.count, 1) for axis in shape)


def visible(shape):
    return tuple(axis for axis in shape if not axis.is_prefix)


def without(shape, *axes):
    return tuple(axis for axis in shape if axis not in axes)


def replaced(shape, old, *new):
    position = shape.index(old)
    return (*shape[:position], *new, *shape[position + 1 :])


@dataclass(frozen=True)
class Real:
    """`size` is roughly how large the elements are."""

    shape: tuple[Axis, ...]
    size: float = 1.0

    def __str__(self):
        return f"ℝ[{listed(self.shape)}]"


@dataclass(frozen=True)
class Indices:
    shape: tuple[Axis, ...]
    bound: Length

    def __str__(self):
        return f"idx[{self.bound}][{listed(self.shape)}]"


@dataclass(frozen=True)
class Mask:
    """Every row along the axis `along` allows something."""

    shape: tuple[Axis, ...]
    along: Axis

    def __str__(self):
        return f"bool[{listed(self.shape)}]"


@dataclass(frozen=True)
class Plain:
    """A key or a hyperparameter."""

    name: str
    shape: tuple[Axis, ...] = ()

    def __str__(self):
        return self.name


KEY, F64, NAT = Plain("key"), Plain("f64"), Plain("nat")


@dataclass(frozen=True)
class Value:
    """`text` is a name, or an expression that needs no parentheses."""

    text: str
    type: Real | Indices | Mask | Plain

    def __str__(self):
        return self.text

    @property
    def shape(self):
        return self.type.shape

    @property
    def size(self):
        return self.type.size


def symbols(types):
    lengths = [axis.length for ty in types for axis in visible(ty.shape)]
    lengths += [ty.bound for ty in types if isinstance(ty, Indices)]
    return sorted({length.symbol for length in lengths if length.times})
