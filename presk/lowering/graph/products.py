"""A contraction under a realization's `products`: operands are rounded, and then a unit adds."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from presk.core.algebra import Factors, Lengths, Sides, Tensor
from presk.lowering.realize.products import Products, Unit
from presk.types.formats import Format
from presk.types.units import TensorCore

if TYPE_CHECKING:
    from presk.lowering.graph.algebra import MachineAlgebra


def realized_product(
    m: MachineAlgebra,
    products: Products,
    factors: Factors,
    kept: Lengths,
    summed: Lengths,
    sides: Sides,
    dot: bool,
) -> Tensor:
    formats = products.of(sides[0]), products.of(sides[1])
    left, right = (
        (_rounded(m, x, format), axes) for (x, axes), format in zip(factors, formats, strict=True)
    )
    total = _on_unit(m, products.unit, formats, (left, right), kept, summed, dot)
    return _rounded(m, total, products.output) if products.output else total


def _on_unit(
    m: MachineAlgebra,
    unit: Unit,
    elements: tuple[Format, Format],
    factors: Factors,
    kept: Lengths,
    summed: Lengths,
    dot: bool,
) -> Tensor:
    """The factors hold values of these element types, in the algebra's own type.

    An outer product in a backward pass has no summed axis.
    """
    if unit == "fma" or not summed:
        return m.product(factors, kept, summed, sides=None, dot=dot)
    core = TensorCore.of(unit, *elements)
    assert core, "a realization refuses the pairs that its chip lacks"
    on_core = replace(m, dtype=Format.F32, unit=core)
    return m.cast(on_core.contract(factors, kept, summed, dot=dot))


def _rounded(m: MachineAlgebra, x: Tensor, format: Format) -> Tensor:
    if format.holds(m.dtype):
        return x
    return Tensor(m, m.graph.convert(m.graph.convert(x.data, format), m.dtype), x.shape)
