"""How far the reals of two `.psk.d` files are apart."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column, Header, check_one_sample, parse_header, read_header
from presk.data.dataset import Block, Dataset
from presk.data.elements import BLOCK_BYTES, pieces, read_array
from presk.data.files import StrPath, reading
from presk.data.leaf_table import misfits
from presk.data.listeners import Progress, ignore
from presk.data.reals import convert
from presk.data.sample_types import ParameterType
from presk.data.weights import read_column
from presk.diag import Code, PreskError
from presk.types.formats import REALS, Format

_Pair = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class Distance:
    """‖a − b‖₂ and ‖a‖₂, over this many reals."""

    difference: float
    norm: float
    reals: int

    @property
    def relative(self) -> float:
        return self.difference / max(self.norm, sys.float_info.min)


def distance(first: StrPath, second: StrPath, progress: Progress = ignore) -> Distance:
    """How far the reals of two files of one type are apart, summed in binary64 in file order."""
    a, b = read_header(first), read_header(second)
    _require_equal("types", a, b, f"`{a.type_text}`", f"`{b.type_text}`")
    _require_equal("counts", a, b, a.count, b.count)
    pairs: Iterator[_Pair]
    if a.shapes is not None and b.shapes is not None:
        if faults := misfits(b.shapes, a.shapes):
            raise PreskError(Code.E9005, f"{b.name} has other leaves than {a.name}: {faults}")
        pairs = _paired_leaves(a, b, progress)
    elif isinstance(a.type, ParameterType):
        _require_equal("numbers of reals", a, b, _flat_form(a)[1], _flat_form(b)[1])
        pairs = zip(_weights(first, progress), _weights(second, ignore), strict=True)
    else:
        pairs = _paired_samples(Dataset(first), Dataset(second), progress)

    difference = norm = 0.0
    reals = 0
    with np.errstate(all="ignore"):
        for x, y in pairs:
            difference, norm = _add_squares(difference, x - y), _add_squares(norm, x)
            reals += x.size
    return Distance(math.sqrt(difference), math.sqrt(norm), reals)


def _require_equal(what: str, a: Header, b: Header, of_a: object, of_b: object) -> None:
    if of_a != of_b:
        raise PreskError(
            Code.E9005, f"the {what} differ: {a.name} has {of_a}, and {b.name} has {of_b}"
        )


def _add_squares(total: float, values: NDArray[np.float64]) -> float:
    # `cumsum` adds one term after another, where `sum` would add pairwise.
    return float(np.cumsum(np.append(total, values * values))[-1])


def _flat_form(header: Header) -> tuple[Format, int]:
    """The one encoding of a weights file, and its number of reals."""
    check_one_sample(header)
    encoding, *others = sorted(set(header.encodings or [Format.F64]), key=REALS.index)
    if others:
        raise PreskError(
            Code.E9005,
            f"{header.name} mixes {encoding} and {others[0]}, "
            "so only the program can tell its reals apart",
        )
    if header.data_bytes % encoding.size:
        raise PreskError(Code.E9003, f"{header.name} ends inside an element")
    return encoding, header.data_bytes // encoding.size


def _weights(path: StrPath, progress: Progress) -> Iterator[NDArray[np.float64]]:
    with reading(path) as file:
        encoding, count = _flat_form(parse_header(file, str(path)))
        step = BLOCK_BYTES // Format.F64.size
        for start in range(0, count, step):
            progress(start / count)
            shape = (min(step, count - start),)
            yield convert(read_array(file, str(path), shape, encoding.numpy), Format.F64)


def _paired_leaves(a: Header, b: Header, progress: Progress) -> Iterator[_Pair]:
    def reals(header: Header, column: Column) -> Iterator[NDArray[np.float64]]:
        with reading(header.name) as file:
            return (
                convert(piece, Format.F64) for piece in pieces(read_column(file, header, column))
            )

    partners = {column.path: column for column in b.named_layout.columns}
    for column in a.named_layout.columns:
        progress(column.offset / max(1, a.data_bytes))
        yield from zip(reals(a, column), reals(b, partners[column.path]), strict=True)


def _paired_samples(a: Dataset, b: Dataset, progress: Progress) -> Iterator[_Pair]:
    if not any(column.bound is None and column.elements for column in a.layout.columns):
        return
    start = 0
    for block in a.blocks(a.count, progress):
        end = start + len(block[0])
        yield _in_file_order(block), _in_file_order(b.read(np.arange(start, end)))
        start = end


def _in_file_order(block: Block) -> NDArray[np.float64]:
    reals = [convert(array, Format.F64) for array in block if array.dtype.kind != "u"]
    return np.concatenate([array.reshape(len(array), -1) for array in reals], axis=1).reshape(-1)
