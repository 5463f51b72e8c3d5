"""A C export computes the native backend's bytes, and the check of that can fail."""

import json
import re
import shutil

import pytest

from presk.backends.cpu import arena
from presk.interop.export.c import hosts
from tests.support.c_export import (
    CASES,
    EXAMPLES,
    QUICK,
    SANITIZED,
    Setting,
    build,
    export_example,
    native,
    output,
    presk,
    run,
)

# `python -m tests.exports` runs every example under every setting.
SETTINGS = {
    "attention": Setting("clang", "-O3", openmp=True),
    "llama": Setting("clang", "-O2", openmp=False),
    "serve_gpt": SANITIZED,
}
STACKED = """
module Layer {
  param w : ℝ[12, 12]  init = xavier_uniform
  fn apply(x : ℝ[row: 200, 12]) -> ℝ[row: 200, 12] = x + tanh(x · w) · w
}
module Tower {
  use layers : stack{3}(Layer)
  fn apply(x : ℝ[row: 200, 12]) -> ℝ[row: 200, 12] = layers.apply(x)
}
fn slope(θ : params Tower, x : ℝ[row: 200, 12]) -> params Tower =
  grad(λ p. sum(Tower.apply(p, x)^2))(θ)
fn power(x : ℝ[100, 100]) -> ℝ[100, 100] = x · x · x · x
"""


def test_every_example_has_a_case():
    assert set(CASES) == {path.stem for path in EXAMPLES.glob("*.psk")}


@pytest.mark.parametrize("name", CASES)
def test_an_example_gives_the_native_bytes(name, tmp_path):
    folder, setting = export_example(name, tmp_path), SETTINGS.get(name, QUICK)
    build(folder, setting, flags=["-O1"] if setting is QUICK and name != "gemm" else [])
    for threads in (1, 3):
        assert output(folder, OMP_NUM_THREADS=threads) == native(folder)


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    source = tmp_path_factory.mktemp("tower") / "tower.psk"
    source.write_text(STACKED, "utf-8")

    def exported(folder, *flags, entry="slope", realize="f32"):
        chosen = ["--entry", entry, "--threads", 2, *(["--realize", realize] if realize else [])]
        presk("export", source, "--target", "c", "--no-exact", *chosen, *flags, "-o", folder)
        return folder

    exported.source = source
    return exported


def agrees(folder):
    build(folder, flags=["-O0"])
    return output(folder) == native(folder)


@pytest.mark.parametrize("realize", ["f8e4m3", "tf32"])
def test_the_loader_rounds_to_any_type(tower, tmp_path, realize):
    assert agrees(tower(tmp_path, realize=realize))


def arena_of(folder):
    return int(re.search(r"_ARENA \(\(size_t\)(\d+)\)", (folder / "model.h").read_text())[1])


def test_each_form_gives_the_bytes_in_the_arena_that_presk_memory_prints(tower, tmp_path):
    forms = {
        "loops": [],
        "straight": ["--straight-line"],
        "placed": ["--straight-line", "--placed"],
    }
    sizes = {}
    for name, flags in forms.items():
        folder = tower(tmp_path / name, *flags)
        assert agrees(folder)
        assert ("for (" in (folder / "model.c").read_text()) == (name == "loops")
        given = [folder / "conformance" / f"{x}.psk.d" for x in ("weights", "inputs")]
        said = run(folder / "model", "-r", 2, *given, folder / "again.psk.d").stderr
        sizes[name] = arena_of(folder)
        assert f"peak is {sizes[name]} bytes" in said
        assert (folder / "again.psk.d").read_bytes() == native(folder)
    flags = ["--entry", "slope", "--realize", "f32", "--threads", 2, "--json"]
    memory = json.loads(presk("memory", tower.source, *flags).stdout)
    assert memory["c_arena"] == memory["allocated"] == sizes["loops"] == sizes["placed"]
    assert sizes["straight"] > sizes["placed"]


def test_a_scan_of_no_steps_leaves_no_unused_kernel(tmp_path):
    source = tmp_path / "scan.psk"
    text = "dim T\nfn f(s : ℝ[3], x : ℝ[t: T, 3]) = scan(axis t, λ (s, x). (s * x, s), s, x)"
    source.write_text(text, "utf-8")
    flags = ["--entry", "f", "--dim", "T=0", "--straight-line"]
    presk("export", source, "--target", "c", *flags, "-o", tmp_path / "out")
    assert agrees(tmp_path / "out")


@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_a_result_with_nans_passes_its_check(tmp_path, realize):
    source = tmp_path / "nans.psk"
    text = "fn f(x : ℝ[n: 50, c: 2]) = (minimum(axis c, log(x)), -sqrt(x), max(log(x), 0), x > 0)"
    source.write_text(text, "utf-8")
    flags = ["--entry", "f", "--realize", realize, "--no-exact"]
    presk("export", source, "--target", "c", *flags, "-o", tmp_path / "out")
    assert agrees(tmp_path / "out")


def test_a_plan_and_mixed_types_are_followed(tower, tmp_path):
    tower(tmp_path / "plain", entry="Tower.apply")
    sites = re.findall(r"(Layer\.apply/%\d+) dot", (tmp_path / "plain" / "model.c").read_text())
    tiled = {"tile": [4, 4], "lanes": 4, "split": {"depth": 0, "workers": 2}}
    realization = {"default": "f32", "storage": {sites[1]: "f16"}, "params": {"layers.w": "bf16"}}
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"realization": realization, "layout": {sites[0]: tiled}}))
    folder = tower(tmp_path / "planned", "--plan", f"@{plan}", entry="Tower.apply", realize=None)
    assert "presk_fma_f32x4" in (folder / "kernels.c").read_text()
    assert "const uint16_t *theta_layers_w;" in (folder / "model.h").read_text()
    assert agrees(folder) and native(folder) != native(tmp_path / "plain")


@pytest.mark.parametrize(
    "quant",
    [
        {"bits": 4, "over": 1, "group": 5},
        {"bits": 4, "over": 2, "group": 7, "scheme": "pow2"},
        {"bits": 8, "over": 0},
    ],
    ids=str,
)
def test_integer_weights_are_quantised_as_they_are_read(tower, tmp_path, quant):
    realization = tmp_path / "integers.json"
    realization.write_text(json.dumps({"default": "f32", "quant": {"layers.w": quant}}))
    folder = tower(tmp_path / "out", entry="Tower.apply", realize=f"@{realization}")
    assert f"presk_q{quant['bits']} theta_layers_w;" in (folder / "model.h").read_text()
    assert agrees(folder)


def edited(folder, name, pattern, replacement):
    text, count = re.subn(pattern, replacement, (folder / name).read_text(), count=1)
    assert count
    (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        pytest.param(r"(launch_1\(&team)", r"if (0) \1", id="a dropped launch"),
        pytest.param(
            r"(theta_layers_w \+ 144 \* )l\b", r"\1((l + 1) % 3)", id="a slice off by a layer"
        ),
        pytest.param(
            r"(    size_t mark = presk_mark\(arena\);)",
            r"    presk_release(arena, (size_t)((char *)leaves[2] - arena->base));\n\1",
            id="an early release",
        ),
    ],
)
def test_a_fault_in_the_host_changes_the_output(tower, tmp_path, pattern, replacement):
    assert not agrees(edited(tower(tmp_path), "model.c", pattern, replacement))


def test_swapped_nibbles_change_the_output(tower, tmp_path):
    folder = tower(tmp_path, entry="Tower.apply", realize="int4")
    assert agrees(folder)
    swap = (
        "for (uint8_t *q = weights[0].data, *end = q + 216; q < end; q++)"
        " *q = (uint8_t)(*q << 4 | *q >> 4);"
    )
    assert not agrees(edited(folder, "main.c", r"(\(void\)key;)", rf"\1 {swap}"))


def test_an_output_that_shares_memory_with_its_input_changes_the_output(
    tower, tmp_path, monkeypatch
):
    def too_short(program, dims):
        with monkeypatch.context() as patched:
            lives = {x: (a, max(a, b - 1)) for x, (a, b) in arena.lives(program).items()}
            patched.setattr(arena, "lives", lambda _: lives)
            return arena.arena_of(program, dims)

    monkeypatch.setattr(hosts, "arena_of", too_short)
    flags = ["--straight-line", "--placed", "--no-merge"]
    assert not agrees(tower(tmp_path, *flags, entry="power"))


def test_the_makefile_builds_and_checks_from_any_path(tmp_path):
    """Also gcc at -O3 without OpenMP."""
    source = tmp_path / "*\"\\ $(x) `y` 'θ' #%\n.psk"
    shutil.copy(EXAMPLES / "mlp.psk", source)
    first = export_example("mlp", tmp_path / "first")
    weights = (first / "conformance" / "weights.psk.d").rename(source.with_suffix(".psk.d"))
    folder = source.with_suffix(".out")
    flags = ["--entry", "mse_grad", *CASES["mlp"][2], "--weights", weights]
    presk("export", source, "--target", "c", *flags, "-o", folder)
    assert not (folder / "conformance" / "weights.psk.d").exists()
    assert native(folder) == native(first)

    done = run("make", "-C", folder, "check", PRESK=shutil.which("echo"))
    assert "byte for byte" in done.stdout and "data diff" in done.stdout and not done.stderr
    assert "-fopenmp" not in done.stdout
    gap = presk("data", "diff", *(folder / "conformance" / f"{x}.psk.d" for x in ("out", "exact")))
    assert 0 < float(re.search(r"relative (\S+)", gap.output)[1]) < 1e-14
    (folder / "conformance" / "native.psk.d").write_bytes(native(folder)[:-1] + b"\1")
    run("make", "-C", folder, "check", code=2)


def test_a_long_scatter_of_rows_gives_the_native_bytes(tmp_path):
    source, folder = tmp_path / "rows.psk", tmp_path / "rows"
    source.write_text(
        "fn f(table : ℝ[6000, d: 70], ids : idx[6000][n: 5000]) =\n"
        "  grad(λ t. sum(embed(t, ids)^2))(table)\n",
        "utf-8",
    )
    chosen = ["--entry", "f", "--realize", "f32", "--threads", 2]
    presk("export", source, "--target", "c", "--no-exact", *chosen, "-o", folder)
    assert "presk_collected_f32" in (folder / "kernels.c").read_text("utf-8")
    assert agrees(folder)
