"""The host's floating-point mode and its Ctrl-C, on the paths that small calls do not take."""

import os
import warnings

import numpy as np
import pytest

import presk
from tests.backends.cpu.test_interrupts import PROMISED_SECONDS, seconds_to_stop
from tests.support.backends import flushing_subnormals

SOURCE = """
fn quarter{N : dim}(x : ℝ[N, N], w : ℝ[N, N]) = (x * 0.25, x · w)
fn orbit{N : dim}(x : ℝ[N]) = iterate(1000000, λ z. sin(z) + x, x, until = λ z. z == 0)
"""


@pytest.mark.parametrize("backend", ["native", "llvm"])
def test_threads_that_start_while_the_host_flushes_keep_subnormals(backend):
    """A thread inherits the mode of the one that starts it, and a forked child starts new ones."""
    quarter = presk.loads(SOURCE).compile("quarter", realize="f32", backend=backend, threads=3)
    x, w = np.full((400, 400), 2.0**-126, np.float32), np.eye(400, dtype=np.float32) / 4
    expected = np.full_like(x, 2.0**-128).tobytes()
    quarter(x[:1, :1], w[:1, :1])
    with flushing_subnormals(), warnings.catch_warnings(action="ignore"):
        if (child := os.fork()) == 0:
            is_right = False
            try:
                is_right = all(each.tobytes() == expected for each in quarter(x, w))
            finally:
                os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("backend", ["interp", "kernel", "llvm"])
def test_an_interrupt_is_heard_in_time_on_the_other_backends(backend):
    orbit = presk.loads(SOURCE).compile("orbit", realize="f32", backend=backend)
    assert orbit(np.zeros(2)).tolist() == [0, 0]
    assert seconds_to_stop(orbit, np.ones(20_000)) < PROMISED_SECONDS
    assert orbit(np.zeros(2)).tolist() == [0, 0]
