"""Native code in a process that forks, loads PyTorch or is interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

import presk
from presk.backends.cpu import toolchain

ROOT = Path(presk.__file__).parent.parent
# Only there so that a hang fails, rather than waits for ever.
PATIENCE = 300

SOURCE = """
module Turn {
  fn apply{N : dim}(x : ℝ[N, N], w : ℝ[N, N]) -> ℝ[N, N] = tanh(x · w)
}
module Turns {
  use turns : stack{10000}(Turn)
  fn apply{N : dim}(x : ℝ[N, N]) -> ℝ[N, N] = turns.apply(x, x)
}
fn layer{N : dim}(x : ℝ[N, N]) = tanh(x · x)
"""

SCRIPT = """
import hashlib, os, sys
import numpy as np

def use_torch():
    import torch
    (torch.ones(256, 256) @ torch.ones(256, 256)).sum()

def show():
    print(hashlib.sha256(layer(x).tobytes()).hexdigest(), flush=True)

source, backend, torch_comes = sys.argv[1:]
if torch_comes == "before":
    use_torch()
import presk
layer = presk.loads(source).compile("layer", realize="f32", backend=backend, threads=3)
x = np.random.default_rng(0).standard_normal((200, 200))
show()
if torch_comes == "after":
    use_torch()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
show()
if not child:
    os._exit(0)
"""


@cache
def digests(backend, torch_comes):
    command = [sys.executable, "-c", SCRIPT, SOURCE, backend, torch_comes]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(("backend", "torch_comes"), [("native", "before"), ("llvm", "after")])
def test_a_fork_and_pytorch_change_no_bit(backend, torch_comes):
    assert digests(backend, torch_comes) == digests("kernel", "never")[:1] * 3


FORKS_DURING_CALLS = """
import os, signal, sys, threading, time
import numpy as np
import presk

def layer():
    return presk.loads(sys.argv[1]).compile("layer", realize="f32", threads=3)

def keep_calling():
    shared.append(layer())
    while len(children) < 12:
        results.add(shared[0](x).tobytes())

x, shared, results, children = np.eye(300) / 2, [], set(), []
(caller := threading.Thread(target=keep_calling)).start()
# The first forks come while the other thread imports and compiles, and the last while it runs.
for number in range(12):
    time.sleep(0.005)
    while number >= 8 and not results:
        time.sleep(0.01)
    if not (child := os.fork()):
        signal.alarm(int(sys.argv[2]))
        y = (shared[0] if shared else layer())(x)
        os._exit(not np.allclose(y, np.eye(300) * np.tanh(0.25)))
    children.append(child)
caller.join()
print([os.waitpid(child, 0)[1] for child in children], len(results))
"""


def test_a_fork_during_another_threads_call_leaves_the_child_working():
    presk.loads(SOURCE).compile("layer", realize="f32")(np.eye(300))  # So that none builds.
    command = [sys.executable, "-c", FORKS_DURING_CALLS, SOURCE, str(PATIENCE)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.stdout == f"{[0] * 12} 1\n", done.stderr


def test_a_child_that_exits_leaves_its_parents_build_alone():
    script = """
import os, sys, threading
from presk.backends.cpu.folders import build_folder

def build():
    with build_folder() as folder:
        begun.set(), forked.wait()
        print(folder.exists())

begun, forked = threading.Event(), threading.Event()
threading.Thread(target=build).start()
begun.wait()
if not os.fork():
    sys.exit()
os.wait(), forked.set()
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"True\n"


def interrupt_when(condition):
    def watch():
        deadline = time.monotonic() + PATIENCE
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def test_an_interrupt_ends_the_compiler_and_the_next_call_works(tmp_path, monkeypatch):
    """The first time that it is asked to build, this compiler starts a child and waits for it."""
    real, started = " ".join(toolchain.toolchain(clang=False).command), tmp_path / "started"
    (compiler := tmp_path / "cc").write_text(
        f"""#!/bin/sh
        case "$*" in *-shared*) if [ ! -e {started} ]; then
          sleep {PATIENCE} & echo $$ $! > {started}.part; mv {started}.part {started}; wait
        fi;; esac
        exec {real} "$@"
        """
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("PRESK_CACHE", str(tmp_path / "cache"))
    layer = presk.loads(SOURCE).compile("layer")

    interrupt_when(started.exists)
    with pytest.raises(KeyboardInterrupt):
        layer(np.eye(2))
    assert time.time() - started.stat().st_mtime < PATIENCE / 10, "it waited for the compiler"
    for pid in map(int, started.read_text().split()):
        assert has_ended(pid)
    np.testing.assert_allclose(layer(np.eye(2)), np.tanh(np.eye(2)))


def has_ended(pid):
    """A killed process needs a moment to go, and stays a zombie if nothing adopts it."""
    for _ in range(1000):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def after_computing(seconds):
    until = time.process_time() + seconds
    return lambda: time.process_time() > until


@pytest.mark.parametrize("threads", [1, 3])
def test_an_interrupt_ends_a_long_call_and_the_next_one_works(threads):
    """Left alone, the large call would do 10¹³ multiply-adds."""
    turns = presk.loads(SOURCE).compile("Turns.apply", realize="f32", threads=threads)
    small, large = 2 * np.eye(3), np.eye(1000)
    expected = turns({}, small).tobytes()
    interrupt_when(after_computing(0.3))
    with pytest.raises(KeyboardInterrupt):
        turns({}, large)
    assert turns({}, small).tobytes() == expected


def test_the_command_exits_with_130_when_interrupted(tmp_path):
    (tmp_path / "a.psk").write_text(SOURCE, encoding="utf-8")
    words = ["run", tmp_path / "a.psk", "--entry", "Turns.apply", "--dim", "N=1000"]
    with subprocess.Popen(
        [sys.executable, "-m", "presk", *words, "--backend", "native"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None and watched.cpu_times().user < 2:
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGINT)
        output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, output) == (130, b"")
    assert b"Traceback" not in errors
