"""A run that does not fit is refused at once, with what it needs and what is free.

One capped process tries many runs, since starting Python takes longer than all their refusals.
"""

import json
import os
import re
import resource
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import presk
from presk.backends.exact.effort import estimate_bytes
from presk.cli.main import main
from presk.data.dataset import write_dataset
from tests.support.backends import BACKENDS
from tests.support.capped import capped_python
from tests.support.models import EXAMPLES, windows

MB = 10**6
# No machine backend holds a square of this side in the cap, but every machine of CI would.
SIDE = 12_000
SOURCE = """
const N = 4
dim B
dim T
module Wide {
  param table : ℝ[before: N, after: N]  init = normal(std = 1.0)
  fn apply(text : idx[N][batch: B, seq: T]) -> ℝ[batch: B, seq: T, after: N] = embed(table, text)
}
fn loss(θ : params Wide, text : idx[N][batch: B, seq: T]) -> ℝ[] = mean(Wide.apply(θ, text)^2)
fn next(θ : params Wide, text : idx[N][batch: B, seq: T]) -> idx[N][batch: B] =
  argmax(Wide.apply(θ, text)[seq: -1])
fn outer(x : ℝ[a: T], y : ℝ[b: T]) -> ℝ[a: T, b: T] = ein[a, b](x * y)
fn total(x : ℝ[a: T]) -> ℝ[] = sum(x)
inference serve {
  model = Wide
}
"""
WINDOWED = """
dim B
dim T
module Placed {
  param tokens : ℝ[before: 4, after: 4]
  param places : ℝ[seq: T, after: 4]
  fn apply(text : idx[4][batch: B, seq: T]) -> ℝ[batch: B, after: 4] =
    sum(axis seq, embed(tokens, text) * places)
}
fn next(θ : params Placed, text : idx[4][batch: B, seq: T]) -> idx[4][batch: B] =
  argmax(Placed.apply(θ, text))
inference serve {
  model = Placed
}
"""


def attempts():
    """By name, a command's words or a function."""
    wide, small = presk.loads(SOURCE, {"N": SIDE}), presk.loads(SOURCE)
    θ, x, text = small.init("Wide"), np.ones(SIDE), np.zeros((2, 2), int)
    served = "model.psk --weights w.psk.d"
    large = f"model.psk --const N={SIDE}"
    for backend in BACKENDS:
        on, flag = {"backend": backend}, f"--backend {backend}"
        run = {"objective": "loss", "batch": 2, **on}
        each = {
            "run, result": f"run model.psk --entry outer --dim B=1 --dim T={SIDE} {flag}",
            "run, weights": f"run {large} --entry loss --dim B=1 --dim T=1 {flag}",
            "run, text": f"run model.psk --entry outer --dim B=1 --dim T=4000 {flag}",
            "train": f"train {large} --objective loss --data text.psk.d --batch 2 {flag}",
            "serve": f"serve {large} --weights w.psk.d --prompt 1 {flag}",
            "serve, tokens": f"serve {served} --prompt 1 --tokens {2**40} {flag}",
            "serve, window": f"serve window.psk --weights w.psk.d --stdio --dim T={2**32} {flag}",
            "call": lambda on=on: small.compile("outer", **on)(x, x),
            "vjp": lambda on=on: small.compile("loss", **on).value_and_grad(
                θ, np.broadcast_to(0, (2**15, 2**15))
            ),
            "trainer": lambda run=run: wide.trainer(data=text, **run),
            "generate": lambda on=on: wide.generate("w.psk.d", [1], **on),
        }
        yield from ((f"{name} on {backend}", attempt) for name, attempt in each.items())
    broadcast = np.broadcast_to(0, (2**20, 2**20))
    yield "run, exact", f"run model.psk --entry total --dim B=1 --dim T={30 * MB}"
    yield "bench", f"bench model.psk --entry total --dim B=1 --dim T={30 * MB}"
    yield (
        "bench, copies",
        f"bench model.psk --entry total --dim B=1 --dim T={70 * MB} --native-only",
    )
    yield (
        "bench, llvm",
        f"bench model.psk --entry outer --dim B=1 --dim T={SIDE} --native-only --llvm",
    )
    yield "init", lambda: wide.init("Wide")
    yield "inputs", lambda: small.compile("total", {"T": 200 * MB}).inputs()
    yield "bind", lambda: wide.compile("loss").bind({"table": np.broadcast_to(0.0, (SIDE, SIDE))})
    yield "samples", lambda: small.trainer(objective="loss", batch=2, data=broadcast)
    yield "flatten", lambda: presk.flatten({"w": broadcast})


def outcome(attempt):
    if isinstance(attempt, str):
        result = CliRunner().invoke(main, attempt.split(), "", catch_exceptions=False)
        return f"exit {result.exit_code}: {result.stdout}{result.stderr}"
    try:
        attempt()
    except presk.PreskError as error:
        return f"exit 1: {error}"
    return "it ran"


def try_all():
    """Prints each outcome, its processor time, and the most that the process has held so far."""
    os.environ["PRESK_CACHE"] = str(Path("cache").absolute())
    for name, attempt in attempts():
        start = time.process_time()
        said = outcome(attempt)
        print(json.dumps([name, said, time.process_time() - start, peak_bytes()]))


def peak_bytes():
    """The process's own: `getrusage` remembers the parent's across `exec`."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def in_child(call, folder, **caps):
    code = f"from tests.reliability.test_limits_memory import *; {call}"
    return capped_python("-c", code, cwd=folder, **caps).stdout


def test_each_way_of_running_is_refused_on_each_backend(tmp_path):
    (tmp_path / "model.psk").write_text(SOURCE, "utf-8")
    (tmp_path / "window.psk").write_text(WINDOWED, "utf-8")
    (tmp_path / "w.psk.d").write_bytes(b"never read")
    write_dataset(tmp_path / "text.psk.d", f"idx[{SIDE}][2]", 2, [[np.zeros((2, 2), int)]])
    lines = in_child("try_all()", tmp_path, megabytes=1024, seconds=30).splitlines()
    assert len(lines) == len(list(attempts()))
    for name, said, seconds, peak in map(json.loads, lines):
        figures = re.search(r"E7001.* need ([\d,]+) bytes .*, and ([\d.]+) MB are free", said)
        assert said.startswith("exit 1") and figures, (name, said)
        assert int(figures[1].replace(",", "")) > float(figures[2]) * MB, name
        assert peak < 200 * MB, name
        assert seconds < 1, name
    assert not list(tmp_path.glob("cache/**/*.so")), "a refusal has waited for the C compiler"


def run_under_a_limit_on_data():
    fn = presk.loads(SOURCE).compile("outer", backend="kernel")
    most = psutil.Process().memory_info().data + 100 * MB
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    for side in (2000, 3000):
        print(outcome(lambda side=side: fn(np.ones(side), np.ones(side))).splitlines()[0])


def test_a_limit_on_the_data_counts_and_what_fits_under_it_runs(tmp_path):
    fits, refusal = in_child("run_under_a_limit_on_data()", tmp_path, megabytes=4096).splitlines()
    assert fits == "it ran"
    assert "need 144,000,000 bytes" in refusal


def small_gradient(backend):
    prog = presk.load(EXAMPLES / "gpt.psk", {"V": 32, "CTX": 64, "D": 16, "H": 2, "L": 3})
    fn, θ = prog.compile("loss", backend=backend), prog.init("GPT")
    fn.value_and_grad(θ, windows(1, 2, 32))
    return fn.compiled(fn.entry, (0,)).pipeline, lambda batch: fn.value_and_grad(θ, batch)


def measure_the_reference():
    pipeline, call = small_gradient("interp")
    before = psutil.Process().memory_info().rss
    call(windows(1, 48, 32))
    dims = {"B": 1, "T": 48}
    print((peak_bytes() - before) / estimate_bytes(pipeline.final, pipeline.entry, dims, 256))


def test_the_references_peak_is_predicted(tmp_path):
    # Its arguments and largest value alone are a tenth of this peak.
    assert 0.5 < float(in_child("measure_the_reference()", tmp_path, seconds=30)) < 1.1


def test_the_kernel_interpreters_peak_is_predicted():
    pipeline, call = small_gradient("kernel")
    dims, batch = {"B": 16, "T": 64}, windows(16, 64, 32)
    tracemalloc.start()
    try:
        call(batch)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    predicted = pipeline.options.machine.bytes_between(pipeline.host(dims), dims)
    assert peak == pytest.approx(predicted, rel=0.15)


def test_a_window_larger_than_the_machine_is_counted(cli, tmp_path):
    (tmp_path / "window.psk").write_text(WINDOWED, "utf-8")
    result = cli("memory", "window.psk", "--serve", "--dim", f"T={2**40}", "--json")
    assert json.loads(result.stdout)["parameters"] == (2**40 + 4) * 4 * 8
