"""A file one past a limit, or shorter than it declares, is refused before it is read.

The child has less memory than the contents would take, and the large files are sparse.
"""

import io
import json
import math
import struct
import zipfile

import numpy as np
import pytest

from presk.data.container import read_header
from presk.data.sources import open_source
from presk.data.sources.safetensors import shard_homes
from tests.support.capped import capped_commands, sparse
from tests.support.checkpoints import CONFIG, tiny_llama
from tests.support.containers import container
from tests.support.refusals import refused

HEADER, SHARDS, TYPE, JSON = 100_000_000, 99_999, 2**20, 256 * 2**20
IMPORT = "--program m.psk --model M -o out"


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def doubles(shape):
    return {"dtype": "F64", "shape": shape, "data_offsets": [0, 8 * math.prod(shape)]}


def index(shards):
    return json.dumps({"weight_map": {n: str(n) for n in range(shards)}}).encode()


def npy(shape):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def npz(shape, method):
    """An archive whose directory declares the data that its array's header does."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("w.npy", npy(shape))
        archive.infolist()[0].file_size += 8 * shape[0]
    return file.getvalue()


def lay_out(folder):
    many_leaves = container("params M", 1, codes=[])[:-4] + struct.pack("<I", 2**20 + 1)
    files = {
        "m.psk": b"module M { param w : Real[2] }",
        "text": b"a",
        "shards.index.json": index(SHARDS + 1),
        "type.psk.d": container("Real[]".ljust(TYPE + 1), 0),
        "count.psk.d": container("Real[1024]", 2**64 - 1, bytes(8192)),
        "length.psk.d": b"PSKD\1\0" + struct.pack("<I", 2**32 - 1),
        "leaves.psk.d": container("Real[]", 0, codes=[])[:-4] + struct.pack("<I", 2**32 - 1),
        "elements.psk.d": container(f"Real[{2**48 + 1}]", 0),
        "axes.psk.d": container(f"Real{[1] * 33}", 0),
        "cut.safetensors": struct.pack("<Q", HEADER) + b"{}",
        "data.safetensors": safetensors({"w": doubles([2**40])}),
        "elements.safetensors": safetensors({"w": doubles([2**48 + 1])}),
        "axes.safetensors": safetensors({"w": doubles([1] * 33)}),
        "data.npy": npy((2**40,)),
        "header.npy": b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1),
        "empty.npy": npy((2**48, 0)),
        "stored.npz": npz((2**40,), zipfile.ZIP_STORED),
        "deflated.npz": npz((2**40,), zipfile.ZIP_DEFLATED),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    sparse(folder / "header.safetensors", struct.pack("<Q", HEADER + 1) + b"{", HEADER + 9)
    sparse(folder / "large.index.json", b"{", JSON + 1)
    sparse(folder / "many.psk.d", many_leaves, 2**21)
    sparse(folder / "terabyte.psk.d", container("Real[]", 2**37), 2**40 + 100)
    for name in ("large", "deep"):
        tiny_llama(folder / name)
    sparse(folder / "large/config.json", b"{", JSON + 1)
    (folder / "deep/config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 10_001}))


REFUSALS = {
    f"data import header.safetensors {IMPORT}": ("E9002", HEADER + 1, HEADER),
    f"data import shards.index.json {IMPORT}": ("E9002", SHARDS + 1, SHARDS),
    "data info type.psk.d": ("E9001", TYPE + 1, TYPE),
    "data info many.psk.d": ("E9005", 2**20 + 1, 2**20),
    "data encode text --vocab large.index.json -o out": ("E9004", JSON + 1, JSON),
    f"data import large.index.json {IMPORT}": ("E9002", JSON + 1, JSON),
    f"data import empty.npy --map large.index.json {IMPORT}": ("E9005", JSON + 1, JSON),
    "pull large -o pulled": ("E9005", JSON + 1, JSON),
    "pull deep -o pulled": ("E9005", 10_001, 10_000),
    "data info elements.psk.d": ("E9001", 2**48 + 1, "2^48"),
    "data info axes.psk.d": ("E9001", 33, 32),
    f"data import elements.safetensors {IMPORT}": ("E9002", 2**48 + 1, "2^48"),
    f"data import axes.safetensors {IMPORT}": ("E9002", 33, 32),
    "data export count.psk.d -o out": ("E9003", 2**64 - 1, "it has 8192"),
    "data info length.psk.d": ("E9003", "inside its type"),
    "data info leaves.psk.d": ("E9003", "inside its encodings"),
    f"data import cut.safetensors {IMPORT}": ("E9003", "inside its header"),
    f"data import data.safetensors {IMPORT}": ("E9003", 2**43, "it has 0"),
    "data pack --type Real[] data.npy -o out": ("E9003", 2**43 + 128),
    "data pack --type Real[] header.npy -o out": ("E9003", "header", 2**32 - 1),
    "data pack --type Real[] stored.npz -o out": ("E9003", 2**43 + 128),
    "data pack --type Real[] deflated.npz -o out": ("E9003", 2**43 + 128),
}
ACCEPTED = ["data info terabyte.psk.d", "data pack --type Real[0] empty.npy -o empty.psk.d"]


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    lay_out(folder := tmp_path_factory.mktemp("limits"))
    commands = [*REFUSALS, *ACCEPTED]
    found = capped_commands(commands, cwd=folder, megabytes=256)
    assert not any([*folder.glob("out"), *folder.glob("pulled/*")])
    for path in folder.glob("*.*"):
        path.unlink()
    return found


@pytest.mark.parametrize("command", REFUSALS)
def test_the_refusal_names_the_limit_and_the_value(ends, command):
    status, message = ends[command]
    assert status == 1 and all(str(word) in message for word in REFUSALS[command]), message


@pytest.mark.parametrize("command", ACCEPTED)
def test_data_has_no_limit(ends, command):
    assert ends[command][0] == 0, ends[command][1]


def test_a_file_at_a_limit_is_read(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(container("Real[]".ljust(TYPE), 0))
    assert len(read_header(path).type_text) == TYPE
    path.write_bytes(index(SHARDS))
    assert len(shard_homes(path)) == SHARDS
    path.write_bytes(struct.pack("<Q", HEADER) + b"{}".ljust(HEADER))
    assert open_source(path) == {}
    sparse(path, b"??", JSON)
    with refused("E9002", "line 1, column 1"):
        shard_homes(path)
    path.unlink()
