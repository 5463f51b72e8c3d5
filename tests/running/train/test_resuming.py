"""Stopping and going on: from a state file, after an interrupt, and after a failed save."""

import os
import signal
from itertools import islice
from types import SimpleNamespace

import pytest

import presk
from tests.support.models import as_bytes, finished, line_samples


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "native", "realize": "f32"},
        {"backend": "kernel", "realize": "mixed"},
        {"backend": "kernel", "train": ["bias", "down"], "no_decay": ["bias"]},
    ],
    ids=str,
)
def test_a_run_resumed_after_any_step_ends_in_the_same_bytes(net, tmp_path, options):
    whole = net.trainer(10, ckpt=tmp_path / "whole", **options)
    states = [whole.save(tmp_path / f"at-{record['step']}").with_suffix(".s") for record in whole]
    weights, log = finished(whole)
    for done, state in enumerate(states, start=1):
        rest = net.trainer(10, resume=state, ckpt=tmp_path / f"rest-{done}", **options)
        assert finished(rest) == (weights, log[done:])
        assert files(tmp_path / f"rest-{done}").items() <= files(tmp_path / "whole").items()
        assert rest.final.exists()


def test_files_are_written_only_under_ckpt(net, tmp_path):
    finished(net.trainer(5, backend="kernel"))
    assert sorted(os.listdir(net.checked.base)) == ["line.psk.d", "model.psk"]
    trainer = net.trainer(5, backend="kernel", ckpt=tmp_path)
    finished(trainer)
    stems = ["final", "step-2", "step-4"]
    assert sorted(files(tmp_path)) == [f"{stem}.psk.{kind}" for stem in stems for kind in "ds"]
    assert as_bytes(net.read_params("Net", trainer.final)) == as_bytes(trainer.params)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"steps": 5}, "horizon is 4, not 5"),
        ({"seed": 1}, "seed is 0, not 1"),
        ({"data": tuple(x[:9] for x in line_samples())}, "sample count"),
        ({"realize": "f32"}, "encoding"),
        ({"optimizer": {"lr": 0.5}}, "run digest"),
        ({"shuffle": False}, "run digest"),
        ({"batch": 2}, "run digest"),
        ({"train": ["up"]}, "run digest"),
        ({"no_decay": ["up"]}, "run digest"),
    ],
)
def test_a_state_of_another_run_is_refused(net, tmp_path, change, words):
    run = {"steps": 4, "backend": "kernel"}
    net.trainer(**run).save(tmp_path / "start")
    with pytest.raises(presk.PreskError, match=words) as caught:
        net.trainer(resume=tmp_path / "start.psk.s", **run | change)
    assert caught.value.code == "E9005"


def interrupting(compiled, at_call):
    """A stand-in whose executable sends this process Ctrl-C as one of its calls returns."""
    calls = iter(range(1, 1000))

    def executable(*args):
        result = compiled.executable(*args)
        if next(calls) == at_call:
            signal.raise_signal(signal.SIGINT)
        return result

    return SimpleNamespace(build=compiled.build, executable=executable)


@pytest.mark.parametrize(
    ("backend", "half", "steps_done"),
    [("kernel", "gradient", 3), ("kernel", "update", 4), ("interp", "update", 3)],
)
def test_an_interrupt_loses_no_step_and_changes_no_byte(net, tmp_path, backend, half, steps_done):
    run = {"steps": 6, "backend": backend, "valid": line_samples(), "eval_every": 4}
    trainer = net.trainer(ckpt=tmp_path / "stopped", **run)
    owner = trainer.learner if half == "update" else trainer
    setattr(owner, half, interrupting(getattr(owner, half), at_call=4))
    with pytest.raises(KeyboardInterrupt):
        finished(trainer)
    assert trainer.step == len(trainer.log) == steps_done

    whole = net.trainer(ckpt=tmp_path / "whole", **run)
    list(islice(whole, steps_done))
    assert as_bytes(trainer.params) == as_bytes(whole.params)
    assert finished(trainer) == finished(whole)
    assert files(tmp_path / "stopped") == files(tmp_path / "whole")


def test_a_failed_save_leaves_the_last_checkpoint_and_is_tried_again(net, tmp_path, monkeypatch):
    trainer = net.trainer(6, backend="kernel", ckpt=tmp_path)
    list(islice(trainer, 3))
    before = files(tmp_path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(presk.PreskError, match="no space"):
        patch.setattr(os, "fsync", full)
        next(trainer)
    assert files(tmp_path) == before
    resumed = net.trainer(6, backend="kernel", resume=tmp_path / "step-2.psk.s")
    assert finished(trainer)[0] == finished(resumed)[0]
    assert "step-4.psk.s" in files(tmp_path)


def test_a_folder_that_cannot_be_written_is_refused_at_once(net, tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(presk.PreskError, match="not a folder"):
        net.trainer(backend="kernel", ckpt=tmp_path / "file" / "ckpt")
