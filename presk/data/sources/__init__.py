"""Weights as named tensors: safetensors, NumPy's files, our own, and mappings in memory."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from presk.data.container import Column, is_container, read_header
from presk.data.files import StrPath, reading, reason
from presk.data.foreign import PICKLE
from presk.data.sources.memory import mapping_tensors
from presk.data.sources.npy import npy_tensor, npz_tensors
from presk.data.sources.safetensors import file_tensors, sharded_tensors
from presk.data.sources.tensor import Tensor
from presk.data.weights import read_column
from presk.diag import Code, PreskError

__all__ = ["INDEX", "SINGLE", "Source", "Tensor", "open_source"]

Source = StrPath | Mapping[Any, Any]

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")


def open_source(source: Source) -> dict[str, Tensor]:
    """The tensors of a source, of which only the headers have been read."""
    if isinstance(source, Mapping):
        return mapping_tensors(source)
    if not isinstance(source, str | os.PathLike):
        raise PreskError(
            None,
            f"weights come from a path or a mapping, not from a {type(source).__name__}",
            help="pass its `state_dict()`" if hasattr(source, "state_dict") else None,
        )
    path = Path(source)
    if os.path.isdir(path):
        return _folder_tensors(path)
    if path.name.endswith(".index.json"):
        return sharded_tensors(path)
    if is_container(path):
        return _own_tensors(path)
    with reading(path) as file:
        is_archive = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    if is_archive:
        return npz_tensors(path)
    return {path.stem: npy_tensor(path)} if path.suffix == ".npy" else file_tensors(path)


def _own_tensors(path: Path) -> dict[str, Tensor]:
    """The leaves of a weights file, named by their paths."""
    header = read_header(path)
    if header.shapes is None:
        raise PreskError(
            Code.E9005,
            f"{path} is a .psk.d file of `{header.type_text}` that names no tensors",
            help="weights get names when `prog.write_params` saves what `prog.read_params` read",
        )

    def load(column: Column) -> NDArray[Any]:
        with reading(path) as file:
            return read_column(file, header, column)

    return {
        column.path: Tensor(column.type.extents, column.encoding.name, partial(load, column))
        for column in header.named_layout.columns
    }


def _folder_tensors(folder: Path) -> dict[str, Tensor]:
    try:
        # macOS leaves hidden companions such as `._w.npy` on other file systems.
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise PreskError(Code.E9002, f"cannot open {folder}: {reason(error)}") from None
    if SINGLE in names:
        return file_tensors(folder / SINGLE)
    if INDEX in names:
        return sharded_tensors(folder / INDEX)
    if arrays := [name for name in names if name.endswith(".npy")]:
        return {name.removesuffix(".npy"): npy_tensor(folder / name) for name in arrays}
    message = f"{folder} has no {SINGLE}, no {INDEX} and no .npy file"
    if other := next((name for name in names if name.endswith(".safetensors")), None):
        advice = f"shards need their index; a whole file is named directly: {folder / other}"
        raise PreskError(Code.E9002, message, help=advice)
    if pickled := next((name for name in names if name.endswith(_PICKLE_SUFFIXES)), None):
        raise PreskError(Code.E9002, f"{message}; {pickled} is {PICKLE.what}", help=PICKLE.help)
    raise PreskError(Code.E9002, message)
