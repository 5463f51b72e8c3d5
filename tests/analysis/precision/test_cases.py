"""The numeric cases that the precision commands must get right, as a user meets them."""

import json
import math
import re
from pathlib import Path

import pytest

CHECK = ("check", "m.psk", "--precision", "env.json", "--measure")
RUN = ("run", "m.psk", "--entry", "f", "--backend", "kernel", "--json")
SOLVES = [
    [],
    ["--estimate", "rss"],
    ["--estimate", "adjoint"],
    ["--rounding", "unit"],
    ["--narrow", "measured"],
    ["--menu", "f64,bf16"],
]


def calibrate(cli, program, *flags):
    Path("m.psk").write_text(program, "utf-8")
    done = cli("calibrate", "--precision", "m.psk", "--entry", "f", "--out", "env.json", *flags)
    assert done.exit_code == 0, done.stderr
    return json.loads(Path("env.json").read_text("utf-8"))


def figure(result, label):
    assert result.exit_code == 0, result.stderr
    return float(re.search(rf"^  {label} +(\S+)", result.stdout, re.MULTILINE)[1])


def solved(cli, *flags):
    """The type of each site that the solver narrows, and what `run` gives under them."""
    done = cli("solve", "m.psk", "--precision", "env.json", "--out", "r.json", *flags)
    assert "inside the budget" in done.stdout, done.stderr
    ran = cli(*RUN, "--realize", "@r.json")
    result = [float(x) for x in json.loads(ran.stdout)["result"]["data"]]
    return json.loads(Path("r.json").read_text()).get("storage", {}), result


def test_an_overflow_of_f32_has_an_infinite_gap_and_solve_rejects_it(cli):
    program = "fn f() -> ℝ[at: 2] = log(1 + exp(real(positions(at: 2)) + 99))"
    envelope = calibrate(cli, program)
    checked = cli(*CHECK, "--realize", "f32")
    assert (figure(checked, "magnitude"), figure(checked, "measured")) == (100, math.inf)
    assert figure(checked, "bound +normwise") == math.inf
    for flags in SOLVES:
        types, result = solved(cli, *flags)
        assert {envelope["ops"][site] for site in types} <= {"real"}
        assert result == pytest.approx([99, 100], rel=1e-12)


def test_the_printed_bound_covers_a_sequential_sum_that_stalls(cli):
    program = "dim N\nfn f(x : ℝ[N]) -> ℝ[] = sum(x)"
    # Only the figures of an envelope decide a bound, and those of 2²⁵ ones are known.
    envelope, count = calibrate(cli, program, "--dim", "N=2"), 2**25
    envelope["dims"] = [["N", count]]
    envelope["sites"] = envelope["minima"] = {"f/%0": 1, "f/%1": count}
    envelope["terms"] = {"f/%1": {"abs": count, "rss": count**0.5, "norms": [count]}}
    Path("env.json").write_text(json.dumps(envelope))
    Path("r.json").write_text('{"default": "f32", "order": {"kind": "sequential"}}')
    checked = cli(*CHECK[:-1], "--realize", "@r.json", "--model", "all")
    for model in ("normwise", "k"):
        assert 2**24 <= figure(checked, f"bound +{model}") < 2**27


def test_solve_keeps_a_rotary_position_wide(cli):
    program = "fn f() -> ℝ[at: 2] = cos(real(positions(at: 4098)))[at: 4096..4098]"
    envelope = calibrate(cli, program, "--reference", "f64")
    (position,) = (site for site, op in envelope["ops"].items() if op == "real")
    Path("narrow.json").write_text('{"default": "bf16", "functions": {"f": "bf16"}}')
    narrow = figure(cli(*CHECK, "--realize", "@narrow.json"), "measured")
    assert narrow == pytest.approx(0.934772 - 0.803991, abs=2e-3)
    for flags in SOLVES:
        types, result = solved(cli, "--budget", 1e-2, *flags)
        assert types.get(position) != "bf16"
        assert result == pytest.approx([0.803991, 0.934772], abs=1e-2)
