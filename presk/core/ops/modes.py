"""What differs between training and inference: a choice by mode, and the updates of buffers.

`passes/modes.py` removes all three before a program runs, and `passes/buffers.py` reads them.
"""

from __future__ import annotations

from typing import Any

from presk.core.algebra import Algebra, Tensor
from presk.core.ops.base import Cotangents, Use
from presk.core.ops.movement import View
from presk.core.ops.structure import StopGrad
from presk.core.value import Value
from presk.types import Type


class ByMode(View):
    """The first operand in training mode, and the second in inference mode."""

    name = "by_mode"

    def infer(self, training: Type, inference: Type) -> Type:
        return training

    def value(self, m: Algebra, at: Use, training: Tensor, inference: Tensor) -> Tensor:
        return training

    def vjp(self, dy: Value, y: Value, training: Value, inference: Value) -> Cotangents:
        nothing = y.emitter.zeros(dy.type)
        return [dy.then(self, nothing), nothing.then(self, dy)]


class Latest(StopGrad):
    """A buffer as an `update` reads it, with what earlier updates of the run have made of it."""

    name = "latest"


class Update(StopGrad):
    """Of a buffer and its next value. Nothing reads the result."""

    name = "update"

    def infer(self, buffer: Type, *value: Type) -> Type:
        return buffer

    def value(self, m: Algebra, at: Use, buffer: Any, *value: Tensor) -> Any:
        return buffer
