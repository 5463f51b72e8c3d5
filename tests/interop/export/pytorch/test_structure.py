"""Names, dimensions, defaults and modules keep their meaning, and users' text stays text."""

import ast
import subprocess
import sys

import numpy as np
import pytest
import torch

from presk.diag import PreskError
from presk.interop.export.directory import write_directory
from presk.interop.export.pytorch.names import Namespace
from presk.interop.export.pytorch.project import TorchExportOptions, export_pytorch
from presk.language.front import load, loads
from tests.support.programs import EXAMPLES
from tests.support.torch_export import assert_lints, inside, run_tests

NASTY = '*/ """ \\ </script> & % $ _ { # θ'
LIBRARY = """
const K = 3
const WIDE = K * 4 / 6
const ODD = K / 2 * 2
dim T <= 8
static assert WIDE % 2 == 0
static assert T <= 8

module Scale{N : dim} {
  param gain : ℝ[N]  init = constant(2)
  fn apply(x : ℝ[..., N], by : ℝ = K, shift : f64 = 0.5) -> ℝ[..., N] = x * gain * by / 6 + shift
  fn ramp() -> ℝ[c: N] = real(positions(c: N)) + gain
}

module Placed {
  param table : ℝ[seq: T, K]  init = uniform(-1, 1)
  param cube : ℝ[half: 2, K, 4]  init = xavier_uniform
  param one : ℝ  init = xavier_uniform
  fn apply(x : ℝ[seq: T, K]) = (x + table) · cube[-1] * one
  fn mask() = causal_mask(seq: T)
}
"""
MAIN = """
import "lib.psk" as torch
dim T

module Deep {
  use rows : stack{2}(stack{3}(torch.Scale{torch.K}))
  use none : stack{0}(torch.Scale{torch.K})
  use pair : torch.Scale{2} ∘ torch.Placed
  use placed : torch.Placed
  use one : torch.Scale{torch.K}
  fn apply(x : ℝ[seq: T, torch.K]) =
    (placed.apply(none.apply(rows.apply(x, shift = 0.25))), placed.mask(), one.ramp())
  fn other(θ : params torch.Placed, x : ℝ[seq: T, torch.K]) = torch.Placed.apply(θ, x)
  fn lent(m : torch.Scale{torch.K}, w : params m) = rampOf(one, w) + m.ramp(w)
}

fn rampOf{N : dim}(m : torch.Scale{N}, w : params m) -> ℝ[N] = m.ramp(w)

fn total(θ : params Deep, x : ℝ[seq: T, torch.K]) -> ℝ =
  let (y, _, z) = Deep.apply(θ, x)
  sum(sin(y)) + sum(z)

fn slopes(θ : params Deep, x : ℝ[seq: T, torch.K]) = grad(λ p. total(p, x))(θ)
fn frozen(θ : params Deep, x : ℝ[seq: T, torch.K]) = grad(λ p. total(stop_grad(p), x))(θ)
fn masks(θ : params torch.Placed) = torch.Placed.mask(θ)

fn hot{V : dim}(t : idx[V][seq: T]) -> ℝ[seq: T, V] = one_hot(t)
fn ramp{N : dim}() -> ℝ[n: N] = real(positions(n: N))
fn ends{N M : dim}(x : ℝ[a: 2*N + M + 1], y : ℝ[a: M], t : idx[5][seq: T]) =
  (x[a: 1..N + 1] + rename(ramp()), x[a: N..N + M] * y, hot(t))
fn rename{N : dim}(x : ℝ[n: N]) -> ℝ[N] = x

fn defaults(x : ℝ[a: 2], early : f64 = 2.0, y : ℝ[a: 2], m : bool[a: 2, a2: 2] = causal_mask(a: 2),
            r : rat = 0.25, n : nat = torch.K + 1, s : ℝ = sqrt(real(2))) =
  (softmax(axis a2, ein[a, a2](x * y), where = m) * early * real(r) * real(n) * s, r * r, n)
fn defaulted(x : ℝ[a: 2]) = (defaults(x, y = x), defaults(x, 3.0, x, s = 4))

fn shadows(x : ℝ[a: 2]) =
  let k = real(2)
  let f = λ v. shadowed(v, x)
  let x = x * k
  let unused = x
  let ((x,), (_, _)) = ((f(x) + x,), (1, 2))
  ((λ (a, b). pair(a, b))(x, k), real(1), ())
fn shadowed(a : ℝ[a: 2], b : ℝ[a: 2]) -> ℝ[a: 2] = a * b
fn pair(a : ℝ[a: 2], b : ℝ) -> ℝ[a: 2] = a - b
"""
NAMES = f"""-- coding: latin-1 {NASTY}\x0c\x1b\u2028"

const nn = 2  -- {NASTY}
const None = 3

-- {NASTY}\\
module Tensor{{F : dim}} {{
  param train, train_, __x, forward_, _parameters, lambda, θ, theta, ϵ, ε : ℝ[F]  init = ones
  param axes, data, γ : ℝ[F]
  -- {NASTY}"
  fn forward(self : ℝ[F], l : ℝ[F]) =
    -- {NASTY}
    let torch = self * train + train_ * __x  -- {NASTY}
    let math = forward_ / _parameters - lambda * θ + theta * ϵ - l * ε
    let ops = max(torch, math) + axes * data * γ
    ops * real(None) / sqrt(real(nn))
  fn to(ϵ : ℝ[F], ε : ℝ[F], _ : ℝ, _ : ℝ) = ϵ - 2 * ε
}}

fn def(int : Tensor{{nn}}, cdef : params int, θ : ℝ[nn], theta : ℝ[nn], range : ℝ) =
  int.forward(cdef, θ, int.to(cdef, θ, theta, range, 2))
"""


def exported(checked, folder, **request):
    write_directory(folder, export_pytorch(checked, TorchExportOptions(**request)).files)
    return folder


@pytest.mark.parametrize(
    ("entry", "dims"),
    [
        ("Deep.apply", {"T": 3}),
        ("Deep.other", {"T": 3}),
        ("Deep.lent", {"T": 3}),
        ("Scale{4}.ramp", {}),
        ("slopes", {"T": 3}),
        ("frozen", {"T": 3}),
        ("masks", {"T": 2}),
        ("hot", {"T": 3, "V": 4}),
        ("ends", {"N": 2, "M": 3, "T": 2}),
        ("defaults", {}),
        ("defaulted", {}),
        ("shadows", {}),
    ],
)
def test_modules_dimensions_and_defaults(entry, dims, tmp_path):
    checked = loads(MAIN, virtual={"lib.psk": LIBRARY})
    assert run_tests(exported(checked, tmp_path, entry=entry, dims=dims, shapes=True))
    assert_lints(tmp_path)


@pytest.mark.parametrize(
    "stem", ["01 model", "torch", "train", "model", NASTY.replace("/", "") + "\n"]
)
def test_names_and_text_stay_apart_from_the_code(stem, tmp_path):
    path = tmp_path / f"{stem}.psk"
    path.write_text(NAMES, encoding="utf-8")
    assert run_tests(exported(load(path), tmp_path / "out", entry="def"))
    assert_lints(tmp_path / "out")
    texts = [each.read_text(encoding="utf-8") for each in (tmp_path / "out").glob("*.py")]
    assert any(NASTY in (ast.get_docstring(ast.parse(text)) or "") for text in texts)


def test_an_inner_function_hides_no_name_that_it_needs(tmp_path):
    text = """
    fn f{N : dim}(x : ℝ[a: N]) =
      let first = iterate(2, λ (N, step). (N + step, step * sum(real(positions(b: N)))), (x, x))
      let (function, _) = jvp(λ x. (λ function. sin(function) * x)(x), x, x)
      (first, function, scan(axis a, λ (N, x). (N + x, N * real(positions(b: N))), 0, x))
    """
    assert run_tests(exported(loads(text), tmp_path, entry="f", dims={"N": 3}))
    assert_lints(tmp_path)


def test_a_parameter_cannot_hide_a_part_of_a_module(monkeypatch):
    # As transformers leaves the class, once it has built a model.
    monkeypatch.setattr(torch.nn.Module, "smart_apply", torch.nn.Module.apply, raising=False)
    names = [x for x in dir(torch.nn.Module()) if x != "type"]
    members = "\n".join(f"param {name} : ℝ" for name in names if name != "training")
    files = export_pytorch(loads(f"module M {{\n{members}\n}}"), TorchExportOptions()).files
    scope = {}
    exec(files["text.py"], scope)
    assert len(scope["M"]().state_dict()) == len(names) - 1


def test_many_names_of_one_spelling_are_distinct():
    space = Namespace()
    assert len({space.fresh(x) for x in ["x", "x_2", "x", "x_", "ｘ", "x_3", "x"] * 3}) == 21


def test_initialisers_and_keys(tmp_path):
    exported(loads(MAIN, {"K": 300}, virtual={"lib.psk": LIBRARY}), tmp_path)
    with inside(tmp_path) as load_file:
        state = load_file("text").Deep(5).state_dict()
        assert (load_file("lib").WIDE, load_file("lib").ODD) == (200, 300)
    assert state["rows.1.2.gain"].tolist() == [2] * 300
    assert state["pair._1.table"].shape == (5, 300)
    assert 0.99 < state["placed.table"].abs().max() <= 1
    assert 0.99 < state["placed.cube"].abs().max() / np.sqrt(6 / (2 + 4)) <= 1


def test_dropout_and_sampling_draw(tmp_path):
    text = """
    fn inner(k : key, x : ℝ[...], rate : ℝ) uses Rand = dropout(rate, k, x)
    fn f(k : key, x : ℝ[n: 4000]) uses Rand =
      let (a, b) = split_key(k)
      inner(b, dropout(0.5, a, x), 0.5)
    fn pick(k : key, z : ℝ[n: 4000, 2]) uses Rand = sample(k, z)
    """
    torch.manual_seed(0)
    with inside(exported(loads(text), tmp_path)) as load_file:
        program, ones = load_file("text"), torch.ones(4000)
        assert torch.equal(program.f(None, ones), ones)
        dropped = program.f(None, ones, training=True)
        picked = program.pick(None, torch.tensor([1.0, 3.0]).log().expand(4000, 2))
    assert set(dropped.tolist()) == {0, 4}
    # Both are within five standard deviations.
    assert abs(dropped.mean() - 1) < 0.14
    assert abs(picked.float().mean() - 0.75) < 0.035


def test_tensors_keep_their_type_and_shapes_are_checked(tmp_path):
    consts = {"V": 7, "D": 8, "H": 4, "KV": 2, "L": 1, "FFN": 6}
    exported(load(EXAMPLES / "llama.psk", consts), tmp_path, shapes=True)
    with inside(tmp_path) as load_file:
        model, text = load_file("llama").Llama(), torch.zeros(2, 3, dtype=torch.int64)
        for dtype in (torch.float64, torch.bfloat16):
            assert model.to(dtype)(text).dtype == dtype
        with pytest.raises(AssertionError):
            model.last(torch.zeros(2, 3, 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_late_positions_stay_apart_in_a_narrow_type(tmp_path, dtype):
    text = """
    fn turned{T : dim}(x : ℝ[seq: T], wave : ℝ[seq: T]) -> ℝ[seq: T] = x * wave
    fn f{T : dim}(x : ℝ[seq: T], t : idx[60000][seq: T]) =
      let angle = ein[seq, hd](real(t) * (real(positions(hd: 2)) + 0.3))[hd: 0]
      (turned(x, cos(angle)), sin(angle) · x, real(t) - 50000 + x, sin(offsets(seq: T)) · x)
    """
    t = np.arange(49900, 50200)
    x, distance = np.eye(300)[1], np.subtract.outer(t, t)
    expected = x * np.cos(0.3 * t), np.sin(0.3 * t) @ x, t - 50000 + x, np.sin(distance) @ x
    with inside(exported(loads(text), tmp_path)) as load_file:
        results = load_file("text").f(torch.tensor(x, dtype=dtype), torch.tensor(t))
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert np.allclose(result.double(), exact, atol=0.01, rtol=0)


def test_long_chains_and_deep_brackets(tmp_path):
    deep = "sin(" * 250 + "x" + ")" * 250
    checked = loads(f"fn f(x : ℝ[2]) = {deep}{' + x' * 3100}")
    assert run_tests(exported(checked, tmp_path, entry="f"))


def test_nesting_that_python_cannot_parse_is_refused():
    checked = loads(f"fn f(x : {'(' * 220}ℝ{')' * 220}) = x")
    with pytest.raises(PreskError, match="E8001"):
        export_pytorch(checked, TorchExportOptions())


def test_writing_needs_no_pytorch(tmp_path):
    words = [str(EXAMPLES / "mlp.psk"), "--target=pytorch", "-o", str(tmp_path / "out")]
    words += ["--conformance-entry=mse", "--dim=B=1", "--dim=D=2"]
    code = "import sys; sys.modules['torch'] = None; from presk.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", code, "export", *words], check=True)
    assert (tmp_path / "out" / "mlp.py").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--mode=graph", 2, "apply"),
        ("--mode=graph --conformance-entry=mse", 2, "apply"),
        ("--conformance-entry=train:0", 2, "train:K"),
        ("--conformance-entry=train:x", 2, "number of steps"),
        ("--dim=B=2", 2, "--conformance-entry"),
        ("--seed=3", 2, "--conformance-entry"),
        ("--opt", 2, "--conformance-entry"),
        ("--train", 1, "no `training run`"),
        ("--serve", 1, "no generation function"),
        ("--conformance-entry=Dense.init", 1, "E8001"),
        ("--conformance-entry=mse", 1, "--dim B=N"),
        ("--conformance-entry=Dense{2,2}.apply", 1, "leading axes"),
        ("--conformance-entry=mes", 1, "`mse`"),
    ],
)
def test_a_refusal_writes_nothing(flags, status, message, cli, tmp_path):
    done = cli("export", EXAMPLES / "mlp.psk", "--target=pytorch", *flags.split(), "-o", "out")
    assert (done.exit_code, message in done.stderr) == (status, True), done.stderr
    assert list(tmp_path.iterdir()) == []
