"""Exported programs find each leaf of weights and states by its path."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import presk
from tests.compatibility.outputs import BLOCKS, copy_frozen
from tests.support import c_export
from tests.support.reordered import APPLIED, WEIGHTS, write_both, write_mixed
from tests.support.torch_export import inside


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The files `good.*` hold the weights, and `bad.*` others of the same size."""
    monkeypatch.chdir(tmp_path)
    first, second = paths = write_both(tmp_path)
    presk.load(first).write_params("M", WEIGHTS, "good.psk.d")
    write_mixed("good.safetensors")
    # Its header spells `β` as an escape.
    presk.load(second).write_params("M", WEIGHTS, "good.own.safetensors")
    Path("bad.psk.d").write_bytes(Path("good.psk.d").read_bytes().replace(b"\nc 2", b"\ne 2"))
    write_mixed("bad.shape", WEIGHTS | {"layers.w": WEIGHTS["layers.w"].reshape(4)})
    write_mixed("bad.more", WEIGHTS | {"e": np.ones(0)})
    write_mixed("bad.fewer", {name: x for name, x in WEIGHTS.items() if name != "c"})
    Path("bad.cut").write_bytes(Path("good.safetensors").read_bytes()[:-1])
    Path("bad.long").write_bytes(Path("good.safetensors").read_bytes() + b"\0")
    return paths


def test_a_c_program(programs, tmp_path):
    flags = ["--entry", "M.apply", "--dim", "B=2", "--no-exact", "--weights", "good.safetensors"]
    c_export.presk("export", programs[1], "--target", "c", *flags, "-o", "out")
    model = c_export.build(tmp_path / "out", c_export.SANITIZED)
    inputs = Path("out/conformance/inputs.psk.d")
    assert c_export.output(tmp_path / "out") == Path("out/conformance/native.psk.d").read_bytes()
    inputs.write_bytes(inputs.read_bytes()[:-32] + np.eye(2).tobytes())
    for good in Path().glob("good.*"):
        c_export.run(model, good, inputs, "result")
        assert np.frombuffer(Path("result").read_bytes()[-16:]).tolist() == APPLIED
    for bad in Path().glob("bad.*"):
        assert bad.name in c_export.run(model, bad, inputs, "none", code=1).stderr

    whole = Path("good.own.safetensors").read_bytes()
    header = whole[8 : 8 + struct.unpack_from("<Q", whole)[0]].rstrip()
    assert json.loads(header)
    for length in range(1, len(header), 3):
        Path("torn").write_bytes(struct.pack("<Q", length) + header[:length] + whole[-96:])
        assert "torn" in c_export.run(model, "torn", inputs, "none", code=1).stderr

    Path("link").symlink_to("good.psk.d")
    assert "the input" in c_export.run(model, "good.psk.d", inputs, "link", code=1).stderr


def test_a_trainer_resumes_a_state_of_another_order(programs):
    start = ["--backend", "kernel", "--weights", "good.safetensors"]
    c_export.presk("train", programs[0], *start, "--ckpt", "first")
    c_export.presk("train", programs[1], *start, "--ckpt", "second")
    c_export.presk("export", programs[1], "--target", "c", "--train", *start[2:], "-o", "out")
    subprocess.run(["make", "-s", "CFLAGS=-O0"], cwd="out", check=True)
    c_export.run("out/train", "--resume", "first/step-2.psk.s", "--ckpt", "c")
    for name in ("final.psk.s", "final.psk.d"):
        assert Path("c", name).read_bytes() == Path("second", name).read_bytes()


def test_a_trainer_resumes_a_state_of_version_1(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_frozen(tmp_path))
    c_export.presk("export", BLOCKS, "--target", "c", "--train", "--realize", "f32", "-o", "out")
    subprocess.run(["make", "-s", "CFLAGS=-O0"], cwd="out", check=True)
    c_export.run("out/train", "--resume", "step-4.psk.s", "--ckpt", "c")
    flags = ["--realize", "f32", "--backend", "kernel", "--resume", "step-4-v2.psk.s"]
    c_export.presk("train", BLOCKS, *flags, "--ckpt", "python")
    assert Path("c/final.psk.s").read_bytes() == Path("python/final.psk.s").read_bytes()


def test_pytorch(programs, tmp_path):
    apply = presk.load(programs[1]).compile("M.apply", backend="kernel")
    apply.export("out", "pytorch", "good.safetensors", exact=False)
    with inside(tmp_path / "out") as load:
        loader, pskd = load("load_weights"), load("pskd")
        for good in [loader.FILE, *tmp_path.glob("good.*")]:
            state = pskd.read_params(good, loader.LAYOUT, loader.RENAMED)
            assert [state[key].tolist() for key in ("half_", "β", "d", "layers.1.w")] == [
                x.tolist() for x in (WEIGHTS["half"], WEIGHTS["β"], WEIGHTS["d"], np.r_[11, 12])
            ]
        for bad in tmp_path.glob("bad.*"):
            with pytest.raises(pskd.PskdError, match=bad.name):
                pskd.read_params(bad, loader.LAYOUT, loader.RENAMED)
