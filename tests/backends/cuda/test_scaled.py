"""Scaled formats and loss scaling on the CUDA device."""

from tests.running.train.runs import SCALING, files
from tests.support.gpu.programs import differing
from tests.support.models import DROPPING, write_program
from tests.support.random_programs.scaled import scaled_case_of, seeds_with_products


def test_random_products_have_the_kernel_interpreters_bytes(gpu):
    assert not differing(seeds_with_products(400, 4), scaled_case_of)


def test_a_run_skips_the_steps_that_it_skips_on_the_cpu(gpu, cli, tmp_path):
    write_program(tmp_path, DROPPING)
    run = "train", "model.psk", *SCALING, "--updates", 9
    assert "|g| inf" in cli(*run, "--device", "cuda", "--ckpt", "gpu").stderr
    cli(*run, "--backend", "kernel", "--ckpt", "cpu")
    assert files("gpu")["final.psk.s"] == files("cpu")["final.psk.s"]
