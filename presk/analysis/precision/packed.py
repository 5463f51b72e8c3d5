"""The bytes that serving holds of each parameter. Only those that it packs stay integers."""

from __future__ import annotations

import math
from dataclasses import replace

from presk.analysis.precision.case import Case
from presk.backends.cpu.packed import Matrices, matrices_of
from presk.backends.cpu.packing import WORD, Packing
from presk.core.entry import Entry
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.language.front import Checked
from presk.lowering.graph.recall import Recompute
from presk.lowering.graph.trace import trace
from presk.lowering.realize.realization import Quant, Realization
from presk.running.serve.generator import find_generator
from presk.types import leaves
from presk.types.formats import Format


def packed_matrices(
    case: Case, realization: Realization, checked: Checked | None = None
) -> dict[str, Matrices]:
    """By path, the leaves of the first argument that can rest packed under the realization.

    The program's generation function decides, if it takes these parameters. Otherwise the entry
    stands in for it, at the case's dimensions.
    """
    pipeline = case.under(realization)
    generator = None if checked is None else _generator_of(checked, pipeline.entry)
    if pipeline.depends_on_dims:
        return {}
    if checked and generator:
        program = replace(pipeline, core=checked.core, entry=generator).host()
    else:
        core, entry, realization = pipeline.final, pipeline.entry, pipeline.options.realization
        with deep_stack():
            graph = trace(core, entry, realization, recompute=Recompute.ELEMENTWISE, dims=case.dims)
        program = pipeline.assembled(graph, merge=True)
    paths = [leaf.path for leaf in leaves(pipeline.entry.parameters[0].type)]
    inputs = matrices_of(program).items()
    return {paths[buffer.number]: form for buffer, form in inputs if buffer.number < len(paths)}


def _generator_of(checked: Checked, entry: Entry) -> Entry | None:
    try:
        generator = find_generator(checked, None)
    except PreskError:
        return None
    return generator.entry if generator.tree == entry.parameters[0].type else None


def packing_of(
    shape: tuple[int, ...], matrices: Matrices | None, how: Format | Quant
) -> Packing | None:
    if isinstance(how, Quant):
        assert isinstance(how.over, int)
        how = replace(how, over=how.over % len(shape))
    return None if matrices is None else Packing.of(matrices, shape, how)


def held_bytes(shape: tuple[int, ...], matrices: Matrices | None, how: Format | Quant) -> int:
    """A packed leaf has a header and whole panels. Other integers are held as `f32` values."""
    if packing := packing_of(shape, matrices, how):
        return packing.words * WORD.itemsize
    return math.prod(shape) * (Format.F32 if isinstance(how, Quant) else how).size
