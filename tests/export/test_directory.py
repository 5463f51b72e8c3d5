"""An export's directory is written whole or not at all."""

import itertools
import os

import pytest

from presk.diag import Code, PreskError
from presk.export.directory import write_directory

NEW = {"a.c": "new", "deep/b.bin": b"\0", "run.sh": "#!/bin/sh\n", "c": lambda x: x.write_text("c")}


def tree(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def test_a_second_export_replaces_its_own_files_and_no_others(tmp_path):
    out = tmp_path / "not" / "yet"
    write_directory(out, {"a.c": "old", "deep/gone.c": "old"})
    (out / "notes").write_text("mine")
    write_directory(out, NEW | {"copy": out / "a.c"})
    own = {"a.c": b"new", "deep/b.bin": b"\0", "run.sh": b"#!/bin/sh\n", "c": b"c", "copy": b"old"}
    assert tree(out) == own | {"notes": b"mine", "deep": False, "deep/gone.c": b"old"}
    assert os.access(out / "run.sh", os.X_OK) and not os.access(out / "a.c", os.X_OK)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("failing", ["replace", "fsync"])
def test_a_failure_at_any_step_leaves_all_as_it_was(tmp_path, monkeypatch, exists, failing):
    out, real = tmp_path / "new" / "out", getattr(os, failing)
    if exists:
        write_directory(out, {"a.c": "old", "notes": "mine"})
    before = tree(tmp_path)
    for fatal in itertools.count():
        calls = itertools.count()

        def flaky(*args, fatal=fatal, calls=calls):
            if next(calls) == fatal:
                raise OSError(28, "No space left on device")
            return real(*args)

        monkeypatch.setattr(os, failing, flaky)
        try:
            write_directory(out, NEW)
        except PreskError as error:
            assert error.code is Code.E9003 and tree(tmp_path) == before
        else:
            break
    assert fatal > 0 and (out / "a.c").read_text() == "new"


def test_a_folder_or_a_file_in_the_way_is_refused(tmp_path):
    (tmp_path / "c" / "mine").mkdir(parents=True)
    (tmp_path / "file").write_text("mine")
    before = tree(tmp_path)
    for out in (tmp_path, tmp_path / "file", tmp_path / "file" / "below", ""):
        with pytest.raises(PreskError, match="cannot write"):
            write_directory(out, NEW)
    assert tree(tmp_path) == before
