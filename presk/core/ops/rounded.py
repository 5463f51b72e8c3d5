"""The builtin `rounded`, with which a program states a rounding of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass

from presk.core.algebra import Algebra, Tensor
from presk.core.error import Bound, Rounding
from presk.core.ops.base import Cotangents, Use
from presk.core.ops.elementwise import Elementwise
from presk.core.value import Value
from presk.types.formats import Beyond, Format


@dataclass(frozen=True)
class Rounded(Elementwise):
    """The nearest number of a type. Its derivative is that of the identity: straight through."""

    format: Format

    name = "rounded"
    # It jumps, but like a `custom_grad` it has a rule that a gradient may pass.
    kinked = True
    spares_zeros = True

    @property
    def detail(self) -> str:
        return self.format.value

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.rounded(x, self.format)

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        """However near they are, two numbers may be rounded away from each other."""
        if not x.error:
            return r.store
        size, largest = x.magnitude + x.error, self.format.largest
        if size > largest and self.format.beyond is not Beyond.LARGEST:
            return math.inf
        return x.error + 2 * self.format.rounding(min(size, largest)) + r.store
