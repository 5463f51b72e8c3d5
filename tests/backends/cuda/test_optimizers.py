"""Every optimizer, buffers and averaged weights on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.running.train.launch import mpiexec
from tests.running.train.optimized import samples, write_run
from tests.running.train.runs import files
from tests.support.models import DROPPING, write_program


def state_of(trainer):
    state = trainer.state
    return [x.tobytes() for x in (*state.weights, *state.kept.values())]


def test_a_step_is_one_graph_with_the_bytes_of_the_cpu_and_a_gate(gpu, tmp_path):
    prog, (x, y) = presk.load(write_run(tmp_path)), samples()
    y[24] = 1e30  # Its square overflows, in the fourth batch.
    given = {"data": (x, y), "shuffle": False, "realize": "f32"}
    on_cpu, on_gpu = prog.trainer(backend="kernel", **given), prog.trainer(device="cuda", **given)
    next(on_cpu), next(on_gpu), next(on_cpu), next(on_gpu)
    on_cpu.save(tmp_path / "two")
    if gpu:
        gpu.calls.clear()
    next(on_cpu), next(on_gpu)
    if gpu:
        assert (gpu.calls.count("cuGraphLaunch"), gpu.calls.count("cuLaunchKernel")) == (1, 0)
    resumed = prog.trainer(device="cuda", resume=tmp_path / "two.psk.s", **given)
    for trainer in (on_gpu, resumed):
        with pytest.raises(presk.PreskError, match="step 4"):
            list(trainer)
        assert state_of(trainer) == state_of(on_cpu)
        assert all(np.array_equal(trainer.ema[path], x) for path, x in on_cpu.ema.items())


@pytest.mark.parametrize(
    "realize", ["tf32", {"default": "e5m6", "functions": {"adamw.step": "tf32"}}]
)
def test_training_in_emulated_types_gives_the_bytes_of_the_cpu(gpu, tmp_path, realize):
    prog = presk.load(write_program(tmp_path, DROPPING))
    on_cpu = prog.trainer(backend="kernel", realize=realize)
    on_gpu, start = prog.trainer(device="cuda", realize=realize), state_of(on_cpu)
    for _ in range(3):
        next(on_cpu), next(on_gpu)
    assert state_of(on_gpu) == state_of(on_cpu) != start
    state = on_cpu.state
    assert not any(
        (x.view(np.uint32) % 2**13).any() for x in (*state.weights, *state.kept.values())
    )


SIMULATING = """
from presk.backends.cuda import modules
from tests.support.gpu import driver
driver.installed()
modules.cubin_of = driver.image_of
"""


def test_processes_that_each_move_a_slice_give_the_bytes_of_the_cpu(gpu, cli, tmp_path):
    write_program(tmp_path, DROPPING.replace("B = 3", "B = 4"))
    run = ["train", "model.psk", "--realize", "f32", "--replicas", "2", "--updates", "3"]
    run += ["--ema", "0.5", "--set", "kind=lion"]
    assert cli(*run, "--backend", "kernel", "--ckpt", "cpu").exit_code == 0
    script = SIMULATING * bool(gpu) + "from presk.cli.main import main; main()"
    command = [*mpiexec(), "-n", "2", sys.executable, "-c", script, *run, "--device", "cuda"]
    paths = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    # Machines with GPUs are often containers, whose one user is root.
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    subprocess.run([*command, "--ckpt", "gpu"], env=env, check=True, timeout=200)
    assert files("gpu") == files("cpu") and "final.ema.psk.d" in files("gpu")
