"""What a GPU cannot do is said, and the CPU never stands in."""

import os
import subprocess
import sys

import numpy as np
import pytest

import presk
from presk.api.comparing import compare_calls
from presk.api.training import train
from presk.backends.cuda import driver
from tests.support.models import EXAMPLES, LINE_RUN, write_program

DOUBLE = "fn f{N : dim}(x : ℝ[N]) = x + x"
MSE = (EXAMPLES / "mlp.psk", "--entry", "mse", "--dim", "D=4", "--dim", "B=2")


def test_a_command_without_a_device_exits_with_3():
    command = [sys.executable, "-m", "presk", "run", *MSE, "--device", "cuda"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=hidden, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "") and "there is no CUDA device" in done.stderr


def test_a_job_without_a_device_raises_the_same_error(simulated, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    write_program(tmp_path, LINE_RUN)
    with pytest.raises(presk.NoDeviceError, match="there is no CUDA device"):
        train(presk.load("model.psk"), processes=2, device="cuda")


def test_a_command_prints_what_native_prints(gpu, cli):
    on_gpu, on_cpu = (cli("run", *MSE, *x) for x in (["--device", "cuda"], ["--backend", "native"]))
    assert (on_gpu.exit_code, on_gpu.stdout) == (0, on_cpu.stdout)
    assert gpu is None or "cuLaunchKernel" in gpu.calls


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("version", 12_040, "for CUDA 12.4, and Presk needs 13.0"),
        ("devices", 0, "CUDA_ERROR_NO_DEVICE"),
        ("capability", (7, 5), "is sm_75, and Presk needs sm_80"),
    ],
)
def test_an_unfit_machine_is_described(simulated, monkeypatch, name, value, words):
    monkeypatch.setattr(simulated, name, value)
    monkeypatch.setattr(driver, "_started", driver._started.__wrapped__)
    with pytest.raises(presk.PreskError, match=words):
        driver.Gpu(0)


def test_a_device_that_is_not_there(gpu):
    with pytest.raises(presk.PreskError, match="no device cuda:99"):
        presk.loads(DOUBLE).compile("f", device="cuda:99")(np.ones(3))


def test_a_call_that_does_not_fit_is_refused_and_the_next_one_runs(simulated, monkeypatch):
    f = presk.loads(DOUBLE).compile("f", device="cuda")
    f(np.ones(3))
    monkeypatch.setattr(simulated, "memory", sum(simulated.allocations.values()) + 10_000)
    with pytest.raises(presk.PreskError, match=r"the call needs 16.* MB, and cuda:0 has .* free"):
        f(np.ones(1_000_000))
    assert list(f(np.ones(3))) == [2, 2, 2]


def test_a_forked_process_is_told_to_spawn(gpu, monkeypatch):
    f = presk.loads(DOUBLE).compile("f", device="cuda")
    f(np.ones(3))
    with monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        with pytest.raises(presk.PreskError, match="forked after CUDA had started"):
            f(np.ones(3))


def test_so_is_one_in_whose_parent_another_library_had_started_cuda(simulated, monkeypatch):
    driver.count()
    monkeypatch.setattr(simulated, "process", -1)
    with pytest.raises(presk.PreskError, match="forked after CUDA had started"):
        driver._started.__wrapped__()


@pytest.mark.parametrize(
    "words",
    [
        ["bench", "--calibrate", "p.json"],
        ["explain", "--target", "c", "-o", "out"],
        ["export", "--target", "c", "-o", "out"],
    ],
)
def test_what_describes_the_cpu_refuses_a_gpu(gpu, cli, words):
    if words[0] == "explain":
        pytest.importorskip("pygraphviz")
    result = cli(words[0], *MSE, *words[1:], "--device", "cuda")
    assert (result.exit_code, result.stdout) == (2, "") and "leave out --device" in result.stderr


def test_a_run_that_does_not_fit_is_refused_before_anything_is_allocated(simulated, monkeypatch):
    program, text = presk.load(EXAMPLES / "gpt.psk", {"L": 1}), np.zeros((2, 9), int)
    monkeypatch.setattr(simulated, "memory", sum(simulated.allocations.values()) + 10**7)
    with pytest.raises(presk.PreskError, match=r"a step of `loss` needs .* MB, and cuda:0 has"):
        program.trainer(1, objective="loss", data=(text, text), batch=2, device="cuda")
    assert simulated.calls.count("cuMemAlloc") <= 1  # The device's own word.


def test_a_comparison_refuses_a_gpu():
    program = presk.loads(DOUBLE)
    with pytest.raises(presk.PreskError, match="runs on the CPU"):
        compare_calls(*(program.compile("f", {"N": 3}, device=x) for x in ("cpu", "cuda")))


def test_the_doctor_lists_the_devices(simulated, cli):
    assert "cuda:0 is Simulated, sm_90, with 1.07 GB" in cli("doctor").stdout
