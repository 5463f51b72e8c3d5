"""`.psk.s` files: all that a training run needs in order to continue with the same bits."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
VERSION = 3
# Versions 1 and 2 list only the weights, and hold three planes: those, and these two moments.
_MOMENTS = ("state:0.", "state:1.")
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
    dataset. `learning` is the JSON object of everything else that decides the result.
    `kept` has the tensors beside the weights, whose names have a colon.
    """

    tree: TreeType
    encoding: Format
    total: int
    seed: int
    samples: int
    learning: Mapping[str, Any]
    kept: Shapes = field(default_factory=dict)

    @property
    def shapes(self) -> Shapes:
        """Of all that the payload holds, in its order."""
        return {**shapes_of(self.tree), **self.kept}

    @property
    def payload_bytes(self) -> int:
        return self.encoding.size * sum(map(math.prod, self.shapes.values()))

    @property
    def table(self) -> bytes:
        return table_bytes(self.shapes)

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

    @property
    def first_layout_digest(self) -> bytes:
        """That of version 1, which covers only the weights."""
        return hashlib.sha256(table_bytes(shapes_of(self.tree))).digest()


def _json_digest(value: object) -> bytes:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).digest()


@dataclass(frozen=True)
class State:
    """The updates done, the leaves of θ in their order, and the run's other tensors by name."""

    updates: int
    weights: Sequence[NDArray[Any]]
    kept: Mapping[str, NDArray[Any]]
    # Of the file that it was read from.
    checksum: bytes = b""


def _fields(run: Run, updates: int) -> _Fields:
    counts = (updates, run.total, run.seed, run.samples, run.payload_bytes)
    digests = (run.layout_digest, run.run_digest)
    return _Fields(
        MAGIC, VERSION, run.encoding.code, 0, *counts, *digests, len(run.table), _RESERVED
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
    arrays = (*state.weights, *(state.kept[name] for name in run.kept))
    for (name, shape), leaf in zip(run.shapes.items(), map(np.asarray, arrays), strict=True):
        assert leaf.shape == shape, f"`{name}` has the shape {leaf.shape}"
        for piece in pieces(leaf):
            yield as_bytes(encode_reals(piece, run.encoding, f"`{name}`")).data


def read_state(path: StrPath, run: Run) -> State:
    """The state in a file that is whole and belongs to this run, in the run's encoding."""
    name = str(path)
    with reading(path) as file:
        header = _read_fields(file, name)
        checksum = _check_contents(file, name, header)
        file.seek(_HEADER.size)
        table = file.read(header.table_bytes)
        listed = shapes_of(run.tree) if header.version == 1 else parse_table(table, name)
        saved = listed if header.version > 2 else _with_moments(listed, run)
        _check_belongs(header, listed, saved, run, name)
        arrays = {
            x: read_array(file, name, shape, run.encoding.numpy) for x, shape in saved.items()
        }
    weights = [arrays[path] for path in shapes_of(run.tree)]
    return State(header.updates, weights, {x: arrays[x] for x in run.kept}, checksum)


def _with_moments(weights: Shapes, run: Run) -> Shapes:
    moments = {prefix + path: shape for prefix in _MOMENTS for path, shape in weights.items()}
    return {**weights, **{name: shape for name, shape in moments.items() if name in run.kept}}


def _read_fields(file: BufferedReader, name: str) -> _Fields:
    header = file.read(_HEADER.size)
    refuse_foreign(header, MAGIC, name, "a training state, a .psk.s file")
    if len(header) < _HEADER.size:
        raise PreskError(Code.E9003, f"{name} ends after {len(header)} bytes, inside its header")
    fields = _Fields(*_HEADER.unpack(header))
    for is_known, what in (
        (1 <= fields.version <= VERSION, f"version {fields.version}"),
        (fields.encoding in BY_CODE, f"the encoding code {fields.encoding}"),
        (fields.planes == (1 + len(_MOMENTS)) * (fields.version < 3), f"{fields.planes} planes"),
        (fields.version > 1 or not fields.table_bytes, "a table in version 1"),
        (fields.reserved == _RESERVED, "reserved bytes that are not zero"),
        (fields.updates <= fields.total, f"{fields.updates} updates done of {fields.total}"),
    ):
        if not is_known:
            raise PreskError(Code.E9002, f"{name} has an unknown header, with {what}")
    return fields


def _check_contents(file: BufferedReader, name: str, header: _Fields) -> bytes:
    covered = _HEADER.size + header.table_bytes + header.payload_bytes
    if (size := size_of(file)) != covered + _CHECKSUM_BYTES:
        raise PreskError(
            Code.E9003, f"{name} has {size} bytes, and its header says {covered + _CHECKSUM_BYTES}"
        )
    check_table_length(header.table_bytes, name)
    file.seek(0)
    checksum = hashlib.sha256()
    for start in range(0, covered, BLOCK_BYTES):
        checksum.update(file.read(min(BLOCK_BYTES, covered - start)))
    if checksum.digest() != file.read(_CHECKSUM_BYTES):
        raise PreskError(Code.E9002, f"{name} is damaged: its checksum is wrong")
    return checksum.digest()


def _check_belongs(header: _Fields, listed: Shapes, saved: Shapes, run: Run, name: str) -> None:
    wanted, differences = _fields(run, header.updates), []
    weights = {path: shape for path, shape in saved.items() if ":" not in path}
    if header.version == 1:
        wanted = wanted._replace(run_digest=run.first_run_digest)
        if header.layout_digest != run.first_layout_digest:
            differences.append("its layout of parameters has other paths, shapes or order")
    elif faults := misfits(weights, shapes_of(run.tree)):
        differences.append(f"its layout of parameters differs, as {faults}")
    elif header.layout_digest != hashlib.sha256(table_bytes(listed)).digest():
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
    if not differences:
        faults = misfits(saved, run.shapes)
        if faults or header.payload_bytes != wanted.payload_bytes:
            differences.append(f"its optimizer keeps other tensors{', as ' * bool(faults)}{faults}")
    if differences:
        raise PreskError(
            Code.E9005,
            f"{name} belongs to another run: {'; '.join(differences)}",
            help="resume with the program, data and flags of the run that saved it",
        )
