"""A solved realization costs what it says when it is served, and knows where it was measured."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.api import precision
from presk.lowering.realize.file import as_json, read_realization
from presk.running.call.options import make_options
from presk.running.serve.loop import Request, Server
from presk.types import flatten
from presk.types.formats import Format

PROGRAM = """dim B
dim T <= 64
module Net {
  param tokens : ℝ[40, 64] init = normal(std = 0.5)
  param places : ℝ[seq: 64, 64] init = normal(std = 0.5)
  param mix    : ℝ[64, 64] init = normal(std = 0.1)
  param out    : ℝ[64, 40] init = normal(std = 0.1)
  fn apply(text : idx[40][batch: B, seq: T]) -> ℝ[batch: B, seq: T, 40] =
    tanh((embed(tokens, text) + places[seq: 0..T]) · mix) · out
}
fn next(θ : params Net, text : idx[40][batch: B, seq: T]) -> idx[40][batch: B] =
  argmax(Net.apply(θ, text)[seq: -1])
fn loss(θ : params Net, text : idx[40][batch: B, seq: T]) -> ℝ[] = mean(Net.apply(θ, text)^2)
inference serve {
  model    = Net
  generate = next
  weights  = "w"
}
"""
TIED = """dim B
dim T
module Net {
  param tokens : ℝ[word: 40, c: 64] init = normal(std = 0.5)
  param mix    : ℝ[64, c: 64]       init = normal(std = 0.1)
  fn apply(text : idx[40][batch: B, seq: T]) -> ℝ[batch: B, seq: T, word: 40] =
    ein[batch, seq, word](tanh(embed(tokens, text) · mix) * tokens)
}
"""


@pytest.fixture
def program(cli):
    Path("net.psk").write_text(PROGRAM, "utf-8")
    program = presk.load("net.psk")
    program.write_params("Net", program.init("Net"), "w.psk.d")
    return program


@pytest.fixture
def envelope(program):
    return precision.calibrate("net.psk", "Net.apply", dims={"B": 1, "T": 4}, reference="f64")


def served_bytes(program, realization):
    request, options = Request(weights="w.psk.d", prompt=[1]), make_options(realize=realization)
    held = Server(program.compiler, request, options, print).load()
    return sum(leaf.nbytes for leaf in flatten(program.checked.tree("Net"), held))


@pytest.mark.parametrize(
    "flags",
    [
        {"quant": True},
        {"quant": True, "min_gain": 0.05},
        {"menu": "f64,f32,bf16,int8,int4", "estimate": "adjoint", "narrow": "measured"},
        {"menu": "f64,int8", "narrow": "measured"},
    ],
    ids=str,
)
def test_integer_weights_cost_what_serving_holds(program, envelope, flags):
    solution = precision.solve("net.psk", envelope, budget=0.2, **flags)
    realization = solution.realization
    assert solution.inside and realization.default is Format.F32
    assert realization.quant and set(realization.quant) <= {"mix", "out"}
    cost = sum(choice.bytes for choice in solution.choices if choice.is_parameter)
    assert cost == served_bytes(program, realization)


@pytest.mark.parametrize("flags", [{"quant": True}, {"menu": "f32,int8,int4"}], ids=str)
def test_a_table_that_a_product_reads_too_keeps_eight_bits(cli, flags):
    Path("tied.psk").write_text(TIED, "utf-8")
    envelope = precision.calibrate("tied.psk", "Net.apply", dims={"B": 1, "T": 4}, reference="f64")
    quant = precision.solve("tied.psk", envelope, budget=1e3, **flags).realization.quant
    assert {path: how.bits for path, how in quant.items()} == {"tokens": 8, "mix": 4}


def test_no_integers_are_offered_where_f32_is_too_coarse(envelope):
    solution = precision.solve("net.psk", envelope, budget=1e-9, quant=True)
    assert solution.inside and not solution.realization.quant
    assert "plain f32 is outside" in solution.without_integers


@pytest.mark.parametrize(
    ("realize", "expanded"),
    [
        ("int8", {"tokens", "places"}),
        ({"default": "f64", "quant": {"mix": {"bits": 8, "over": -2}}}, {"mix"}),
    ],
)
def test_quantize_says_what_serving_holds(program, realize, expanded):
    report = precision.quantize(
        "net.psk", "Net.apply", realize, dims={"B": 1, "T": 2}, reference="f64"
    )
    assert set(report.expanded) == expanded
    assert report.served_bytes == served_bytes(program, realize) > report.bytes


@pytest.fixture
def solved(cli, envelope):
    precision.write_envelope(envelope, "env.json")
    assert cli("solve", "net.psk", "--precision", "env.json", "--out", "r.json").exit_code == 0
    return json.loads(Path("r.json").read_text())


def test_a_solved_file_has_its_dimensions_and_an_earlier_one_still_opens(solved):
    assert (solved["version"], solved["dims"]) == (2, {"B": 1, "T": 4})
    assert as_json(read_realization("@r.json")) == solved
    earlier = {name: value for name, value in solved.items() if name not in ("version", "dims")}
    assert as_json(read_realization(earlier)) == earlier


@pytest.mark.parametrize(
    "words",
    [
        "run net.psk --entry Net.apply --dim B=1 --dim T={} --backend kernel",
        "run net.psk --entry Net.apply --dim B=1 --dim T={}",
        "serve net.psk --prompt 1 --tokens {} --backend kernel",
        "quantize net.psk --entry Net.apply --dim B=1 --dim T={} --reference f64",
        "export net.psk --target c --entry Net.apply --dim B=1 --dim T={0} --out c{0}",
        "export net.psk --target c --serve --dim T={0} --out c{0}",
    ],
)
def test_a_command_warns_once_beyond_the_solved_dimensions(cli, solved, words):
    within, beyond = (cli(*words.format(n).split(), "--realize", "@r.json") for n in (4, 9))
    assert within.exit_code == beyond.exit_code == 0, within.stderr
    assert "W0006" not in within.stderr
    assert beyond.stderr.count("[W0006]") == 1 and "solved at T=4" in beyond.stderr


def test_python_warns_beyond_the_solved_dimensions(program):
    theta, text = program.init("Net"), np.ones((1, 9), int)
    exact = program.compile("Net.apply", backend="kernel")
    realization = precision.solve_call(exact, theta, text[:, :4]).realization
    options = {"realize": realization, "backend": "kernel"}
    fn = program.compile("Net.apply", **options)
    with warnings.catch_warnings(action="error"):
        fn(theta, text[:, :4])
        program.generate(theta, [1], tokens=4, **options)
    for run in (
        lambda: fn(theta, text),
        lambda: program.compile("loss", **options).value_and_grad(theta, text),
        lambda: program.generate(theta, [1], tokens=8, **options),
    ):
        with pytest.warns(UserWarning, match="solved at T=4") as heard:
            run()
        assert [warning.filename for warning in heard] == [__file__]
