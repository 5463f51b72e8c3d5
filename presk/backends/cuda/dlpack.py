"""DLPack's unversioned capsules, through which libraries share an array in a GPU's memory."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from presk.data.reals import FORMATS
from presk.types.formats import Format

CPU, CUDA = 1, 2
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_FLOAT = 2
# The codes of the types that NumPy lacks.
_CODES = {Format.BF16: 4, Format.F8E4M3: 10, Format.F8E5M2: 12}


class Tensor(ctypes.Structure):
    """`DLTensor`, with which a capsule's `DLManagedTensor` starts. Strides count elements."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("extents", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.extents[axis] for axis in range(self.ndim))

    @property
    def dtype(self) -> np.dtype[Any] | None:
        for format, code in _CODES.items():
            if (self.code, self.bits, self.lanes) == (code, format.bits, 1):
                return format.numpy
        is_plain = self.code in _KINDS and self.lanes == 1 and self.bits in (8, 16, 32, 64)
        return np.dtype(f"{_KINDS[self.code]}{self.bits // 8}") if is_plain else None

    @property
    def is_dense(self) -> bool:
        if not self.strides or 0 in self.shape:
            return True
        step = 1
        for axis, length in reversed(list(enumerate(self.shape))):
            if length > 1 and self.strides[axis] != step:
                return False
            step *= length
        return True


_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> Tensor:
    """Valid while the capsule lives, whose destructor then gives the array back to its owner."""
    tensor: Tensor = _pointer(capsule, b"dltensor").contents
    return tensor


def capsule_of(
    owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int
) -> object:
    """NumPy makes it and keeps `owner` alive, for an array whose elements it never reads."""
    interface = {"version": 3, "data": (address, False), "shape": shape}
    interface["typestr"] = f"<u{dtype.itemsize}"
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    tensor.code = _CODES.get(FORMATS[dtype], _FLOAT)
    return capsule
