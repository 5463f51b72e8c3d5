"""Looking into `.psk.d` files: a summary, all the samples as JSON, and the distance of two."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from presk.data.container import Encoding, Header, parse_header, read_header
from presk.data.dataset import Block, Dataset
from presk.data.decimals import positional
from presk.data.elements import BLOCK_BYTES, DTYPES, read_array
from presk.data.files import StrPath, atomic_write, reading
from presk.data.listeners import Progress, ignore
from presk.data.reals import F64, cast
from presk.data.sample_types import ParameterType
from presk.data.weights import check_one_sample
from presk.diag import Code, PreskError
from presk.types import unflatten

# An empty tensor takes no bytes, so a file's length does not limit how many lists it spells out.
_MAX_EMPTY_LISTS = 10**6

_Pair = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class Summary:
    """`runs` counts neighbouring leaves of one encoding. Weights have no sizes and no samples."""

    header: Header
    runs: tuple[tuple[int, Encoding], ...]
    sample_bytes: int | None = None
    leaves: int | None = None
    samples: tuple[str, ...] = ()


@dataclass(frozen=True)
class Distance:
    """‖a − b‖₂ and ‖a‖₂, over this many reals."""

    difference: float
    norm: float
    reals: int

    @property
    def relative(self) -> float:
        return self.difference / max(self.norm, sys.float_info.min)


def summarize(path: StrPath, samples: int) -> Summary:
    """A file's header, and at most this many of its first samples."""
    header = read_header(path)
    runs = tuple((len(list(run)), encoding) for encoding, run in groupby(header.encodings or ()))
    if isinstance(header.type, ParameterType):
        return Summary(header, runs)
    dataset = Dataset(path)
    shown = tuple(
        _spelled(sample)
        for block in _blocks(dataset, min(samples, dataset.count), ignore)
        for sample in _samples(dataset, block)
    )
    return Summary(header, runs, dataset.layout.size, len(dataset.layout.columns), shown)


def _blocks(dataset: Dataset, count: int, progress: Progress) -> Iterator[Block]:
    empty = [column.type.extents for column in dataset.layout.columns if not column.elements]
    lists = sum(math.prod(extents[: extents.index(0)]) for extents in empty)
    if count * lists > _MAX_EMPTY_LISTS + dataset.header.data_bytes:
        raise PreskError(
            Code.E9004,
            f"{count} samples of {dataset.header.name} are over the limit of "
            f"{_MAX_EMPTY_LISTS} empty lists",
        )
    return dataset.blocks(count, progress)


def _samples(dataset: Dataset, block: Block) -> list[Any]:
    """Tuples as tuples and tensors as nested lists, with strings for reals that are not finite."""
    lists = [(array if array.dtype.kind == "u" else _reals(array)).tolist() for array in block]
    return [unflatten(dataset.type, leaves) for leaves in zip(*lists, strict=True)]


def _reals(stored: NDArray[Any]) -> NDArray[Any]:
    values = cast(stored, F64)
    special = ~np.isfinite(values)
    if not special.any():
        return values
    mixed = values.astype(object)
    mixed[special] = [repr(value) for value in values[special].tolist()]
    return mixed


def _spelled(value: Any) -> str:
    match value:
        case tuple() | list():
            inner = ", ".join(map(_spelled, value))
            return f"({inner})" if isinstance(value, tuple) else f"[{inner}]"
        case float():
            return positional(value)
    return str(value)


def export_json(source: StrPath, path: StrPath, progress: Progress = ignore) -> None:
    """Write `{"count", "samples", "type"}`, indented by two spaces."""
    dataset = Dataset(source)
    with atomic_write(path) as file:
        file.write(b'{\n  "count": %d,\n  "samples": [' % dataset.count)
        for number, block in enumerate(_blocks(dataset, dataset.count, progress)):
            # Two lists around the samples indent them as deeply as they lie in the file.
            nested = msgspec.json.format(msgspec.json.encode([_samples(dataset, block)]), indent=2)
            file.write(b"," if number else b"")
            file.write(nested.removeprefix(b"[\n  [").removesuffix(b"\n  ]\n]"))
        file.write(b"\n  ]," if dataset.count else b"],")
        file.write(b'\n  "type": %s\n}\n' % msgspec.json.encode(dataset.header.type_text))


def distance(first: StrPath, second: StrPath, progress: Progress = ignore) -> Distance:
    """How far the reals of two files of one type are apart, summed in binary64 in file order."""
    a, b = read_header(first), read_header(second)
    _require_equal("types", a, b, f"`{a.type_text}`", f"`{b.type_text}`")
    _require_equal("counts", a, b, a.count, b.count)
    if isinstance(a.type, ParameterType):
        _require_equal("numbers of reals", a, b, _flat_form(a)[1], _flat_form(b)[1])
        pairs: Iterator[_Pair] = zip(
            _weights(first, progress), _weights(second, ignore), strict=True
        )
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


def _flat_form(header: Header) -> tuple[Encoding, int]:
    """The one encoding of a weights file, and its number of reals."""
    check_one_sample(header)
    encoding, *others = sorted(set(header.encodings or [Encoding.F64]))
    if others:
        raise PreskError(
            Code.E9005,
            f"{header.name} mixes {encoding.label} and {others[0].label}, "
            "so only the program can tell its reals apart",
        )
    if header.data_bytes % encoding.width:
        raise PreskError(Code.E9003, f"{header.name} ends inside an element")
    return encoding, header.data_bytes // encoding.width


def _weights(path: StrPath, progress: Progress) -> Iterator[NDArray[np.float64]]:
    with reading(path) as file:
        encoding, count = _flat_form(parse_header(file, str(path)))
        step = BLOCK_BYTES // F64.itemsize
        for start in range(0, count, step):
            progress(start / count)
            shape = (min(step, count - start),)
            yield cast(read_array(file, str(path), shape, DTYPES[encoding]), F64)


def _paired_samples(a: Dataset, b: Dataset, progress: Progress) -> Iterator[_Pair]:
    if not any(column.bound is None and column.elements for column in a.layout.columns):
        return
    start = 0
    for block in a.blocks(a.count, progress):
        end = start + len(block[0])
        yield _in_file_order(block), _in_file_order(b.read(np.arange(start, end)))
        start = end


def _in_file_order(block: Block) -> NDArray[np.float64]:
    reals = [cast(array, F64) for array in block if array.dtype.kind != "u"]
    return np.concatenate([array.reshape(len(array), -1) for array in reals], axis=1).reshape(-1)
