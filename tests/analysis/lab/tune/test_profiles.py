"""Calibrating into a profile, fitting it again, and what reads its roofline."""

import json
from pathlib import Path

import pytest

import presk
from presk.analysis.lab.tune.profile import read_profile
from presk.api.precision import solve_call
from presk.api.tuning import calibrate_layouts, calibrate_roofline

SCALED = """
dim N
dim K
fn f(a : ℝ[row: N, inner: K], b : ℝ[inner: K, col: N], s : ℝ[]) -> ℝ[row: N, col: N] = (a · b) * s
"""
HALVED = SCALED.replace("* s", "* 0.5")


def read(name):
    return json.loads(Path(name).read_text())


def calibrate(cli, gemm, m, *flags):
    sizes = ["--dim", f"M={m}", "--dim", "K=8", "--dim", "N=8", "--threads", 2]
    return cli(
        "bench",
        gemm,
        "--entry",
        "matmul",
        *sizes,
        "--realize",
        "f32",
        "--calibrate",
        "c.json",
        *flags,
    )


def test_calibrations_add_up_and_refit_to_the_same_bytes(cli, gemm):
    assert "a call: 1 launch" in calibrate(cli, gemm, 4).stdout
    assert "ill formed" in calibrate(cli, gemm, 4, "--space", "calib").stdout
    first = read("c.json")
    (kernel,) = first["kernels"]
    assert (kernel["work"], kernel["bytes"]) == (2 * 4 * 8 * 8, 4 * (32 + 64 + 32))
    assert set(first["others"]) == {"f64", "bf16"}
    assert {"f32+lanes1+w1", "f32+lanes4+w2", "f32+packed+w2"} <= set(first["layout"]["pi"])

    assert calibrate(cli, gemm, 6).exit_code == 0
    assert len(read("c.json")["kernels"]) == 2 and read("c.json")["layout"] == first["layout"]
    assert calibrate(cli, gemm, 6, "--space", "calib", "--min-workers", 2).exit_code == 0
    old, new = first["layout"]["samples"], read("c.json")["layout"]["samples"]
    assert new[: len(old)] == old and {x["group"][-2:] for x in new[len(old) :]} == {"w2"}
    assert calibrate(cli, gemm, 6, "--space", "calib", "--rules", "none").exit_code == 2

    again = cli("refit", "c.json", "--recost", gemm, "--out", "d.json")
    assert f"{len(new)} of {len(new)} costs came back identical" in again.stdout
    assert Path("d.json").read_bytes() == Path("c.json").read_bytes()
    flags = ["--rules", "none", "--load-term", "none", "--combine", "max"]
    assert "moved: work" in cli("refit", "d.json", "--recost", gemm, *flags).stdout
    plain = read("d.json")["layout"]
    assert not {"rho", "combine"} & set(plain) and plain["samples"][0]["cost"]["work"] == 512
    assert cli("refit", "c.json", "--recost", gemm, "--entry", "gemm").exit_code == 1
    assert len(cli("refit", "c.json", "--compare").stdout.strip().splitlines()) == 10


def test_python_calibrates_the_roofline_too(gemm, tmp_path):
    fn = presk.load(gemm).compile("gemm", {"N": 8}, "f32")
    found = calibrate_roofline(fn, tmp_path / "c.json")
    assert (found.dtype, found.kernels[0].work, len(found.others)) == ("f32", 1024, 2)


def test_python_calibrates_the_layouts_too(gemm, tmp_path):
    fn = presk.load(gemm).compile("matmul", {"M": 4, "K": 8, "N": 8}, "f32", threads=2)
    found = calibrate_layouts(fn, tmp_path / "c.json", repeat=1, min_workers=2, combine="sum")
    assert found == read_profile(tmp_path / "c.json") and found.layout.combine == "sum"
    assert {sample.group[-2:] for sample in found.layout.samples} == {"w2"}


@pytest.mark.parametrize(
    "flags",
    [
        ["--space", "calib"],
        ["--calibrate", "c.json", "--combine", "max"],
        ["--calibrate", "c.json", "--space", "calib"],
        ["--calibrate", "."],
        ["--plan-only"],
        ["--profile", "p.json"],
    ],
)
def test_flags_that_cannot_work_are_refused(cli, attention, profile, flags):
    profile()
    result = cli(
        "bench",
        attention,
        "--entry",
        "attend",
        "--dim",
        "B=1",
        "--dim",
        "T=4",
        "--native-only",
        *flags,
    )
    assert result.exit_code == 2 and not Path("c.json").exists()


def test_a_plan_adds_a_row(cli, gemm):
    Path("plan.json").write_text(
        '{"realization": "f32", "layout": {"gemm/%2": {"form": "packed"}}}'
    )
    words = ["bench", gemm, "--entry", "gemm", "--dim", "N=8", "--plan", "@plan.json", "--json"]
    for flag, count in (("--native-only", 4), ("--plan-only", 1)):
        rows = json.loads(cli(*words, flag).stdout)["rows"]
        assert len(rows) == count and rows[-1]["name"] == "native f32 plan"


def test_another_machines_profile_gets_a_warning_and_no_samples(cli, gemm, profile):
    words = ["plan", gemm, "--entry", "gemm", "--dim", "N=8", "--realize", "f32", "--threads", 2]
    assert cli(*words, "--profile", profile()).stderr == ""
    result = cli(*words, "--profile", profile("c.json", machine="an abacus"))
    assert (
        result.exit_code == 0 and "another machine" in result.stderr and "abacus" in result.stderr
    )
    assert calibrate(cli, gemm, 4).exit_code == 2


@pytest.mark.parametrize(
    "members",
    [{"pi": 0}, {"beta": "nan"}, {"lambda": -1}, {"model": {"rho": {}}}, {"kernels": 3}],
)
def test_a_damaged_profile_is_named(cli, profile, members):
    result = cli("refit", profile(**members))
    assert result.exit_code == 1 and "p.json is not a machine profile" in result.stderr


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"beta": float("nan")}, "`beta`; JSON has no comments, NaN"),
        ({"version": 2}, "format version 2"),
    ],
)
def test_a_profile_that_cannot_be_read_is_named(cli, profile, members, cause):
    result = cli("refit", profile(**members))
    assert result.exit_code == 1 and "p.json" in result.stderr and cause in result.stderr


def test_with_a_profile_the_rewriter_scales_the_smaller_tensor(cli, profile):
    Path("f.psk").write_text(HALVED)

    def last_operation(*flags):
        listing = cli("dump", "f.psk", "--stage", "core-opt", *flags).stdout
        return [x for x in listing.splitlines() if " = " in x][-1].split(" = ")[1].split()[0]

    wide, deep = ["--dim", "N=512", "--dim", "K=4"], ["--dim", "N=4", "--dim", "K=512"]
    assert last_operation() == last_operation("--profile", profile(), *deep) == "mul"
    assert last_operation("--profile", profile(), *wide) == "dot"
    ran = cli(
        "run",
        "f.psk",
        "--entry",
        "f",
        "--dim",
        "N=64",
        "--dim",
        "K=2",
        "--opt",
        "--profile",
        profile(),
    )
    # The product moves 34,816 bytes, and the scaling 65,544 before and 2,056 after.
    assert "1 of 1 functions cheaper" in ran.stderr and "10.24 → 3.89 µs" in ran.stderr
    fn = presk.loads(HALVED).compile("f", {"N": 64, "K": 2}, opt=True, profile=profile())
    assert fn.pipeline.final["f"].body[-1].op.name == "dot"


def test_a_solve_minimises_time_and_leaves_out_a_type_that_is_slower(cli, profile):
    others = {
        "f64": {"pi": 1e10, "beta": 1e10, "lambda": 0},
        "bf16": {"pi": 1e6, "beta": 1e10, "lambda": 0},
    }
    path, fn = (
        profile(others=others),
        presk.loads(SCALED).compile("f", {"N": 8, "K": 16}, backend="kernel"),
    )
    args = fn.inputs().values()
    assert {x.rung for x in solve_call(fn, *args, budget=0.1).choices} == {"bf16"}
    slow = solve_call(fn, *args, budget=0.1, profile=path)
    # The product is 2,048 operations, and the scaling 64 on 512 bytes. An f32 launch costs 0.1 µs.
    assert [(x.op, x.rung) for x in slow.choices] == [("dot", "f32"), ("mul", "f64")]
    assert slow.timed and slow.cost == pytest.approx(1e-7 + 2048 / 2e10 + 512 / 1e10)
    assert slow.full_cost == pytest.approx((2048 + 512) / 1e10)

    Path("f.psk").write_text(SCALED)
    cli(
        "calibrate",
        "--precision",
        "f.psk",
        "--entry",
        "f",
        "--dim",
        "N=8",
        "--dim",
        "K=16",
        "--out",
        "e.json",
    )
    for estimate in ("sum", "adjoint"):
        flags = ["--budget", 0.1, "--profile", path, "--estimate", estimate, "--sites", 2]
        assert (
            "2.5360e-7 s against 2.5600e-7"
            in cli("solve", "f.psk", "--precision", "e.json", *flags).stdout
        )
