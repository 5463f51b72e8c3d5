"""Arrays in a GPU's memory: those that stay there between calls, and those that callers lend."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from presk.backends.arguments import Resident
from presk.backends.cuda import dlpack
from presk.backends.cuda.driver import Gpu
from presk.data.reals import FORMATS
from presk.diag import Code, PreskError
from presk.lowering.graph.elements import Array
from presk.lowering.realize.parameters import Storage


class GpuArray(Resident):
    """Dense and row-major. `owner` keeps its memory, which goes with the last reference."""

    def __init__(
        self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any], address: int, owner: object
    ) -> None:
        super().__init__(shape, dtype, FORMATS.get(dtype))
        self.gpu, self.address, self._owner = gpu, address, owner

    @classmethod
    def empty(cls, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
        with gpu.turn():
            memory = gpu.allocate(math.prod(shape) * dtype.itemsize, f"an array of {list(shape)}")
        return cls(gpu, shape, dtype, memory.handle, memory)

    @classmethod
    def holding(cls, gpu: Gpu, array: Array, how: Storage) -> GpuArray:
        copy = cls.empty(gpu, array.shape, array.dtype)
        copy.how = how
        with gpu.turn():
            gpu.upload(copy.address, array)
            gpu.wait()
        return copy

    def fetch(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        with self.gpu.turn():
            self.gpu.download(array, self.address)
            self.gpu.wait()
        return array

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on cuda:{self.gpu.ordinal}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.ordinal

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No stream needs to wait, since a call returns when its results are written."""
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return self.fetch().__dlpack__()
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"this array is shared only on cuda:{self.gpu.ordinal}")
        own = self._copy() if copy else self
        return dlpack.capsule_of(own, own.address, self.shape, self.dtype, self.gpu.ordinal)

    def _copy(self) -> GpuArray:
        copy = self.empty(self.gpu, self.shape, self.dtype)
        with self.gpu.turn():
            self.gpu.copy(copy.address, self.address, self.nbytes)
            self.gpu.wait()
        return copy


def borrowed(gpu: Gpu, value: Any) -> Any:
    """The value with each CUDA array in it as a `GpuArray`, which is lent for one call."""
    if isinstance(value, Mapping):
        return {path: borrowed(gpu, leaf) for path, leaf in value.items()}
    if isinstance(value, tuple):
        return tuple(borrowed(gpu, item) for item in value)
    if isinstance(value, list):
        return [borrowed(gpu, item) for item in value]
    kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    if kind != dlpack.CUDA:
        return value
    if ordinal != gpu.ordinal:
        message = f"an argument is on cuda:{ordinal}, and the function on cuda:{gpu.ordinal}"
        raise PreskError(Code.E7001, message, help="move it, or compile for its device")
    # PyTorch shares no tensor that autograd follows.
    source = value.detach() if getattr(value, "requires_grad", False) else value
    try:
        with gpu.turn():  # A lender orders the stream after the work of the current device.
            capsule = source.__dlpack__(stream=gpu.stream)
    except BufferError as error:
        message = "an argument on the GPU cannot be shared through DLPack"
        raise PreskError(Code.E7001, message, notes=[str(error)]) from None
    tensor = dlpack.tensor_in(capsule)
    if (dtype := tensor.dtype) is None:
        raise PreskError(Code.E7001, "an argument on the GPU has a type that Presk does not read")
    if not tensor.is_dense:
        message = "an argument on the GPU is not dense and row-major"
        raise PreskError(Code.E7001, message, help="pass `x.contiguous()`")
    array = GpuArray(gpu, tensor.shape, dtype, tensor.data + tensor.byte_offset, capsule)
    array.is_lent = True
    return array
