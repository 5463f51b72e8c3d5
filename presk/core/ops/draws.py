"""Random tensors, each element of which is a function of the key and its position."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from presk.core.algebra import Algebra, Tensor
from presk.core.error import Bound, Rounding
from presk.core.ops.base import Batch, Flat, Regularity, Use, reals, tensor, trailing
from presk.core.ops.broadcasting import broadcast
from presk.core.value import Value
from presk.types import Dim, Element, TensorType, Type

# The last `f32` below 1, so that rounding a uniform draw to that type never gives 1.
LARGEST_UNIFORM = 1 - 2.0**-24


@dataclass(frozen=True)
class Draw(Flat):
    """Of a key, and of a tensor that gives nothing but its shape."""

    transcendental: ClassVar[bool] = True

    def regularity(self, position: int) -> Regularity | None:
        return None if position else Regularity.SMOOTH

    def infer(self, key: Type, like: TensorType) -> Type:
        return reals(like.shape)

    def batched(self, at: Batch) -> Value | None:
        if at.has[0]:
            return None
        key, shape = at.operands[0], tensor(at.result).shape
        drawn = key.then(self, key.emitter.zeros(reals(shape)))
        return broadcast(drawn, at.shape(shape), trailing(len(shape.axes)))

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return r.store


class Normal(Draw):
    name = "normal"

    def value(self, m: Algebra, at: Use, key: Tensor, like: Tensor) -> Tensor:
        return m.cast(m.draw("paired", key, at.shape))


class Uniform(Draw):
    name = "uniform"

    def value(self, m: Algebra, at: Use, key: Tensor, like: Tensor) -> Tensor:
        drawn = m.binary64.cast(m.draw("uniform", key, at.shape))
        return m.cast(m.binary64.select(drawn < LARGEST_UNIFORM, drawn, LARGEST_UNIFORM))


@dataclass(frozen=True)
class RandInt(Draw):
    bound: Dim

    name = "randint"

    @property
    def detail(self) -> str:
        return str(self.bound)

    def infer(self, key: Type, like: TensorType) -> Type:
        return TensorType(Element.INDEX, like.shape, self.bound)

    def value(self, m: Algebra, at: Use, key: Tensor, like: Tensor) -> Tensor:
        wide, bound = m.binary64, at.binding.dim(self.bound)
        return m.index(wide.cast(m.draw("uniform", key, at.shape)) * wide.count((bound,)), bound)

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return 0.0

    def undefined(self, at: Use) -> str | None:
        return "`randint` has no number to choose" if tensor(at.result).bound == 0 else None
