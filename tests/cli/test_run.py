"""`presk run`: its known answers, its output and its refusals."""

import json
from decimal import Decimal

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import presk
from presk.backends.exact import Reference
from presk.running.printing import decimal
from tests.support.models import EXAMPLES, LINE_RUN, line_samples, write_program

MSE = (EXAMPLES / "mlp.psk", "--entry", "mse", "--dim", "D=4", "--dim", "B=2")
ATTEND = (EXAMPLES / "attention.psk", "--entry", "attend")
KINDS = """
module Gain { param g : ℝ[2]  init = ones }
module Gains { use layers : stack{2}(Gain) }
fn two(flat : bool[2], k : key) -> idx[64][row: 2] uses Rand =
  sample(k, ein[row, class](real(positions(row: 2)) * real(positions(class: 64))) * 0)
fn kinds(k : key, m : bool[at: 2], θ : params Gains, n : nat = 3)
    -> (key, bool[at: 2], params Gains, nat) = (k, m, θ, n)
fn root(n : nat = 2) -> ℝ[] = sqrt(real(n))
"""


@pytest.fixture
def kinds(cli, tmp_path):
    (tmp_path / "kinds.psk").write_text(KINDS, encoding="utf-8")
    return lambda *flags: cli("run", "kinds.psk", "--entry", *flags).stdout


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_the_known_runs(cli, kinds, backend):
    result = cli("run", *MSE, "--backend", backend)
    assert (result.stdout, result.stderr) == ("ℝ[] = 0.935893833554\n", "")
    assert kinds("two", "--backend", backend) == "idx[64][row: 2] = [row: 2] [14, 24]\n"


def test_each_kind_of_value_has_a_text_and_a_json_form(kinds):
    assert kinds("kinds") == (
        "(key, bool[at: 2], params Gains, nat) = "
        "(key d9821472…, [at: 2] [true, true], { layers = { g = [2, 2] [[1, 1], [1, 1]] } }, 3)\n"
    )
    record = json.loads(kinds("kinds", "--json"))
    assert list(record) == ["entry", "seed", "bits", "dims", "inputs", "result"]
    assert record["result"] == list(record["inputs"].values())
    key, mask, tree, n = record["result"]
    assert (key, n, tree["layers"]["g"]["data"]) == ("key d9821472", 3, [["1", "1"], ["1", "1"]])
    assert mask == {"axes": [{"name": "at", "length": 2}], "data": [True, True]}


def test_inputs_are_printed_only_when_asked_for(kinds):
    assert kinds("root", "--verbose") == "n : nat = 2\nℝ[] = 1.41421356237\n"
    assert kinds("root", "--verbose", "--result-only") == kinds("root")
    assert "inputs" not in json.loads(kinds("root", "--json", "--result-only"))


def test_bits_and_digits_set_the_precision(kinds):
    assert kinds("root", "--digits", 40) == "ℝ[] = 1.41421356237309504880168872420969807857\n"
    assert kinds("root", "--bits", 4) == "ℝ[] = 1.375\n"


@given(st.floats(allow_nan=False), st.integers(1, 30))
def test_a_real_prints_as_its_rounded_decimal(x, digits):
    text = decimal(x, digits)
    assert Decimal(text) == Decimal(f"{x:.{digits}g}")
    assert decimal(gmpy2.mpfr(x), digits) == text


@pytest.mark.parametrize(
    ("x", "text"), [(1e-7, "1e-7"), (1.5e20, "1.5e20"), (100.0, "100"), (-0.00125, "-0.00125")]
)
def test_an_exponent_has_no_plus_and_no_leading_zero(x, text):
    assert decimal(x, 12) == text


def test_other_dims_name_the_prefix_in_order(cli):
    entry = ("--entry", "LayerNorm{2}.apply")
    result = cli("run", EXAMPLES / "layernorm.psk", *entry, "--dim", "b=3", "--dim", "a=1")
    assert result.stdout.startswith("ℝ[b: 3, a: 1, model: 2] = [b: 3, a: 1, model: 2] [[[")


def test_weights_and_data_give_a_held_out_loss(cli, tmp_path):
    prog = presk.load(write_program(tmp_path, LINE_RUN))
    prog.write_params("Line", {"w": [[1], [2]], "b": [3]}, tmp_path / "w.psk.d")
    x, y = line_samples()
    squares = (x @ [[1], [2]] + 3 - y) ** 2
    run = ("run", "model.psk", "--entry", "loss", "--weights", "w.psk.d", "--data", "line.psk.d")
    for flags, rows in [
        ((), squares),
        (("--from", 7), squares[7:]),
        (("--samples", 2), squares[:2]),
    ]:
        record = json.loads(cli(*run, *flags, "--json").stdout)
        assert record["dims"] == {"B": len(rows)}
        assert float(record["result"]["data"]) == pytest.approx(rows.mean(), rel=1e-11)
    assert "no sample 10" in cli(*run, "--from", 9, "--samples", 2).stderr


def test_the_optimizers_inputs_are_a_valid_state(cli, tmp_path):
    write_program(tmp_path, LINE_RUN)
    record = json.loads(cli("run", "model.psk", "--entry", "adamw.step", "--json").stdout)
    assert (record["inputs"]["t"], record["inputs"]["total"]) == (3, 10)
    assert (np.array(record["inputs"]["s"][1]["w"]["data"], float) > 0).all()
    rate = cli("run", "model.psk", "--entry", "adamw.lr").stdout
    assert rate == f"ℝ[] = {0.25 * (1 + np.cos(np.pi / 8)) / 2:.12g}\n"


@pytest.mark.parametrize(
    "flags",
    [
        ["--opt"],
        ["--unroll-stack"],
        ["--remat", "recompute"],
        ["--backend", "kernel", "--no-merge"],
    ],
)
def test_flags_of_the_compiler_keep_the_meaning(cli, flags):
    sizes = [word for pair in ("V=5", "D=4", "H=2", "L=2", "CTX=4") for word in ("--const", pair)]
    run = ("run", EXAMPLES / "gpt.psk", "--entry", "loss", *sizes, "--dim", "B=1", "--dim", "T=3")
    result = cli(*run, *flags)
    assert (result.exit_code, result.stdout) == (0, cli(*run).stdout)
    assert result.stderr.startswith("opt: ") == ("--opt" in flags)


def test_a_flag_without_effect_is_pointed_out(cli):
    assert "--realize has no effect" in cli("run", *MSE, "--realize", "f32").stderr
    assert "--bits has no effect" in cli("run", *MSE, "--backend", "kernel", "--bits", 64).stderr


def test_a_slow_reference_is_announced_before_it_starts(cli, monkeypatch, tmp_path):
    def interrupted(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Reference, "__call__", interrupted)
    (tmp_path / "a.psk").write_text("fn f(x : ℝ[4]) = iterate(100000000, λ y. sin(y), x)", "utf-8")
    result = cli("run", "a.psk", "--entry", "f")
    assert result.exit_code == 130
    assert "--backend native" in result.stderr


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (MSE[:1], 2, "the entries are predict, mse"),
        ((EXAMPLES / "train_gpt.psk",), 2, "presk train"),
        (("absent.psk", "--entry", "f"), 2, "absent.psk"),
        ((*MSE, "--entry", "msee"), 1, "did you mean `mse`"),
        (MSE[:5], 1, "--dim B=N"),
        ((*MSE, "--dim", "Q=1"), 1, "no dimension named `Q`"),
        ((*MSE, "--dim", "B=3"), 2, "two values"),
        ((*MSE[:5], "--dim", "B=0"), 1, "E7003"),
        ((*MSE[:5], "--dim", "B=-1"), 2, "natural number"),
        ((*MSE[:5], "--dim", f"B={2**48 + 1}"), 2, "limit"),
        ((*MSE[:5], "--dim", f"B={2**40}"), 1, "bytes"),
        ((*MSE, "--const", "Q=1"), 1, "E1011"),
        ((*MSE, "--bits", 65_537), 2, "65536"),
        ((*MSE, "--digits", 20_001), 2, "20000"),
        ((*MSE, "--threads", 1025), 2, "1024"),
        ((*MSE, "--seed", 2**64), 2, "--seed"),
        ((*MSE, "--realize", "f15"), 2, "f15"),
        ((*MSE, "--device", "cuda", "--backend", "interp"), 2, "how the CPU computes"),
        ((*MSE, "--samples", 2), 2, "--data"),
        ((*MSE, "--weights", EXAMPLES / "mlp.psk"), 1, "E9002"),
        ((EXAMPLES / "layernorm.psk", "--entry", "LayerNorm{2}.apply"), 1, "--dim batch=3"),
        ((*ATTEND, "--dim", "B=1", "--dim", "T=4097"), 1, "4096"),
    ],
)
def test_a_bad_command_is_refused(cli, args, status, words):
    result = cli("run", *args)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_a_function_is_no_result(cli, tmp_path, backend):
    (tmp_path / "a.psk").write_text("fn f(x : ℝ) = (x, λ y. x)", "utf-8")
    result = cli("run", "a.psk", "--entry", "f", "--backend", backend, "--json")
    assert result.exit_code == 1 and "[E7001]" in result.stderr and "function" in result.stderr


def test_a_whole_number_of_any_length_is_printed(cli, tmp_path):
    (tmp_path / "a.psk").write_text("fn f(r : rat = 0.1) = (10^5000, r^400)")
    shown = cli("run", "a.psk", "--entry", "f").stdout
    assert shown.startswith(f"(nat, rat) = (1{'0' * 5000}, {gmpy2.mpq(0.1) ** 400})")
    record = json.loads(cli("run", "a.psk", "--entry", "f", "--json").stdout)
    assert record["result"][0] == "1" + "0" * 5000
