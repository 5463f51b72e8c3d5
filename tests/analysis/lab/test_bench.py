"""What the timers report. No test depends on how long anything takes."""

import json

import pytest

import presk
from presk.analysis.lab.bench.clock import Times
from presk.analysis.lab.bench.profile import profile
from presk.analysis.lab.bench.sites import by_site
from tests.support.models import EXAMPLES, LINE_RUN, TINY_GPT, write_program

GEMM = ["bench", EXAMPLES / "gemm.psk", "--entry", "gemm", "--dim", "N=4", "--repeat", 3]


def test_the_median_is_the_upper_middle_time_and_the_mad_is_unscaled():
    times = Times((9.0, 1.0, 2.0, 4.0))
    assert (times.median, times.mad) == (4, 3)


def test_a_profile_counts_a_products_work_in_every_layer():
    fn = presk.load(EXAMPLES / "gpt.psk", TINY_GPT).compile("loss_grad", {"B": 3, "T": 8}, "f32")
    args, fit = fn.check(**fn.inputs())
    measured = profile(fit.compiled.executable, args, fit.dims, 2)
    assert sum(x.runs for x in measured.launches) == fit.compiled.build(fit.dims).launches
    for launch in measured.launches:
        assert sum(step.seconds for step in launch.steps) == pytest.approx(launch.seconds)
    expand = [x for x in by_site(measured) if x.labels[-1:] == ("expand",) and x.op == "dot"]
    assert [(x.launches, x.work) for x in expand] == [(2, 2 * 2 * 24 * 8 * 32)]


def test_a_products_bytes_are_those_of_its_three_matrices():
    fn = presk.load(EXAMPLES / "gemm.psk").compile("gemm", {"N": 20}, "f32")
    args, fit = fn.check(**fn.inputs())
    (launch,) = profile(fit.compiled.executable, args, fit.dims, 1).launches
    (step,) = launch.steps
    assert (step.kind, step.extents, step.work) == ("product", (20, 20, 20), 2 * 20**3)
    assert step.bytes == 3 * 4 * 20**2


def test_bench_has_a_row_for_each_backend_and_for_a_realization(cli, tmp_path):
    (tmp_path / "own.json").write_text('{"default": "f64", "functions": {"gemm": "f32"}}')
    rows = json.loads(cli(*GEMM, "--json", "--bits", 64, "--realize", "@own.json").stdout)["rows"]
    native = ["native f64", "native f32", "native bf16"]
    names = ["reference, 64 bits", "kernel f64", *native, "native as realized"]
    assert [row["name"] for row in rows] == names
    for row in rows:
        assert len(row["seconds"]) == 3
        assert row["median"] == sorted(row["seconds"])[1]
        assert row["speedup"] == rows[0]["median"] / row["median"]
    lines = cli(*GEMM, "--native-only", "--realize", "f32").stdout.splitlines()
    assert [" ".join(line.split()[:2]) for line in lines[1:]] == native


def test_the_hosts_phases_cover_a_call(cli):
    report = json.loads(cli(*GEMM, "--host-profile", "--json").stdout)
    phases = {phase["name"]: phase for phase in report["profile"]["phases"]}
    assert report["same_bits"]
    assert all(phase["seconds"] >= 0 for phase in phases.values())
    assert report["profile"]["seconds"] == pytest.approx(sum(report["watched"]["seconds"]) / 3)
    assert (phases["kernels"]["regions"], phases["alloc"]["bytes"]) == (1, 8 * 4 * 4)
    assert "start-join" in cli(*GEMM, "--host-profile").stdout


def test_profiling_a_run_changes_no_weight(cli, tmp_path):
    train = ["train", write_program(tmp_path, LINE_RUN), "--backend", "native"]
    cli(*train, "--ckpt", "plain")
    assert "ms a step" in cli(*train, "--ckpt", "timed", "--host-profile").stderr
    plain, timed = ((tmp_path / x / "final.psk.d").read_bytes() for x in ("plain", "timed"))
    assert plain == timed
    assert cli(*train[:2], "--host-profile").exit_code == 2
