"""The standalone trainer with each optimizer, buffers and averaged weights."""

import shutil
from pathlib import Path

import pytest

from tests.compatibility.surface import HERE
from tests.running.train.optimized import write_run
from tests.running.train.runs import files

PLAIN = """
fn plain_init(θ : ℝ[...]) = ()
fn plain_step(θ : ℝ[...], s : (), g : ℝ[...], lr : ℝ = 0.1) = (θ - lr * g, s)
training run {
  model = Net
  objective = loss
  optimizer = adamw
  data = stream "net.psk.d" |> batch(B = 8)
}
optimizer adamw { }
"""


@pytest.mark.parametrize("flags", [("--realize", "f32"), ("--realize", "mixed", "--replicas", 2)])
def test_a_run_with_every_optimizer_has_the_bytes_of_python(build, tmp_path, flags):
    trainer = build(write_run(tmp_path), *flags)
    trainer.in_python("--ckpt", "python", backend="kernel")
    trainer.run("--ckpt", "whole")
    assert files("whole") == files("python") and len(files("whole")) == 9
    trainer.run("--resume", "python/step-3.psk.s", "--ckpt", "whole")
    assert files("whole/earlier-1") == files("python")
    assert files("whole") == {k: x for k, x in files("python").items() if "step-3" not in k}


@pytest.mark.parametrize(
    "flags",
    [
        ("--set", "kind=plain"),
        ("--adamw", "folded32", "--set", "schedule=step(every = 1, factor = 0.7, floor = 0.4)"),
    ],
)
def test_the_flags_choose_the_optimizer(build, tmp_path, flags):
    trainer = build(write_run(tmp_path, PLAIN), *flags)
    trainer.in_python("--ckpt", "python", backend="kernel")
    trainer.run("--ckpt", "whole")
    assert files("whole") == files("python")


def test_the_frozen_states_of_each_version_resume(build, tmp_path):
    for name in ("programs", "files"):
        shutil.copytree(HERE / name, tmp_path / name)
    trainer = build(tmp_path / "programs" / "blocks.psk", "--realize", "f32")
    states = sorted(Path("files").glob("step-4*.psk.s"))
    assert sorted(path.read_bytes()[4] for path in states) == [1, 2, 3]
    trainer.in_python("--resume", states[0], "--ckpt", "python", backend="kernel")
    for state in states:
        trainer.run("--resume", state, "--ckpt", state.stem)
        assert files(state.stem) == files("python")
