"""Complex numbers as two real tensors, as far as rotary positions need them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from presk.interop.importing.ops import lookup, reductions, shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    broadcast,
    formula,
    mul,
    neg,
    sub,
    tensor,
)
from presk.interop.importing.ops.distances import hypotenuse
from presk.interop.importing.ops.functions import absolute, stop_grad
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import Tensor, literal


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    @staticmethod
    def of(x: Complex | complex | Operand) -> Complex:
        if isinstance(x, Complex):
            return x
        if isinstance(x, complex):
            return Complex(literal(x.real), literal(x.imag))
        return Complex(tensor(x), literal(0.0, tensor(x).shape))


@aten("complex")
def _from_parts(real: Tensor, imag: Tensor) -> Complex:
    return Complex(broadcast(real, imag), broadcast(imag, real))


@aten("view_as_complex")
def from_pairs(x: Tensor) -> Complex:
    return Complex(*shapes.unbind(x, -1))


@aten("polar")
def _polar(length: Tensor, angle: Tensor) -> Complex:
    return Complex(*(mul(length, formula(text, angle)) for text in ("cos({})", "sin({})")))


def _product(a: Any, b: Any) -> Complex:
    x, y = sorted((a, b), key=lambda own: not isinstance(own, Complex | complex))
    x = Complex.of(x)
    if not isinstance(y, Complex | complex):
        return Complex(mul(x.real, y), mul(x.imag, y))
    y = Complex.of(y)
    real = sub(mul(x.real, y.real), mul(x.imag, y.imag))
    return Complex(real, add(mul(x.real, y.imag), mul(x.imag, y.real)))


def _termwise(function: Callable[..., Tensor], a: Any, b: Any, alpha: float = 1) -> Complex:
    x, y = Complex.of(a), Complex.of(b)
    return Complex(function(x.real, y.real, alpha), function(x.imag, y.imag, alpha))


def _partwise(function: Callable[..., Tensor], x: Any, *args: Any, **kwargs: Any) -> Complex:
    own = Complex.of(x)
    return Complex(*(function(part, *args, **kwargs) for part in (own.real, own.imag)))


def _joined(function: Callable[..., Tensor], tensors: list[Any], dim: int = 0) -> Complex:
    own = [*map(Complex.of, tensors)]
    return Complex(function([x.real for x in own], dim), function([x.imag for x in own], dim))


_LINEAR: list[Callable[..., Tensor]] = [
    *(shapes.same, shapes.view, shapes.expand, shapes.tile, shapes.squeeze, shapes.unsqueeze),
    *(shapes.permute, shapes.transpose, shapes.flip, shapes.select, shapes.sliced),
    *(lookup.indexed, lookup.along_vector, reductions.summed, reductions.mean, neg, stop_grad),
]
# What takes the place of an operator's function where an operand or the result is complex.
_COUNTERPARTS: dict[object, Callable[..., Any]] = {
    **{own: partial(_partwise, own) for own in _LINEAR},
    **{own: partial(_termwise, own) for own in (add, sub)},
    **{own: partial(_joined, own) for own in (shapes.concat, shapes.stack)},
    mul: _product,
    absolute: lambda x: hypotenuse(x.real, x.imag),
}


@aten("view_as_real")
def _pairs(x: Complex) -> Tensor:
    return shapes.stack([x.real, x.imag], -1)


@aten("_conj", "conj_physical")
def _conjugate(x: Complex | Tensor) -> Complex | Tensor:
    return Complex(x.real, neg(x.imag)) if isinstance(x, Complex) else x


_COUNTERPARTS |= {own: own for own in (_from_parts, from_pairs, _polar, _pairs, _conjugate)}


def counterpart(function: object) -> Callable[..., Any]:
    if function not in _COUNTERPARTS:
        raise Refusal("Presk only moves, adds and multiplies complex numbers")
    return _COUNTERPARTS[function]
