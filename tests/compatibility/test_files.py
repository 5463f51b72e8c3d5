"""Files that a release wrote open in every later one. They are never written again."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.analysis.lab.tune.profile import read_profile
from presk.analysis.lab.tune.sweeps import read_sweeps
from presk.analysis.precision.envelope import read_envelope
from presk.backends.cpu.layout.plan_file import read_plan
from presk.data.container import read_header
from tests.compatibility.outputs import BLOCKS, copy_frozen
from tests.compatibility.surface import HERE

WEIGHTS = {
    "up": [[1, 2, 3], [4, -5, 6.5]],
    "bias": [0.5, -0.25, 1],
    "layers.w": [[[1, 2], [3, 4]], [[5, 6], [7, 0.1]]],
}
ROWS = [[1, 2], [-0.5, 0.1], [3, -1], [0.25, 0.75]]
PRODUCT = "gemm.psk --entry matmul --dim M=4 --dim K=8 --dim N=8"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_frozen(tmp_path))

    def succeed(line):
        result = cli(*line.split())
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return succeed


def read(name):
    return json.loads(Path(name).read_text("utf-8"))


def is_frozen(path, name):
    return Path(path).read_bytes() == (HERE / "files" / name).read_bytes()


def assert_multiplies(plan):
    product = presk.load("gemm.psk").compile("matmul", plan=plan)
    left, right = np.arange(32).reshape(4, 8), np.arange(64).reshape(8, 8)
    assert product(left, right).tobytes() == (left @ right).astype(np.float32).tobytes()


def test_no_frozen_file_has_changed():
    """Files of later releases are added to the list."""
    listed = (HERE / "frozen" / "SHA256SUMS").read_text().splitlines()
    paths = (x for top in ("files", "programs") for x in (HERE / top).rglob("*") if x.is_file())
    found = [f"{hashlib.sha256(x.read_bytes()).hexdigest()}  {x.relative_to(HERE)}" for x in paths]
    assert sorted(found) == sorted(listed)


@pytest.mark.parametrize(
    ("name", "version", "samples"), [("rows-v1", 1, ROWS), ("pair-v2", 2, [[[7, 258], -1.5]])]
)
def test_a_dataset(run, name, version, samples):
    assert Path(f"{name}.psk.d").read_bytes()[:6] == b"PSKD" + bytes([version, 0])
    run(f"data export {name}.psk.d -o samples.json")
    assert read("samples.json")["samples"] == samples


@pytest.mark.parametrize("version", [1, 2, 3])
def test_weights(run, version):
    assert Path(f"weights-v{version}.psk.d").read_bytes()[4] == version
    found = presk.load("net.psk").read_params("Net", f"weights-v{version}.psk.d")
    assert {path: leaf.tolist() for path, leaf in found.items()} == WEIGHTS
    given = f"--weights weights-v{version}.psk.d --data rows-v1.psk.d --samples 1"
    result = json.loads(run(f"run net.psk --entry Net.apply {given} --digits 20 --json"))["result"]
    assert np.array(result["data"], float).ravel().tolist() == [9.5 / 3, 0, 17 / 3]


def test_a_weight_map(run):
    given = "published.safetensors --program net.psk --model Net --map map.json"
    run(f"data import {given} -o made.psk.d")
    assert is_frozen("made.psk.d", "weights-v3.psk.d")


def test_a_vocabulary_and_tokens(run):
    Path("text.txt").write_bytes("a bad cab\né bad caé".encode())
    run("data encode text.txt --vocab vocabulary.json -o made.txt")
    assert is_frozen("made.txt", "tokens.txt")
    run("data lm-windows tokens.txt --vocab 7 --seq 3 --stride 2 -o made.psk.d")
    assert is_frozen("made.psk.d", "windows.psk.d")


@pytest.mark.parametrize("backend", ["kernel", "native"])
@pytest.mark.parametrize("state", ["step-4.psk.s", "step-4-v2.psk.s", "step-4-v3.psk.s"])
def test_a_state_resumes_to_the_frozen_weights(run, backend, state):
    """The update has rounded differently since, so the last bits of f32 may have moved."""
    run(f"train {BLOCKS} --backend {backend} --realize f32 --resume {state} --ckpt made")
    made, frozen = (Path(x, "final.psk.s").read_bytes() for x in ("made", "."))
    assert made[6:7] + made[8:48] == frozen[6:7] + frozen[8:48]
    payload = len(frozen) - 128 - 32
    found, expected = (np.frombuffer(x[-32 - payload : -32], "<f4") for x in (made, frozen))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)
    weights = Path("made/final.psk.d").read_bytes()[read_header("made/final.psk.d").start :]
    assert found.astype("<f8").tobytes().startswith(weights)


@pytest.mark.parametrize("state", ["step-4.psk.s", "step-4-v2.psk.s"])
def test_an_earlier_state_is_saved_as_version_3(run, state):
    presk.load(BLOCKS).trainer(resume=state, realize="f32", backend="kernel").save("made")
    assert is_frozen("made.psk.s", "step-4-v3.psk.s")
    made, earlier = Path("made.psk.s").read_bytes(), Path(state).read_bytes()
    payload = int.from_bytes(earlier[40:48], "little")
    assert made[-32 - payload : -32] == earlier[-32 - payload : -32]


def test_a_state_with_groups_and_averages_resumes_to_the_weights_of_its_run(run):
    x = np.arange(8.0).reshape(8, 1) / 4
    trainer = presk.load("groups.psk").trainer(
        objective="loss", data=(x, x * x), batch=4, steps=6, realize="f32", resume="groups-3.psk.s"
    )
    assert [record["step"] for record in trainer] == [4, 5, 6]
    found = [trainer.params[f"{name}.weight"].flat[0] for name in ("body", "last", "head")]
    expected = [-1.3803391, -0.7025228, 0.7740774, -0.0229091]
    np.testing.assert_allclose([*found, *trainer.ema["head.bias"]], expected, rtol=1e-6)


def test_a_compressed_folder(run):
    def digest(array):
        return hashlib.sha256(array.tobytes()).hexdigest()[:16]

    program, θ, _ = presk.pretrained("compressed")
    reals, original = np.asarray(θ["layers.w"]), presk.load("layers.psk").init("Net")["layers.w"]
    assert [x.bits for x in θ["layers.w"].schemes] == [5, 4]
    assert np.abs(reals - original).max() < 0.05 and digest(reals) == "a49e060b0ff2a03e"
    apply = program.compile("Net.apply", realize="int8-activations")
    assert digest(apply(θ, np.eye(64))) == "7289a18f2956c418"


def test_a_pulled_folder(run):
    """The tokens are those of transformers, for the tiny random GPT-2 that was pulled."""
    program, θ, _ = presk.pretrained("pulled")
    assert program.generate(θ, [1, 2], 5, temperature=0, backend="kernel") == [33, *[233] * 4]
    assert presk.export_gguf("pulled", "made.gguf", "F32").tensors["token_embd.weight"] == "F32"


def test_a_realization_with_dimensions(run):
    apply = presk.load("net.psk").compile("Net.apply", realize="@realization-v2.json")
    assert apply(WEIGHTS, [[1, 2]]).tolist() == [[3.171875, 0, 5.65625]]
    with pytest.warns(match="W0006"):
        apply(WEIGHTS, [[1, 2]] * 3)


def test_a_realization_with_products_and_a_scaled_format(run):
    """With the scale 6.5 ÷ 448, the sums are 13.58 and 22.52, which round to 14 and 22."""
    apply = presk.load("net.psk").compile("Net.apply", realize="@realization-v3.json")
    assert apply(WEIGHTS, [[1, 3]]).tolist() == [(np.float32([14.5, 0, 23]) / 3).tolist()]


def test_a_realization(run):
    """A channel's scale is a power of two, here 2⁻⁴, and the quotient is stored in bf16."""
    apply = presk.load("net.psk").compile(
        "Net.apply", realize="@realization.json", backend="kernel"
    )
    weights = WEIGHTS | {"up": [[1.02, 2, 3], [4, -5, 6.5]], "bias": [1 + 2**-10, 20, 1]}
    # (1 + 8 + 1) / 3, (2 − 10 + 20) / 3 and (3 + 13 + 1) / 3, each to eight bits.
    assert apply(weights, [[1, 2]]).tolist() == [[3.328125, 4, 5.65625]]


@pytest.mark.parametrize(
    ("plan", "layout"),
    [
        ("plan.json", "form=tiled,tile=4x8,kblock=none,order=IJ,lanes=4,split=none,pack=no"),
        ("day/gemm/plan.json", "form=packed,split=none,blocks=192x512x256"),
    ],
)
def test_a_plan(run, plan, layout):
    assert {site: x.key for site, x in read_plan(plan).layout.items()} == {"matmul/%2": layout}
    run(f"run {PRODUCT} --backend native --plan {plan}")
    assert_multiplies(plan)


def test_a_plan_of_launches(run):
    printed = run(f"dump {PRODUCT} --stage kernel --plan plan-launches.json")
    assert "launch over [4]  -- workers=one,rows=3" in printed
    assert_multiplies("plan-launches.json")


def test_an_envelope(run):
    found = read_envelope("envelope.json")
    assert (found.entry, found.dims, found.data.samples) == ("Net.apply", (("B", 4),), 4)
    assert (found.sites["Net.apply/%5"], found.terms["Net.apply/%3"].norms) == (17, (9.5, 4))
    printed = run("solve net.psk --precision envelope.json --budget 1e-5 --out solved.json")
    assert "inside the budget" in printed
    assert read("solved.json")["storage"] == {"Net.apply/%3": "f32", "Net.apply/%9": "f32"}


def test_a_profile(run):
    found = read_profile("profile.json")
    assert (found.pi, found.roofline("bf16").beta) == (1823195890.7669704, 8590135215.053944)
    assert (found.model().u, found.machine_desc.l1) == (0.14317713685655553, 49152)
    choice = "--realize f32 --threads 2 --space small --every-nest"
    run(f"plan {PRODUCT} {choice} --profile profile.json --out made.json")
    assert list(read("made.json")["layout"]) == ["matmul/%2"]
    run("refit profile.json --out refitted.json")
    assert read("refitted.json")["kernels"] == read("profile.json")["kernels"]


def test_a_sweep(run):
    (found,) = read_sweeps("day")
    assert (found.sweep.config, len(found.lines)) == ("M=4,K=8,N=8", 27)
    assert (found.lines[0].median, found.lines[0].layout["tile"]) == (2.8340000426396728e-6, [1, 8])
    printed = run("rank day day")
    assert "matmul/%2: 1.89×" in printed and "form=packed,split=none,blocks=192x512x256" in printed
    run("reprice gemm.psk --entry matmul --day day --profile profile.json --out again")
    assert [x.median for x in read_sweeps("again")[0].lines] == [x.median for x in found.lines]


def test_a_sweep_of_launches(run):
    (found,) = read_sweeps("launches")
    first, *others = found.sweep.launches
    assert (first.change, first.after, first.kept, len(others)) == (
        "workers=one",
        9.384e-6,
        False,
        11,
    )
    run("rank launches launches")
