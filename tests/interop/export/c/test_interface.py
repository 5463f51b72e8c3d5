"""What an export takes, refuses and is called, from the command, from Python and from C."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

import presk as api
from presk.data import keys
from presk.data.dataset import write_dataset
from presk.diag import PreskError
from presk.interop.export.c.text import Names, comment, string
from tests.support.c_export import SANITIZED, Setting, build, native, output, presk, run
from tests.support.tools import need

PROGRAM = """
dim B
dim T
module Gate {
  param w : ℝ[model: 3]  init = normal(std = 1.0)
  fn weights() -> ℝ[model: 3] = w
}
fn score(θ : params Gate, x : ℝ[batch: B, model: 3], eps : f64) -> ℝ[batch: B] =
  sum(axis model, x * Gate.weights(θ)) + real(eps)
fn chosen(θ : params Gate, at : idx[3][batch: B]) -> ℝ[batch: B] = take(Gate.weights(θ), at)
fn load(θ : ℝ[2], theta : ℝ[2], int : ℝ[2], ϵ : ℝ[2], ε : ℝ[2], memory : ℝ[2], errno : ℝ[2],
        launch_0 : ℝ[2], presk_alloc : ℝ[2], unused : key, n : nat = 3) -> (ℝ[2], ℝ[2]) =
  let team = sum(θ - theta * int / ϵ + ε)
  (team * memory + errno - launch_0 * presk_alloc * real(n), θ)
fn any(x : ℝ[...]) -> ℝ[...] = x * 2
fn same(k : key, x : ℝ[2]) -> (key, ℝ[2]) = (k, x)
fn later(k : key, x : ℝ[2]) -> idx[2][] uses Rand =
  let (first, second) = split_key(k)
  sample(second, x)
fn count(x : ℝ[2], n : nat) -> (ℝ[2], nat) = (x, n)
fn kept(θ : params Gate) -> params Gate = θ
"""
SERVED = """
dim B
dim T
module Lm {
  param table : ℝ[5, 5]  init = normal(std = 1.0)
  fn apply(text : idx[5][batch: B, seq: T]) -> ℝ[batch: B, 5] = mean(axis seq, embed(table, text))
}
fn next(θ : params Lm, text : idx[5][batch: B, seq: T]) -> idx[5][batch: B] =
  argmax(Lm.apply(θ, text))
"""


@pytest.fixture
def export(cli):
    Path("p.psk").write_text(PROGRAM, "utf-8")
    Path("lm.psk").write_text(SERVED, "utf-8")
    Path("q.json").write_text('{"default": "f32", "quant": {"w": {"bits": 8, "over": 0}}}')
    return lambda words: cli("export", *words.split(), "-o", "out")


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        ("p.psk --target c --entry score", 1, "E8003"),
        ("p.psk --target c --entry any --dim B=1 --dim T=1", 1, "E8003"),
        ("p.psk --target c --entry Gate.init", 1, "E8004"),
        ("p.psk --target c --entry same", 1, "E8006"),
        ("p.psk --target c --entry later", 1, "E8006"),
        ("p.psk --target c --entry kept --realize @q.json", 1, "E8007"),
        ("p.psk --target c --entry count", 1, "E8008"),
        ("p.psk --target c --entry score --weights p.psk", 1, "E9002"),
        ("lm.psk --target c --serve", 1, "E8009"),
        ("lm.psk --target c --serve --dim T=4", 1, "key-value cache"),
        ("lm.psk --target c --serve --dim T=4 --dim B=2", 2, "`B` is 1"),
        ("p.psk --target c", 2, "needs --entry"),
        ("missing.psk --target c --entry score --opt", 2, "--opt does not go"),
        ("p.psk --target c --entry score --shapes check", 2, "--shapes does not go"),
        ("p.psk --target c --entry score --mode graph", 2, "--mode graph does not go"),
        ("p.psk --target c --entry score --steps 3", 2, "--target c --train"),
        ("p.psk --target c --entry score --placed", 2, "with --straight-line"),
        ("p.psk --target c --entry score --plan @q.json --realize f32", 2, "own realization"),
        ("p.psk --target c --mode scop --entry score --threads 2", 2, "--threads does not go"),
        ("p.psk --target c --mode scop --entry kept --realize @q.json", 2, "with scales"),
        ("p.psk --target pytorch --realize f32", 2, "--realize does not go"),
        ("p.psk --target pytorch --mode scop", 2, "--mode scop does not go"),
    ],
)
def test_a_refused_export_writes_nothing(export, words, code, complaint):
    has_sizes = "--dim" in words or "--serve" in words or complaint == "E8003"
    done = export(words + " --dim B=2 --dim T=2" * (not has_sizes))
    assert (done.exit_code, complaint in done.stderr) == (code, True), done.output
    assert sorted(x.name for x in Path().iterdir()) == ["lm.psk", "p.psk", "q.json"]


def test_names_stay_distinct_and_out_of_the_way_of_c(export):
    assert export("p.psk --target c --entry load --dim B=1 --dim T=1").exit_code == 0
    folder = Path("out").absolute()
    header = (folder / "model.h").read_text("utf-8")
    fields = "theta theta_2 int_ epsilon epsilon_2 memory errno_ x_launch_0 x_presk_alloc"
    assert re.findall(r"\*(\w+);", header) == [*fields.split(), "result_0", "result_1"]
    assert "void presk_load_2(" in header and "`n=3`" in (folder / "README.md").read_text("utf-8")
    build(folder, flags=["-O0"])
    assert output(folder) == native(folder)


def test_the_spelling_of_names():
    given = ["γ", "Δx", "x̂", "θ.blocks.up.w", "λ", "__a__b", "for", "for", "变", "9", "ŷ'"]
    expected = "gamma Deltax x_hat theta_blocks_up_w lambda a_b for_ for_2 x x_9 y_hat"
    assert list(map(Names().take, given)) == expected.split()
    assert list(map(Names().take, ["größe", "ά"])) == ["gr_e", "alpha"]


def test_gcc_fuses_nothing_in_its_default_mode(tmp_path):
    api.loads("fn twice(x : ℝ) -> ℝ = x + x").compile("twice").export(tmp_path)
    probe = "double probe(double a, double b, double c) { return a * b + c; }\n"
    for name in ("model.c", "presk_rt.c", "presk_libm.c"):
        # What precedes the first header decides for the whole file.
        head = re.split("#include|#define presk_", (tmp_path / name).read_text("utf-8"))[0]
        (tmp_path / "t.c").write_text(head + probe, "utf-8")
        code = run("gcc", "-O2", "-march=native", "-S", "-o-", "t.c", cwd=tmp_path).stdout
        assert "mul" in code and "fmadd" not in code


@pytest.mark.parametrize(
    "compiler",
    [
        "clang -ffast-math -fno-finite-math-only",
        "clang -freciprocal-math",
        "clang -fno-signed-zeros",
        "clang -fno-honor-nans",
        "clang -fno-honor-infinities",
        "clang -ffp-contract=fast",
        "gcc -ffast-math -fno-finite-math-only",
        "gcc -fassociative-math",
        "gcc -std=c11 -ffp-contract=fast",
    ],
)
def test_flags_that_change_results_are_refused(tmp_path, compiler):
    need(compiler.split()[0])
    api.loads("fn twice(x : ℝ) -> ℝ = x + x").compile("twice").export(tmp_path)
    head = (tmp_path / "model.c").read_text("utf-8").partition('#include "model.h"')[0]
    (tmp_path / "t.c").write_text(head + "int main(void) { return 0; }\n", "utf-8")
    script = f"{compiler} -O2 -march=native t.c && ./a.out"
    assert "fast math" in run("sh", "-c", script, cwd=tmp_path, code=1).stderr


def test_text_stays_text_in_comments_and_strings(tmp_path):
    text = '*/ """ \\ /* </script> & % $ _ { # ??/\nθ\x001\u202e *\\'
    body = f"static const char s[] = {string(text)};\n"
    body += (
        'int main(void) { for (size_t i = 0; i < sizeof s - 1; i++) printf("%02x", s[i] & 255); }'
    )
    lines = ["#include <stdio.h>", comment(text * 9), comment(text + "\n/", wrap=False), body]
    (tmp_path / "t.c").write_text("\n".join(lines), "utf-8")
    run(*Setting(openmp=False).command, "t.c", "-o", "t", cwd=tmp_path)
    assert run(tmp_path / "t").stdout == text.encode().hex()


def test_a_program_embeds_an_export_from_python(tmp_path):
    fn = api.loads(PROGRAM).compile("score", realize="f32", dims={"B": 2, "T": 1})
    fn.export(tmp_path)
    assert (tmp_path / "conformance" / "exact.psk.d").exists()
    source = Path(__file__).with_name("embedding.c")
    program = build(tmp_path, sources=[source, "model.c"], flags=["-O0", "-I."])
    done = run(program, code=1, cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "6.25 -2.25",
        f"-2 {2**63 - 1} 0 3f80",
        "29 04 1 7001",
        keys.child(keys.split(keys.seed_key(7), 3), 300).hex(),
        "3 299 9005",
    ]
    assert "the arena is exhausted" in done.stderr
    samples = [np.array([[1, 1, 1], [0.5, 0, -1]]), np.array([299, 7])]
    write_dataset(tmp_path / "python.psk.d", "(ℝ[3], idx[300][])", 2, [samples])
    assert (tmp_path / "two.psk.d").read_bytes() == (tmp_path / "python.psk.d").read_bytes()


def test_python_exports_given_or_bound_parameters_to_either_target(tmp_path):
    fn = api.loads(PROGRAM).compile("score", realize="f32", dims={"B": 2, "T": 1})
    θ = {"w": np.array([1.0, 2.0, 4.0])}
    fn.export(tmp_path / "given", params=θ)
    fn.bind(θ).export(tmp_path / "bound")
    assert native(tmp_path / "given") == native(tmp_path / "bound")
    expected = fn(**(fn.inputs() | {"θ": θ}))
    assert native(tmp_path / "given")[-16:] == np.asarray(expected, np.float64).tobytes()

    api.loads(SERVED).compile("next", dims={"B": 1, "T": 2}).export(
        tmp_path / "torch", target="pytorch", params={"table": np.eye(5)}
    )
    assert (tmp_path / "torch" / "test_conformance.py").exists()
    assert (tmp_path / "torch" / "weights.psk.d").read_bytes().endswith(np.eye(5).tobytes())
    with pytest.raises(PreskError, match="E8003"):
        api.loads(PROGRAM).compile("score").export(tmp_path / "open")
    with pytest.raises(PreskError, match="the target"):
        fn.export(tmp_path / "open", target="rust")
    assert not (tmp_path / "open").exists()


def test_a_cut_foreign_or_oversized_file_is_refused_under_the_sanitizers(tmp_path):
    (tmp_path / "p.psk").write_text(PROGRAM, "utf-8")
    flags = ["--entry", "chosen", "--dim", "B=2", "--dim", "T=1", "--no-exact"]
    presk("export", tmp_path / "p.psk", "--target", "c", *flags, "-o", tmp_path)
    model = build(tmp_path, SANITIZED)
    paths = [tmp_path / "conformance" / f"{name}.psk.d" for name in ("weights", "inputs")]
    weights, inputs = (path.read_bytes() for path in paths)
    out, bad = tmp_path / "out.psk.d", tmp_path / "bad.psk.d"

    def refusal(data, position=0):
        bad.write_bytes(data)
        given = [bad if k == position else path for k, path in enumerate(paths)]
        said = run(model, *given, out, code=1).stderr
        assert not out.exists() and len(said.splitlines()) == 1 and bad.name in said, said
        return int(re.search(r"error\[E(\d+)\]", said)[1])

    head = b"PSKD\1\0" + weights[6 : 18 + weights[6]]
    narrow = b"PSKD\2\0" + head[6:] + struct.pack("<IB", 1, 1)
    singles = np.frombuffer(weights[-24:]).astype(np.float32)
    assert {refusal(weights[:n]) for n in range(len(weights))} == {9003}
    assert {
        refusal((narrow + singles.tobytes())[:n]) for n in range(len(head), len(narrow) + 12)
    } == {9003}
    assert refusal(b"<html>" + weights) == refusal(b"PSKD\4\0" + weights[6:]) == 9002
    assert refusal(narrow[:-1] + b"\7" + singles.tobytes()) == 9002
    assert refusal(weights + b"\0") == refusal(inputs) == refusal(weights, 1) == 9005
    assert refusal(head[:-8] + struct.pack("<Q", 2) + weights[-24:] * 2) == 9005
    assert refusal(head[:-8] + struct.pack("<Q", 2**61 + 1) + weights[-24:]) == 9003
    assert refusal(weights[:6] + b"\xff" * 4 + weights[10:]) == 9003
    assert refusal(inputs[:-1] + b"\3", 1) == 9004
    assert "cannot write" in run(model, *paths, tmp_path / "no" / "out", code=1).stderr
    for words in (
        [],
        paths,
        ["-r", 0, *paths, out],
        ["-s", -1, *paths, out],
        ["-x", 1, *paths, out],
    ):
        assert "usage" in run(model, *words, code=2).stderr

    bad.write_bytes(narrow + singles.tobytes())
    run(model, bad, paths[1], out)
    assert out.read_bytes()[-16:] == singles[list(inputs[-2:])].astype(np.float64).tobytes()


def test_a_position_that_is_compared_with_itself_draws_no_warning(tmp_path):
    source = "fn f(x : ℝ[t: 3]) = where(causal_mask(t: 3)[t: 1][t2: 1], x, 0)"
    api.loads(source).compile("f").export(tmp_path)
    build(tmp_path)
