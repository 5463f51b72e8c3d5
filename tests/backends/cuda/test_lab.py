"""`presk versus` and `presk balance` with GPUs, and the peers' forms for one."""

import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import presk
from presk.analysis.lab.balance import devices, experiment, layer
from presk.analysis.lab.balance.chain import Arm
from presk.analysis.lab.balance.devices import DeviceWorkers
from presk.analysis.lab.versus import battery, oracle, workloads
from presk.analysis.lab.versus.names import SAMPLES
from presk.api.balance import balance
from presk.api.battery import run_battery
from presk.backends.cuda import driver, modules, products
from presk.backends.cuda.launches import Grids
from presk.backends.cuda.source import module_text
from presk.backends.devices import CudaDevice

SMALL = workloads.workloads(small=True)
TINY = [layer.Product(group, rows, 24) for group in range(4) for rows in (40, 9)]
# Other tests must not find a second device that these have opened.
OWN_GPUS = cache(driver.Gpu)


@pytest.fixture
def briefly(monkeypatch):
    for metric in SAMPLES:
        monkeypatch.setitem(SAMPLES, metric, 1)
    monkeypatch.setattr(battery, "PIPELINED", 1)
    monkeypatch.setattr(battery, "WARM_UP", 0)


def test_every_workload_passes_its_oracle(gpu, briefly):
    meta, *rows = run_battery((), "latency_ns", device="cuda", small=True)
    assert (meta.system, meta.device, len(rows)) == ("presk", "cuda", 14)
    assert {(row.status, row.oracle) for row in rows} == {("ok", "passed")}


@pytest.mark.parametrize(("math", "tried"), [("exact", 2), ("fast", 1)])
def test_both_tiers_write_every_row(gpu, briefly, monkeypatch, cli, math, tried):
    monkeypatch.setattr(products, "TILES", products.TILES[2:4])
    done = cli("versus", "dense", "--device", "cuda", "--small", "--math", math)
    rows = {row["metric"]: row for row in map(json.loads, done.stdout.splitlines()[1:])}
    assert done.exit_code == 0 and list(rows) == list(SAMPLES)
    assert {row["oracle"] for row in rows.values()} == {"passed"}
    assert f"the best of {tried} tried" in rows["candidate_ns"]["note"]


def test_tensor_cores_multiply_the_rounded_factors(gpu):
    program = presk.loads("fn f(a : ℝ[i: 70, k: 27], b : ℝ[k: 27, j: 133]) = a · b")
    a, b = (np.random.default_rng(0).standard_normal(x, np.float32) for x in [(70, 27), (27, 133)])
    pipeline = program.invocation("f", realize="f32", device="cuda").pipeline
    expected = oracle.in_tf32(a) @ oracle.in_tf32(b)
    # Only the sums' own roundings are left, which are a hundredth of what TF32 costs.
    assert np.abs(expected - a @ b).max() > 2e-3
    (arranged,) = Grids(pipeline.host({}), {}).arranged.values()
    for tile in arranged.jobs[0].tiles(tf32=True):
        tiling = products.Tiling({0: tile}, tf32=True)
        result = CudaDevice(tiling=tiling).executable(pipeline, None, None)([a, b], {})
        assert np.abs(result - expected).max() < 2e-5, tile
    built = modules.build(module_text(Grids(pipeline.host({}), {}, tiling=tiling).texts()), 80)
    assert "mma.sync.aligned.m16n8k8" in built.ptx


def test_tensor_cores_pass_on_the_nan_that_a_gpu_makes(gpu):
    program = presk.loads("fn f(a : ℝ[i: 70, k: 27], b : ℝ[k: 27, j: 133]) = a · b")
    a, b = np.ones((70, 27), np.float32), np.ones((27, 133), np.float32)
    a.view(np.uint32)[5, 3] = 0x7FFFFFFF
    pipeline = program.invocation("f", realize="f32", device="cuda").pipeline
    device = CudaDevice(tiling=products.Tiling(tf32=True))
    result = device.executable(pipeline, None, None)([a, b], {})
    assert np.isnan(result[5]).all() and (np.delete(result, 5, 0) == 27).all()


def test_tf32_has_ten_bits_after_the_point():
    given = np.array([1 + 2**-11, -1 - 2**-11, 1 + 2**-12, 3 + 2**-9], np.float32)
    assert list(oracle.in_tf32(given)) == [1 + 2**-10, -1 - 2**-10, 1, 3 + 2**-9]


@pytest.mark.parametrize("library", ["torch", "jax", "cupy"])
def test_a_peers_forms_for_a_gpu_pass_the_oracle_on_the_cpu(library):
    if library == "torch":
        import torch

        from experiments.peers import with_torch

        put, build = (
            torch.from_numpy,
            partial(with_torch.build_for_gpu, with_torch.EAGER, lambda f: f),
        )
    elif library == "jax":
        import jax

        from experiments.peers import with_jax

        put, build = np.asarray, lambda work: jax.disable_jit()(with_jax.build_for_gpu(work))
    else:
        from experiments.peers import with_cupy

        known = with_cupy.functions(
            SimpleNamespace(**vars(np), fuse=lambda kernel_name: lambda f: f)
        )
        put, build = np.asarray, lambda work: partial(known[work.name], work.sizes["N"])
    names = ["raymarch", "mandelbrot"] if library == "jax" else SMALL
    for work in map(SMALL.get, names):
        with np.errstate(all="ignore"):
            output = np.asarray(build(work)(*map(put, inputs := work.inputs())))
        assert oracle.mismatch(work, inputs, output) is None, work.name


def test_a_peer_without_a_device_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "experiments.peers.with_cupy"]
    done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, json.loads(done.stdout)["device"]) == (3, "unavailable")


@pytest.fixture
def two(gpu, monkeypatch):
    if gpu:
        monkeypatch.setattr(gpu, "devices", 2)
    elif driver.count() < 2:
        pytest.skip("it needs two GPUs")
    monkeypatch.setattr(devices, "gpu_at", OWN_GPUS)
    return gpu


def test_a_link_that_another_library_has_opened_is_used(two):
    for b in (driver.Gpu(1), driver.Gpu(1)):
        with b.turn():
            b.reach(OWN_GPUS(0))
    assert two is None or (1, 0) in two.links


@pytest.mark.parametrize("way", layer.DEVICE_WAYS)
def test_two_devices_give_the_bits_of_one(two, way):
    team, thin = DeviceWorkers((0, 1), TINY, 4), layer.Split(0.3, way=way)
    assert way in team.ways and team.passes_gate(Arm.SPLIT, thin)
    assert not team.passes_gate(Arm.POISON, thin)
    for mode in layer.INPUTS:
        split = layer.Split(0.3, way=way, input=mode)
        assert team.passes_gate(Arm.SPLIT, split, garbled=True) == (mode != "mirror")


def test_the_experiment_with_the_cpus_threads_as_b(gpu, monkeypatch, cli):
    monkeypatch.setattr(experiment, "layer", lambda small: TINY[::2] * 2)
    for name, value in {
        "REPEAT": 1,
        "IDLE_LAYERS": 1,
        "SHARES": (0.05, 0.5),
        "MEETINGS": (4,),
    }.items():
        monkeypatch.setattr(experiment, name, value)
    done = cli("balance", "--device", "cuda", "--tokens", 1, "--layers", 1, "--pairs", 2)
    assert done.exit_code == 0, done.stderr
    assert "A is on cuda:0 and B on the CPU's threads" in done.stdout
    assert "draining, ms" in done.stdout and "graph, ms" not in done.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "cuda:0,cuda:0"}, "different devices"),
        ({"device": "cpu,cuda"}, "A's GPU and perhaps B's"),
        ({"device": "cuda", "cores": (0, 1)}, "is for two cores"),
        ({"device": "cuda", "wait": "spinning"}, "`wait`"),
        ({"device": "cuda:1,cuda:0"}, "cuda:0 has no peer access to cuda:1"),
    ],
)
def test_workers_that_cannot_be_are_refused(simulated, two, monkeypatch, options, words):
    monkeypatch.setattr(simulated, "has_links", False)
    with pytest.raises(presk.PreskError, match=words):
        balance(small=True, **options)
