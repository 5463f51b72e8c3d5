"""The loop IR: counted loops around assignments, loads and stores.

As in a `Kernel`, extents and strides are run-time arguments, and operand 0 is written. A loop runs
along one of the numbered axes. An operand's element is the one at the loops' positions, each moved
by the access's `offsets`. A variable of several lanes holds neighbours along `vector_axis`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from presk.core.algebra import Scalar
from presk.lowering.schedule.ir import Operand
from presk.types.formats import Format

# Pairs of an axis and a distance along it.
Offsets = tuple[tuple[int, int], ...]


class Var(NamedTuple):
    name: str
    dtype: Format
    lanes: int = 1


@dataclass(frozen=True, slots=True)
class Set:
    var: Var
    value: float


@dataclass(frozen=True, slots=True)
class Read:
    """An operand that stays put along the vector's axis gives every lane the same element."""

    var: Var
    operand: int
    offsets: Offsets = ()


@dataclass(frozen=True, slots=True)
class Write:
    var: Var
    offsets: Offsets = ()


@dataclass(frozen=True, slots=True)
class Apply:
    """`fma` is `args[0] · args[1] + args[2]`, rounded once."""

    var: Var
    op: Scalar | Literal["fma"]
    args: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class For:
    """The position on `axis` goes from 0 in steps of `step`, which divides the extent."""

    axis: int
    body: Block
    step: int = 1


@dataclass(frozen=True, slots=True)
class When:
    """`body` if the loops of all these axes are in that iteration, and else `otherwise`."""

    edge: Literal["first", "last"]
    axes: tuple[int, ...]
    body: Block
    otherwise: Block = ()


Simple = Set | Read | Write | Apply
Statement = Simple | For | When
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Loops:
    """A routine. `summed` says of each axis whether the output stays put along it."""

    summed: tuple[bool, ...]
    operands: tuple[Operand, ...]
    body: Block
    vector_axis: int | None = None


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for statement in block:
        yield statement
        if isinstance(statement, For | When):
            yield from walk(statement.body)
        if isinstance(statement, When):
            yield from walk(statement.otherwise)


def variables(block: Block) -> list[Var]:
    """Those that the block mentions, in order."""
    found: dict[Var, None] = {}
    for statement in walk(block):
        if not isinstance(statement, For | When):
            args = statement.args if isinstance(statement, Apply) else ()
            found |= dict.fromkeys((*args, statement.var))
    return list(found)


def perfect_nest(block: Block) -> list[For]:
    """The loops, from the outermost, that have no statement beside them."""
    found = []
    while len(block) == 1 and isinstance(block[0], For):
        found.append(block[0])
        block = block[0].body
    return found
