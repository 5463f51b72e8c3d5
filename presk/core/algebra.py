"""The small tensor algebra in which every primitive states its value.

The reference interpreter implements it on multiprecision arrays, and the machine backends by
building the graph that becomes kernels. So a primitive's order of operations is written once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from presk.core.ir import Number
from presk.types import Dim
from presk.types.formats import Format

Lengths = tuple[Dim, ...]
Distribution = Literal["uniform", "normal", "paired"]

CUMSUM_BLOCK = 256

# What an operand of a contraction is in the product that the program wrote.
Side = Literal["left", "right", "cotangent"]
Sides = tuple[Side, Side]
FORWARD: Sides = "left", "right"
# The contractions that give the cotangents of the left operand and of the right one.
TO_LEFT: Sides = "cotangent", "right"
TO_RIGHT: Sides = "left", "cotangent"


class Scalar(StrEnum):
    """Operations on one element. Each real result is rounded once."""

    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    NEG = "neg"
    ABS = "abs"
    SQRT = "sqrt"
    EXP = "exp"
    LOG = "log"
    TANH = "tanh"
    SIN = "sin"
    COS = "cos"
    ERF = "erf"
    FLOOR = "floor"
    LT = "lt"  # The comparisons take two reals or two indices, and are false on NaN.
    LE = "le"
    EQ = "eq"
    AND = "and"  # These three take masks.
    OR = "or"
    NOT = "not"
    SELECT = "select"  # A mask, the value where it holds, and the value elsewhere.
    CAST = "cast"  # An index or a real as a real of this algebra.
    NEAREST = "nearest"  # Of x and a constant, the code of a `Rounding`. Only a graph has it.
    # No kernel has the following. A machine builds them from those above, within 4 ULP.
    ROUND = "round"  # To the nearest whole number, and on a tie to the even one.
    LOG1P = "log1p"
    EXPM1 = "expm1"
    ATAN2 = "atan2"
    POW = "pow"  # Of x, p and a whole k: x^(p − k), where the difference is not rounded.


@dataclass(frozen=True)
class Position:
    """Where a view reads along one axis: `start + Σ step · (the view's position on that axis)`."""

    steps: Mapping[int, Dim] = field(default_factory=dict)
    start: Dim = Dim(0)


def along(axis: int, start: Dim | int = 0) -> Position:
    return Position({axis: Dim(1)}, Dim.of(start))


class Tensor:
    """An algebra's own `data`, with the operators. A Python number beside it is a real."""

    __slots__ = ("algebra", "data", "shape")

    def __init__(self, algebra: Algebra, data: Any, shape: Lengths) -> None:
        self.algebra = algebra
        self.data = data
        self.shape = shape

    def __add__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.ADD, self, other)

    def __radd__(self, other: Number) -> Tensor:
        return self.algebra.apply(Scalar.ADD, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.SUB, self, other)

    def __rsub__(self, other: Number) -> Tensor:
        return self.algebra.apply(Scalar.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.MUL, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.DIV, self, other)

    def __rtruediv__(self, other: Number) -> Tensor:
        return self.algebra.apply(Scalar.DIV, other, self)

    def __neg__(self) -> Tensor:
        return self.algebra.apply(Scalar.NEG, self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.LT, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.LE, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.algebra.apply(Scalar.LT, other, self)


Operand = Tensor | Number
Factors = tuple[tuple[Tensor, Sequence[int]], tuple[Tensor, Sequence[int]]]
Step = Callable[[Dim, Tensor], tuple[Tensor, Tensor]]


class Algebra(ABC):
    """Tensors of reals, of indices and of masks, in one arithmetic.

    A key is a tensor of four 64-bit words. Results belong to the algebra that made them, so the
    operators on them go on in its arithmetic.
    """

    # Sources

    @abstractmethod
    def number(self, value: Any) -> Tensor:
        """The real scalar of a Python number or of a hyperparameter's value."""

    @abstractmethod
    def zero(self) -> Tensor:
        """The zero that stands for a missing cotangent. Adding it may be left out."""

    @abstractmethod
    def irrational(self, name: Literal["pi", "sqrt2", "sqrt2pi"]) -> Tensor: ...

    @abstractmethod
    def count(self, lengths: Lengths) -> Tensor:
        """The product of the lengths, as a real scalar."""

    @abstractmethod
    def positions(self, length: Dim) -> Tensor:
        """The indices 0, 1, …, length − 1."""

    @abstractmethod
    def split_key(self, key: Tensor, index: int) -> Tensor: ...

    @abstractmethod
    def draw(self, kind: Distribution, key: Tensor, shape: Lengths) -> Tensor:
        """The key's first draws, in row-major order, as reals of `binary64`.

        A `paired` one is a normal draw i from the uniform draws 2i and 2i + 1 alone.
        """

    # Movement

    @abstractmethod
    def view(self, x: Tensor, shape: Lengths, positions: Sequence[Position]) -> Tensor:
        """The tensor of this shape that reads `x` at one position for each axis of `x`."""

    @abstractmethod
    def merge(self, x: Tensor, axis: int) -> Tensor:
        """`x` with this axis and the next as one, in row-major order."""

    @abstractmethod
    def concat(self, axis: int, parts: Sequence[Tensor]) -> Tensor: ...

    @abstractmethod
    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        """`y[s] = x[s, index[s]]`. `x` is commonly a broadcast view."""

    @abstractmethod
    def scatter_along(
        self, terms: Tensor, index: Tensor, axes: tuple[int, int], count: Dim, *, largest: bool
    ) -> Tensor:
        """`y[p, v, q]` = the sum of `terms[p, s, q]` where `index[p, s, q] = v`, from +0 in order.

        `s` runs over this range of the axes. Or it is the `largest` term, as `maximum` finds it.
        """

    @abstractmethod
    def take(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        """`y[s] = x[i₁[s], …, iᵣ[s]]`, with one index of the shape of `y` for each axis of `x`."""

    @abstractmethod
    def put(self, values: Tensor, indices: Sequence[Tensor], shape: Lengths) -> Tensor:
        """The adjoint of `take`: `values[s]` added at its indices, from +0 by increasing `s`."""

    @abstractmethod
    def overlap(self, g: Tensor, axis: int, stride: int, dilation: int, length: Dim) -> Tensor:
        """The adjoint of a view by windows, with one axis of `length` for this one and the next.

        `g[…, i, j, …]` is added at `i · stride + j · dilation`, from +0 by increasing `i`.
        """

    # Arithmetic

    @abstractmethod
    def index(self, x: Tensor, bound: Dim) -> Tensor:
        """The floor of each real as an index, clamped to [0, bound − 1]. NaN gives 0."""

    @abstractmethod
    def cumsum(self, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor:
        """Inclusive prefix sums, from the last position down if `reverse`.

        A machine sums each block of `CUMSUM_BLOCK` from +0, scans the blocks' totals by this same
        rule, and adds to each element the scanned total of the blocks before its own.
        """

    @abstractmethod
    def map(self, op: Scalar, operands: Sequence[Tensor]) -> Tensor:
        """An operation on each element of tensors of one shape. Integers give integers."""

    @abstractmethod
    def rounded(self, x: Tensor, format: Format, *, saturate: bool = False) -> Tensor:
        """The nearest numbers of a type. If it saturates, overflow gives the largest."""

    @abstractmethod
    def sum(self, x: Tensor, axes: Sequence[int], *, row: bool = False) -> Tensor:
        """The sum over increasing axes. A `row` sum counts as one along the last axis."""

    @abstractmethod
    def maximum(self, x: Tensor, axis: int) -> Tensor:
        """The largest element along an axis: NaN if one is, and −∞ if there is none."""

    @abstractmethod
    def contract(
        self,
        factors: tuple[tuple[Tensor, Sequence[int]], tuple[Tensor, Sequence[int]]],
        kept: Lengths,
        summed: Lengths,
        *,
        dot: bool = False,
    ) -> Tensor:
        """A sum of products. A short one is a chain of fused multiply-adds from +0.

        Each factor gives the distinct numbers of its axes in `kept + summed`, and every number
        occurs in one of them. `dot` marks `·` and `matmul`, whose sum a realization may interleave.
        """

    @abstractmethod
    def argmax(self, x: Tensor) -> Tensor:
        """The position of the last largest element along the last axis."""

    @abstractmethod
    def ranked(self, x: Tensor, count: Dim) -> Tensor:
        """The first positions of a stable sort along the last axis, which holds no NaN."""

    @abstractmethod
    def pick(self, scores: Tensor, uniform: Tensor) -> Tensor:
        """Per row, the first class whose cumulative softmax exceeds the draw, or the last."""

    # Other arithmetics and conditions

    @property
    @abstractmethod
    def binary64(self) -> Algebra:
        """The algebra that rounds every result to binary64, on every executor."""

    @property
    @abstractmethod
    def widest(self) -> Algebra:
        """`binary64` on a machine, and the working precision on the reference."""

    @abstractmethod
    def require(self, mask: Tensor, message: str) -> None:
        """The reference refuses with E7001 unless the mask holds everywhere. Machines go on."""

    # What follows from the above

    def apply(self, op: Scalar, *operands: Operand) -> Tensor:
        """`map`, with numbers and scalars repeated to the shape of the other operands."""
        tensors = [x if isinstance(x, Tensor) else self.number(x) for x in operands]
        shape = max((x.shape for x in tensors), key=len)
        return self.map(op, [x if x.shape else self.broadcast(x, shape, ()) for x in tensors])

    def product(
        self, factors: Factors, kept: Lengths, summed: Lengths, *, sides: Sides | None, dot: bool
    ) -> Tensor:
        """`contract`, if an axis is summed. With `sides`, a realization's `products` apply."""
        if summed:
            return self.contract(factors, kept, summed, dot=dot)
        (a, rows), (b, columns) = factors
        return self.broadcast(a, kept, rows) * self.broadcast(b, kept, columns)

    def select(self, mask: Tensor, chosen: Operand, other: Operand) -> Tensor:
        return self.apply(Scalar.SELECT, mask, chosen, other)

    def cast(self, x: Tensor) -> Tensor:
        return self.map(Scalar.CAST, [x])

    def scatter(self, index: Tensor, rows: Tensor, count: Dim) -> Tensor:
        """`y[v, d]` = the sum of `rows[s, d]` where `index[s] = v`, from +0 by increasing `s`."""
        spread = self.repeat(index, rows.shape, rank := len(index.shape))
        return self.scatter_along(rows, spread, (0, rank), count, largest=False)

    def broadcast(self, x: Tensor, shape: Lengths, axes: Sequence[int]) -> Tensor:
        """The view of this shape whose axis `axes[k]` runs along axis k of `x`."""
        if x.shape == shape and list(axes) == list(range(len(shape))):
            return Tensor(self, x.data, shape)
        return self.view(x, shape, [along(axis) for axis in axes])

    def recur(self, count: Dim, state: Tensor, step: Step, *, reverse: bool = False) -> Tensor:
        """What `state, y = step(j, state)` gives for each j below a positive count, stacked by j.

        A machine keeps it as a loop, where j is a dimension that only a view's start may mention.
        """
        rows = {}
        for j in range(int(count))[:: -1 if reverse else 1]:
            state, y = step(Dim(j), state)
            rows[j] = self.repeat(y, (Dim(1), *y.shape), 0)
        return self.concat(0, [rows[j] for j in sorted(rows)])

    def pad(self, x: Tensor, axis: int, lo: int, hi: int, value: Tensor) -> Tensor:
        """`x` with so many copies of a scalar before and after it along an axis."""
        before, after = (
            self.broadcast(value, (*x.shape[:axis], Dim(n), *x.shape[axis + 1 :]), ())
            for n in (lo, hi)
        )
        return self.concat(axis, [before, x, after])

    def moved(self, x: Tensor, axis: int, place: int) -> Tensor:
        """`x` with one axis at another place, and the others in their order."""
        order = [k for k in range(len(x.shape)) if k != axis]
        order.insert(place, axis)
        shape = tuple(x.shape[k] for k in order)
        return self.broadcast(x, shape, [order.index(k) for k in range(len(order))])

    def repeat(self, x: Tensor, shape: Lengths, axis: int) -> Tensor:
        """`x` repeated along one new axis, which undoes the shape of a reduction."""
        return self.broadcast(x, shape, [k for k in range(len(shape)) if k != axis])
