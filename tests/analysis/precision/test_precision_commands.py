"""`calibrate`, `check --precision`, `solve` and `quantize` from the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.api import precision

PROGRAM = """dim B
module Net {
  param w : ℝ[8, 8] init = normal(std = 0.5)
  fn apply(x : ℝ[batch: B, 8]) -> ℝ[batch: B, 8] = tanh(x · w) * 0.5
}
fn pair(θ : params Net, x : ℝ[batch: B, 8]) -> (ℝ[], ℝ[]) = (sum(x), sum(Net.apply(θ, x)))
fn zero(x : ℝ[4]) -> ℝ[4] = x - x
"""
CALIBRATE = ["calibrate", "--precision", "net.psk", "--entry", "Net.apply"]
FILES = ["--weights", "w.psk.d", "--data", "x.psk.d", "--samples", 4]
CHECK = ["check", "net.psk", "--precision", "env.json"]
SOLVE = ["solve", "net.psk", "--precision", "env.json"]
ROWS = np.random.default_rng(0).standard_normal((30, 8))


def write_weights(path="w.psk.d", seed=0):
    program = presk.load("net.psk")
    program.write_params("Net", theta := program.init("Net", seed=seed), path)
    return theta["w"]


@pytest.fixture
def weights(cli):
    Path("net.psk").write_text(PROGRAM, "utf-8")
    np.savetxt("x.txt", ROWS)
    assert cli("data", "pack", "--type", "ℝ[8]", "x.txt", "-o", "x.psk.d").exit_code == 0
    found = write_weights()
    assert cli(*CALIBRATE, *FILES, "--from", 2, "--out", "env.json").exit_code == 0
    return found


def figure(result, label):
    assert result.exit_code == 0, result.stderr
    return float(re.search(rf"^  {label} +(\S+)", result.stdout, re.MULTILINE)[1])


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), "utf-8")


def test_a_list_of_parameters_names_the_flags_that_it_does_not_read(cli, weights):
    words = ["quantize", "net.psk", "--entry", "Net.apply", "--list"]
    plain, more = cli(*words, "--dim", "B=2"), cli(*words, "--weights", "w.psk.d")
    assert (plain.stdout, plain.stderr) == (more.stdout, "") and "--weights" in more.stderr


def test_the_envelope_has_the_figures_of_its_samples(cli, weights):
    found, x = json.loads(Path("env.json").read_text()), ROWS[2:6]
    (site,) = found["terms"]
    assert found["data"] == {"path": "x.psk.d", "from": 2, "samples": 4}
    assert (found["dims"], found["ops"][site]) == ([["B", 4]], "dot")
    assert (found["elems"][site], found["per_sample"][site]) == (32, 8)
    product = x @ weights
    assert found["sites"][site] == pytest.approx(np.abs(product).max())
    assert found["minima"][site] == pytest.approx(np.abs(product).min())
    assert found["rounding"][site]["f32"] == pytest.approx(
        np.abs(np.float32(product) - product).max()
    )
    assert 0 < found["rounding"][site]["f64"] <= 2**-53 * found["sites"][site]
    assert found["terms"][site] == {
        "abs": pytest.approx((np.abs(x) @ np.abs(weights)).max()),
        "rss": pytest.approx(np.sqrt(x**2 @ weights**2).max()),
        "norms": pytest.approx([np.abs(weights).sum(0).max(), np.abs(x).sum(1).max()]),
    }
    same = cli(*CALIBRATE, *FILES, "--from", 2, "--reference", "f64", "--compare", "env.json")
    assert re.search(r"worst ratio 1 at .* 0 zero in both, 0 in only one", same.stdout)


def test_a_solve_can_be_repeated_by_measuring(cli, weights):
    solved = cli(*SOLVE, "--budget", 1e-2, "--estimate", "adjoint", "--out", "r.json", "--sites", 3)
    again = cli(*CHECK, "--realize", "@r.json", "--measure", "--model", "all", "--sites", 2)
    assert "inside the budget" in solved.stdout
    assert 0 < figure(solved, "measured") == pytest.approx(figure(again, "measured"), rel=1e-3)
    assert figure(again, "bound +normwise") > figure(again, "measured")
    assert json.loads(Path("r.json").read_text())["envelope"] == "env.json"
    as_json = json.loads(cli(*CHECK, "--realize", "@r.json", "--measure", "--json").stdout)
    assert as_json["measured"]["gap"] == pytest.approx(figure(again, "measured"), rel=1e-4)


def test_a_refuted_bound_and_a_missed_budget_exit_with_1(cli, weights):
    missed = cli(*SOLVE, "--budget", 1e-9, "--menu", "f32", "--out", "r.json")
    assert missed.exit_code == 1 and "OUTSIDE the budget" in missed.stdout
    explain = ["explain", "net.psk", "--entry", "Net.apply", "--dim", "B=4", "--out", "out"]
    assert cli(*explain, "--budget", 1e-9, "--menu", "f32").exit_code == 1

    envelope = json.loads(Path("env.json").read_text())
    envelope["sites"] = {site: size / 1e6 for site, size in envelope["sites"].items()}
    for terms in envelope["terms"].values():
        terms["abs"] /= 1e6
    Path("env.json").write_text(json.dumps(envelope))
    words = [*CHECK, "--realize", "f32", "--measure"]
    refuted, as_json = cli(*words), cli(*words, "--json")
    assert refuted.exit_code == as_json.exit_code == 1 and "REFUTED  normwise" in refuted.stdout
    assert json.loads(as_json.stdout)["models"]["normwise"]["refuted"]
    assert cli(*words, "--model", "cond").exit_code == 0  # An estimate promises nothing.


@pytest.mark.parametrize("bits", [8, 4])
def test_the_short_names_of_integers_stand_for_every_matrix(cli, weights, bits):
    spelled = {"default": "f32", "quant": {"w": {"bits": bits, "over": -2, "group": 32}}}
    Path("q.json").write_text(json.dumps(spelled))
    for words, label in [
        (["quantize", "net.psk", "--entry", "Net.apply", *FILES], "representation"),
        ([*CHECK, "--measure"], "bound +normwise"),
        ([*CHECK, "--model", "adjoint-rss"], "estimate +adjoint-rss"),
    ]:
        short, long = (cli(*words, "--realize", name) for name in (f"int{bits}", "@q.json"))
        assert figure(short, label) == figure(long, label) > 1e-4


def test_a_certificate_is_on_samples_that_took_no_part(weights):
    found = precision.solve("net.psk", "env.json", budget=2e-2, narrow="heldout", certify=20)
    program = presk.load("net.psk")
    fn = program.compile("Net.apply", realize=found.realization, backend="kernel")
    gaps = np.abs(fn({"w": weights}, ROWS) - program.exact("Net.apply")({"w": weights}, ROWS)).max(
        1
    )
    assert found.held_out.gap == gaps[6:10].max() <= found.budget / 2.5
    assert found.certificate.worst == gaps[10:].max()
    assert found.certificate.violations == (gaps[10:] > found.budget).sum()


def test_the_serve_block_gives_the_budget(cli, weights):
    block = "inference serve { model = Net\n precision = budget(abs_error = 2e-3) }\n"
    Path("net.psk").write_text(PROGRAM + block, "utf-8")
    assert "(2.000e-3 absolute" in cli(*SOLVE).stdout
    assert "budget 1.00e-5 relative" in cli(*SOLVE, "--budget", 1e-5).stdout


@pytest.mark.parametrize("reference", ["exact", "f64"])
def test_quantize_splits_the_error_in_two(cli, weights, reference):
    Path("q.json").write_text('{"default": "f32", "quant": {"w": {"bits": 8, "over": -2}}}')
    flags = ["net.psk", "--entry", "Net.apply", "--realize", "@q.json", "--reference", reference]
    result = cli("quantize", *flags, *FILES)
    scales = np.abs(weights).max(0) / 127
    exact, rounded = (
        np.tanh(ROWS[:4] @ w) / 2 for w in (weights, np.rint(weights / scales) * scales)
    )
    assert figure(result, "representation") == pytest.approx(
        np.abs(rounded - exact).max(), rel=1e-3
    )
    assert 0 < figure(result, "arithmetic") < 1e-6
    assert figure(result, "at rest") == 64 + 4 * 8
    assert re.search(r"w +ℝ\[8, 8\]", cli("quantize", *flags, "--list").stdout)


def make_step(path):
    record = {"warmup": 1, "total": 2, "seed": 0, "remat": "store"}
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | {"step": record}))


@pytest.mark.parametrize("command", [CHECK, SOLVE])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("env.json").unlink(), "env.json"),
        (
            lambda: Path("env.json").write_text('{"default": "f32"}'),
            "is a realization, not an envelope",
        ),
        (lambda: Path("w.psk.d").unlink(), "w.psk.d no longer exists"),
        (lambda: Path("x.psk.d").unlink(), "x.psk.d no longer exists"),
        (lambda: write_weights(seed=1), "checkpoint or the data has changed"),
        (lambda: edit("net.psk", "Net", "Other"), "does not fit this program"),
        (lambda: edit("net.psk", "tanh", "sin"), "has `tanh` at"),
        (lambda: edit("net.psk", "* 0.5\n", "* 0.5 + x\n"), "lacks the site"),
        (lambda: edit("net.psk", "* 0.5\n", "* 50\n"), "has changed since"),
        (lambda: make_step("env.json"), "solve --step"),
    ],
)
def test_a_stale_or_foreign_envelope_is_refused(cli, weights, command, spoil, message):
    spoil()
    result = cli(*command)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_a_comment_or_other_weights_do_not_make_an_envelope_stale(cli, weights):
    edit("net.psk", "dim B", "-- A remark.\ndim B")
    write_weights("other.psk.d", seed=1)
    result = cli(*SOLVE, "--weights", "other.psk.d")
    assert result.exit_code == 0 and "belong to other weights" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*SOLVE, "--budget", 0], "above 0"),
        ([*SOLVE, "--budget", "nan"], "finite"),
        ([*SOLVE, "--budget", 1, "--budget-abs", 1], "not both"),
        ([*SOLVE, "--margin", 0.5], "at least 1"),
        ([*SOLVE, "--min-gain", 1], "below 1"),
        ([*SOLVE, "--menu", "int8"], "needs one of f64"),
        ([*SOLVE, "--menu", "f15"], "f15"),
        ([*SOLVE, "--menu", "f32,int8", "--quant"], "no integers"),
        ([*SOLVE, "--narrow", "heldout", "--heldout", 25], "31 are needed"),
        ([*SOLVE, "--certify", 59], "65 are needed"),
        ([*SOLVE, "--reference", "f64", "--budget", 1e-11], "cannot judge"),
        ([*CHECK, "--model", "adjoint"], "bounds a scalar"),
        (["check", "net.psk", "--measure"], "--precision"),
        ([*CALIBRATE, "--dim", "B=2", "--samples", 2], "--data"),
    ],
)
def test_a_bad_request_is_refused(cli, weights, words, message):
    result = cli(*words)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    ("entry", "flags", "message"),
    [
        ("pair", [], "one real tensor"),
        ("zero", [], "all zeros"),
        ("Net.apply", ["--narrow", "heldout"], "data file"),
    ],
)
def test_an_entry_that_cannot_be_solved_is_refused(cli, weights, entry, flags, message):
    assert cli(*CALIBRATE[:-1], entry, "--dim", "B=2", "--out", "env.json").exit_code == 0
    result = cli(*SOLVE, *flags)
    assert result.exit_code == 2 and message in result.stderr
