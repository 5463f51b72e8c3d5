"""The paths that a writer may be given. `tests/reliability/test_writers.py` has the faults."""

import os

import pytest

from presk.data import files
from presk.data.corpus import write_vocabulary
from presk.diag import PreskError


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
