"""Leaves in the packed form of `cython_kernels/include/weights.h`, and programs that take them."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.backends.arguments import AtRest
from presk.backends.cpu.compressed import in_place
from presk.backends.cpu.packed import Matrices, matrices_of, with_packed
from presk.backends.cpu.program import HostProgram
from presk.backends.memory import aligned
from presk.data.reals import convert
from presk.lowering.graph.elements import Array
from presk.lowering.realize.quantize import Quantized, from_nibbles
from presk.lowering.realize.realization import Quant
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types.formats import Format
from presk.types.polynomial import evaluate

PANEL = 32
HEADER_WORDS = 16
WORD = np.dtype(np.uint32)


@dataclass(frozen=True)
class Packing:
    """`count` matrices, whose elements share a scale in runs of `group` along their depth."""

    matrices: Matrices
    count: int
    how: Format | Quant
    group: int

    @staticmethod
    def of(matrices: Matrices, shape: tuple[int, ...], how: Format | Quant) -> Packing | None:
        """`None` for integers whose scales do not run along the contracted axis."""
        count = math.prod(shape) // (matrices.columns * matrices.depth)
        if not isinstance(how, Quant):
            return Packing(matrices, count, how, matrices.depth)
        assert isinstance(how.over, int)
        length = shape[how.over]
        group = min(how.group or length, length)
        innermost = math.prod(shape[how.over + 1 :]) == (
            1 if matrices.transposed else matrices.columns
        )
        even = length == matrices.depth or (matrices.depth % length == 0 and length % group == 0)
        return Packing(matrices, count, how, group) if innermost and even else None

    @property
    def bits(self) -> int:
        return self.how.bits if isinstance(self.how, Quant) else 8 * self.how.size

    @property
    def shape(self) -> tuple[int, int, int, int, int]:
        """In words: matrices, panels, groups, rows with that of the scales first, and columns."""
        rows = -(-self.group * self.bits // 32) + isinstance(self.how, Quant)
        panels, groups = -(-self.matrices.columns // PANEL), -(-self.matrices.depth // self.group)
        return self.count, panels, groups, rows, PANEL

    @property
    def words(self) -> int:
        return HEADER_WORDS + math.prod(self.shape)

    @property
    def header(self) -> list[int]:
        """The fields of `presk_weights`."""
        sizes = [math.prod(self.shape[axis:]) for axis in (3, 2, 1)]
        of = self.matrices
        dtype = Format.I64 if isinstance(self.how, Quant) else self.how
        last = int(of.transposed), self.how.fraction_bits if isinstance(self.how, Quant) else 0
        return [dtype.code, self.bits, of.columns, of.depth, self.group, *sizes, *last]

    def pack(self, leaf: Any) -> AtRest:
        """The leaf is reals, or for integers a `Quantized`."""
        packed = aligned((self.words,), WORD)
        packed[:HEADER_WORDS] = np.frombuffer(struct.pack("=2i6q2i", *self.header), WORD)
        body = packed[HEADER_WORDS:].reshape(self.shape)
        if isinstance(leaf, Quantized):
            elements = leaf.unpacked().view(np.uint8)
            for panels, scales in zip(body, self._by_columns(leaf.scales), strict=True):
                panels[:, :, 0] = self._in_panels(scales.view(WORD), self.shape[2]).swapaxes(1, 2)
            body = body[:, :, :, 1:]
        else:
            assert isinstance(self.how, Format)
            elements = convert(leaf, self.how).view(f"u{self.bits // 8}")
        for panels, matrix in zip(body, self._by_columns(elements), strict=True):
            panels[...] = self._words(matrix).transpose(0, 2, 3, 1)
        return packed.view(np.int64).view(AtRest)

    def unpack(self, packed: Array, shape: tuple[int, ...]) -> Quantized:
        """The integers and scales of the leaf, of this shape, that `pack` was given."""
        assert isinstance(self.how, Quant) and isinstance(self.how.over, int)
        axis = self.how.over
        body = np.asarray(packed).view(WORD)[HEADER_WORDS:].reshape(self.shape)
        integers = np.empty(shape, np.int8)
        runs = -(-shape[axis] // self.group)
        scales = np.empty((*shape[:axis], runs, *shape[axis + 1 :]), np.float32)
        columns, depth, groups = self.matrices.columns, self.matrices.depth, self.shape[2]
        matrices = zip(body, self._by_columns(integers), self._by_columns(scales), strict=True)
        for panels, own_integers, own_scales in matrices:
            words = panels.transpose(0, 3, 1, 2).reshape(-1, *self.shape[2:4])[:columns]
            own_scales[...] = words[..., 0].view(np.float32)
            elements = np.ascontiguousarray(words[..., 1:]).view(np.int8)
            if self.bits == 4:
                elements = from_nibbles(elements.view(np.uint8)).reshape(columns, groups, -1)
            own_integers[...] = elements[..., : self.group].reshape(columns, -1)[:, :depth]
        return Quantized.of(integers, scales, self.bits, axis, self.group, self.how.fraction_bits)

    def reals(self, packed: Array, shape: tuple[int, ...]) -> Array:
        """The leaf of reals, of this shape, that `pack` was given."""
        assert isinstance(self.how, Format)
        body = np.asarray(packed).view(WORD)[HEADER_WORDS:].reshape(self.shape)
        leaf = aligned(shape, self.how.numpy)
        for panels, matrix in zip(body, self._by_columns(leaf), strict=True):
            words = np.ascontiguousarray(panels.transpose(0, 3, 1, 2)).reshape(-1, self.shape[3])
            matrix[...] = words.view(leaf.dtype)[: self.matrices.columns, : self.matrices.depth]
        return leaf

    def _by_columns(self, array: Array) -> Array:
        if self.matrices.transposed:
            return array.reshape(self.count, self.matrices.columns, -1)
        return array.reshape(self.count, -1, self.matrices.columns).swapaxes(1, 2)

    def _in_panels(self, matrix: Array, length: int) -> Array:
        """[panel, column, length], padded with zeros."""
        padded = np.zeros((self.shape[1] * PANEL, length), matrix.dtype)
        padded[: matrix.shape[0], : matrix.shape[1]] = matrix
        return padded.reshape(-1, PANEL, length)

    def _words(self, matrix: Array) -> Array:
        """[panel, column, group, row]. The machine is little-endian."""
        groups = self.shape[2]
        runs = self._in_panels(matrix, groups * self.group).reshape(-1, PANEL, groups, self.group)
        if spare := -self.group % (32 // self.bits):
            runs = np.pad(runs, [(0, 0)] * 3 + [(0, spare)])
        if self.bits == 4:
            runs = runs[..., ::2] & 15 | runs[..., 1::2] << 4
        return np.ascontiguousarray(runs).view(WORD)


def packed_buffer(dense: Buffer, packing: Packing) -> Buffer:
    return Buffer(Home.INPUT, Format.I64, (packing.words // 2,), (0,), dense.number, dense.origin)


def packed_program(program: HostProgram, weights: int, least: int = 0) -> HostProgram:
    """It takes packed, where it can, its inputs of integers and its first `weights` inputs.

    Matrices of reals with a side below `least` stay as they are.
    """
    program = in_place(program)
    others = (x for x in program.inputs if x and not x.compression)
    wanted = {x for x in others if x.quant or x.number < weights}
    if not wanted:
        return program
    packings, packed = dict(program.packings), {}
    for buffer, matrices in matrices_of(program).items():
        shape, how = tuple(evaluate(n, {}) for n in buffer.shape), buffer.quant or buffer.dtype
        is_worth = buffer.quant or min(matrices.columns, matrices.depth) >= least
        if buffer in wanted and is_worth and (packing := Packing.of(matrices, shape, how)):
            packings[buffer.number], packed[buffer] = packing, packed_buffer(buffer, packing)
    return replace(with_packed(program, packed), packings=packings)
