"""What an export does to the files that its directory already has."""

import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.diag import PreskError
from presk.diag.reads import task
from presk.diag.text import read_bytes
from presk.interop.export.directory import SUMS, write_directory, write_export
from tests.support.models import EXAMPLES

NEW = {"a.c": "new", "deep/b.bin": b"\0", "run.sh": "#!/bin/sh\n", "c": lambda x: x.write_text("c")}


def tree(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def test_a_second_writing_replaces_its_own_files_and_no_others(tmp_path):
    out = tmp_path / "not" / "yet"
    write_directory(out, {"a.c": "old", "deep/gone.c": "old"})
    (out / "notes").write_text("mine")
    write_directory(out, NEW | {"copy": out / "a.c"})
    own = {"a.c": b"new", "deep/b.bin": b"\0", "run.sh": b"#!/bin/sh\n", "c": b"c", "copy": b"old"}
    assert tree(out) == own | {"notes": b"mine", "deep": False, "deep/gone.c": b"old"}
    assert os.access(out / "run.sh", os.X_OK) and not os.access(out / "a.c", os.X_OK)


def test_an_export_removes_what_only_the_earlier_one_wrote(tmp_path):
    (tmp_path / "data").write_text("mine")
    first = dict.fromkeys(
        ["a.c", "gone.c", "a/b/gone.c", "deep/gone.c", "edited", "weights"], "old"
    )
    write_export(tmp_path, first | {"data": tmp_path / "data"})
    for name in ("edited", "notes", "deep/notes"):
        (tmp_path / name).write_text("mine")
    with task():
        read_bytes(tmp_path / "weights")
        write_export(tmp_path, {"a.c": "new"})
    mine = dict.fromkeys(["data", "edited", "notes", "deep/notes"], b"mine")
    listing = f"{hashlib.sha256(b'new').hexdigest()}  a.c\n".encode()
    assert tree(tmp_path) == mine | {"a.c": b"new", "deep": False, "weights": b"old", SUMS: listing}


def test_an_export_replaces_no_file_of_someone_elses(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(PreskError, match="its own `Makefile`"):
        write_export(tmp_path, {"a.c": "new", "Makefile": "new"})
    assert tree(tmp_path) == {"Makefile": b"mine"}


def test_an_export_replaces_no_file_that_has_been_edited(tmp_path):
    write_export(tmp_path, {"a.c": "old", "b.c": "old"})
    (tmp_path / "b.c").write_text("mine")
    before = tree(tmp_path)
    with pytest.raises(PreskError, match=r"`b\.c` has been edited"):
        write_export(tmp_path, {"a.c": "new", "b.c": "new"})
    assert tree(tmp_path) == before
    (tmp_path / "b.c").unlink()
    write_export(tmp_path, {"a.c": "new", "b.c": "new"})


def scaling(length):
    source = f"module M {{\n param w : ℝ[{length}]\n fn f(x : ℝ) = w * x\n}}"
    return presk.loads(source).compile("M.f", backend="kernel")


def test_exported_weights_stay_until_others_are_given(tmp_path):
    fn, weights = scaling(2), tmp_path / "weights.psk.d"
    fn.export(tmp_path, "pytorch", {"w": np.ones(2)}, exact=False)
    for target in ("pytorch", "c"):
        fn.export(tmp_path, target, exact=False)
        assert weights.read_bytes().endswith(np.ones(2).tobytes())
        assert (tmp_path / "load_weights.py").exists() and (tmp_path / "pskd.py").exists()
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", SUMS], cwd=tmp_path, check=True)
    fn.bind({"w": np.zeros(2)}).export(tmp_path, "pytorch", exact=False)
    assert weights.read_bytes().endswith(bytes(16))


def test_drawn_weights_replace_drawn_ones_and_no_others(tmp_path):
    scaling(3).export(tmp_path, exact=False)
    scaling(2).export(tmp_path, exact=False)
    scaling(2).export(tmp_path, params={"w": np.ones(2)}, exact=False)
    before = tree(tmp_path)
    with pytest.raises(PreskError, match="holds exported weights"):
        scaling(2).export(tmp_path, exact=False)
    assert tree(tmp_path) == before


def test_a_damaged_list_removes_nothing_outside_the_folder(tmp_path):
    out, mine = tmp_path / "out", tmp_path / "mine"
    mine.write_text("old")
    write_export(out, {"linked": "old"})
    (out / "linked").unlink()
    (out / "linked").symlink_to(mine)
    (out / "up").symlink_to(tmp_path)
    names = ["linked", "../mine", mine, "up/mine", "", ".", "a\0b", "x" * 5000]
    digest = hashlib.sha256(b"old").hexdigest()
    (out / SUMS).write_bytes("".join(f"{digest}  {x}\n" for x in names).encode() + b"\xff")
    write_export(out, {"a.c": "new"})
    assert (out / "linked").read_text() == "old"


def test_the_command_keeps_the_earlier_exports_weights_only_if_it_is_given_them(cli):
    export = ["export", EXAMPLES / "mlp.psk", "-o", "out"]
    to_c = ["--target", "c", "--entry", "mse", "--dim", "D=2", "--dim", "B=1"]
    weights = Path("out/conformance/weights.psk.d")
    assert cli(*export, "--target", "pytorch").exit_code == 0
    assert cli(*export, *to_c).exit_code == 0
    assert not list(Path("out").rglob("*.py"))
    assert cli(*export, *to_c, "--weights", weights).exit_code == 0
    assert weights.exists()


def test_a_folder_or_a_file_in_the_way_is_refused(tmp_path):
    (tmp_path / "c" / "mine").mkdir(parents=True)
    (tmp_path / "file").write_text("mine")
    before = tree(tmp_path)
    for out in (tmp_path, tmp_path / "file", tmp_path / "file" / "below", ""):
        with pytest.raises(PreskError, match="cannot write"):
            write_directory(out, NEW)
    assert tree(tmp_path) == before
