"""The report of `presk quantize`: what integer weights cost, apart from the arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

from presk.analysis.precision.case import Case, Truth, gap, magnitude
from presk.analysis.precision.packed import held_bytes, packed_matrices, packing_of
from presk.analysis.precision.solver.problem import parameters_of
from presk.analysis.precision.tape import Array
from presk.backends.device import Backend
from presk.backends.devices import device_of
from presk.core.entry import Entry
from presk.data.listeners import Stages, silent
from presk.data.reals import convert
from presk.diag import Code, Diagnostic, PreskError
from presk.language.front import Checked
from presk.lowering.realize.parameters import holds_parameters, leaf_formats
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant, Realization
from presk.types import Type, leaves
from presk.types.formats import Format


@dataclass(frozen=True)
class Stored:
    """One parameter with scales. `error` is max |w − ŵ|, and `limit` the most that it could be."""

    path: str
    quant: Quant
    channels: int
    scale: float
    error: float
    bytes: int
    limit: float


@dataclass(frozen=True)
class Quantization:
    """With y the reference, y_q the reference on the dequantised weights and ŷ the realized run:

    `representation` is max |y_q − y|, `arithmetic` is max |ŷ − y_q|, and `total` is max |ŷ − y|.
    Serving holds `served_bytes`, with the parameters in `expanded` as `f32` values.
    """

    entry: str
    realization: Realization
    truth: Truth
    backend: Backend
    parameters: tuple[Stored, ...]
    bytes: int
    full_bytes: int
    served_bytes: int
    expanded: tuple[str, ...]
    magnitude: float
    representation: float
    arithmetic: float
    total: float
    warnings: tuple[Diagnostic, ...]


def parameter_tree(entry: Entry) -> Type:
    if entry.parameters and holds_parameters(tree := entry.parameters[0].type):
        return tree
    raise PreskError(Code.E7001, f"the first argument of `{entry.name}` is not a parameter tree")


def quantization(
    case: Case,
    realization: Realization,
    truth: Truth,
    backend: Backend | None = None,
    stages: Stages = silent,
    checked: Checked | None = None,
) -> Quantization:
    entry, backend = case.pipeline.entry, backend or case.quickest()
    realization = case.spelled(realization)
    paths = [leaf.path for leaf in leaves(parameter_tree(entry))]
    storage = dict(zip(paths, leaf_formats(realization, entry)[0], strict=True))
    warnings = case.under(realization, backend).warnings
    arrays = {path: weights.array for path, weights in parameters_of(case).items()}
    stored = tuple(
        _stored(path, arrays[path], realization.quant[path], how)
        for path, how in storage.items()
        if isinstance(how, Quant)
    )
    floats = (arrays[x].size * how.size for x, how in storage.items() if isinstance(how, Format))
    packed = packed_matrices(case, realization, checked)
    held = {x: (arrays[x].shape, packed.get(x), how) for x, how in storage.items() if how}

    expected = dequantised = case.expected(truth, stages)
    if stored:
        integers = Realization(quant=realization.quant)
        with stages("Running on the dequantised weights") as progress:
            if truth.kind == "exact":
                dequantised = case.run(case.exact(integers, truth.bits, progress))
            else:
                dequantised = case.realized(integers)
    with stages("Running the realization") as progress:
        if device_of(backend).is_exact:
            realized = case.run(case.exact(realization, truth.bits, progress))
        else:
            realized = case.realized(realization, backend)
    return Quantization(
        entry=entry.name,
        realization=realization,
        truth=truth,
        backend=backend,
        parameters=stored,
        bytes=sum(floats) + sum(matrix.bytes for matrix in stored),
        full_bytes=Format.F64.size * sum(array.size for array in arrays.values()),
        served_bytes=sum(held_bytes(*leaf) for leaf in held.values()),
        expanded=tuple(x.path for x in stored if not packing_of(*held[x.path])),
        magnitude=magnitude(expected),
        representation=gap(dequantised, expected),
        arithmetic=gap(realized, dequantised),
        total=gap(realized, expected),
        warnings=warnings,
    )


def _stored(path: str, weights: Array, stated: Quant, by_position: Quant) -> Stored:
    integers = quantize(weights, by_position, path)
    error = gap([integers.dequantize()], [convert(weights, Format.F64)])
    scale = magnitude([integers.scales])
    limit, size = scale / 2, by_position.bytes(weights.shape)
    if (scaled := stated.scaled) and isinstance(scaled.element, Format):
        scale, limit = scale / scaled.element.smallest, scaled.rounding(magnitude([weights]))
    return Stored(path, stated, integers.scales.size, scale, error, size, limit)
