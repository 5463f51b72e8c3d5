"""A variable of a function under construction, with the operators that derivative rules use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from presk.core.ir import Number, Var
from presk.types import TensorType, Type

if TYPE_CHECKING:
    from presk.core.ops import Primitive


class Emitter(Protocol):
    def apply(self, op: Primitive, *operands: Value | Number) -> Value: ...

    def arithmetic(self, operator: str, *operands: Value | Number) -> Value: ...

    def real(self, value: Number) -> Value: ...

    def zeros(self, ty: Type) -> Value: ...

    def tuple(self, *items: Value) -> Value: ...

    def unpack(self, whole: Value) -> list[Value]: ...


@dataclass(frozen=True, eq=False)
class Value:
    """The operands of an operator have one shape or are scalars. A Python number is a real."""

    emitter: Emitter
    var: Var

    @property
    def type(self) -> Type:
        return self.var.type

    @property
    def tensor(self) -> TensorType:
        assert isinstance(self.var.type, TensorType)
        return self.var.type

    def then(self, op: Primitive, *others: Value | Number) -> Value:
        """`op(self, *others)`."""
        return self.emitter.apply(op, self, *others)

    def __add__(self, other: Value | Number) -> Value:
        return self.emitter.arithmetic("add", self, other)

    def __radd__(self, other: Number) -> Value:
        return self.emitter.arithmetic("add", other, self)

    def __sub__(self, other: Value | Number) -> Value:
        return self.emitter.arithmetic("sub", self, other)

    def __rsub__(self, other: Number) -> Value:
        return self.emitter.arithmetic("sub", other, self)

    def __mul__(self, other: Value | Number) -> Value:
        return self.emitter.arithmetic("mul", self, other)

    def __rmul__(self, other: Number) -> Value:
        return self.emitter.arithmetic("mul", other, self)

    def __truediv__(self, other: Value | Number) -> Value:
        return self.emitter.arithmetic("div", self, other)

    def __rtruediv__(self, other: Number) -> Value:
        return self.emitter.arithmetic("div", other, self)

    def __neg__(self) -> Value:
        return self.emitter.arithmetic("neg", self)
