"""The battery, its oracle and its rows. No test depends on how long anything takes."""

import json
import math
import os

import numpy as np
import pytest

from experiments.peers import formulas, with_numpy, with_torch
from presk.analysis.lab.bench import calls
from presk.analysis.lab.versus import candidates, oracle, sources
from presk.analysis.lab.versus.battery import measure
from presk.analysis.lab.versus.comparison import compare
from presk.analysis.lab.versus.compiling import kernel_texts
from presk.analysis.lab.versus.names import SAMPLES, WORKLOADS
from presk.analysis.lab.versus.ours import Presk
from presk.analysis.lab.versus.peers import Peer
from presk.analysis.lab.versus.rows import Meta, Row, as_line, quantile, read_rows
from presk.analysis.lab.versus.sources import Source
from presk.analysis.lab.versus.workloads import Tolerance, mix, tensors, workloads
from presk.diag import PreskError
from presk.running.call.options import make_options
from workbench.battery import versus

SMALL = workloads(small=True)
F32 = make_options(realize="f32", threads=2)
META = Meta("other", "cpu", "")


def output_of(system, name):
    return system.load(SMALL[name], SMALL[name].inputs(), ()).output()


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def row_of(system, workload, median, **changes):
    times = {"samples": 20, "median_ns": median, "p10_ns": median, "p90_ns": median}
    fields = {"status": "ok", "oracle": "passed", "flops": 1, "moved_bytes": 1} | times | changes
    return Row(system, workload, "latency_ns", **fields)


def test_the_inputs_are_consecutive_runs_of_the_published_sequence():
    assert mix([0]).tolist() == [0xE220A8397B1DCDAF]  # SplitMix64's first output from the seed 0.
    first, second = tensors([(1,), (2, 2)])
    assert (first[0], second[0, 0]) == pytest.approx((0.3833108, 0.0665615), abs=1e-7)


def test_labels_and_counts():
    full = workloads()
    assert tuple(full) == WORKLOADS
    assert (full["softmax"].label, SMALL["scan"].label) == (
        "softmax_f32_4096x1024",
        "scan_f32_16384",
    )
    assert (full["matmul"].flops, full["matmul"].moved_bytes) == (2**31, 12 * 2**20)


def test_the_checked_cells():
    cells = oracle.cells(SMALL["matmul"])
    assert (len(cells), cells[:5]) == (256, [0, 4095, 2048, 1365, 2730])
    assert [cell + 1 for cell in oracle.cells(SMALL["scan"])][:4] == [1, 16, 69, 254]
    assert (oracle.cells(SMALL["scan"])[-1], oracle.cells(SMALL["reduce"])) == (16383, [0])


def test_a_single_tolerance_is_relative_only_above_one():
    single, double = Tolerance(0.1), Tolerance(0.1, 0.01)
    assert [single.accepts(*x) for x in ((0.09, 0), (0.11, 0), (109, 100), (111, 100))] == [
        1,
        0,
        1,
        0,
    ]
    assert [double.accepts(x, 100) for x in (101.09, 101.11)] == [True, False]


def test_a_quantile_is_an_element():
    assert [quantile(range(20, 0, -1), percent) for percent in (10, 50, 90)] == [3, 11, 19]


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_oracle_passes_presk_and_rejects_a_perturbed_cell_and_a_nan(name):
    workload, right = SMALL[name], output_of(Presk(threads=2), name)
    inputs, cell = workload.inputs(), oracle.cells(workload)[-1]
    assert oracle.mismatch(workload, inputs, right) is None
    for wrong in (1.1 * right.flat[cell] + math.copysign(1.1, right.flat[cell]), math.nan):
        output = right.copy()
        output.flat[cell] = wrong
        assert f"cell {cell}: got" in oracle.mismatch(workload, inputs, output)


def test_the_oracle_rejects_a_shifted_window():
    workload = SMALL["mandelbrot"]
    n = workload.sizes["N"]

    def counts(shift):
        re, im = formulas.plane(np, n, *formulas.grid(np, n))
        with np.errstate(all="ignore"):
            return formulas.orbit(np, 255, np.ones_like(re), re + shift, im, re + shift, im)[0]

    assert oracle.mismatch(workload, [], counts(0)) is None
    assert oracle.mismatch(workload, [], counts(3 / n))


@pytest.mark.parametrize("make", [with_numpy.peer, with_torch.eager], ids=["numpy", "torch"])
def test_a_peer_agrees_with_the_oracle_in_every_workload(make, monkeypatch):
    # Small blocks have edges, as the full sizes do. The settings of this process stay as they are.
    monkeypatch.setattr(with_numpy, "BLOCK_ELEMENTS", 3000)
    monkeypatch.setattr(with_numpy, "threadpool_limits", lambda threads: None)
    monkeypatch.setattr(with_torch.torch, "set_num_threads", lambda threads: None)
    peer = make(1)
    found = {
        name: oracle.mismatch(x, x.inputs(), output_of(peer, name)) for name, x in SMALL.items()
    }
    assert found == dict.fromkeys(WORKLOADS)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_edit_needs_a_new_kernel(name):
    source = Source.of(SMALL[name], F32, fast=True)
    assert kernel_texts(source.edited()) - kernel_texts(source)


def test_the_fast_tier_gives_other_bits_within_the_same_tolerance():
    for name in ("dense", "ewchain"):
        fast = output_of(Presk(fast=True), name)
        assert fast.tobytes() != output_of(Presk(), name).tobytes()
        assert oracle.mismatch(SMALL[name], SMALL[name].inputs(), fast) is None


def test_every_metric_has_its_row(cli, monkeypatch):
    monkeypatch.setitem(SAMPLES, "compile_incremental_ns", 1)  # Each sample runs the C compiler.
    cache = os.environ["PRESK_CACHE"]
    done = cli("versus", "attention", "--small", "--threads", 1)
    meta, *rows = lines_of(done)
    assert (done.exit_code, os.environ["PRESK_CACHE"]) == (0, cache)
    assert (meta["kind"], meta["system"], meta["device"]) == ("meta", "presk", "cpu")
    assert list({row["metric"]: row["samples"] for row in rows}.items()) == list(SAMPLES.items())
    for row in rows:
        assert (row["kind"], row["status"], row["oracle"]) == ("result", "ok", "passed")
        assert 0 < row["p10_ns"] <= row["median_ns"] <= row["p90_ns"]
    tunable = [row for row in rows if row["metric"] == "candidate_ns"]
    assert len({row["kernel"] for row in tunable}) == 3
    assert all("tried" in row["note"] for row in tunable)


@pytest.mark.parametrize("is_faster", [True, False])
def test_later_rows_use_a_candidate_only_if_the_whole_call_gains(monkeypatch, is_faster):
    def last_wins(nest, operands, threads):
        layouts = candidates.candidates(nest)
        return {layout: [len(layouts) - place] for place, layout in enumerate(layouts)}

    monkeypatch.setattr(candidates, "_times", last_wins)
    monkeypatch.setattr(candidates, "_is_faster", lambda rival, holder: is_faster)
    inputs = SMALL["softmax"].inputs()
    default = calls.Workload.of(Source.of(SMALL["softmax"], F32).pipeline(), inputs, {})
    chosen, (row,) = candidates.tuned(default, inputs)
    assert ("passes=2" in row.note, "use it" in row.note) == (True, is_faster)
    assert list(chosen.pipeline.planned) == [row.kernel] * is_faster
    assert chosen().tobytes() == default().tobytes()


def test_an_edit_that_reuses_nothing_is_a_failed_row_and_no_fault(cli):
    done = cli("versus", "matmul", "--small", "--metric", "compile_incremental_ns", "--no-verify")
    _, row = lines_of(done)
    assert (done.exit_code, row["status"], row["oracle"]) == (0, "failed", "skipped")
    assert (row["samples"], row["median_ns"], "none to reuse" in row["note"]) == (0, 0, True)


def test_a_wrong_program_and_a_broken_one_fail_and_the_battery_goes_on(cli, tmp_path, monkeypatch):
    for name in ("matmul", "reduce"):
        text = (sources.PROGRAMS / f"{name}.psk").read_text("utf-8")
        (tmp_path / f"{name}.psk").write_text(text.replace("a · b", "a · b + 0.1"), "utf-8")
    (tmp_path / "dense.psk").write_text("const M = 1\nconst N = 1\nfn main() = nothing")
    monkeypatch.setattr(sources, "PROGRAMS", tmp_path)
    done = cli("versus", "matmul", "dense", "reduce", "--small", "--metric", "dispatch_ns")
    rows = lines_of(done)[1:]
    assert done.exit_code == 1
    assert [(x["metric"], x["status"], x["oracle"], x["samples"]) for x in rows] == [
        ("kernel_ns", "failed", "failed", 0),
        ("latency_ns", "failed", "skipped", 0),
        ("dispatch_ns", "ok", "passed", 50),
    ]
    assert "want" in rows[0]["note"] and "nothing" in rows[1]["note"]


def test_an_output_of_another_type_fails_unless_the_oracle_is_skipped():
    peer = Peer(META, lambda workload: lambda x: x.sum(dtype=np.float64), put=lambda x: x)
    (failed,) = measure(peer, SMALL["reduce"])
    assert "float64" in failed.note
    assert {row.oracle for row in measure(peer, SMALL["reduce"], verify=False)} == {"skipped"}


def test_the_cpu_never_stands_in_for_an_absent_device(cli):
    done = cli("versus", "--device", "cuda", "--math", "fast")
    (meta,) = lines_of(done)
    assert (done.exit_code, meta["system"], meta["device"]) == (3, "presk_fast", "unavailable")


def test_each_tier_is_compared_with_the_fastest_peer_that_passed(tmp_path):
    rows = [row_of("presk", "a", 2), row_of("presk_fast", "a", 1), row_of("x", "a", 4)]
    rows += [row_of("y$", "a", 5), row_of("z", "a", 1, oracle="skipped")]
    rows += [row_of("presk", "b", 8), row_of("y$", "b", 1), row_of("presk", "c", 1)]
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(f"{as_line(each)}\r\n" for each in (META, *rows)), "utf-8-sig")
    view = versus(path)
    assert view.comparisons == {"latency_ns": compare(rows, "latency_ns")}
    assert view.comparisons["latency_ns"].means == pytest.approx({"presk": 2, "presk_fast": 0.25})
    assert "rows of z" in view.html()
    with pytest.raises(PreskError, match="two rows"):
        versus(path, path)


@pytest.mark.parametrize("text", ["", "[]", "{", f'{as_line(META)}\n{{"kind": "result"}}'])
def test_a_file_that_has_no_rows_is_refused(tmp_path, text):
    (tmp_path / "rows.jsonl").write_text(text)
    with pytest.raises(PreskError, match=r"rows\.jsonl"):
        read_rows(tmp_path / "rows.jsonl")
