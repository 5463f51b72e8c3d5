"""The standalone trainer for a GPU."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import presk
from presk.backends.cuda import modules
from presk.backends.cuda.launches import Grids
from presk.interop.export.trainer.grids import device_calls
from presk.interop.export.trainer.schedule import make_schedule
from presk.interop.export.trainer.verify import verify
from presk.interop.export.trainer.verify_grids import verify_grids
from tests.running.train.optimized import write_run
from tests.running.train.runs import SCALING, files
from tests.support.gpu import driver
from tests.support.models import DROPPING, EXAMPLES, TINY_GPT, windows, write_program

ROOT = Path(__file__).parents[3]
MAKE = ["make", "-s", "CFLAGS=-O0 -fPIC -Wall -Wextra -Werror"]
# Its weights are converted for the gradient.
WIDE_UPDATE = {"default": "f32", "functions": {"adamw.step": "f64"}}


@pytest.fixture
def built(gpu, cli, monkeypatch, tmp_path):
    """Exports with these flags, and gives what runs the program."""
    write_program(tmp_path, DROPPING)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    build = modules.build

    def for_the_host(source, architecture):
        return replace(build(source, architecture), cubin=driver.image_of(source, architecture))

    def export(*flags, source="model.psk"):
        if gpu:
            monkeypatch.setattr(modules, "build", for_the_host)
        words = source, "--target", "c", "--train", "--device", "cuda", "-o", "out"
        assert (done := cli("export", *words, *flags)).exit_code == 0, done.stderr
        if gpu:  # The executable is then Python, so the first argument must say where it lies.
            main = Path("out/train.c")
            main.write_text(main.read_text().replace("/proc/self/exe", ""))
        subprocess.run([*MAKE, *["LDFLAGS=-shared"] * bool(gpu)], cwd="out", check=True)
        return run

    def run(*words, **changes):
        host = [sys.executable, "-m", "tests.support.gpu.hosted", json.dumps(changes)]
        command = [*host * bool(gpu), "out/train", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    return export


@pytest.mark.parametrize(
    "flags", [("--realize", "mixed", "--replicas", 3), ("--realize", "@wide.json"), SCALING]
)
def test_it_goes_on_from_the_cpu_to_the_cpus_bytes(built, cli, flags):
    Path("wide.json").write_text(json.dumps(WIDE_UPDATE))
    run, in_python = built(*flags), ("train", "model.psk", "--backend", "kernel", *flags)
    assert cli(*in_python, "--updates", 2, "--ckpt", "part").exit_code == 0
    assert cli(*in_python, "--updates", 5, "--ckpt", "whole").exit_code == 0
    done = run("--resume", "part/final.psk.s", "--updates", 3, "--ckpt", "rest")
    assert done.returncode == 0, done.stderr
    for name in ("final.psk.s", "final.psk.d"):
        assert Path("rest", name).read_bytes() == Path("whole", name).read_bytes()


def test_it_converts_between_emulated_types(built, cli):
    Path("types.json").write_text(
        json.dumps({"default": "e5m6", "functions": {"adamw.step": "tf32"}})
    )
    flags = "--realize", "@types.json"
    run = built(*flags)
    assert cli("train", "model.psk", "--backend", "kernel", *flags, "--updates", 3).exit_code == 0
    done = run("--updates", 3, "--ckpt", "device")
    assert done.returncode == 0, done.stderr
    assert files("device") == files("ckpt")


def test_it_starts_every_optimizer_and_ends_in_the_cpus_bytes(built, cli, tmp_path):
    flags = "--realize", "f32"
    run = built(*flags, source=write_run(tmp_path))
    assert cli("train", "net.psk", "--backend", "kernel", *flags, "--updates", 3).exit_code == 0
    done = run("--updates", 3, "--ckpt", "device")
    assert done.returncode == 0, done.stderr
    assert files("device") == files("ckpt") and len(files("ckpt")) == 6


def test_a_device_that_falls_short_is_refused_before_any_file_is_written(
    simulated, built, monkeypatch
):
    monkeypatch.setattr(modules, "release", lambda: 13_020)
    run = built("--realize", "f32")
    for changes, words in [
        ({"version": 12_040}, "needs one for CUDA 13.0"),
        ({"capability": [10, 0]}, "needs one for CUDA 13.2"),
        ({"devices": 0}, "there is no CUDA device"),
        ({"capability": [7, 5]}, "is sm_75, and this program needs sm_80 or later"),
        ({"registers": 100}, "100 registers for a block"),
        ({"memory": 64}, "64 bytes free"),
    ]:
        done = run("--ckpt", "refused", **changes)
        assert done.returncode == 3 and words in done.stderr and not Path("refused").exists()


def test_it_builds_and_describes_itself_without_a_device(cli, tmp_path):
    write_program(tmp_path, DROPPING)
    words = "model.psk", "--target", "c", "--train", "--device", "cuda", "--realize", "f32"
    assert cli("export", *words, "-o", "out").exit_code == 0
    subprocess.run(MAKE, cwd="out", check=True)
    record = json.loads(subprocess.check_output(["out/train", "--describe"]))
    demands = record["demands"]
    assert demands["instruction_sets"] == ["sm_80", "sm_90", "compute_90"]
    assert (record["policy"]["device"], demands["driver_version"]) == ("cuda:0", 13_000)
    assert all(8 <= x["registers"]["sm_90"] <= 255 for x in demands["kernels"].values())
    assert Path("out/sm_90.cubin").read_bytes() in Path("out/train").read_bytes()
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(["out/train"], env=hidden, capture_output=True, text=True)
    assert done.returncode == 3 and "there is no CUDA device" in done.stderr


@pytest.fixture(scope="module")
def emitted():
    from presk.api.training import set_up
    from presk.running.train.plan import make_plan

    program = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    keywords = {
        "objective": "loss",
        "data": windows(4, 6, 7),
        "batch": 2,
        "steps": 2,
        "device": "cuda",
    }
    plan = make_plan(program.checked, *set_up(program.checked, keywords))
    schedule = make_schedule(
        program.compiler, plan, 0, lambda _, x: Grids(x.program, plan.dims).size
    )
    verify(schedule, plan)
    verify_grids(schedule, calls := device_calls(schedule, plan.dims), plan.dims)
    return schedule, calls, plan.dims


def moved_addresses(call, by, chosen=lambda at: True):
    flags = call.is_offset & [chosen(at) for at in call.words]
    return replace(call, words=call.words + by * flags)


def late_scalars(call):
    return moved_addresses(call, 8, lambda at: 0 <= at - call.scalars.offset < 8)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("gradient", lambda x: moved_addresses(x, 1 << 30), "an address in none of its buffers"),
        ("gradient", lambda x: replace(x, entries=x.entries[1:]), "not those of its launches"),
        ("gradient", lambda x: replace(x, entries=x.entries[::-1]), "not those of its launches"),
        ("update", lambda x: replace(x, entries=x.entries + x.entries[-1:]), "issued twice"),
        ("update", late_scalars, "from other words than the host writes"),
        ("update", lambda x: replace(x, scratch=x.scalars), "outside their place"),
        ("gradient", lambda x: replace(x, sent=x.sent[1:]), "the host does not send"),
        ("gradient", lambda x: replace(x, fetched=()), "does not fetch"),
    ],
)
def test_each_check_of_the_emitted_words_can_fail(emitted, name, damage, words):
    schedule, calls, dims = emitted
    with pytest.raises(presk.PreskError, match=f"not admitted: .*{words}"):
        verify_grids(schedule, calls | {name: damage(calls[name])}, dims)
