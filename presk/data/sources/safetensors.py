"""safetensors files: an 8-byte length, a JSON header of that length, and the tensors' bytes.

The library judges the header. The bytes are read and written here, one tensor at a time, because
it maps a whole file in order to read, and wants all the tensors at once in order to write.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from presk.data.decimals import listed
from presk.data.elements import as_bytes, pieces, read_array
from presk.data.files import StrPath, atomic_write, reading, size_of
from presk.data.foreign import SAFETENSORS, looks_like, looks_like_text
from presk.data.json_input import parse_json, read_json, validate
from presk.data.listeners import Progress, ignore
from presk.data.sources.tensor import REAL_TYPES, Tensor, check_shape
from presk.diag import Code, PreskError

MAX_HEADER_BYTES = 100_000_000
MAX_SHARDS = 99_999
_METADATA = "__metadata__"
_LENGTH_BYTES = 8


class _Entry(Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class _Index(Struct):
    weight_map: dict[str, str]


def file_tensors(path: StrPath) -> dict[str, Tensor]:
    """The tensors of a file whose entries cover its data exactly."""
    with reading(path) as file:
        entries = _read_entries(file, str(path))
        start, held = file.tell(), size_of(file) - file.tell()
    for key, entry in entries.items():
        check_shape(entry.shape, f"`{key}` in {path}")
    needed = max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if needed > held:
        raise _cut(str(path), f"its tensors need {needed} bytes, and it has {held}")
    if needed < held:
        raise PreskError(Code.E9002, f"{path} has {held - needed} trailing bytes after its tensors")
    return {
        key: Tensor(entry.shape, entry.dtype, partial(_load, path, start, entry))
        for key, entry in entries.items()
    }


def _read_entries(file: BufferedReader, name: str) -> dict[str, _Entry]:
    opening, size = file.read(64), size_of(file)
    length, what = int.from_bytes(opening[:_LENGTH_BYTES], "little"), f"the header of {name}"
    other = looks_like(opening) or looks_like_text(opening)
    if length > size and other and other is not SAFETENSORS:
        message = f"{name} is not a safetensors file: it is {other.what}"
        raise PreskError(Code.E9002, message, help=other.help)
    if length > MAX_HEADER_BYTES:
        message = f"{what} would have {length} bytes, and safetensors allows {MAX_HEADER_BYTES}"
        raise PreskError(Code.E9002, message)
    if size < _LENGTH_BYTES + length:
        raise _cut(name, f"it ends after {size} bytes, inside its header")
    file.seek(0)
    header = file.read(_LENGTH_BYTES + length)
    try:
        deserialize(header)  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        # Its last check is that the tensors follow, and it was not given those.
        if not str(error).endswith("file not fully covered"):
            fault = str(error).removeprefix("Error while deserializing: ")
            raise PreskError(Code.E9002, f"{what} is damaged: {fault}") from None
    members = parse_json(header[_LENGTH_BYTES:].decode(), what, Code.E9002)
    members.pop(_METADATA, None)
    return validate(members, dict[str, _Entry], what, Code.E9002)


def _cut(name: str, evidence: str) -> PreskError:
    message = f"{name} looks like a download that was cut: {evidence}"
    return PreskError(Code.E9003, message, help="download it again")


def _bits(element: str) -> int | None:
    """The width of an element, which names such as `I64` and `F8_E4M3` state."""
    stated = re.fullmatch(r"(?:B?F|[CIU])([0-9]{1,3})(?:_\w+)?", element)
    return int(stated[1]) if stated else 8 if element == "BOOL" else None


def _load(path: StrPath, start: int, entry: _Entry) -> NDArray[Any]:
    """Elements of another type than the reals' come as their bytes, which can only be copied."""
    begin, end = entry.data_offsets
    with reading(path) as file:
        file.seek(start + begin)
        if entry.dtype not in REAL_TYPES:
            return read_array(file, str(path), (end - begin,), np.dtype(np.uint8))
        return read_array(file, str(path), entry.shape, REAL_TYPES[entry.dtype].numpy)


def shard_homes(index: Path) -> dict[str, str]:
    """The name of each tensor's shard."""
    homes = validate(read_json(index, Code.E9002), _Index, str(index), Code.E9002).weight_map
    names = dict.fromkeys(homes.values())
    if len(names) > MAX_SHARDS:
        raise PreskError(Code.E9002, f"{index} has {len(names)} shards; the limit is {MAX_SHARDS}")
    for name in names:
        if name.startswith("/") or ".." in name.split("/"):
            raise PreskError(Code.E9002, f"{index} names `{name}`, which is outside its folder")
    return homes


def sharded_tensors(index: Path) -> dict[str, Tensor]:
    """The tensors that the `weight_map` of an index names, each from the shard that it gives."""
    homes = shard_homes(index)
    names = list(dict.fromkeys(homes.values()))
    if absent := [name for name in names if not os.path.exists(index.parent / name)]:
        raise PreskError(Code.E9002, f"{index} names shards that are missing: {listed(absent)}")
    shards = {name: file_tensors(index.parent / name) for name in names}
    for key, name in homes.items():
        if key not in shards[name]:
            raise PreskError(Code.E9005, f"{index} puts `{key}` in {name}, which lacks it")
    return {key: shards[name][key] for key, name in homes.items()}


def write_file(path: StrPath, tensors: Mapping[str, Tensor], progress: Progress = ignore) -> None:
    """Write tensors, the widest elements first so that all are aligned."""
    bits = {key: _bits(tensor.element) or 0 for key, tensor in tensors.items()}
    for key in (key for key in tensors if not bits[key]):
        raise PreskError(Code.E9005, f"cannot write `{key}`, which holds {tensors[key].element}")
    order = sorted(tensors, key=lambda key: (-bits[key], key))
    # transformers asks which framework's conventions a file follows.
    members: dict[str, Any] = {_METADATA: {"format": "pt"}}
    end = 0
    for key in order:
        shape, element = tensors[key].shape, tensors[key].element
        begin, end = end, end + math.prod(shape) * bits[key] // 8
        members[key] = {"dtype": element, "shape": shape, "data_offsets": (begin, end)}
    header = json.dumps(members, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    with atomic_write(path) as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for key in order:
            progress(members[key]["data_offsets"][0] / max(1, end))
            for piece in pieces(tensors[key].load()):
                file.write(as_bytes(piece).data)
