"""What times, counts and explains a call does so for a GPU too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.api import benchmarks, memory
from tests.support.models import EXAMPLES, TINY_GPT

MSE = (EXAMPLES / "mlp.psk", "--entry", "mse_grad", "--dim", "D=8", "--dim", "B=8")
SERVED = """dim B
dim T
module Lm {
  param table : ℝ[8, 8]
  fn apply(text : idx[8][batch: B, seq: T]) -> ℝ[batch: B, seq: T, 8] = embed(table, text)
}
fn next(θ : params Lm, text : idx[8][batch: B, seq: T]) -> idx[8][batch: B] =
  argmax(Lm.apply(θ, text)[seq: -1])
inference serve {
  model  = Lm
  target = TARGET
}"""
# Each token is followed by the next.
TABLE = {"table": np.roll(np.eye(8), 1, axis=1)}


def without_a_device(*words):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "presk", *map(str, words)]
    return subprocess.run(command, env=hidden, capture_output=True, text=True)


def test_bench_has_a_row_for_each_type(gpu, cli):
    words = "bench", *MSE, "--device", "cuda", "--native-only", "--repeat", 2, "--json"
    rows = json.loads(cli(*words).stdout)["rows"]
    assert [row["name"] for row in rows] == ["cuda:0 f64", "cuda:0 f32", "cuda:0 bf16"]
    assert gpu is None or gpu.calls.count("cuGraphLaunch") >= 3
    host = json.loads(cli(*words, "--host-profile").stdout)
    phases = {phase["name"]: phase["seconds"] for phase in host["profile"]["phases"]}
    assert host["same_bits"] and 0 < phases["kernels"] < host["profile"]["seconds"]


def test_the_time_goes_to_the_sites(gpu):
    program = presk.loads("fn f(x : ℝ[r: 8, c: 8]) = softmax(axis c, x) · ein[c, r](x)")
    timing = benchmarks.timing(program.compile("f", device="cuda"), repeat=1)
    assert {"softmax"} < {x.op for x in timing.sites} and all(x.seconds > 0 for x in timing.sites)


def test_the_count_of_memory_is_what_a_call_takes(gpu):
    program = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    f = program.compile("loss_grad", {"B": 2, "T": 6}, realize="f32", device="cuda")
    f(**f.inputs())
    record, leaves = memory.of_call(f).record, 2 * len(f.inputs()["θ"]) + 2
    taken = f.compiled(f.entry).executable.sized({"B": 2, "T": 6}).runner._size
    # Each array that is copied starts at a multiple of 256 bytes.
    assert record["allocated"] <= taken <= record["allocated"] + 256 * leaves


@pytest.mark.parametrize("entry", ["loss", "loss_grad"])
def test_attention_takes_memory_in_proportion_to_the_length(entry):
    program = presk.load(EXAMPLES / "gpt.psk", {"CTX": 1 << 15, "L": 2, "D": 128, "H": 8})

    def between(length):
        call = program.invocation(entry, {"B": 4, "T": length}, realize="f32", device="cuda")
        record = memory.of_call(call).record
        return record["arena"] + record["scratch"]

    # The pieces of a long sum add a logarithm. One layer's scores alone would take 128 GB.
    assert between(1 << 15) < 4.5 * between(1 << 13) and between(1 << 15) < 8e9


def test_explaining_and_counting_need_no_device(tmp_path):
    pytest.importorskip("pygraphviz")
    done = without_a_device("explain", *MSE, "--realize", "f32", "--device", "cuda", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "tiles of 16×16, 2 steps in one pass" in (tmp_path / "explain.md").read_text("utf-8")
    assert "PRESK_GLOBAL" in next(tmp_path.rglob("kernels.cu")).read_text("utf-8")
    assert without_a_device("bench", *MSE, "--device", "cuda").returncode == 3


def test_an_explanation_measures_on_the_device(gpu, cli):
    pytest.importorskip("pygraphviz")
    done = cli("explain", *MSE, "--device", "cuda", "--measure", "--no-exact", "-o", "doc")
    assert done.exit_code == 0 and " measured;" in Path("doc/explain.md").read_text("utf-8")
    assert gpu is None or "cuEventElapsedTime" in gpu.calls


@pytest.mark.parametrize(
    ("target", "options", "launches"),
    [
        ("gpu(h100)", {}, True),
        ("gpu(h100) | cpu(avx2)", {}, True),
        ("gpu(h100)", {"backend": "kernel"}, False),
    ],
)
def test_a_blocks_target_chooses_the_device(simulated, target, options, launches):
    program = presk.loads(SERVED.replace("TARGET", target))
    assert program.generate(TABLE, [1], 3, **options) == [2, 3, 4] and not program.warnings
    assert ("cuLaunchKernel" in simulated.calls) == launches


@pytest.mark.parametrize(
    ("target", "flags", "code"),
    [("gpu(h100)", [], 3), ("gpu(h100)", ["--device", "cpu"], 0), ("gpu(a) | cpu(b)", [], 0)],
)
def test_only_a_target_that_names_the_cpu_falls_back_to_it(tmp_path, target, flags, code):
    (source := tmp_path / "lm.psk").write_text(SERVED.replace("TARGET", target), "utf-8")
    presk.load(source).write_params("Lm", TABLE, weights := tmp_path / "lm.psk.d")
    done = without_a_device("serve", source, "--weights", weights, "--prompt", "1", *flags)
    assert done.returncode == code and ("`--device cpu`" in done.stderr) == bool(code)
