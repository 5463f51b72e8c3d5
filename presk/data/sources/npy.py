"""NumPy's .npy and .npz files. Sizes are checked before any allocation, and no pickle is loaded."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from presk.data.files import StrPath, reading, size_of
from presk.data.foreign import PICKLE, refuse_foreign
from presk.data.sources.tensor import Tensor, check_shape, element_name
from presk.diag import Code, PreskError

# Deflate spends at least 2 bits on 258 bytes.
_MOST_GROWTH = 1032
# NumPy makes room for a header before it refuses a long one, so it is shown only this much.
_OPENING_BYTES = 1 << 14


def npy_tensor(path: StrPath) -> Tensor:
    with reading(path) as file:
        return _tensor(file, size_of(file), path, None)


def npz_tensors(path: StrPath) -> dict[str, Tensor]:
    """The arrays of an archive, in the order in which they were saved."""
    tensors = {}
    with reading(path) as file, _parsing(str(path)), ZipFile(file) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise PreskError(Code.E9002, f"{path} is {PICKLE.what}", help=PICKLE.help)
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            if key == member.filename or key in tensors:
                fault = f"holds `{key}` twice" if key in tensors else f"holds the file `{key}`"
                raise PreskError(Code.E9002, f"{path} is not an .npz archive: it {fault}")
            with archive.open(member) as stream:
                size = min(member.file_size, size_of(file) * _MOST_GROWTH)
                tensors[key] = _tensor(stream, size, path, key)
    return tensors


def _tensor(stream: IO[bytes], size: int, path: StrPath, key: str | None) -> Tensor:
    """`key` is the array's name in an archive."""
    name = str(path) if key is None else f"`{key}` in {path}"
    opening = io.BytesIO(stream.read(_OPENING_BYTES))
    refuse_foreign(opening.getvalue()[:64], npy.MAGIC_PREFIX, name, "an .npy file")
    # Python's parser reports a deeply nested expression as a lack of memory.
    with _parsing(name, passing=()):
        is_first_version = npy.read_magic(opening) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(opening)
    if dtype.hasobject:
        message = f"{name} is an object array, which is stored as {PICKLE.what}"
        raise PreskError(Code.E9002, message, help="save arrays of numbers")
    check_shape(shape, name)
    if size < (needed := opening.tell() + math.prod(shape) * dtype.itemsize):
        raise PreskError(Code.E9003, f"{name} was cut: it has {size} bytes, and needs {needed}")
    if size > needed:
        advice = "arrays that were saved one after another belong in an .npz archive"
        raise PreskError(
            Code.E9002, f"{name} has {size - needed} bytes after its array", help=advice
        )

    def load() -> NDArray[Any]:
        with reading(path) as file, _parsing(name):
            loaded = np.load(file, allow_pickle=False)
            return np.asarray(loaded if key is None else loaded[f"{key}.npy"])

    return Tensor(shape, element_name(dtype), load)


@contextmanager
def _parsing(
    name: str, passing: tuple[type[Exception], ...] = (PreskError, MemoryError)
) -> Iterator[None]:
    """Damage fails in any of the ways of `zipfile`, of its codecs and of Python's parser."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except passing:
        raise
    except Exception as error:
        raise PreskError(Code.E9003, f"{name} is damaged, or was cut: {error}") from None
