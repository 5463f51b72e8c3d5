"""Presk's own weights files, as tensors that are named by their paths."""

from __future__ import annotations

from functools import partial
from typing import Any

from numpy.typing import NDArray

from presk.data.container import Column, read_header
from presk.data.files import StrPath, reading
from presk.data.sources.tensor import Tensor
from presk.data.weights import read_column
from presk.diag import Code, PreskError


def weights_tensors(path: StrPath) -> dict[str, Tensor]:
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
