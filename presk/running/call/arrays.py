"""Whatever a caller passes for a tensor, as an array that an executable takes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from presk.backends.arguments import Resident
from presk.data.compressed import Compressed
from presk.data.reals import FORMATS, from_torch
from presk.data.room import UNCHECKED_BYTES, require_bytes
from presk.diag import Code, PreskError
from presk.diag.text import brief

Array = NDArray[Any]

INDEX = np.dtype(np.int64)


def real_array(value: Any, what: str, bits: int | None = None) -> Array:
    """A contiguous, aligned array of a storage type, with exactly the caller's values.

    Numbers that no such type holds, as in an array of `mpmath.mpf`, are rounded to float64, or
    for the reference to its `bits`.
    """
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, Resident) and value.is_lent and value.how:
        return cast(Array, value)  # It has a shape and a type, and only executables read more.
    elif isinstance(value, Compressed):
        return cast(Array, value)
    else:
        array = as_numpy(value, what)
    dtype = array.dtype
    if dtype in FORMATS:
        return _dense(array, dtype, what)
    if dtype.kind in "fiub":
        narrow = dtype.kind == "f" and dtype.itemsize <= 4
        return _dense(array, np.dtype(np.float32 if narrow else np.float64), what)
    if dtype.kind == "O" and all(isinstance(x, Real) for x in array.flat):
        return _rounded(array, what, bits)
    raise PreskError(Code.E7001, f"{what} must hold real numbers, but {_holds(array)}")


def index_array(value: Any, what: str) -> Array:
    array = value if type(value) is np.ndarray else as_numpy(value, what)
    if array.dtype == INDEX:
        return _dense(array, INDEX, what)
    whole = array.dtype.kind in "iu" or array.size == 0
    if array.dtype.kind == "O":
        whole = all(isinstance(x, Integral) for x in array.flat)
    if not whole:
        raise PreskError(Code.E7001, f"{what} must hold integers, but {_holds(array)}")
    is_wide = array.dtype.kind in "uO"
    if is_wide and array.size and not -(2**63) <= int(array.min()) <= int(array.max()) < 2**63:
        raise PreskError(Code.E7001, f"{what} holds an index that does not fit in 64 bits")
    return _dense(array, INDEX, what)


def mask_array(value: Any, what: str) -> Array:
    array = as_numpy(value, what)
    if array.dtype.kind != "b" and array.size:
        raise PreskError(Code.E7001, f"{what} must hold booleans, but {_holds(array)}")
    return _dense(array, INDEX, what)


def number(scalar: Any) -> float:
    """An executable's `ℝ[]` as the nearest float."""
    return float(np.asarray(scalar))


def objects(function: Callable[[Any], Any], array: Array) -> Array:
    """The function of each element, in an array of objects even if there is no axis."""
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape)


def is_torch(value: object) -> bool:
    """Without importing torch: if it is not loaded, nothing is a tensor of it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def wants_gradient(values: Iterable[Any]) -> bool:
    """Whether autograd is following a tensor among these values, or inside one of them."""
    for value in values:
        if type(value) is np.ndarray:
            continue
        if is_torch(value):
            if value.requires_grad and sys.modules["torch"].is_grad_enabled():
                return True
        elif isinstance(value, tuple | list | Mapping):
            parts = value.values() if isinstance(value, Mapping) else value
            if wants_gradient(parts):
                return True
    return False


def as_numpy(value: Any, what: str) -> Array:
    if is_torch(value):
        return _from_torch(value, what)
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise PreskError(Code.E7001, f"{what} has masked elements, which have no value")
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        message = f"{what} is not a rectangular array of numbers"
        raise PreskError(Code.E7001, message, notes=[str(error)]) from None


def _from_torch(tensor: Any, what: str) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        actual = f"{str(tensor.layout).removeprefix('torch.')} on {tensor.device}"
        raise PreskError(
            Code.E7001, f"{what} must be a dense tensor on the CPU, but it is {actual}"
        )
    try:
        return from_torch(tensor)
    except TypeError:
        message = f"{what} has the type {tensor.dtype}, which NumPy lacks"
        raise PreskError(Code.E7001, message, help="convert it with `.float()`") from None


def require_copy(array: Array, dtype: np.dtype[Any], what: str) -> None:
    """A broadcast or a mapped file can stand for more elements than memory holds."""
    if (size := array.size * dtype.itemsize) > UNCHECKED_BYTES:
        require_bytes(size, f"the elements of {what}, once copied,", "pass a smaller array")


def _dense(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype == dtype:
        return array
    require_copy(array, dtype, what)
    return array.astype(dtype, order="C")


def _rounded(array: Array, what: str, bits: int | None) -> Array:
    if bits is not None:
        return objects(lambda x: _multiprecision(x, bits), array)
    try:
        return array.astype(np.float64, order="C")
    except OverflowError:
        raise PreskError(Code.E7001, f"{what} holds a number too large for float64") from None


def _multiprecision(x: Any, bits: int) -> Any:
    import gmpy2

    if isinstance(x, Integral):
        return gmpy2.mpfr(int(x), bits)
    if hasattr(x, "_mpf_") and abs(x) < float("inf"):
        sign, mantissa, exponent, _ = x._mpf_
        with gmpy2.context(precision=bits):
            magnitude = gmpy2.mpfr(int(mantissa)) * gmpy2.exp2(exponent)
            return -magnitude if sign else magnitude
    return gmpy2.mpfr(x if isinstance(x, Fraction) else float(x), bits)


def _holds(array: Array) -> str:
    if array.dtype.kind in "US":
        return "it holds text"
    if array.dtype.kind == "O":
        odd = next((x for x in array.flat if not isinstance(x, Integral)), None)
        return f"it holds {brief(next((x for x in array.flat if not isinstance(x, Real)), odd))}"
    return f"its type is {array.dtype}"
