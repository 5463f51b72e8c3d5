"""A contraction under a realization's `products`: operands are rounded, and then a unit adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from presk.core.algebra import Factors, Lengths, Sides, Tensor
from presk.lowering.graph.scaling import scaled_operand
from presk.lowering.realize.products import OperandFormat, Products, Unit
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
    products = products.chosen(factors, kept)
    (left, left_scale), (right, right_scale) = (
        _operand(m, x, labels, kept, products.of(side))
        for (x, labels), side in zip(factors, sides, strict=True)
    )
    formats = products.multiplied(sides[0]), products.multiplied(sides[1])
    total = _on_unit(m, products.unit, formats, (left, right), kept, summed, dot)
    for scale in filter(None, (left_scale, right_scale)):
        total = total * scale
    return _rounded(m, total, products.output) if products.output else total


def _operand(
    m: MachineAlgebra, x: Tensor, labels: Sequence[int], kept: Lengths, format: OperandFormat
) -> tuple[tuple[Tensor, Sequence[int]], Tensor | None]:
    """The factor for the unit, and what each element of the sum is then multiplied by."""
    if isinstance(format, Format):
        return (_rounded(m, x, format), labels), None
    # The summed axes come together, in their order, where the first one is.
    summed = sorted(label for label in labels if label >= len(kept))
    others = [label for label in labels if label < len(kept)]
    first = min(map(labels.index, summed), default=0)
    order = [*others[:first], *summed, *others[first:]]
    shape = tuple(x.shape[labels.index(label)] for label in order)
    node = m.graph.convert(m.broadcast(x, shape, list(map(order.index, labels))).data, Format.F32)
    values, scale = scaled_operand(m.graph, node, format, range(first, first + len(summed)))
    factor = m.cast(Tensor(m, values, shape)), order
    if scale is None:
        return factor, None
    axes = others if scale.shape else []
    return factor, m.broadcast(m.cast(Tensor(m, scale, tuple(kept[k] for k in axes))), kept, axes)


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
