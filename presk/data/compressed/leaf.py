"""A compressed parameter: the bytes that a file holds and products read, and what they denote."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from presk.data.compressed.matrix import DESCRIPTOR_BYTES, GRIDS, LINE, Matrix, Scheme
from presk.data.compressed.panels import Bytes, read_panels, write_panels
from presk.data.room import UNCHECKED_BYTES, require_bytes
from presk.diag import Code, PreskError
from presk.types.matrices import Axes, Compression

__all__ = ["Axes", "Compressed", "expanded"]

MAX_MATRICES = 1 << 16
# `presk_compressed` and `presk_matrix` of compressed.h. The first opens as a `presk_weights`.
_HEADER = struct.Struct("<2i6q2i3Q40x")
_DESCRIPTOR = struct.Struct("<5ifq32x64s")
_DTYPE = -1
assert _HEADER.size == _DESCRIPTOR.size == DESCRIPTOR_BYTES


class Compressed(NDArrayOperatorsMixin):
    """A read-only tensor of `f32` whose matrices are compressed, each by a scheme of its own.

    NumPy's functions, its operators and an array's methods see the reals that it denotes. They
    are computed each time, and `np.asarray` gives them to keep.
    """

    dtype = np.dtype(np.float32)

    def __init__(
        self, shape: Sequence[int], axes: Axes, schemes: Sequence[Scheme], stored: Bytes
    ) -> None:
        self.shape, self.axes, self.schemes = tuple(shape), axes, tuple(schemes)
        self.stored, self.compression = stored, Compression(self.shape, axes, len(stored))
        _, self.columns, self.depth = axes.sizes(shape)
        self._starts = _starts(self.schemes, self.columns, self.depth)

    @staticmethod
    def of(shape: Sequence[int], axes: Axes, matrices: Iterable[Matrix]) -> Compressed:
        """The matrices follow the indices of the stacked axes in row-major order."""
        given, (count, columns, depth) = list(matrices), _sizes(shape, axes)
        if len(given) != count or any(x.integers.shape != (columns, depth) for x in given):
            message = f"the shape {list(shape)} needs {count} matrices of {columns} by {depth}"
            raise PreskError(Code.E9005, message)
        schemes = [matrix.scheme for matrix in given]
        size = Compressed.bytes_of(shape, axes, schemes)
        leaf = Compressed(shape, axes, schemes, np.frombuffer(mmap.mmap(-1, size), np.uint8))
        leaf.stored[: leaf._starts[0]] = np.frombuffer(leaf.description, np.uint8)
        for number, matrix in enumerate(given):
            if not all(
                np.isfinite(x).all() for x in (matrix.scales, matrix.gains) if x is not None
            ):
                raise PreskError(Code.E9004, "a scale or a gain is not a finite f16")
            gains, panels = leaf._parts(number)
            if matrix.gains is not None:
                gains[...] = matrix.gains
            write_panels(panels, matrix)
        leaf.stored.flags.writeable = False
        return leaf

    @staticmethod
    def bytes_of(shape: Sequence[int], axes: Axes, schemes: Sequence[Scheme]) -> int:
        """The `nbytes` of a leaf with these schemes."""
        return _starts(schemes, *axes.sizes(shape)[1:])[-1]

    @staticmethod
    def read(stored: Bytes, shape: Sequence[int], what: str) -> Compressed:
        """The leaf that these bytes hold, once all that says where its parts lie is checked."""
        try:
            leaf = _parsed(stored, shape)
            if leaf._starts[-1] != len(stored):
                raise _wrong(f"it has {len(stored)} bytes, and needs {leaf._starts[-1]}")
            if stored[: leaf._starts[0]].tobytes() != leaf.description:
                raise _wrong("its header contradicts itself")
        except PreskError as error:
            raise _wrong(f"{what} is damaged: {error.found[0].message}") from None
        return leaf

    @property
    def description(self) -> bytes:
        """The first bytes: the header, and a descriptor for each matrix."""
        tail = len(self.schemes), self.axes.stacks, sum(1 << axis for axis in self.axes.contracted)
        descriptors = (
            _DESCRIPTOR.pack(
                *(x.bits, x.group, x.rotation, x.gains, GRIDS.index(x.grid), x.norm, start),
                np.resize(x.levels, LINE).tobytes(),
            )
            for x, start in zip(self.schemes, self._starts, strict=False)
        )
        return _HEADER.pack(*weights_fields(self.compression), *tail) + b"".join(descriptors)

    @property
    def nbytes(self) -> int:
        return len(self.stored)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def matrix(self, number: int) -> Matrix:
        scheme, (gains, panels) = self.schemes[number], self._parts(number)
        integers, scales = read_panels(panels, scheme, self.columns, self.depth)
        return Matrix(scheme, integers, scales, gains if scheme.gains else None)

    def _parts(self, number: int) -> tuple[NDArray[np.float16], Bytes]:
        own = self.stored[self._starts[number] : self._starts[number + 1]]
        split = self.schemes[number].gains_bytes(self.depth)
        return own[:split].view("<f2")[: self.depth], own[split:]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("compressed weights become an array only by a copy")
        if (size := self.size * self.dtype.itemsize) > UNCHECKED_BYTES:
            require_bytes(size, "the compressed weights, once expanded,", 'use `realize="f32"`')
        out = np.empty(self.shape, self.dtype)
        arranged = out.transpose(self.axes.order(self.ndim))
        for number, index in enumerate(np.ndindex(self.shape[: self.axes.stacks])):
            arranged[index] = self.matrix(number).dense().reshape(arranged[index].shape)
        return out.astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        # `x += y` cannot write to it, so as with a number, the name gets a new value.
        if any(isinstance(x, Compressed) for x in keywords.get("out", ())):
            del keywords["out"]
        arrays = map(expanded, inputs)
        return getattr(ufunc, method)(*arrays, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"compressed weights have no attribute {name!r}")
        return getattr(self._frozen(), name)

    def __getitem__(self, index: Any) -> Any:
        return self._frozen()[index]

    def __iter__(self) -> Any:
        return iter(self._frozen())

    def __len__(self) -> int:
        return self.shape[0]

    def _frozen(self) -> NDArray[Any]:
        """A write to a copy would be lost in silence."""
        array = np.asarray(self)
        array.flags.writeable = False
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return Compressed.read, (self.stored, self.shape, "a pickled parameter")

    def __repr__(self) -> str:
        bits = sorted({scheme.bits for scheme in self.schemes})
        widths = f"{bits[0]} to {bits[-1]}" if bits[1:] else bits[0]
        return f"<Compressed {list(self.shape)}: {widths} bits, {self.nbytes:,} bytes>"


def expanded(leaf: Any) -> Any:
    """A compressed leaf as an array, and any other as it is."""
    return np.asarray(leaf) if isinstance(leaf, Compressed) else leaf


def weights_fields(of: Compression) -> list[int]:
    """Those of the `presk_weights` with which a leaf opens."""
    _, columns, depth = of.axes.sizes(of.shape)
    return [_DTYPE, 8, columns, depth, depth, 0, 0, 0, int(of.axes.is_transposed(len(of.shape))), 0]


def _starts(schemes: Sequence[Scheme], columns: int, depth: int) -> list[int]:
    """Where each matrix's data starts, and where the last ends."""
    sizes = (scheme.nbytes(columns, depth) - DESCRIPTOR_BYTES for scheme in schemes)
    return list(accumulate(sizes, initial=_HEADER.size + len(schemes) * DESCRIPTOR_BYTES))


def _sizes(shape: Sequence[int], axes: Axes) -> tuple[int, int, int]:
    if not axes.fits(len(shape)) or 0 in shape:
        raise _wrong(f"the shape {list(shape)} has no matrices with {axes}")
    if (sizes := axes.sizes(shape))[0] > MAX_MATRICES:
        raise _wrong(f"it has {sizes[0]} matrices, and the limit is {MAX_MATRICES}")
    return sizes


def _parsed(stored: Bytes, shape: Sequence[int]) -> Compressed:
    if len(stored) < _HEADER.size:
        raise _wrong("it ends inside its header")
    *_, stacks, mask = _HEADER.unpack_from(stored.data)
    axes = Axes(stacks, tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1))
    count, _, depth = _sizes(shape, axes)
    if len(stored) < (end := _HEADER.size + count * DESCRIPTOR_BYTES):
        raise _wrong("it ends inside its header")
    schemes = [
        Scheme(bits, group, rotation, GRIDS[bool(grid)], bool(gains))
        for bits, group, rotation, gains, grid, *_ in _DESCRIPTOR.iter_unpack(
            stored[_HEADER.size : end].data
        )
    ]
    for scheme in schemes:
        scheme.require_fit(depth)
    return Compressed(shape, axes, schemes, stored)


def _wrong(message: str) -> PreskError:
    return PreskError(Code.E9005, message)
