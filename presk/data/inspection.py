"""Looking into `.psk.d` files: a summary, and all the samples as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from presk.data.container import Header, read_header
from presk.data.dataset import Block, Dataset
from presk.data.decimals import positional
from presk.data.files import StrPath, atomic_write
from presk.data.listeners import Progress, ignore
from presk.data.reals import convert
from presk.data.sample_types import ParameterType
from presk.diag import Code, PreskError
from presk.types import unflatten
from presk.types.formats import Format

# An empty tensor takes no bytes, so a file's length does not limit how many lists it spells out.
_MAX_EMPTY_LISTS = 10**6


@dataclass(frozen=True)
class Summary:
    """`runs` counts neighbouring leaves of one encoding. Weights have no sizes and no samples."""

    header: Header
    runs: tuple[tuple[int, Format], ...]
    sample_bytes: int | None = None
    leaves: int | None = None
    samples: tuple[str, ...] = ()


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
    values = convert(stored, Format.F64)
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
