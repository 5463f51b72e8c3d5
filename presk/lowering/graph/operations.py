"""What a node of the graph computes: one type for each kind of operation.

They are structs and not dataclasses, because interning hashes one for every node that is traced.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Recurrence
from presk.lowering.graph.indexing import IndexMap, Sizes
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format
from presk.types.matrices import Compression
from presk.types.units import Unit

if TYPE_CHECKING:
    from presk.lowering.graph.graph import Loop


class TensorOperation(Struct, frozen=True):
    """Any operation but an elementwise one, which is its `Scalar`."""


class Input(TensorOperation, frozen=True):
    leaf: int
    # If it is stored as integers with scales. Its value is then their product in f32.
    quant: Quant | None = None
    # The emulated type to which the caller has rounded it.
    emulated: Format | None = None
    # Whether the graph relies on that. Weights come through a loader, but C passes data as it is.
    is_trusted: bool = False
    # If it is compressed. Its value is then the reals that it denotes.
    compression: Compression | None = None


class Host(TensorOperation, frozen=True):
    """One of the scalars that the host computes before the call."""

    number: int


class Constant(TensorOperation, frozen=True):
    hex: str
    # Whether it is the zero of a missing cotangent, which is not added.
    missing: bool

    @property
    def value(self) -> float:
        return float.fromhex(self.hex)


class Positions(TensorOperation, frozen=True):
    """0, 1, 2, …"""


class View(TensorOperation, frozen=True):
    """Its operand is never a view."""

    index: IndexMap


class Merge(TensorOperation, frozen=True):
    """This axis and the next become one."""

    axis: int


class Concat(TensorOperation, frozen=True):
    axis: int


class Append(TensorOperation, frozen=True):
    """A view of an input, whose last positions become the second operand."""

    axis: int


class Gather(TensorOperation, frozen=True):
    """The second operand picks along the last axis of the first."""


class Scatter(TensorOperation, frozen=True):
    """These neighbouring axes of the terms and their indices become one of the result."""

    first: int
    end: int
    # Whether it keeps the largest term, and not the sum.
    largest: bool = False


class Cumsum(TensorOperation, frozen=True):
    axis: int
    reverse: bool


class Variable(TensorOperation, frozen=True):
    """Stands for a state while a recurrence's step is traced."""

    number: int


class Iterate(TensorOperation, frozen=True):
    """If the recurrence keeps several variables, they make a first axis."""

    recurrence: Recurrence


class Reduction(TensorOperation, frozen=True):
    axes: tuple[int, ...]


class Sum(Reduction, frozen=True):
    """In order."""


class TreeSum(Reduction, frozen=True):
    """In 16 lanes."""


class Maximum(Reduction, frozen=True):
    """Along one axis."""


class Contract(TensorOperation, frozen=True):
    """Both operands are views over the kept axes and then the summed ones."""

    summed: Sizes
    # What adds the terms, if it is no chain of fused multiply-adds.
    unit: Unit | None = None


class Argmax(TensorOperation, frozen=True):
    """Along the last axis."""


class Ranked(TensorOperation, frozen=True):
    """The first positions of a stable sort along the last axis."""


class Pick(TensorOperation, frozen=True):
    """A sample of the softmax of the last axis, by a uniform draw."""


class Uniform(TensorOperation, frozen=True):
    """Draws from a key."""


class Normal(TensorOperation, frozen=True):
    """Draws from a key."""


class SplitKey(TensorOperation, frozen=True):
    child: int


class Carry(TensorOperation, frozen=True):
    """A part of a loop's state. The operand is its first value."""

    loop: Loop
    number: int


class Final(TensorOperation, frozen=True):
    """What a carry holds after its loop."""

    loop: Loop


class Stacked(TensorOperation, frozen=True):
    """The operand's value in every iteration of the loop."""

    loop: Loop


Operation = Scalar | TensorOperation
