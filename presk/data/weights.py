"""Weights files: one sample of `params M`, whose leaves are found by their paths."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import BufferedReader
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from presk.data.compressed import Compressed
from presk.data.container import (
    Column,
    Header,
    Layout,
    check_one_sample,
    header_bytes,
    parse_header,
)
from presk.data.elements import as_bytes, encode, pieces, read_array, stored_dtype
from presk.data.files import StrPath, atomic_write, reading
from presk.data.leaf_table import misfits, shapes_of
from presk.data.listeners import Note, Progress, ignore
from presk.data.sample_types import ParameterType
from presk.diag import Code, PreskError
from presk.types import TreeType, flatten, unflatten
from presk.types.formats import Format

_SAME_SIZES = "use the constants and dimensions that it was saved with"
_RENAMING = "`presk data import --map` renames leaves, and leaves out those that a module lacks"

_maps: WeakValueDictionary[tuple[int, int, int], mmap.mmap] = WeakValueDictionary()


def bare_name(tree: TreeType) -> str:
    """The module's name without the prefix of its import."""
    return tree.module.rpartition(".")[2]


def read_weights(
    path: StrPath, tree: TreeType, dims: Mapping[str, int] | None = None, note: Note | None = None
) -> Any:
    """The value of a tree with constant lengths: each leaf in the format that the file has.

    `dims` are the dimensions in force, for messages. `note` hears of a differing module name.
    """
    return unflatten(tree, list(read_leaves(path, tree, dims, note)))


def read_leaves(
    path: StrPath, tree: TreeType, dims: Mapping[str, int] | None = None, note: Note | None = None
) -> Iterator[NDArray[Any]]:
    """As `read_weights`, one leaf at a time. A compressed one stays in the mapped file."""
    with reading(path) as file:
        header = parse_header(file, str(path))
        columns = _columns(header, tree, dims or {})
        if note and isinstance(header.type, ParameterType):
            saved, module = header.type.module, bare_name(tree)
            if saved != module:
                note(f"{path} was saved from module `{saved}`, and is read as `{module}`")
        for column in columns:
            read = _mapped if column.compressed else read_column
            yield cast(NDArray[Any], read(file, header, column))


def compressed_leaves(path: StrPath) -> dict[str, Compressed]:
    with reading(path) as file:
        header = parse_header(file, str(path))
        columns = header.named_layout.columns if header.compressed else ()
        return {x.path: _mapped(file, header, x) for x in columns if x.compressed}


def _mapped(file: BufferedReader, header: Header, column: Column) -> Compressed:
    """Leaves share one map of the file, since each map holds a descriptor."""
    status = os.fstat(file.fileno())
    key = status.st_dev, status.st_ino, status.st_size
    if (whole := _maps.get(key)) is None:
        whole = _maps[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    stored = np.frombuffer(whole, np.uint8)[header.start :][column.offset : column.end]
    return Compressed.read(stored, column.type.extents, f"`{column.path}` in {header.name}")


def read_column(file: BufferedReader, header: Header, column: Column) -> NDArray[Any]:
    if column.compressed:
        return np.asarray(_mapped(file, header, column))
    file.seek(header.start + column.offset)
    return read_array(file, header.name, column.type.extents, stored_dtype(column))


def _columns(header: Header, tree: TreeType, dims: Mapping[str, int]) -> Sequence[Column]:
    """Where each leaf of the tree lies, in a file that is checked to hold exactly its weights."""
    if not isinstance(header.type, ParameterType):
        raise PreskError(
            Code.E9005,
            f"{header.name} holds samples of type `{header.type_text}`, and not `{tree}`",
        )
    sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
    at_sizes = f" at {sizes}" if sizes else ""
    if header.shapes is None:
        return _columns_in_order(header, tree, at_sizes)
    wanted = shapes_of(tree)
    if faults := misfits(header.shapes, wanted):
        raise PreskError(
            Code.E9005,
            f"{header.name} does not fit `{tree}`{at_sizes}: {faults}",
            help=_SAME_SIZES if header.shapes.keys() == wanted.keys() else _RENAMING,
        )
    columns = {column.path: column for column in header.named_layout.columns}
    return [columns[path] for path in wanted]


def _columns_in_order(header: Header, tree: TreeType, at_sizes: str) -> Sequence[Column]:
    """Versions 1 and 2 name no leaves, so only their length can be checked."""
    check_one_sample(header)
    layout, held = header.layout(tree), header.data_bytes
    if held == layout.size:
        return layout.columns
    message = f"{header.name} has {held} bytes of weights, and `{tree}` needs {layout.size}"
    last = next((column for column in layout.columns if held < column.end), None)
    if last is not None and (held - last.offset) % last.width:
        where = f"it ends inside an element of `{last.path}`"
        raise PreskError(Code.E9003, f"{message}{at_sizes}: {where}")
    raise PreskError(Code.E9005, message + at_sizes, help=_SAME_SIZES)


def write_weights(
    path: StrPath, tree: TreeType, value: Any, encodings: Sequence[Format] | None = None
) -> None:
    """Write a tree's value exactly: in binary64, unless `encodings` has one for each leaf."""
    held = dict(zip(shapes_of(tree), flatten(tree, value), strict=True))
    compressed = {name: x.nbytes for name, x in held.items() if isinstance(x, Compressed)}
    write_leaves(path, tree, ([leaf] for leaf in held.values()), encodings, compressed=compressed)


def weights_bytes(
    tree: TreeType, encodings: Sequence[Format], compressed: Mapping[str, int]
) -> int:
    """The size of the file. `compressed` has the bytes of those leaves."""
    layout = Layout.of(tree, encodings, compressed)
    return len(_header(tree, layout)) + layout.size


def _header(tree: TreeType, layout: Layout) -> bytes:
    return header_bytes(f"params {bare_name(tree)}", 1, layout, shapes_of(tree))


def write_leaves(
    path: StrPath,
    tree: TreeType,
    leaves: Iterable[Iterable[NDArray[Any]]],
    encodings: Sequence[Format] | None = None,
    progress: Progress = ignore,
    compressed: Mapping[str, int] = {},
) -> None:
    """As `write_weights`, with each leaf given whole or as the slices of its first axis."""
    layout, end = Layout.of(tree, encodings, compressed), 0
    with atomic_write(path) as file:
        file.write(_header(tree, layout))
        for column, parts in zip(layout.columns, leaves, strict=True):
            file.write(bytes(column.offset - end))
            shape, elements, end = column.type.extents, 0, column.end
            if column.compressed:
                (leaf,) = parts
                assert isinstance(leaf, Compressed) and leaf.shape == shape
                file.write(leaf.stored.data)
                continue
            for part in map(np.asarray, parts):
                progress((column.offset + elements * column.width) / max(1, layout.size))
                elements += part.size
                if part.shape not in (shape, shape[1:]):
                    raise PreskError(Code.E9005, f"{column} was given the shape {list(part.shape)}")
                for piece in pieces(part):
                    file.write(as_bytes(encode(piece, column)).data)
            if elements != column.elements:
                raise PreskError(Code.E9005, f"{column} was given {elements} elements")
