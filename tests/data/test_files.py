"""A file is whole or absent, whichever write, sync or rename fails or is the process's last."""

import builtins
import itertools
import os
import warnings

import numpy as np
import pytest

from presk.data import files
from presk.data.container import Encoding
from presk.data.corpus import write_tokens, write_vocabulary
from presk.data.dataset import write_dataset
from presk.data.exporting import write_safetensors
from presk.data.inspection import export_json
from presk.data.state import Run, State, write_state
from presk.data.weights import write_weights
from presk.diag import PreskError
from tests.support.containers import PAIR_V1
from tests.support.refusals import refused
from tests.support.types import module, real

TREE = module("M", a=real(2), b=real(2))
LEAVES = [np.ones(2), np.zeros(2)]
VALUE = dict(zip("ab", LEAVES, strict=True))


def write_json(path):
    source = path.parent.parent / "pair.psk.d"
    source.write_bytes(PAIR_V1)
    export_json(source, path)


WRITERS = {
    "dataset": lambda path: write_dataset(path, "ℝ[]", 4, [[leaf] for leaf in LEAVES]),
    "weights": lambda path: write_weights(path, TREE, VALUE),
    "state": lambda path: write_state(
        path, Run(TREE, Encoding.F64, 2, 0, 4, {}), State(1, LEAVES, LEAVES, LEAVES)
    ),
    "vocabulary": lambda path: write_vocabulary(path, ["a"]),
    "tokens": lambda path: write_tokens(path, iter([np.uint8([1]), np.uint8([0])]), 2),
    "json": write_json,
    "safetensors": lambda path: write_safetensors(path, TREE, VALUE),
}


def sabotage(patch, n, fault):
    """Make the n-th write, sync or rename call `fault`. Returns the calls that are made."""
    calls = []

    def watched(name, function):
        def call(*args):
            calls.append(name)
            if len(calls) == n:
                fault()
            return function(*args)

        return call

    def opening(path, mode):
        if "r" in mode:
            return builtins.open(path, mode)
        file = builtins.open(path, mode, buffering=0)  # noqa: SIM115
        file.write = watched("write", file.write)
        return file

    patch.setattr(files, "open", opening, raising=False)
    patch.setattr(os, "fsync", watched("sync", os.fsync))
    patch.setattr(os, "replace", watched("rename", os.replace))
    return calls


def rehearse(tmp_path, write):
    """The target, its whole contents, and how many calls it takes to get to the rename."""
    path = tmp_path / "out" / "file"
    with pytest.MonkeyPatch.context() as patch:
        calls = sabotage(patch, 0, None)
        write(path)
    assert [name for name, _ in itertools.groupby(calls)] == ["write", "sync", "rename", "sync"]
    return path, path.read_bytes(), calls.index("rename") + 1


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, write, error):
    def fail():
        raise error

    path, _, steps = rehearse(tmp_path, write)
    for n in range(1, steps + 1):
        path.write_bytes(b"old")
        with pytest.MonkeyPatch.context() as patch:
            sabotage(patch, n, fail)
            is_interrupt = isinstance(error, KeyboardInterrupt)
            with pytest.raises(KeyboardInterrupt) if is_interrupt else refused("E9003", "no space"):
                write(path)
        assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_killed_process_leaves_the_old_file_or_the_whole_new_one(tmp_path, write):
    path, whole, steps = rehearse(tmp_path, write)
    for n in range(1, steps + 2):
        path.write_bytes(b"old")
        # The child only writes a file, so the threads of other tests cannot block it.
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if child == 0:
            try:
                sabotage(pytest.MonkeyPatch(), n, lambda: os._exit(9))
                write(path)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        assert path.read_bytes() == (b"old" if n <= steps else whole)


def test_links_permissions_and_long_names_are_kept(tmp_path):
    target, link = tmp_path / ("é" * 125), tmp_path / "a link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    with files.atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_vocabulary(tmp_path / "pipe", ["a"])
    assert os.read(reader, 100) == b'["a"]'
    os.close(reader)


@pytest.mark.parametrize("name", [".", "plain/below", "new/", "", "a\0b"])
def test_a_path_that_cannot_be_a_file_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain").touch()
    with pytest.raises(PreskError, match="cannot write"):
        write_vocabulary(name, [])
    assert os.listdir(tmp_path) == ["plain"]
