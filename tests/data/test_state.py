import hashlib
import struct
from dataclasses import replace

import numpy as np
import pytest

from presk.data.state import Run, State, read_state, write_state
from presk.types.formats import Format
from tests.support.refusals import refused
from tests.support.types import NET, module, real

TREE = module("M", w=real(2, 1), b=real())
RUN = Run(TREE, Format.F32, total=6, seed=5, samples=10, learning={"b": [1], "a": "θ"})
PLANES = [[np.float32([[k], [k + 1]]), np.float32(k + 2)] for k in (0, 3, 6)]


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "step-4.psk.s"
    write_state(path, RUN, State(4, *PLANES))
    return path


def sha256(data):
    return hashlib.sha256(data).digest()


def by_hand(version):
    table = b"w 2,1\nb \n"
    body = b"".join(
        [
            b"PSKS" + struct.pack("<HBB5Q", version, 1, 3, 4, 6, 5, 10, 36),
            sha256(table) + sha256('{"a":"θ","b":[1]}'.encode()),
            bytes(16) if version == 1 else struct.pack("<2Q", len(table), 0) + table,
            struct.pack("<9f", *range(9)),
        ]
    )
    return body + sha256(body)


@pytest.mark.parametrize("version", [1, 2])
def test_the_bytes_of_a_state(saved, version):
    assert saved.read_bytes() == by_hand(2)
    saved.write_bytes(by_hand(version))
    state = read_state(saved, RUN)
    assert state.updates == 4
    assert [[x.tolist() for x in plane] for plane in (state.weights, state.m, state.v)] == [
        [x.tolist() for x in plane] for plane in PLANES
    ]


def test_a_state_is_matched_by_path_unless_it_is_of_version_1(saved):
    reordered = replace(RUN, tree=module("M", b=real(), w=real(2, 1)))
    assert [x.tolist() for x in read_state(saved, reordered).m] == [5, [[3], [4]]]
    saved.write_bytes(by_hand(1))
    with refused("E9005", "order"):
        read_state(saved, reordered)


def test_the_layout_digest_has_stacked_shapes():
    expected = sha256(b"out 4,2\nlayers.w 3,4,4\nlayers.gate.g 3,4\n")
    assert replace(RUN, tree=NET).layout_digest == expected


def test_frozen_leaves_have_no_moments(saved):
    run = replace(RUN, trained=["b"])
    write_state(saved, run, State(1, PLANES[0], PLANES[1][1:], PLANES[2][1:]))
    assert saved.read_bytes()[137:-32] == struct.pack("<5f", 0, 1, 2, 5, 8)
    assert [x.tolist() for x in read_state(saved, run).v] == [8]
    with refused("E9005", "moments"):
        read_state(saved, RUN)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tree": module("M", w=real(1, 2), b=real())}, "layout"),
        ({"encoding": Format.F64}, "encoding is f32, not f64"),
        ({"learning": {"b": [2], "a": "θ"}}, "run digest"),
        ({"total": 7}, "horizon is 6, not 7"),
        ({"seed": 0}, "seed is 5, not 0"),
        ({"samples": 11}, "sample count is 10, not 11"),
    ],
)
def test_the_state_of_another_run_is_refused(saved, change, cause):
    with refused("E9005", cause):
        read_state(saved, replace(RUN, **change))


def test_a_state_of_any_other_length_is_refused(saved):
    data = saved.read_bytes()
    for damaged in [data[:length] for length in range(len(data))] + [data + b"\0"]:
        saved.write_bytes(damaged)
        with refused("E9003"):
            read_state(saved, RUN)


def test_a_state_with_any_byte_altered_is_refused(saved):
    data = saved.read_bytes()
    for position, byte in enumerate(data):
        saved.write_bytes(data[:position] + bytes([byte ^ 0x81]) + data[position + 1 :])
        is_length = 40 <= position < 48 or 112 <= position < 120
        with refused("E9003" if is_length else "E9002"):
            read_state(saved, RUN)


@pytest.mark.parametrize("position", [4, 6, 7, 8, 120])
def test_an_unknown_header_is_refused_even_with_a_right_checksum(saved, position):
    body = bytearray(saved.read_bytes()[:-32])
    body[position] = 9
    saved.write_bytes(body + sha256(body))
    with refused("E9002", "unknown header"):
        read_state(saved, RUN)
