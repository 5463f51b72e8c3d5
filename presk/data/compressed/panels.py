"""A matrix's integers and scales in the order that products read them: see `compressed.h`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from presk.data.compressed.matrix import CHUNK, LINE, PANEL, Matrix, Scheme, padded
from presk.diag import Code, PreskError

Bytes = NDArray[np.uint8]

# A dot instruction multiplies so many neighbours along the depth, and a chunk has 8 such quads.
_QUAD = 4
_QUADS = CHUNK // _QUAD
_ROW = PANEL * _QUAD


def write_panels(out: Bytes, matrix: Matrix) -> None:
    """`out` is zeros, which the padding keeps."""
    scheme, (columns, depth) = matrix.scheme, matrix.integers.shape
    ranks = np.full(256, -1, np.int16)
    ranks[scheme.levels.view(np.uint8)] = np.arange(len(scheme.levels))
    found = ranks[matrix.integers.view(np.uint8)]
    if found.min() < 0:
        stray = matrix.integers[found < 0][0]
        message = f"{stray} is no level of the {scheme.grid} grid of {scheme.bits} bits"
        raise PreskError(Code.E9005, message)
    codes = np.zeros((padded(columns, PANEL), padded(depth, CHUNK)), np.uint8)
    codes[:columns, :depth] = found
    scales = np.zeros((len(codes), scheme.groups(depth)), "<f2")
    scales[:columns] = matrix.scales

    count, chunks = len(codes) // PANEL, codes.shape[1] // CHUNK
    quads = codes.reshape(count, PANEL, chunks, _QUADS, _QUAD).transpose(3, 0, 2, 1, 4)
    rows = np.zeros((count, chunks, scheme.bits, _ROW), np.uint8)
    for quad, (row, shift, spills) in zip(quads, _places(scheme.bits), strict=True):
        flat = quad.reshape(count, chunks, _ROW)
        rows[:, :, row] |= flat << shift
        if spills:
            rows[:, :, row + 1] |= flat >> 8 - shift
    panels, is_scale = out.reshape(count, -1, LINE), _is_scale(scheme, depth)
    by_group = np.ascontiguousarray(scales.reshape(count, PANEL, -1).swapaxes(1, 2))
    panels[:, is_scale] = by_group.view(np.uint8)
    panels[:, ~is_scale] = rows.reshape(count, -1, LINE)


def read_panels(
    stored: Bytes, scheme: Scheme, columns: int, depth: int
) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
    """The integers and the scales."""
    count, chunks, is_scale = -(-columns // PANEL), -(-depth // CHUNK), _is_scale(scheme, depth)
    panels = stored.reshape(count, -1, LINE)
    scales = np.compress(is_scale, panels, 1).view("<f2").swapaxes(1, 2).reshape(count * PANEL, -1)
    rows = np.compress(~is_scale, panels, 1).reshape(count, chunks, scheme.bits, _ROW)
    quads = np.empty((count, PANEL, chunks, _QUADS), np.uint32)
    for quad, (row, shift, spills) in enumerate(_places(scheme.bits)):
        codes = rows[:, :, row] >> shift
        if spills:
            codes |= rows[:, :, row + 1] << 8 - shift
        levels = scheme.levels[codes & len(scheme.levels) - 1]
        quads[..., quad] = levels.view(np.uint32).swapaxes(1, 2)
    integers = quads.view(np.int8).reshape(count * PANEL, -1)
    return integers[:columns, :depth], scales[:columns]


def _places(bits: int) -> Iterator[tuple[int, int, bool]]:
    """For each quad: its row of a chunk, its lowest bit, and whether it goes on in the next row."""
    for row, shift in (divmod(quad * bits, 8) for quad in range(_QUADS)):
        yield row, shift, shift + bits > 8


def _is_scale(scheme: Scheme, depth: int) -> NDArray[np.bool_]:
    """For each line of a panel, whether it holds a group's scales."""
    lines = np.arange(scheme.panel_bytes(depth) // LINE)
    return np.asarray(lines % (scheme.panel_bytes(scheme.group) // LINE) == 0)
