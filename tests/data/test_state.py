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
WEIGHTS, *PLANES = [[np.float32([[k], [k + 1]]), np.float32(k + 2)] for k in (0, 3, 6)]
KEPT = {f"state:{k}.{path}": PLANES[k][n] for k in (0, 1) for n, path in enumerate("wb")}
SHAPES = {name: x.shape for name, x in KEPT.items()}
RUN = Run(TREE, Format.F32, 6, seed=5, samples=10, learning={"b": [1], "a": "θ"}, kept=SHAPES)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "step-4.psk.s"
    write_state(path, RUN, State(4, WEIGHTS, KEPT))
    return path


def sha256(data):
    return hashlib.sha256(data).digest()


def by_hand(version):
    table = b"w 2,1\nb \n"
    table += b"state:0.w 2,1\nstate:0.b \nstate:1.w 2,1\nstate:1.b \n" * (version == 3)
    body = b"".join(
        [
            b"PSKS" + struct.pack("<HBB5Q", version, 1, 3 * (version < 3), 4, 6, 5, 10, 36),
            sha256(table) + sha256('{"a":"θ","b":[1]}'.encode()),
            bytes(16) if version == 1 else struct.pack("<2Q", len(table), 0) + table,
            struct.pack("<9f", *range(9)),
        ]
    )
    return body + sha256(body)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_bytes_of_a_state(saved, version):
    assert saved.read_bytes() == by_hand(3)
    saved.write_bytes(by_hand(version))
    state = read_state(saved, RUN)
    assert state.updates == 4
    assert [x.tolist() for x in state.weights] == [x.tolist() for x in WEIGHTS]
    assert as_lists(state.kept) == as_lists(KEPT)


def as_lists(tensors):
    return {name: x.tolist() for name, x in tensors.items()}


def test_a_state_is_matched_by_path_unless_it_is_of_version_1(saved):
    reordered = replace(
        RUN, tree=module("M", b=real(), w=real(2, 1)), kept=dict(sorted(SHAPES.items()))
    )
    for version in (2, 3):
        saved.write_bytes(by_hand(version))
        state = read_state(saved, reordered)
        assert [x.tolist() for x in state.weights] == [2, [[0], [1]]]
        assert as_lists(state.kept) == as_lists(KEPT)
    saved.write_bytes(by_hand(1))
    with refused("E9005", "order"):
        read_state(saved, reordered)


def test_the_layout_digest_has_stacked_shapes():
    expected = sha256(b"out 4,2\nlayers.w 3,4,4\nlayers.gate.g 3,4\n")
    assert replace(RUN, tree=NET, kept={}).layout_digest == expected


def test_a_state_holds_tensors_of_any_names_and_shapes(saved):
    kept = {"state1:": np.float32(7), "ema:b": np.float32(8), "state:w": np.float32([9, 10, 11])}
    run = replace(RUN, kept={name: x.shape for name, x in kept.items()})
    write_state(saved, run, State(1, WEIGHTS, kept))
    table = b"w 2,1\nb \nstate1: \nema:b \nstate:w 3\n"
    assert saved.read_bytes()[128:-32] == table + struct.pack("<8f", 0, 1, 2, 7, 8, 9, 10, 11)
    assert as_lists(read_state(saved, run).kept) == as_lists(kept)
    with refused("E9005", "lacks `state:0.w`"):
        read_state(saved, RUN)
    saved.write_bytes(by_hand(2))
    with refused("E9005", "lacks `ema:b`"):
        read_state(saved, run)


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
