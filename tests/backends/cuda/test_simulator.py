"""The simulated device notices the faults that a GPU would hide or show only now and then."""

import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.backends.cuda import modules
from presk.backends.cuda.driver import gpu_at
from tests.support.gpu import driver

SOURCE = "fn f(a : ℝ[i: 70, k: 40], b : ℝ[k: 40, j: 70]) = sum(axis j, a · b)"
ARGS = [np.random.default_rng(1).standard_normal(x, np.float32) for x in [(70, 40), (40, 70)]]


@pytest.fixture
def run_with(simulated, monkeypatch, tmp_path):
    """Runs the program with one change to a header."""

    def run(header, right, wrong, realize="f32"):
        include = shutil.copytree(modules.OWN_INCLUDE, tmp_path / "include")
        text = (include / header).read_text()
        assert text.count(right) == 1
        (include / header).write_text(text.replace(right, wrong))
        monkeypatch.setattr(modules, "cubin_of", partial(driver.image_of, include=include))
        monkeypatch.setattr(gpu_at(0), "_functions", {})
        monkeypatch.setattr(gpu_at(0), "_loaded", set())
        return presk.loads(SOURCE).compile("f", realize=realize, device="cuda")(*ARGS)

    return run


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("publish();\n            __syncthreads();", "publish();", "shared memory"),
        ("presk_await_copies<STAGES - 2>(), ", "", "nothing waits for"),
        (
            "            }\n        __syncthreads();",
            "            }\n        if (threadIdx.x < 32) __syncthreads();",
            "divergent",
        ),
        ("= start + UNIT * presk", "= start + 4096 * presk", "out of bounds"),
        ("left + column, tile[row]", "left, tile[row]", "a race on global memory"),
    ],
)
def test_a_planted_fault_stops_the_launch(simulated, run_with, right, wrong, fault):
    with pytest.raises(presk.PreskError, match="CUDA_ERROR_LAUNCH_FAILED"):
        run_with("tiles.h", right, wrong)
    assert fault in simulated.faults.pop()


def test_a_warpgroup_that_reads_unpublished_stores_stops_the_launch(simulated, run_with):
    with pytest.raises(presk.PreskError, match="CUDA_ERROR_LAUNCH_FAILED"):
        run_with("cores.h", "presk_share_with_warpgroups();", ";", "autocast-fp8/h100")
    assert "no fence" in simulated.faults.pop()


@pytest.mark.parametrize(
    ("header", "right", "wrong"),
    [
        ("tiles.h", "return __builtin_fmaf(a, b, c);", "return a * b + c;"),
        (
            "sums.h",
            "apart = PRESK_LANES / 2; apart > 0; apart /= 2) {",
            "apart = 1; apart < 16; apart *= 2) {",
        ),
    ],
)
def test_another_rounding_or_order_shows_in_the_bytes(run_with, header, right, wrong):
    expected = presk.loads(SOURCE).compile("f", realize="f32", backend="kernel")(*ARGS)
    result = run_with(header, right, wrong)
    assert np.allclose(result, expected, atol=1e-3) and result.tobytes() != expected.tobytes()


def test_the_host_cannot_read_the_devices_memory(simulated):
    code = """if True:
        import ctypes
        from presk.backends.cuda.driver import gpu_at
        from tests.support.gpu import driver
        driver.installed()
        print("allocated", address := gpu_at(0).stop_word, flush=True)
        ctypes.string_at(address, 1)"""
    root = Path(__file__).parents[3]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.returncode == -signal.SIGSEGV and done.stdout.startswith("allocated")
