"""Each process of a job takes a GPU of its machine, and the bytes are those of one CPU."""

import subprocess
import sys
from pathlib import Path

from presk.running.train.launch import mpiexec
from tests.support.models import DROPPING, write_program

ROOT = Path(__file__).parents[3]
TRAIN = ["train", "model.psk", "--realize", "f32", "--replicas", "3", "--steps", "3"]
ON_TWO_GPUS = f"""
import atexit, os, sys
sys.path.insert(0, {str(ROOT)!r})
from presk.backends.cuda import modules
from presk.cli.main import main
from tests.support.gpu import driver
simulated, modules.cubin_of = driver.installed(), driver.image_of
simulated.devices = 2
atexit.register(lambda: open(f"used.{{os.getpid()}}", "w").write(str(simulated.retained)))
main()
"""


def test_three_processes_share_two_gpus(simulated, cli, tmp_path):
    write_program(tmp_path, DROPPING)
    command = [*mpiexec(), "-n", "3", sys.executable, "-c", ON_TWO_GPUS, *TRAIN]
    subprocess.run([*command, "--device", "cuda", "--ckpt", "gpu"], check=True, timeout=300)
    assert sorted(path.read_text() for path in tmp_path.glob("used.*")) == ["[0]", "[0]", "[1]"]
    cli(*TRAIN, "--backend", "kernel", "--ckpt", "cpu")
    assert Path("gpu/final.psk.s").read_bytes() == Path("cpu/final.psk.s").read_bytes()
