"""NumPy's .npy and .npz files. Sizes are checked before any allocation, and no pickle is loaded."""

from __future__ import annotations

import math
import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from presk.data.files import StrPath, reading, size_of
from presk.data.foreign import PICKLE, refuse_foreign
from presk.data.sources.tensor import Tensor, check_shape, element_name
from presk.diag import Code, PreskError

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]
# What `zipfile` raises for damaged, encrypted or oddly compressed archives.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_NPY_FAULTS = (ValueError, TypeError, LookupError, SyntaxError, TokenError)
# Deflate spends at least 2 bits on 258 bytes.
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# NumPy refuses a longer header too, but only after making room for it.
_MAX_HEADER_BYTES = 10_000


def npy_tensor(path: StrPath) -> Tensor:
    with reading(path) as file:
        return _tensor(file, size_of(file), str(path), partial(reading, path))


def npz_tensors(path: StrPath) -> dict[str, Tensor]:
    """The arrays of an archive, in the order in which they were saved."""
    tensors = {}
    with _archive(path) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise PreskError(Code.E9002, f"{path} is {PICKLE.what}", help=PICKLE.help)
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            if key == member.filename or key in tensors:
                fault = f"holds `{key}` twice" if key in tensors else f"holds the file `{key}`"
                raise PreskError(Code.E9002, f"{path} is not an .npz archive: it {fault}")
            _check_size(member, os.path.getsize(path), f"`{key}` in {path}")
            with archive.open(member) as file:
                opener = partial(_member, path, member.filename)
                tensors[key] = _tensor(file, member.file_size, f"`{key}` in {path}", opener)
    return tensors


def _check_size(member: zipfile.ZipInfo, archive_bytes: int, name: str) -> None:
    if member.compress_type not in _MOST_GROWTH:
        raise PreskError(Code.E9002, f"{name} is compressed in a way that NumPy never uses")
    stored = min(member.compress_size, archive_bytes)
    if member.file_size > stored * _MOST_GROWTH[member.compress_type]:
        message = f"{name} is damaged: {stored} bytes cannot hold its {member.file_size}"
        raise PreskError(Code.E9003, message)


@contextmanager
def _archive(path: StrPath) -> Iterator[zipfile.ZipFile]:
    with reading(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except _ZIP_FAULTS as error:
            raise PreskError(
                Code.E9003, f"{path} is a damaged archive, or a download that was cut: {error}"
            ) from None


@contextmanager
def _member(path: StrPath, name: str) -> Iterator[IO[bytes]]:
    with _archive(path) as archive, archive.open(name) as file:
        yield file


def _tensor(file: IO[bytes], size: int, name: str, opener: _Opener) -> Tensor:
    opening = file.read(64)
    refuse_foreign(opening, npy.MAGIC_PREFIX, name, "an .npy file")
    file.seek(0)
    # Python's parser reports a deeply nested expression as a lack of memory.
    with _parsing(name, (*_NPY_FAULTS, MemoryError, RecursionError)):
        is_first_version = npy.read_magic(file) == (1, 0)
        length = int.from_bytes(opening[npy.MAGIC_LEN :][: 2 if is_first_version else 4], "little")
        if length > _MAX_HEADER_BYTES:
            raise ValueError(f"its header has {length} bytes, and the limit is {_MAX_HEADER_BYTES}")
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise PreskError(
            Code.E9002,
            f"{name} is an object array, which is stored as {PICKLE.what}",
            help="save arrays of numbers",
        )
    check_shape(shape, name)
    if size < (needed := file.tell() + math.prod(shape) * dtype.itemsize):
        raise PreskError(Code.E9003, f"{name} was cut: it has {size} bytes, and needs {needed}")
    if size > needed:
        raise PreskError(
            Code.E9002,
            f"{name} has {size - needed} bytes after its array",
            help="arrays that were saved one after another belong in an .npz archive",
        )

    def load() -> NDArray[Any]:
        with opener() as file, _parsing(name):
            return npy.read_array(file, allow_pickle=False)

    return Tensor(shape, element_name(dtype), load)


@contextmanager
def _parsing(name: str, faults: tuple[type[Exception], ...] = _NPY_FAULTS) -> Iterator[None]:
    """NumPy reads a header as a Python literal, so damage fails in any of the parser's ways."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except faults as error:
        raise PreskError(Code.E9003, f"{name} is damaged, or was cut: {error}") from None
