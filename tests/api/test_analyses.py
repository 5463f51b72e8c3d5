"""What the commands of analysis do, from Python. The oracle is the command, or NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.api import memory
from presk.api.balance import balance
from presk.api.battery import Meta, Peer, as_line, read_results, run_battery
from presk.api.benchmarks import bench, host_profile, timing
from presk.api.errors import dequantized, errors, tradeoff
from presk.api.explanation import explain
from presk.api.precision import parameter_types
from presk.api.ranking import rank
from presk.api.refitting import compare_forms, refit
from presk.api.tuning import autotune, calibrate_layouts, plan, reprice

EXAMPLES = Path(presk.__file__).with_name("examples")
GEMM, MLP = EXAMPLES / "gemm.psk", EXAMPLES / "mlp.psk"
SIZES = {"B": 2, "D": 4}
SIZE_FLAGS = ("--dim", "B=2", "--dim", "D=4")


def mse(**options):
    return presk.load(MLP).compile("mse", SIZES, **options)


def files_of(folder):
    return {x.relative_to(folder): x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


def test_a_call_is_counted_as_by_the_command(cli):
    count = memory.of_call(mse(realize="f32"), symbolic=True)
    words = ("memory", MLP, "--entry", "mse", *SIZE_FLAGS, "--realize", "f32", "--symbolic")
    assert count.text == cli(*words).stdout
    assert json.loads(json.dumps(count.record)) == json.loads(cli(*words, "--json").stdout)
    θ = next(iter(mse().inputs().values()))
    assert count.record["parameters"] == 4 * sum(np.size(x) for x in θ.values())


def test_a_folder_is_explained_as_by_the_command(cli):
    written = explain(MLP, "mse", "ours", dims=SIZES, budget=1e-3, target="native,c")
    words = ("--budget", 1e-3, "--target", "native,c", "-o", "theirs")
    assert cli("explain", MLP, "--entry", "mse", *SIZE_FLAGS, *words).exit_code == 0
    assert files_of("ours") == files_of("theirs")
    assert set(map(Path, written.files)) == set(files_of("ours")) and not written.has_failed


def test_a_profile_is_calibrated_refitted_and_used(cli):
    fn = presk.load(GEMM).compile("gemm", {"N": 8}, realize="f32", threads=1)
    first = calibrate_layouts(fn, "p.json", repeat=1)
    summed = refit("p.json", "sum.json", combine="sum")
    assert (summed.model().combine, summed.model().samples) == ("sum", first.model().samples)
    assert cli("refit", "p.json", "--combine", "sum", "--out", "theirs.json").exit_code == 0
    assert Path("sum.json").read_bytes() == Path("theirs.json").read_bytes()
    forms = {(form.load_term, form.combine): form.model for form in compare_forms("p.json")}
    assert len(forms) == 9 and forms["group", "sum"] == summed.model()

    planning = plan(fn, "p.json", out="plan.json")
    assert json.loads(Path("plan.json").read_text()) == json.loads(json.dumps(planning.record))

    tuning = autotune(fn, "monday", profile="p.json", random=2, repeat=1)
    (sweep,) = reprice(GEMM, "gemm", "monday", "sum.json", "repriced").values()
    assert (sweep.points, sweep.u) == (tuning.recorded.sweep.points, summed.model().u)
    assert rank("repriced", "repriced", gemm_at={"N": 8}).entry == "gemm"


def test_the_rows_of_a_bench_have_their_own_medians():
    rows = list(bench(mse(), repeat=3, native_only=True))
    assert [row.name for row in rows] == ["native f64", "native f32", "native bf16"]
    for row in rows:
        assert row.median == pytest.approx(sorted(row.seconds)[1])
        assert row.speedup == rows[0].median / row.median
    assert host_profile(mse(), repeat=1).same_bits and timing(mse(), repeat=1).sites


def test_a_peer_is_checked_against_the_oracle(tmp_path):
    def peer(name, function):
        return Peer(Meta(name, "cpu", ""), lambda workload: function, put=np.asarray)

    lines = [
        as_line(record)
        for system in (peer("right", np.matmul), peer("wrong", lambda a, b: b @ a))
        for record in run_battery("matmul", "latency_ns", peer=system, small=True)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    results = read_results(tmp_path / "rows.jsonl")
    assert [(row.system, row.oracle) for row in results.rows] == [
        ("right", "passed"),
        ("wrong", "failed"),
    ]
    assert [meta.system for meta in results.systems] == ["right", "wrong"]


def test_dequantized_weights_are_what_the_function_computes_with():
    rounded = mse(realize="int4", backend="interp")
    θ, *others = mse().inputs().values()
    stored = dequantized(rounded, θ)
    assert stored and set(stored) < set(parameter_types(MLP, "mse", SIZES))
    exact = presk.load(MLP).exact("mse", SIZES)
    assert rounded(θ, *others) == exact(θ | stored, *others) != exact(θ, *others)


def test_the_errors_of_a_call_end_in_its_gap():
    narrow, wide = mse(realize="f32", backend="kernel"), mse(backend="kernel")
    inputs = wide.inputs()
    gap = abs(float(narrow(**inputs)) / float(wide(**inputs)) - 1)
    assert errors(narrow).gap == pytest.approx(gap)
    points = {point.name: point for point in tradeoff(wide, budgets=1e-2)}
    assert points["f32"].gap == pytest.approx(gap) and points["solve 0.01"].ok


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bench("mse"), "takes the result of `prog.compile"),
        (lambda: bench(mse(), repeat=0), "`repeat` must be a whole number from 1"),
        (lambda: bench(mse(), plan_only=True), "`plan_only` needs `plan`"),
        (lambda: bench(mse(backend="kernel")), "only the backends"),
        (lambda: errors(presk.load(MLP).invocation("mse", SIZES), 1), "has its own arguments"),
        (lambda: memory.of_call(mse(backend="interp")), "is not counted"),
        (lambda: memory.of_step(mse()), "takes a program"),
        (lambda: memory.of_step(presk.load(MLP), SIZES), 'objective="loss"'),
        (lambda: refit("p.json", combine="mean"), "`combine` is one of"),
        (lambda: refit("p.json", rules="none"), "belong to `recost`"),
        (lambda: refit(3), "must be a path"),
        (lambda: rank(None, "day"), "`day1` must be a path"),
        (lambda: run_battery("matmull"), "a workload is one of"),
        (lambda: run_battery(peer=np), "`peer` is a `Peer`"),
        (lambda: balance(share=1), "between 0 and 1"),
        (lambda: balance(cores=0), "two cores' numbers"),
        (lambda: balance(meetings=3), "`meetings` is one of"),
        (lambda: balance(layers=65), "at most 64"),
        (lambda: explain(MLP, "mse", "doc", budget=1, realize="f32"), "`budget` and `realize`"),
        (lambda: explain(MLP, "mse", "doc", realize={}), "`realize` must be a name"),
        (lambda: explain(MLP, "mse", MLP), "`out` needs a folder"),
        (lambda: presk.loads("", imports=["a.psk"]), "`imports` is a dict"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(presk.PreskError) as refusal:
        call()
    assert cause in str(refusal.value)
