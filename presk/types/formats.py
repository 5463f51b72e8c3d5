"""The table of number formats: one row for each type in which a machine stores an element.

`presk check` reads it, so NumPy is imported only when a dtype is asked for.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import numpy as np


class Beyond(IntEnum):
    """What a number becomes if it rounds to more than a type's largest."""

    # As in IEEE 754, whose top exponent is for infinities and NaNs.
    INFINITY = 0
    # The top exponent holds numbers, but for one NaN of each sign.
    NAN = 1
    # Every bit pattern is a number.
    LARGEST = 2


class Format(StrEnum):
    """An element type. The real ones round to nearest, ties to even, and have subnormals.

    A narrow one is only stored: it is computed in `f32`, and converted by way of `f32`. If it has
    a code, its conversions are `presk_NAME_from_float` and `presk_float_from_NAME`, in `formats.h`.
    Any other is emulated: `presk_nearest` rounds to it, and its values rest in its `container`.
    Besides the rows, `Format("e6m5")` is a type like those of IEEE 754, if `f32` holds it.
    """

    # Name, exponent bits, fraction bits, overflow, the libraries' name, and then C's type and code.
    F64 = "f64", 11, 52, Beyond.INFINITY, "float64", "double", 0
    F32 = "f32", 8, 23, Beyond.INFINITY, "float32", "float", 1
    BF16 = "bf16", 8, 7, Beyond.INFINITY, "bfloat16", "uint16_t", 2
    F16 = "f16", 5, 10, Beyond.INFINITY, "float16", "uint16_t", 3
    F8E5M2 = "f8e5m2", 5, 2, Beyond.INFINITY, "float8_e5m2", "uint8_t", 4
    F8E4M3 = "f8e4m3", 4, 3, Beyond.NAN, "float8_e4m3fn", "uint8_t", 5
    TF32 = "tf32", 8, 10, Beyond.INFINITY, "tensorfloat32"
    F6E3M2 = "f6e3m2", 3, 2, Beyond.LARGEST, "float6_e3m2fn"
    F6E2M3 = "f6e2m3", 2, 3, Beyond.LARGEST, "float6_e2m3fn"
    F4E2M1 = "f4e2m1", 2, 1, Beyond.LARGEST, "float4_e2m1fn"
    # Indices and masks, which no real is stored in.
    I64 = "i64", 0, 63, Beyond.LARGEST, "int64", "int64_t", 31

    exponent_bits: int
    fraction_bits: int
    # The width that hardware gives it, with the sign.
    bits: int
    beyond: Beyond
    # What NumPy and PyTorch call it. A safetensors file has the member's own name.
    library_name: str
    is_real: bool
    is_narrow: bool
    is_emulated: bool
    _in_c: tuple[str, int]

    def __new__(cls, name: str, *row: Any) -> Format:
        self = str.__new__(cls, name)
        self._fill(name, *row)
        return self

    def _fill(self, name: str, *row: Any) -> None:
        self._value_ = name
        self.exponent_bits, self.fraction_bits, self.beyond, self.library_name = row[:4]
        self._in_c = row[4:]
        self.bits = 1 + self.exponent_bits + self.fraction_bits
        self.is_real = self.exponent_bits > 0
        self.is_narrow = self.bits < 32
        self.is_emulated = not self._in_c

    @classmethod
    def _missing_(cls, value: object) -> Format | None:
        widths = re.fullmatch(r"e([2-8])m([1-9]|1[0-9]|2[0-3])", str(value))
        if not widths:
            return None
        row = int(widths[1]), int(widths[2]), Beyond.INFINITY
        known = (x for x in cls if (x.exponent_bits, x.fraction_bits, x.beyond) == row)
        if (format := next(known, None)) is None:
            format = str.__new__(cls, widths[0])
            format._name_ = widths[0].upper()
            format._fill(widths[0], *row, widths[0])
        return cast(Format, cls._value2member_map_.setdefault(widths[0], format))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Format, (self.value,)

    @cached_property
    def container(self) -> Format:
        """The type of the arrays that have its values: itself, unless it is emulated."""
        if not self.is_emulated:
            return self
        return min((x for x in REALS if x.holds(self)), key=lambda x: x.bits)

    @cached_property
    def size(self) -> int:
        """The bytes of an element in memory."""
        return self.container.bits // 8

    @cached_property
    def c_type(self) -> str:
        """What C stores an element as."""
        return self.container._in_c[0]

    @cached_property
    def code(self) -> int:
        """What stands for its container in our files and in `formats.h`."""
        return self.container._in_c[1]

    @cached_property
    def arithmetic(self) -> Format:
        """The type in which its elements are computed."""
        return Format.F32 if self.is_narrow else self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        import numpy as np

        name = self.container.library_name
        if not hasattr(np, name):
            # It teaches NumPy the other names, and takes several times as long as NumPy to load.
            import ml_dtypes  # noqa: F401

        return np.dtype(name)

    @cached_property
    def unit(self) -> float:
        """The unit roundoff."""
        return math.ldexp(0.5, -self.fraction_bits)

    @cached_property
    def least_exponent(self) -> int:
        """That of the least normal number."""
        return 2 - (1 << self.exponent_bits) // 2

    @cached_property
    def greatest_exponent(self) -> int:
        """That of the largest number."""
        return 1 - self.least_exponent + (self.beyond is not Beyond.INFINITY)

    @cached_property
    def largest(self) -> float:
        steps = 2 if self.beyond is Beyond.NAN else 1
        return math.ldexp(1 - steps * self.unit, self.greatest_exponent + 1)

    @cached_property
    def least_normal(self) -> float:
        return math.ldexp(1, self.least_exponent)

    @cached_property
    def smallest(self) -> float:
        """The least positive subnormal."""
        return math.ldexp(1, self.least_exponent - self.fraction_bits)

    @cached_property
    def underflow(self) -> float:
        """The most that rounding a subnormal costs. Half of binary64's smallest is no number."""
        return self.smallest / 2 or self.smallest

    def rounding(self, size: float) -> float:
        """A ceiling on the error of rounding a number of at most this size, if it is in range."""
        return max(self.unit * size, self.underflow) if size else 0.0

    def holds(self, other: Format) -> bool:
        """Whether each value of the other type is one of its own. Of two types, neither may."""
        if self is other or not (self.is_real and other.is_real):
            return self is other
        return (
            self.fraction_bits >= other.fraction_bits
            and self.largest >= other.largest
            and self.smallest <= other.smallest
            and self.beyond <= other.beyond
        )

    def widens_to(self, other: Format) -> bool:
        return self is not other and other.holds(self)


# Every real type that has a name of its own.
ELEMENTS = tuple(format for format in Format if format.is_real)
# Those of which there are arrays.
REALS = tuple(format for format in ELEMENTS if not format.is_emulated)
NARROW = tuple(format for format in REALS if format.is_narrow)
# Those that weights are imported and exported in. A checkpoint's 8-bit numbers need their scales.
ENCODINGS = tuple(format for format in REALS if format.bits > 8)
# What the tools measure and choose among unless they are told otherwise. Each holds the next.
USUAL = (Format.F64, Format.F32, Format.BF16)
BY_CODE = {format.code: format for format in REALS}
BY_LIBRARY_NAME = {format.library_name: format for format in REALS}
# For the help of flags.
CHOICES = "|".join(REALS)
# For messages.
LISTED = f"{', '.join(ELEMENTS)}, eXmY such as e6m5"

_SPELLINGS = {"double": Format.F64, "float": Format.F32, "single": Format.F32, "half": Format.F16}
_SPELLINGS |= {
    spelling.replace("_", ""): format
    for format in ELEMENTS
    for spelling in (format.value, format.library_name, re.sub("^f", "fp", format))
}
# ml_dtypes' name for the type with infinities. A bare `float8_e4m3` is not `float8_e4m3fn`.
_SPELLINGS |= {"float8e4m3": Format("e4m3"), "float8e3m4": Format("e3m4")}
_SPELLINGS |= {"e4m3fn": Format.F8E4M3}


def format_named(name: str) -> Format | None:
    """The real type that a user means by `f16`, `fp16`, `torch.float16`, `half`, `e6m5`…"""
    key = re.sub("[_-]", "", name.lower().removeprefix("torch."))
    return _SPELLINGS.get(key) or Format._missing_(key)


def join(formats: Iterable[Format]) -> Format:
    """The one of these types that holds the others, or else the smallest in `REALS` that does."""
    members = dict.fromkeys(formats)
    holding = [x for x in (*members, *REALS) if all(map(x.holds, members))]
    return min(holding, key=lambda format: format.bits)
