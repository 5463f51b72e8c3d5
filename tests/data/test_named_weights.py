"""Weights and states are matched by the paths and shapes that they carry."""

import json
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.data.weights import read_weights
from tests.support.containers import container
from tests.support.refusals import refused
from tests.support.reordered import APPLIED, WEIGHTS, write_both, write_mixed
from tests.support.types import module, real

CALL = ["second.psk", "--entry", "M.apply", "--data", "x.psk.d"]


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = map(presk.load, write_both(tmp_path))
    first.write_params("M", WEIGHTS, "w.psk.d")
    write_mixed("w.safetensors")
    return first, second


def lists(params):
    return {path: leaf.tolist() for path, leaf in params.items()}


@pytest.mark.parametrize("file", ["w.psk.d", "w.safetensors"])
def test_reordered_declarations_keep_their_weights(cli, programs, file):
    assert lists(programs[1].read_params("M", file)) == lists(WEIGHTS)
    assert lists(programs[1].trainer(params=file, backend="kernel").params) == lists(WEIGHTS)
    result = cli("run", *CALL, "--samples", 2, "--weights", file, "--digits", 30, "--json")
    assert list(map(float, json.loads(result.stdout)["result"]["data"])) == APPLIED


@pytest.mark.parametrize(
    "line",
    [
        "bench second.psk --entry loss --dim B=1 --repeat 1",
        "calibrate --precision second.psk --entry loss --data x.psk.d",
        "dump second.psk --entry loss --dim B=1 --stage sensitivity",
        "train second.psk --backend kernel --steps 1",
    ],
)
def test_safetensors_is_taken_wherever_weights_are(cli, line):
    result = cli(*line.split(), "--weights", "w.safetensors")
    assert result.exit_code == 0, result.stderr


def test_a_tensor_that_is_not_used_is_named(cli):
    write_mixed("more.safetensors", WEIGHTS | {"bias": np.ones(2)})
    assert "not used: bias" in cli("run", *CALL, "--weights", "more.safetensors").stderr


def test_other_paths_and_shapes_are_refused_though_the_sizes_agree():
    presk.loads("module M {\n param a : ℝ[2, 3]\n param b : ℝ[2]\n}").write_params(
        "M", {"a": np.ones((2, 3)), "b": np.arange(2)}, "ab.psk.d"
    )
    other = presk.loads("module M {\n param a : ℝ[3, 2]\n param c : ℝ[2]\n}")
    with refused("E9005", "[2, 3], not [3, 2]", "lacks `c`", "also has `b`"):
        other.read_params("M", "ab.psk.d")
    names = {"a": {"from": "a", "transpose": True}, "c": "b"}
    assert other.read_params("M", "ab.psk.d", names=names)["c"].tolist() == [0, 1]


def test_files_are_compared_by_path(cli, programs):
    programs[1].write_params("M", WEIGHTS | {"c": WEIGHTS["c"] + [3, 4]}, "other.psk.d")
    assert "‖a − b‖₂ 5.000000e0 " in cli("data", "diff", "w.psk.d", "other.psk.d").stdout
    assert "  layers.w [2, 2] f64\n" in cli("data", "info", "w.psk.d").stdout


def test_a_state_resumes_after_its_declarations_are_reordered(programs):
    whole = programs[0].trainer(params=WEIGHTS, backend="kernel")
    list(islice(whole, 2))
    whole.save("half")
    resumed = programs[1].trainer(resume="half.psk.s", backend="kernel")
    assert len(list(resumed)) == len(list(whole)) == 2
    assert lists(resumed.params) == lists(whole.params) != lists(WEIGHTS)


@pytest.mark.parametrize(
    "table", [b"a 1", b"a\n", b"a 1,\n", b"a -1\n", b"\xff 1\n", b"a 1\na 1\n", b"", b"a 1\nb 0\n"]
)
def test_a_damaged_table_is_refused(table):
    Path("bad.psk.d").write_bytes(container("params M", 1, bytes(8), [0], table))
    with refused("E9002", "bad.psk.d"):
        read_weights("bad.psk.d", module("M", a=real(1)))


def test_no_cut_or_altered_header_gives_other_weights(programs):
    whole = Path("w.psk.d").read_bytes()
    for length in range(len(whole)):
        Path("bad.psk.d").write_bytes(whole[:length])
        with refused("E9003"):
            programs[0].read_params("M", "bad.psk.d")
    for at in range(whole.index(b"M") + 1, len(whole) - 8 * 12):
        Path("bad.psk.d").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with suppress(presk.PreskError):
            pytest.fail(f"byte {at} gave {programs[0].read_params('M', 'bad.psk.d')}")
