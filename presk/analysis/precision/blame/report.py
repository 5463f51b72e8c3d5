"""What blame finds. The docs define the figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from presk.core.algebra import Side
from presk.core.evaluate import Frame
from presk.core.ir import Var
from presk.diag import Span
from presk.types.formats import Format

Why = Literal["nonfinite", "saturation", "underflow", "cancellation", "amplification", "rounding"]


@dataclass(frozen=True)
class Row:
    """A leaf of an argument, an operation's value, or the rounding of a product's operand."""

    path: str
    site: str
    name: str
    span: Span | None
    dtype: Format
    error: float
    local: float
    gain: float
    share: float
    why: Why
    # The operation's name, which is empty for an argument.
    op: str
    # Whether it is no inner member of a rounding group, and no operand of a product.
    stored: bool
    # Whether it computes a cotangent.
    backward: bool
    # The type, or the integers or the scaled format of a weight or an operand.
    format: str
    is_product: bool
    # Which operand of the product is rounded.
    side: Side | None
    # Of an argument: the call that reads it with most of its share, such as one layer of a stack.
    through: str
    # The numbers of the rows that it reads.
    operands: tuple[int, ...]
    # Those that it stores. A product's first row for an operand has those of both.
    elements: int
    frame: Frame = field(repr=False, compare=False)
    var: Var = field(repr=False, compare=False)
    # Its path within the variable's tree or tuple.
    leaf: str = field(repr=False)

    @property
    def address(self) -> str:
        place = f" in {self.through}" if self.through else ""
        return ": ".join(filter(None, (self.path, self.name))) + place


@dataclass(frozen=True)
class Cure:
    """A realization, as `compile` takes it, and the result's relative gap under it."""

    realization: Mapping[str, Any]
    # The entries in which it differs from the one that was measured.
    change: Mapping[str, Any]
    gap: float
    # The share of the call's elements whose type it changes.
    reach: float


@dataclass(frozen=True)
class Edit:
    span: Span
    text: str


@dataclass(frozen=True)
class Rewrite:
    """Another way to write the same function, and its relative gap under the same realization."""

    name: str
    # There are none for a scale on the loss.
    edits: tuple[Edit, ...]
    gap: float


@dataclass(frozen=True)
class Culprit:
    """Neighbouring rows that lose digits together, the worst one first."""

    rows: tuple[int, ...]
    share: float
    # Either is `None` if nothing that was tried removes the share.
    cure: Cure | None
    rewrite: Rewrite | None


@dataclass(frozen=True)
class Errors:
    """The rows are in the order of the run. `gap` is the result's, and relative."""

    rows: tuple[Row, ...]
    gap: float
    is_scalar: bool
    # Whether every value is finite where the reference's is.
    is_linear: bool
    # The part of `gap` in each real leaf of the result, by its path: `gap` is their largest.
    gaps: Mapping[str, float]
    culprits: tuple[Culprit, ...] = ()
