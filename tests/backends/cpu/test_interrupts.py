"""Ctrl-C inside one block of work that would take minutes. Time is the processor's."""

import signal
import threading
import time
from itertools import repeat

import numpy as np
import pytest

import presk
from presk.backends.cpu.program import launches
from presk.backends.numpy import kernels as interpreter
from tests.support.random_programs.trial import Trial

SOURCE = """
fn pairs{N : dim}(x : ℝ[i: N], y : ℝ[j: N]) = sum(tanh(ein[i, j](x * y)))
fn orbit{N : dim}(x : ℝ[N], y : ℝ[N]) = iterate(1000000, λ z. sin(z) + y, x)
fn square{N : dim}(x : ℝ[N, N], y : ℝ[N, N]) = x · y
"""
PROMISED_SECONDS = 2


def seconds_to_stop(function, *args):
    sent, ended, until = [], threading.Event(), time.process_time() + 0.1

    def interrupt():
        while not ended.wait(0.005):
            if time.process_time() > until:
                sent.append(time.process_time())
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            function(*args)
    finally:
        ended.set()
    return time.process_time() - sent[0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("entry", ["pairs", "orbit"])
def test_one_long_block_is_abandoned_and_the_next_call_works(entry, threads):
    function = presk.loads(SOURCE).compile(entry, realize="f32", threads=threads)
    small, large = np.linspace(0, 1, 2), np.linspace(0, 1, 200_000)
    expected = function(small, small).tobytes()
    for _ in range(2):
        assert seconds_to_stop(function, large, large) < PROMISED_SECONDS
    assert function(small, small).tobytes() == expected


def test_a_product_with_a_stated_split_is_abandoned():
    layout = {"form": "tiled", "tile": [1, 4], "split": {"depth": 0, "workers": 2}}
    plan = {"realization": "f32", "layout": {"square/%2": layout}}
    square = presk.loads(SOURCE).compile("square", plan=plan, threads=2)
    small, large = np.eye(8, dtype=np.float32), np.zeros((4096, 4096), np.float32)
    square(small, small)
    assert seconds_to_stop(square, large, large) < PROMISED_SECONDS
    assert square(small, small).tobytes() == small.tobytes()


def test_steps_that_wait_for_their_turn_are_abandoned(monkeypatch):
    monkeypatch.setattr("presk.backends.cpu.blocking.LONGEST_BLOCK", -1)
    source = """
fn f{N : dim}(x : ℝ[i: N, j: 64]) =
  let y = softmax(axis j, x)
  (y, sum(axis i, y * x))
"""
    function = presk.loads(source).compile("f", realize="f32", threads=3)
    assert any(launch.in_turns for launch, _ in launches(function.pipeline.host().body))
    x = np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float32)
    expected = function(x)[1].tobytes()
    for _ in range(4):
        assert seconds_to_stop(lambda: [function(x)[1] for _ in repeat(None)]) < PROMISED_SECONDS
        assert function(x)[1].tobytes() == expected


def test_a_watched_run_that_ends_by_itself_has_the_same_bits(monkeypatch):
    monkeypatch.setattr("presk.backends.cpu.blocking.LONGEST_BLOCK", -1)
    x = np.random.default_rng(0).normal(size=(100, 100))
    native, kernel = (
        presk.loads(SOURCE).compile("square", realize="f32", backend=backend, threads=3)
        for backend in ("native", "kernel")
    )
    assert native(x, x).tobytes() == kernel(x, x).tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_the_kernel_interpreter_has_the_same_bits_in_slices(seed, monkeypatch):
    whole = [np.asarray(x).tobytes() for x in Trial(seed).expected]
    monkeypatch.setattr(interpreter, "SLICE", 5)
    assert [np.asarray(x).tobytes() for x in Trial(seed).expected] == whole
