"""Weights files: one sample of `params M`, whose layout comes from the program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Encoding, Header, Layout, header_bytes, parse_header
from presk.data.elements import as_bytes, encode, pieces, read_array, stored_dtype
from presk.data.files import StrPath, atomic_write, reading
from presk.data.listeners import Note, Progress, ignore
from presk.data.sample_types import ParameterType
from presk.diag import Code, PreskError
from presk.types import TreeType, flatten, unflatten


def bare_name(tree: TreeType) -> str:
    """The module's name without the prefix of its import."""
    return tree.module.rpartition(".")[2]


def read_weights(
    path: StrPath, tree: TreeType, dims: Mapping[str, int] | None = None, note: Note | None = None
) -> Any:
    """The value of a tree with constant lengths: float64, float32 or `BF16`, as the file has it.

    `dims` are the dimensions in force, for messages. `note` hears of a differing module name.
    """
    return unflatten(tree, list(read_leaves(path, tree, dims, note)))


def read_leaves(
    path: StrPath, tree: TreeType, dims: Mapping[str, int] | None = None, note: Note | None = None
) -> Iterator[NDArray[Any]]:
    """As `read_weights`, one leaf at a time."""
    with reading(path) as file:
        header = parse_header(file, str(path))
        layout = weights_layout(header, tree, dims)
        if note and isinstance(header.type, ParameterType):
            saved, module = header.type.module, bare_name(tree)
            if saved != module:
                note(f"{path} was saved from module `{saved}`, and is read as `{module}`")
        for column in layout.columns:
            yield read_array(file, header.name, column.type.extents, stored_dtype(column))


def weights_layout(header: Header, tree: TreeType, dims: Mapping[str, int] | None = None) -> Layout:
    """The layout of a file, checked to hold exactly the weights of this tree."""
    if not isinstance(header.type, ParameterType):
        raise PreskError(
            Code.E9005,
            f"{header.name} holds samples of type `{header.type_text}`, and not `{tree}`",
        )
    check_one_sample(header)
    layout = header.layout(tree)
    found = header.data_bytes
    if found == layout.size:
        return layout
    sizes = ", ".join(f"{name}={value}" for name, value in (dims or {}).items())
    message = f"{header.name} has {found} bytes of weights, and `{tree}` needs {layout.size}" + (
        f" at {sizes}" if sizes else ""
    )
    last = next((column for column in layout.columns if found < column.end), None)
    if last is not None and (found - last.offset) % last.width:
        raise PreskError(Code.E9003, f"{message}: it ends inside an element of `{last.path}`")
    raise PreskError(
        Code.E9005, message, help="use the constants and dimensions that it was saved with"
    )


def check_one_sample(header: Header) -> None:
    if header.count != 1:
        raise PreskError(
            Code.E9005 if header.count else Code.E9003,
            f"{header.name} has {header.count} samples, and a weights file has one",
        )


def write_weights(
    path: StrPath, tree: TreeType, value: Any, encodings: Sequence[Encoding] | None = None
) -> None:
    """Write a tree's value exactly: in version 1, unless `encodings` has one for each leaf."""
    write_leaves(path, tree, ([leaf] for leaf in flatten(tree, value)), encodings)


def write_leaves(
    path: StrPath,
    tree: TreeType,
    leaves: Iterable[Iterable[NDArray[Any]]],
    encodings: Sequence[Encoding] | None = None,
    progress: Progress = ignore,
) -> None:
    """As `write_weights`, with each leaf given whole or as the slices of its first axis."""
    layout = Layout.of(tree, encodings)
    with atomic_write(path) as file:
        file.write(header_bytes(f"params {bare_name(tree)}", 1, layout))
        for column, parts in zip(layout.columns, leaves, strict=True):
            shape, elements = column.type.extents, 0
            for part in map(np.asarray, parts):
                progress((column.offset + elements * column.width) / max(1, layout.size))
                elements += part.size
                if part.shape not in (shape, shape[1:]):
                    raise PreskError(Code.E9005, f"{column} was given the shape {list(part.shape)}")
                for piece in pieces(part):
                    file.write(as_bytes(encode(piece, column)).data)
            if elements != column.elements:
                raise PreskError(Code.E9005, f"{column} was given {elements} elements")
