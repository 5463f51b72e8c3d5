"""One operation that is being printed, and the lining up of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from presk.core import ops
from presk.diag import Code as Diagnosis
from presk.diag import Label, PreskError, Span
from presk.interop.export.pytorch.code import (
    Code,
    method,
    subscript,
    tuple_of,
)
from presk.interop.export.pytorch.frame import Frame
from presk.language.front import terms
from presk.types import Dim


@dataclass(frozen=True)
class Site:
    """One operation. `dim` spells a length as the operation's own text does.

    `is_guarded` says that its derivative must stay finite, and `is_causal` that its mask is.
    """

    frame: Frame
    span: Span
    types: Sequence[terms.Term]
    result: terms.Term
    dim: Callable[[Dim], Code]
    is_guarded: bool = False
    is_causal: bool = False
    # Whether anything in the program draws from a key.
    reads_keys: bool = False

    def type(self, position: int) -> terms.Tensor:
        term = self.types[position]
        assert isinstance(term, terms.Tensor)
        return term

    def aligned(self, position: int, value: Code, align: ops.Align) -> Code:
        """The operand with its axes where PyTorch's trailing rule finds those of `align`."""
        own = self.type(position)
        assert isinstance(self.result, terms.Tensor)
        is_open = own.prefix is not None or len(own.axes) > len(align)
        shown = len(self.result.axes) - (len(own.axes) - len(align))
        first = -shown if is_open else min(align, default=0)
        value = _sorted(value, align)
        new = [axis for axis in range(first, 0) if axis not in align]
        if len(new) > 1:
            places = ["None" if axis in new else ":" for axis in range(first, 0)]
            return subscript(value, *["..."] * is_open, *places)
        if value.kept and [value.kept[0]] == new:
            return value.kept[1]
        return method(value, "unsqueeze", *new) if new else value

    def broadcast(self, primitive: ops.Elementwise, *operands: Code) -> list[Code]:
        if not primitive.align:
            return list(operands)
        return [self.aligned(k, x, primitive.align[k]) for k, x in enumerate(operands)]


def no_form(what: str, span: Span, help: str | None = None) -> PreskError:
    message = f"{what} has no PyTorch form"
    return PreskError(Diagnosis.E8001, message, labels=[Label(span, "here")], help=help)


def _sorted(value: Code, align: ops.Align) -> Code:
    places = [sorted(align).index(axis) - len(align) for axis in align]
    moved = [(k - len(align), place) for k, place in enumerate(places) if place != k - len(align)]
    if len(moved) <= 2:
        return method(value, "transpose", *moved[0]) if moved else value
    return method(value, "movedim", *(tuple_of(side) for side in zip(*moved, strict=True)))
