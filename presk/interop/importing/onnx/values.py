"""What a name in an ONNX graph stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from presk.interop.importing import stored
from presk.interop.importing.graph import Call
from presk.interop.importing.ops import arithmetic, shapes
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor
from presk.types.polynomial import Size

# Constants up to this size are computed with at once.
SMALL = 1024


@dataclass(eq=False)
class Constant:
    """An array of objects has lengths that vary."""

    elem: int
    array: NDArray[Any]

    @property
    def shape(self) -> Sequence[Size]:
        return self.array.shape


@dataclass(eq=False)
class Stored:
    """An initializer, which becomes a leaf when it is first read."""

    elem: int
    shape: Sequence[int]
    name: str
    read: Callable[[], NDArray[Any]]
    tensor: Tensor | None = None


@dataclass(eq=False)
class Computed:
    elem: int
    tensor: Tensor
    maker: Call | None = None

    @property
    def shape(self) -> Sequence[Size]:
        return self.tensor.shape


Array = Constant | Stored | Computed
# A list is a sequence, and `None` an input that is left out.
Value = Array | list[Array] | None


def type_name(elem: int) -> str:
    return TensorProto.DataType.Name(elem).lower() if elem in TensorProto.DataType.values() else "?"


def is_real(elem: int) -> bool:
    return "float" in type_name(elem) or elem == TensorProto.DOUBLE


def dtype_of(elem: int) -> DType:
    name = type_name(elem)
    if is_real(elem):
        return DType.FLOAT
    if "int" in name or name == "bool":
        return DType.INT if "int" in name else DType.BOOL
    raise Refusal(f"Presk has no tensors of the type `{name}`")


def range_of(elem: int) -> tuple[int, int]:
    """Of a type of integers."""
    sign, _, bits = type_name(elem).partition("int")
    return (0, 2 ** int(bits) - 1) if sign else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def plain(array: NDArray[Any], elem: int) -> NDArray[Any]:
    """In a type of NumPy's own."""
    if array.dtype == object or (array.dtype.isbuiltin == 1 and array.dtype != np.float16):
        return array
    return array.astype(np.float32 if dtype_of(elem) is DType.FLOAT else np.int8)


def decimal(value: float) -> float:
    """The shortest decimal that is the same `f32`: 1e-05 for 9.999999747378752e-06."""
    return value if value.is_integer() and abs(value) < 2**53 else float(str(np.float32(value)))


def constant_tensor(array: NDArray[Any], dtype: DType, name: str = "constant") -> Tensor:
    """Written out if it is simple or short, and otherwise a buffer of the module that reads it."""
    if array.dtype == object:
        each = [arithmetic.tensor(n) for n in array.flat]
        return arithmetic.cast(shapes.reshape(shapes.stack(each), array.shape), dtype)
    is_short = stored.is_short(array)
    if array.dtype == np.float32 and array.size and (is_short or (array == array.flat[0]).all()):
        items = [decimal(float(x)) for x in array.flat[: array.size if is_short else 1]]
        array = np.resize(items, array.shape)
    return stored.constant(array, dtype, name)
