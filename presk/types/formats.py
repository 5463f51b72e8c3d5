"""The table of number formats: one row for each type in which a machine stores an element.

`presk check` reads it, so NumPy is imported only when a dtype is asked for.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class Format(StrEnum):
    """An element type. The real ones round to nearest, ties to even, and have subnormals.

    A narrow one is only stored: it is computed in `f32`, and converted by way of `f32`. Its two
    conversions in C are `presk_NAME_from_float` and `presk_float_from_NAME`, in `formats.h`.
    """

    # Name, exponent bits, fraction bits, C's type, the libraries' name, code.
    F64 = "f64", 11, 52, "double", "float64", 0
    F32 = "f32", 8, 23, "float", "float32", 1
    BF16 = "bf16", 8, 7, "uint16_t", "bfloat16", 2
    F16 = "f16", 5, 10, "uint16_t", "float16", 3
    # Indices and masks, which no real is stored in.
    I64 = "i64", 0, 63, "int64_t", "int64", 31

    exponent_bits: int
    fraction_bits: int
    # The bytes of an element.
    size: int
    # What C stores an element as.
    c_type: str
    # What NumPy and PyTorch call it. A safetensors file has the member's own name.
    library_name: str
    # What stands for it in our files and in `formats.h`.
    code: int
    is_real: bool
    is_narrow: bool

    def __new__(cls, name: str, *row: Any) -> Format:
        self = str.__new__(cls, name)
        self._value_ = name
        self.exponent_bits, self.fraction_bits, self.c_type, self.library_name, self.code = row
        self.size = math.ceil((1 + self.exponent_bits + self.fraction_bits) / 8)
        self.is_real = self.exponent_bits > 0
        self.is_narrow = self.fraction_bits < 23
        return self

    @cached_property
    def arithmetic(self) -> Format:
        """The type in which its elements are computed."""
        return Format.F32 if self.is_narrow else self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        import ml_dtypes  # noqa: F401  (It teaches NumPy the names of the narrow types.)
        import numpy as np

        return np.dtype(self.library_name)

    @cached_property
    def unit(self) -> float:
        """The unit roundoff."""
        return math.ldexp(0.5, -self.fraction_bits)

    @cached_property
    def largest(self) -> float:
        return math.ldexp(1 - self.unit, 2 ** (self.exponent_bits - 1))

    @cached_property
    def smallest(self) -> float:
        """The least positive subnormal."""
        return math.ldexp(self.unit, 3 - 2 ** (self.exponent_bits - 1))

    @cached_property
    def underflow(self) -> float:
        """The most that rounding a subnormal costs. Half of binary64's smallest is no number."""
        return self.smallest / 2 or self.smallest

    def rounding(self, size: float) -> float:
        """A ceiling on the error of rounding a number of at most this size, if it is in range."""
        return max(self.unit * size, self.underflow) if size else 0.0

    def holds(self, other: Format) -> bool:
        """Whether each value of the other type is one of its own. Of two types, neither may."""
        return (
            self.is_real == other.is_real
            and self.exponent_bits >= other.exponent_bits
            and self.fraction_bits >= other.fraction_bits
        )

    def widens_to(self, other: Format) -> bool:
        return self is not other and other.holds(self)


REALS = tuple(format for format in Format if format.is_real)
NARROW = tuple(format for format in REALS if format.is_narrow)
# What the tools measure and choose among unless they are told otherwise. Each holds the next.
USUAL = (Format.F64, Format.F32, Format.BF16)
BY_CODE = {format.code: format for format in REALS}
BY_LIBRARY_NAME = {format.library_name: format for format in REALS}
# For the help of flags.
CHOICES = "|".join(REALS)


def join(formats: Iterable[Format]) -> Format:
    """The smallest type that holds all of these, which need not be one of them."""
    members = set(formats)
    holding = (format for format in Format if all(map(format.holds, members)))
    return min(holding, key=lambda format: format.exponent_bits + format.fraction_bits)
