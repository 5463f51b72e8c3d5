"""`.psk.s` files: all that a training run needs in order to continue with the same bits."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column, Layout
from presk.data.elements import BLOCK_BYTES, as_bytes, encode_reals, pieces, read_array
from presk.data.files import StrPath, atomic_write, reading, size_of, writing
from presk.data.foreign import refuse_foreign
from presk.data.inputs import STATE, kind_of, release
from presk.data.leaf_table import (
    Shapes,
    check_table_length,
    misfits,
    parse_table,
    shapes_of,
    table_bytes,
)
from presk.diag import Code, PreskError
from presk.types import TreeType
from presk.types.formats import BY_CODE, Format

MAGIC = b"PSKS"
VERSION = 2
PLANES = 3
_HEADER = struct.Struct("<4sHBB5Q32s32sQ8s")
_RESERVED = bytes(8)
_CHECKSUM_BYTES = 32
# The settings that are lists of paths.
_PATH_LISTS = ("frozen", "no_decay")


class _Fields(NamedTuple):
    magic: bytes
    version: int
    encoding: int
    planes: int
    updates: int
    total: int
    seed: int
    samples: int
    payload_bytes: int
    layout_digest: bytes
    run_digest: bytes
    table_bytes: int
    reserved: bytes


@dataclass(frozen=True)
class Run:
    """What a state belongs to. It resumes only a run that is equal in all of this.

    `encoding` is the optimizer's storage type, `total` the horizon and `samples` the size of the
    dataset. `learning` is the JSON object of everything else that decides the result. Only the
    paths in `trained` have moments, or all paths if it is `None`.
    """

    tree: TreeType
    encoding: Format
    total: int
    seed: int
    samples: int
    learning: Mapping[str, Any]
    trained: Collection[str] | None = None

    @property
    def planes(self) -> tuple[Sequence[Column], ...]:
        weights = Layout.of(self.tree).columns
        trained = None if self.trained is None else set(self.trained)
        moments = [column for column in weights if trained is None or column.path in trained]
        return weights, moments, moments

    @property
    def payload_bytes(self) -> int:
        return self.encoding.size * sum(leaf.elements for plane in self.planes for leaf in plane)

    @property
    def table(self) -> bytes:
        return table_bytes(shapes_of(self.tree))

    @property
    def layout_digest(self) -> bytes:
        return hashlib.sha256(self.table).digest()

    @property
    def run_digest(self) -> bytes:
        """It does not depend on the order of the declarations."""
        lists = {key: sorted(self.learning[key]) for key in _PATH_LISTS if key in self.learning}
        return _json_digest({**self.learning, **lists})

    @property
    def first_run_digest(self) -> bytes:
        """That of version 1, which has paths in the order of their declarations."""
        return _json_digest(self.learning)


def _json_digest(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).digest()


@dataclass(frozen=True)
class State:
    """The updates done, and the leaves of θ and of AdamW's two moments, each in leaf order."""

    updates: int
    weights: Sequence[NDArray[Any]]
    m: Sequence[NDArray[Any]]
    v: Sequence[NDArray[Any]]


def _fields(run: Run, updates: int) -> _Fields:
    counts = (updates, run.total, run.seed, run.samples, run.payload_bytes)
    digests = (run.layout_digest, run.run_digest)
    return _Fields(
        MAGIC, VERSION, run.encoding.code, PLANES, *counts, *digests, len(run.table), _RESERVED
    )


def state_header(run: Run, updates: int) -> bytes:
    return _HEADER.pack(*_fields(run, updates))


def write_state(path: StrPath, run: Run, state: State) -> bytes:
    """Write a state, and return its checksum. Multiprecision values are rounded to binary64."""
    checksum = hashlib.sha256()
    with writing(path):
        if kind_of(path) == STATE:  # A run goes on from the state that it resumed.
            release(path)
    with atomic_write(path) as file:
        for part in _contents(run, state):
            checksum.update(part)
            file.write(part)
        file.write(checksum.digest())
    return checksum.digest()


def _contents(run: Run, state: State) -> Iterator[bytes | memoryview]:
    yield state_header(run, state.updates) + run.table
    for columns, plane in zip(run.planes, (state.weights, state.m, state.v), strict=True):
        for column, leaf in zip(columns, map(np.asarray, plane), strict=True):
            assert leaf.shape == column.type.extents, f"{column} has the shape {leaf.shape}"
            for piece in pieces(leaf):
                yield as_bytes(encode_reals(piece, run.encoding, str(column))).data


def read_state(path: StrPath, run: Run) -> State:
    """The state in a file that is whole and belongs to this run, in the run's encoding."""
    name = str(path)
    with reading(path) as file:
        header = _read_fields(file, name)
        _check_contents(file, name, header)
        file.seek(_HEADER.size)
        check_table_length(header.table_bytes, name)
        table = file.read(header.table_bytes)
        saved = shapes_of(run.tree) if header.version == 1 else parse_table(table, name)
        _check_belongs(header, saved, run, name)
        dtype = run.encoding.numpy
        weights, m, v = (_read_plane(file, name, saved, plane, dtype) for plane in run.planes)
    return State(header.updates, weights, m, v)


def _read_plane(
    file: BufferedReader, name: str, saved: Shapes, plane: Sequence[Column], dtype: np.dtype[Any]
) -> list[NDArray[Any]]:
    """The leaves lie in the order of `saved`, and are returned in that of `plane`."""
    paths = {column.path for column in plane}
    arrays = {path: read_array(file, name, saved[path], dtype) for path in saved if path in paths}
    return [arrays[column.path] for column in plane]


def _read_fields(file: BufferedReader, name: str) -> _Fields:
    header = file.read(_HEADER.size)
    refuse_foreign(header, MAGIC, name, "a training state, a .psk.s file")
    if len(header) < _HEADER.size:
        raise PreskError(Code.E9003, f"{name} ends after {len(header)} bytes, inside its header")
    fields = _Fields(*_HEADER.unpack(header))
    for is_known, what in (
        (1 <= fields.version <= VERSION, f"version {fields.version}"),
        (fields.encoding in BY_CODE, f"the encoding code {fields.encoding}"),
        (fields.planes == PLANES, f"{fields.planes} planes"),
        (fields.version > 1 or not fields.table_bytes, "a table in version 1"),
        (fields.reserved == _RESERVED, "reserved bytes that are not zero"),
        (fields.updates <= fields.total, f"{fields.updates} updates done of {fields.total}"),
    ):
        if not is_known:
            raise PreskError(Code.E9002, f"{name} has an unknown header, with {what}")
    return fields


def _check_contents(file: BufferedReader, name: str, header: _Fields) -> None:
    covered = _HEADER.size + header.table_bytes + header.payload_bytes
    if (size := size_of(file)) != covered + _CHECKSUM_BYTES:
        raise PreskError(
            Code.E9003, f"{name} has {size} bytes, and its header says {covered + _CHECKSUM_BYTES}"
        )
    file.seek(0)
    checksum = hashlib.sha256()
    for start in range(0, covered, BLOCK_BYTES):
        checksum.update(file.read(min(BLOCK_BYTES, covered - start)))
    if checksum.digest() != file.read(_CHECKSUM_BYTES):
        raise PreskError(Code.E9002, f"{name} is damaged: its checksum is wrong")


def _check_belongs(header: _Fields, saved: Shapes, run: Run, name: str) -> None:
    wanted, differences = _fields(run, header.updates), []
    if header.version == 1:
        wanted = wanted._replace(run_digest=run.first_run_digest)
        if header.layout_digest != wanted.layout_digest:
            differences.append("its layout of parameters has other paths, shapes or order")
    elif faults := misfits(saved, shapes_of(run.tree)):
        differences.append(f"its layout of parameters differs, as {faults}")
    elif header.layout_digest != hashlib.sha256(table_bytes(saved)).digest():
        differences.append("its layout digest is not that of its table")
    for what, then, now in (
        ("encoding", BY_CODE[header.encoding], BY_CODE[wanted.encoding]),
        ("horizon", header.total, wanted.total),
        ("seed", header.seed, wanted.seed),
        ("sample count", header.samples, wanted.samples),
    ):
        if then != now:
            differences.append(f"its {what} is {then}, not {now}")
    if header.run_digest != wanted.run_digest:
        differences.append(
            "its run digest differs, which covers the objective, the optimizer and its form, the "
            "data pipeline, the replicas and the realization"
        )
    if not differences and header.payload_bytes != wanted.payload_bytes:
        differences.append("it has moments for other parameters")
    if differences:
        raise PreskError(
            Code.E9005,
            f"{name} belongs to another run: {'; '.join(differences)}",
            help="resume with the program, data and flags of the run that saved it",
        )
