"""The balance experiment. No test depends on how long anything takes."""

import json
import os
import signal
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import numpy as np
import psutil
import pytest

from presk.analysis.lab.balance import chain as chains
from presk.analysis.lab.balance.chain import Arm, Chain
from presk.analysis.lab.balance.layer import INPUTS, KINDS, SHAPES, WAYS, Product, Split, layer
from presk.analysis.lab.balance.workers import Workers, two_cores, workers
from presk.bench.balance.estimates import Balance, Paired, Rates
from presk.diag import PreskError
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant

# Spinning on a busy machine can cost a whole time slice, so the runs are as short as can be.
TINY = ["balance", "--small", "--tokens", 1, "--layers", 1, "--wait", "blocking"]
# Lengths that fill neither a panel nor a word.
RAGGED = tuple(Product(x.group, 37 + 13 * k, 21 + k) for k, x in enumerate(layer()))


@contextmanager
def team_of(kind, bits=4):
    with workers(Chain(RAGGED, bits), kind, two_cores(None)) as team:
        yield team


@pytest.fixture
def scripted(monkeypatch):
    """Times as a formula: A reads 12 bytes a microsecond and B 2, and a meeting takes 1 µs."""

    def seconds(self, arm, split, layers):
        whole = self.chain.weight_bytes
        of_b = self.chain.bytes_of(split.rows_of_b(self.chain.products))
        a, b = (whole - of_b) / 12, of_b / 2
        times = {Arm.BASELINE: whole / 12, Arm.A_ALONE: a, Arm.B_ALONE: b, Arm.COPY: whole / 8}
        times |= {Arm.UNMET: max(a, b) + 3, Arm.MEETINGS: split.meetings}
        return layers * 1e-6 * times.get(arm, max(a, b) + 3 + split.meetings)

    def passes_gate(self, arm, split, *, garbled=False):
        return arm is not Arm.POISON and not (garbled and split.input == "mirror")

    monkeypatch.setattr(Workers, "seconds", seconds)
    monkeypatch.setattr(Workers, "passes_gate", passes_gate)


def test_the_worked_fixed_point():
    found = Balance.of(Rates(12, {0.05: 1, 0.25: 2}))
    assert round(found.from_lowest, 4) == round(found.from_highest, 4) == 0.0914
    assert (round(found.speedup, 4), found.is_unique) == (1.1006, True)


def test_two_fixed_points_are_both_found_and_end_values_are_held():
    found = Balance.of(Rates(99, {0.05: 1, 0.25: 2, 0.3: 198}))
    assert (found.from_lowest, found.from_highest) == pytest.approx((0.01, 2 / 3))
    assert not found.is_unique


def test_a_gain_needs_twenty_pairs_and_an_interval_above_one():
    def paired(*ratios):
        return Paired.of([(ratio - 0.5, 1, ratio + 0.5) for ratio in ratios])

    clear = paired(*[1.1, 1.3] * 10)
    assert (clear.ratio, clear.margin) == pytest.approx((1.2, 1.96 * 0.1 / 19**0.5))
    assert clear.is_gain
    assert not paired(*[1.2] * 19).is_gain
    assert not paired(*[0.8, 1.3] * 10).is_gain


def test_the_shapes_take_the_largest_products_first():
    taken = {shape: Split(0.2, shape).rows_of_b(layer()) for shape in SHAPES}
    assert taken["product"] == [1638, 102, 102, 410, 205, 1638, 410, 1024]
    assert taken["group"] == [1843, 0, 0, 410, 0, 1843, 0, 1126]
    assert taken["layer"] == [5632, 0, 0, 0, 0, 0, 0, 0]
    assert Split(0.5, "layer").rows_of_b(layer()) == [8192, 0, 0, 0, 0, 5888, 0, 0]


def test_the_workers_meet_after_products_groups_pairs_or_the_layer():
    found = {
        g: np.flatnonzero(Split(meetings=g).meets_after(layer())).tolist() for g in (8, 4, 2, 1)
    }
    assert found == {8: list(range(8)), 4: [2, 3, 5, 7], 2: [3, 7], 1: [7]}


@pytest.mark.parametrize("bits", [4, 8])
def test_the_baseline_is_the_product_and_every_kernel_gives_its_bits(bits):
    with team_of("threads", bits) as team:
        for number, (each, link) in enumerate(zip(RAGGED, team.chain.links, strict=True)):
            weights, vector = chains.operands(each, number)
            stored = quantize(weights, Quant(bits, 1), "w").dequantize().astype(np.float64)
            # At most 28 terms below 1/4, each sum rounded to f32.
            assert np.abs(link.output - stored @ vector).max() < 1e-5
        for kernel, shape in product(chains.kernels(), SHAPES):
            assert team.passes_gate(Arm.SPLIT, Split(0.4, shape, 1, "blocking", kernel=kernel))


@pytest.mark.parametrize("kind", KINDS)
def test_the_controls_have_their_outcomes(kind):
    cores, children = os.sched_getaffinity(0), psutil.Process().children()
    with team_of(kind) as team:
        assert len(os.sched_getaffinity(0)) == 1
        for way, mode in product(WAYS, INPUTS):
            split = Split(0.3, way=way, input=mode)
            assert team.passes_gate(Arm.SPLIT, split)
            assert not team.passes_gate(Arm.POISON, split)
            assert team.passes_gate(Arm.SPLIT, split, garbled=True) == (mode != "mirror")
            assert team.passes_gate(Arm.SPLIT, replace(split, share=0))
    assert (os.sched_getaffinity(0), psutil.Process().children()) == (cores, children)


def test_a_worker_that_dies_is_an_error_and_no_hang():
    before = set(psutil.Process().children())
    with team_of("processes") as team:
        (worker,) = set(psutil.Process().children()) - before
        (core,) = worker.cpu_affinity()
        assert core not in os.sched_getaffinity(0)
        worker.send_signal(signal.SIGKILL)
        with pytest.raises(PreskError, match="worker B ended"):
            team.seconds(Arm.SPLIT, Split(0.3), 1)


def test_a_real_run_passes_every_gate(cli):
    done = cli(*TINY, "--workers", "processes", "--pairs", 2, "--share", 0.25, "--json")
    (report,) = json.loads(done.stdout)["reports"]
    assert (done.exit_code, report["faults"], report["claims_gain"]) == (0, [], False)
    assert report["split"]["share"] == 0.25
    assert [x["passed"] for x in report["sweep"]] == [True] * 7 * 4 * 2
    assert [x["passed"] for x in report["controls"]] == [False, True, True, False]


def test_the_report_follows_from_the_times(cli, scripted):
    threads, processes = json.loads(cli(*TINY, "--json").stdout)["reports"]
    assert (threads["kind"], processes["kind"]) == KINDS
    assert threads["split"]["share"] == pytest.approx(1 / 7, abs=1e-5)
    assert threads["predicted"] == pytest.approx(7 / 6)
    for way in threads["rendezvous"]:
        assert (way["cost"], way["net"]) == pytest.approx(
            (1e-6, threads["baseline"] * 6 / 7 + 4e-6)
        )
    found = threads["diagnosis"]
    assert (found["contention"], found["ordering"]) == pytest.approx((3e-6, 4e-6))
    ledger = {x["change"]: x for x in threads["ledger"]}
    assert ledger["input staged"]["of_copying"] == pytest.approx(1 / 4)
    assert [ledger[x]["kernels"] for x in ("input staged", "shape group", "shape layer")] == [
        8,
        4,
        1,
    ]
    assert threads["claims_gain"]


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ([], "The split gains"),
        (["--pairs", 19], "that needs 20 pairs"),
        (["--share", 0.4], "the interval does not lie above 1"),
        (["--input", "mirror"], "only a bound"),
        (["--shape", "layer"], "only a bound"),
    ],
)
def test_a_gain_is_claimed_only_under_the_rule(cli, scripted, flags, verdict):
    done = cli(*TINY, "--workers", "threads", *flags)
    assert (done.exit_code, verdict in done.stdout.splitlines()[-1]) == (0, True)
    assert "the split path has an overhead" in done.stdout


def test_a_gate_that_cannot_fail_prints_no_result(cli, monkeypatch):
    monkeypatch.setattr(Chain, "blank_outputs", lambda self: None)
    done = cli(*TINY)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "the poisoned arm passed" in done.stderr


def test_a_real_arm_that_fails_the_gate_claims_nothing(cli, scripted, monkeypatch):
    gate = Workers.passes_gate
    monkeypatch.setattr(
        Workers, "passes_gate", lambda *args, **named: gate(*args, **named) and args[2].share != 0.3
    )
    done = cli(*TINY, "--workers", "threads")
    assert (done.exit_code, "No gain is claimed" in done.stdout) == (1, True)


def test_one_core_is_refused(cli):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        done = cli("balance")
    finally:
        os.sched_setaffinity(0, cores)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "different cores" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--cores", "1,1"], "different cores"),
        (["--cores", "0,99999"], "may not use core"),
        (["--cores", "0"], "two cores' numbers"),
        (["--share", "nan"], "between 0 and 1"),
        (["--shape", "layer", "--meetings", 4], "one meeting"),
        (["--kernel", "avx512"], "cannot run the kernel"),
    ],
)
def test_bad_flags_are_refused(cli, monkeypatch, flags, words):
    monkeypatch.setattr(chains.host, "VARIANTS", ("baseline",))
    done = cli("balance", *flags)
    assert (done.exit_code, words in done.stderr) == (2, True)
