"""The table of scaled formats: narrow elements, of which many share a wider scale.

The scales' formulas are written once, over an arithmetic that is NumPy's for a matrix at rest and
the graph's for the operand of a product. The C runtime's `scaled.c` has the same ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from presk.types.formats import Format

T = TypeVar("T")

# No `f32` scale is smaller, so that zeros have one, and all that follows from it is normal.
LEAST_SCALE = 2.0**-100
# That of MX's type for scales, E8M0.
LEAST_POWER = 2.0**-127
# The type of NVFP4's scales for blocks.
BLOCK_SCALES = Format.F8E4M3


@dataclass(frozen=True)
class Scaled:
    """`element` is a type, or the bits of integers that run from −`largest` to `largest`.

    One `f32` scale covers a `tensor`, a `row` along the contracted axis, or a `block` of that.
    A block of `mx` has a power of two, and one of `nv` an `f8e4m3` under the tensor's `f32`.
    """

    name: str
    element: Format | int
    scaling: Literal["tensor", "row", "block", "mx", "nv"]
    block: int | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return self.element.bits if isinstance(self.element, Format) else self.element

    @property
    def largest(self) -> float:
        element = self.element
        return element.largest if isinstance(element, Format) else 2.0 ** (element - 1) - 1

    @property
    def reads_tensor(self) -> bool:
        """Whether a scale depends on the whole tensor."""
        return self.scaling in ("tensor", "nv")

    @property
    def scale_bytes(self) -> int:
        """Those that each row or block has of its own."""
        return {"tensor": 0, "mx": 1, "nv": 1}.get(self.scaling, 4)

    def rounding(self, size: float) -> float:
        """A ceiling on the error of any element of a tensor whose largest has at most this size."""
        element = self.element
        if not isinstance(element, Format):
            share = 0.5 / self.largest + 4 * Format.F32.unit
        elif self.scaling == "mx":  # A block's largest elements may saturate.
            share = max(element.unit, 1 - math.ldexp(self.largest, -1 - element.greatest_exponent))
        else:
            share = element.unit
        return size and share * size + LEAST_SCALE * self.largest


SCALED = {
    row.name: row
    for row in (
        Scaled("fp8", Format.F8E4M3, "tensor"),
        Scaled("fp8/row", Format.F8E4M3, "row"),
        Scaled("fp8/e5m2", Format.F8E5M2, "tensor"),
        Scaled("fp8/e5m2/row", Format.F8E5M2, "row"),
        Scaled("mxfp8", Format.F8E4M3, "mx", 32),
        Scaled("mxfp8/e5m2", Format.F8E5M2, "mx", 32),
        Scaled("mxfp6", Format.F6E2M3, "mx", 32),
        Scaled("mxfp6/e3m2", Format.F6E3M2, "mx", 32),
        Scaled("mxfp4", Format.F4E2M1, "mx", 32),
        Scaled("nvfp4", Format.F4E2M1, "nv", 16),
        Scaled("int8", 8, "block", 32),
        Scaled("int8/row", 8, "row"),
        Scaled("int4", 4, "block", 32),
    )
}
# Integers at rest have schemes and groups of their own.
FLOATING = {name: row for name, row in SCALED.items() if isinstance(row.element, Format)}
# The usual ones, for the help of flags.
SCALED_CHOICES = "|".join(name for name in FLOATING if "/" not in name)


class Arithmetic(Protocol[T]):
    """On arrays of `f32` values of one shape. Each result is rounded to `f32`, and a NaN stays."""

    def times(self, a: T, b: T | float) -> T: ...

    def over(self, a: T | float, b: T | float) -> T: ...

    def at_least(self, a: T, least: float) -> T: ...

    def power_below(self, a: T) -> T:
        """2^⌊log₂ a⌋, which is 0 for 0 and NaN for ∞."""

    def rounded(self, a: T, element: Format | int) -> T:
        """To the nearest element, and beyond the largest to that."""


def tensor_scale(m: Arithmetic[T], format: Scaled, top: T) -> T:
    """The `f32` scale of `nv`, from the largest magnitude in the tensor."""
    return m.at_least(m.over(top, BLOCK_SCALES.largest * format.largest), LEAST_SCALE)


def own_scale(m: Arithmetic[T], format: Scaled, peak: T, outer: T | None) -> T:
    """From the largest magnitude among those that share it. `outer` is the `tensor_scale`."""
    if format.scaling == "mx":
        assert isinstance(format.element, Format)
        power = m.times(m.power_below(peak), 2.0**-format.element.greatest_exponent)
        return m.at_least(power, LEAST_POWER)
    scale = m.over(peak, format.largest)
    if outer is None:
        return m.at_least(scale, LEAST_SCALE)
    return m.rounded(m.at_least(m.over(scale, outer), BLOCK_SCALES.least_normal), BLOCK_SCALES)


def elements(m: Arithmetic[T], format: Scaled, x: T, scale: T, outer: T | None) -> T:
    """Each stands for itself times `scale`, times `outer`."""
    if outer is None:
        return m.rounded(m.over(x, scale), format.element)
    # The two reciprocals are torchao's, and decide ties.
    return m.rounded(m.times(x, m.over(m.over(1.0, outer), scale)), format.element)
