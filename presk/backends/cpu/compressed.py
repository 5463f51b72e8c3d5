"""Programs that read compressed leaves where they lie, in the form of `include/compressed.h`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.backends.arguments import AtRest
from presk.backends.cpu.packed import Matrices, Use, counted_in, uses_of, with_packed, with_steps
from presk.backends.cpu.program import Dots, HostProgram, Step
from presk.backends.memory import aligned
from presk.data.compressed import Compressed
from presk.data.compressed.leaf import weights_fields
from presk.data.compressed.matrix import LINE, padded
from presk.diag import Code, PreskError
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types.formats import Format
from presk.types.matrices import Compression

WORD = np.dtype(np.int64)


@dataclass(frozen=True)
class InPlace:
    """A compressed leaf's own bytes. Its reals come before them, if some step needs those too."""

    compression: Compression
    has_reals: bool = False

    @property
    def start(self) -> int:
        """Of its own bytes."""
        return padded(Format.F32.size * math.prod(self.compression.shape), LINE) * self.has_reals

    @property
    def nbytes(self) -> int:
        return self.start + self.compression.nbytes

    @property
    def header(self) -> list[int]:
        """The fields of `presk_weights`."""
        return weights_fields(self.compression)

    def pack(self, leaf: Any) -> AtRest:
        if not isinstance(leaf, Compressed) or leaf.compression != self.compression:
            message = "this call was compiled for other compressed weights than it is given"
            raise PreskError(Code.E7001, message)
        if not self.has_reals:
            return leaf.stored.view(AtRest)
        both = aligned((self.nbytes,), leaf.stored.dtype)
        both[: leaf.size * leaf.dtype.itemsize].view(leaf.dtype)[...] = np.ravel(leaf)
        both[self.start :] = leaf.stored
        return both.view(AtRest)

    def leaf(self, packed: Array) -> Compressed:
        return Compressed.read(np.asarray(packed[self.start :]), self.compression.shape, "a leaf")

    def buffer(self, dense: Buffer) -> Buffer:
        words = self.nbytes // WORD.itemsize
        return Buffer(Home.INPUT, Format.I64, (words,), (0,), dense.number, dense.origin)


def with_dots(program: HostProgram) -> HostProgram:
    """Each `Dots` step counts into its leaf's own bytes, whatever the device."""
    forms: dict[Buffer, tuple[InPlace, Buffer]] = {}

    def changed(step: Step) -> Step:
        if not isinstance(step.routine, Dots):
            return step
        dense = step.slots[2].buffer
        assert dense and dense.compression
        form = InPlace(dense.compression, has_reals=True)
        _, own = forms.setdefault(dense, (form, form.buffer(dense)))
        return counted_in(step, {dense: own}, form.start // WORD.itemsize)

    if not any(x and x.compression for x in program.inputs):
        return program
    program = with_steps(program, lambda steps: tuple(map(changed, steps)))
    return replace(program, packings={dense.number: form for dense, (form, _) in forms.items()})


def in_place(program: HostProgram) -> HostProgram:
    """It takes without their reals the compressed leaves that only products and lookups read."""
    forms = {x: InPlace(x.compression) for x in program.inputs if x and x.compression}
    uses = uses_of(program) if forms else {}
    forms = {x: form for x, form in forms.items() if _suffices(form, uses.get(x, set()))}
    if not forms:
        return program
    packed = {dense: form.buffer(dense) for dense, form in forms.items()}
    by_leaf = {dense.number: own for dense, own in packed.items()}
    program = with_steps(program, lambda steps: tuple(_from_the_start(x, by_leaf) for x in steps))
    packings = {**program.packings, **{dense.number: form for dense, form in forms.items()}}
    return replace(with_packed(program, packed), packings=packings)


def _suffices(form: InPlace, uses: set[Use]) -> bool:
    axes, shape = form.compression.axes, form.compression.shape
    _, columns, depth = axes.sizes(shape)
    transposed = axes.is_transposed(len(shape))
    served = {Matrices(columns, depth, transposed), *["gather"] * transposed}
    return not uses or (axes.is_plain(len(shape)) and uses <= served)


def _from_the_start(step: Step, by_leaf: Mapping[int, Buffer]) -> Step:
    last = step.slots[-1]
    if not (isinstance(step.routine, Dots) and last.buffer and last.buffer.number in by_leaf):
        return step
    own = replace(last, buffer=by_leaf[last.buffer.number], offset=0)
    return replace(step, slots=(*step.slots[:-1], own))
