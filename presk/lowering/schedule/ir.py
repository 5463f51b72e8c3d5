"""The kernel IR: a perfect nest of counted loops, a list of scalar values, and the outputs.

Extents and strides are run-time arguments, so one kernel serves every size.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, StrEnum

from presk.lowering.graph.expressions import Compute, Fetch, Load, Recurrence, Value
from presk.types.formats import Format
from presk.types.units import TensorCore


class Effect(StrEnum):
    """What an output does with its `results` at each point of the nest."""

    STORE = "store"
    SUM = "sum"  # Adds the result, in the order of the summed loops, from +0.
    DOT = "dot"  # The same with a fused multiply-add of two results.
    SCATTER = "scatter"  # Adds the first result in the row that the second one names.
    SCATTER_MAX = "scatter_max"  # The same with the larger of the two, from −∞.
    TREE_SUM = "tree_sum"  # The summed loops are innermost. Term r goes to lane r mod 16.
    MAXIMUM = "maximum"  # The same lanes, from −∞.
    ITERATE = "iterate"  # The results are the variables of the kernel's `recurrence`.
    # The rest call a routine on the innermost loop, with the other operands.
    CUMSUM = "cumsum"  # The loop counts as summed, though the output moves along it.
    ARGMAX = "argmax"
    RANK = "rank"  # The output is the axis that `row`s pick.
    PICK = "pick"
    UNIFORM = "uniform"
    NORMAL = "normal"
    SPLIT_KEY = "split_key"


class Stride(Enum):
    """What is known of a stride when compiling."""

    ZERO = "0"
    ONE = "1"
    ANY = "s"


@dataclass(frozen=True, slots=True)
class Operand:
    """`dtype` is `None` for a counter. There is a step for each loop, and one for `row`s."""

    dtype: Format | None
    steps: tuple[Stride, ...]
    picked: Stride = Stride.ANY


@dataclass(frozen=True, slots=True)
class Output:
    effect: Effect
    results: tuple[int, ...]


# The effects that take their terms in 16 lanes.
IN_LANES = frozenset({Effect.TREE_SUM, Effect.MAXIMUM})
SCATTERS = frozenset({Effect.SCATTER, Effect.SCATTER_MAX})


class Move(StrEnum):
    """How the elements of an operand get into the lanes of a chunk, or out of them."""

    NONE = "none"  # All the lanes have one element, or it is a counter.
    RUN = "run"  # They lie at a short, known gap. Each point of the other loops reads its own.
    REVERSED = "reversed"
    ROWS = "rows"  # Each lane has a short row along the turned loop, and the rows lie close.
    TILE = "tile"  # Each lane has a row along the turned loop, and they lie anywhere.
    APART = "apart"  # One at a time.
    PICKED = "picked"  # One at a time, each from the row that its own lane names.


@dataclass(frozen=True, slots=True)
class Form:
    """How a CPU runs a kernel in chunks of 16 lanes. No bit depends on it."""

    # The loop whose neighbouring positions fill the lanes.
    axis: int
    # The loop along which the operands of `Move.ROWS` and `Move.TILE` adjoin.
    turned: int | None
    # So many of the reductions along the vector axis advance together.
    span: int
    # Of each loop, its length if that is compiled in.
    lengths: tuple[int | None, ...]
    moves: tuple[Move, ...]
    # Of each operand, its stride along the vector axis if that is compiled in.
    gaps: tuple[int | None, ...]
    # Of a scatter whose row counts along the summed loops, its step along each of them.
    window: tuple[int, ...] = ()
    # Whether the chunks that lack no lane have code of their own, without any masks.
    has_body: bool = False
    # The outputs that are written past the caches.
    streamed: tuple[int, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """At each point, all the values are computed before any output is written.

    One more extent and one more stride follow the loops': those of the axis that `row`s pick.
    """

    # Output k goes to operand k. Several are stores, sums in order, or reductions in lanes and
    # then stores.
    outputs: tuple[Output, ...]
    # Of each loop from the outermost, whether the reductions' outputs stay put along it.
    summed: tuple[bool, ...]
    operands: tuple[Operand, ...]
    values: tuple[Value, ...]
    # Whether a sum adds to what it finds.
    resumes: bool = False
    recurrence: Recurrence | None = None
    # The tensor core that adds the terms of a `DOT`. On a CPU that is a prebuilt routine instead.
    unit: TensorCore | None = None
    # Without it, the loops nest as they stand, and the C compiler vectorises the last one.
    form: Form | None = None

    @property
    def effect(self) -> Effect:
        """The first output's, which decides the form of the loops."""
        return self.outputs[0].effect

    @property
    def results(self) -> tuple[int, ...]:
        return tuple(result for output in self.outputs for result in output.results)

    @property
    def guarded(self) -> set[int]:
        """The operands that may reach outside their buffers."""
        return {x.operand for x in self.values if isinstance(x, Load) and x.guard is not None}

    def beneath(self, number: int, given: Collection[int] = ()) -> list[int]:
        """The values that compute this one from the `given` ones, in order, and then itself."""
        needed = {number} - {*given}
        for k in (k for k in range(number, -1, -1) if k in needed):
            value = self.values[k]
            load = value.counter if isinstance(value, Fetch) else value
            places = (load.row, load.guard) if isinstance(load, Load) else ()
            earlier = value.args if isinstance(value, Compute) else places
            needed.update(x for x in earlier if x is not None and x not in given)
        return sorted(needed)
