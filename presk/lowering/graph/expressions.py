"""Scalar expressions as lists of values: the body of a kernel, or a recurrence's step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from presk.core.algebra import Scalar
from presk.types.formats import Format


@dataclass(frozen=True, slots=True)
class Load:
    """An operand's element, or a counter's value. With `row`, that value picks one more axis.

    Where the mask `guard` is false nothing is read, and the element need not exist.
    """

    dtype: Format
    operand: int
    row: int | None = None
    guard: int | None = None


@dataclass(frozen=True, slots=True)
class Fetch:
    """The element of packed weights whose number in the dense leaf a counter gives."""

    dtype: Format
    weights: int
    counter: Load
    is_compressed: bool = False


@dataclass(frozen=True, slots=True)
class Literal:
    dtype: Format
    hex: str


@dataclass(frozen=True, slots=True)
class Compute:
    dtype: Format
    op: Scalar
    args: tuple[int, ...]


# Values refer to earlier ones by their positions.
Value = Load | Fetch | Literal | Compute


def beneath_casts(values: Sequence[Value], number: int) -> tuple[int, list[Format]]:
    """The value that this one is converted from, and all the types on the way, from its own."""
    dtypes = [values[number].dtype]
    while isinstance(value := values[number], Compute) and value.op is Scalar.CAST:
        number = value.args[0]
        dtypes.append(values[number].dtype)
    return number, dtypes


def renumbered(value: Value, numbers: Sequence[int]) -> Value:
    """`numbers` has the new position of each earlier value."""
    if isinstance(value, Load):
        row, guard = (None if k is None else numbers[k] for k in (value.row, value.guard))
        return replace(value, row=row, guard=guard)
    if isinstance(value, Compute):
        return replace(value, args=tuple(numbers[k] for k in value.args))
    assert not isinstance(value, Fetch), "weights are packed after all else"
    return value


@dataclass(frozen=True)
class Recurrence:
    """Steps that each element takes alone, `count` times or until its mask `stop` holds.

    In `values`, a `Load` reads the variable of that number. The first variables, which the first
    values load, are the state. Each step replaces them with the values `following`. The `kept` ones
    are stored at the end, along the axis that `row`s pick.
    """

    count: int
    values: tuple[Value, ...]
    following: tuple[int, ...]
    stop: int | None
    kept: tuple[int, ...]
