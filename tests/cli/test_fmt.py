"""`presk fmt` on files, folders and standard input."""

import os
from pathlib import Path

import pytest

from presk.diag import limits

MESSY, TIDY = "fn f(x:Real)=x", "fn f(x : ℝ) = x\n"


@pytest.fixture
def files(cli):
    texts = {"a.psk": MESSY, "in/b.psk": MESSY, "in/tidy.psk": TIDY}
    texts |= {"in/other.txt": MESSY, "in/.hidden/c.psk": MESSY}
    for name, text in texts.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, "utf-8")
    return lambda: {name for name in texts if Path(name).read_text("utf-8") != texts[name]}


def test_a_folder(cli, files):
    Path("in/link.psk").symlink_to("../a.psk")
    Path("in/loop").symlink_to(".")
    Path("in/b.psk").chmod(0o640)
    untouched = os.stat("in/tidy.psk").st_ino
    result = cli("fmt", "in")
    assert (result.exit_code, result.stdout, files()) == (0, "in/b.psk\n", {"in/b.psk"})
    assert Path("in/b.psk").read_text("utf-8") == TIDY
    assert os.stat("in/b.psk").st_mode & 0o777 == 0o640
    assert os.stat("in/tidy.psk").st_ino == untouched


def test_check_writes_nothing(cli, files):
    result = cli("fmt", "--check", ".")
    assert (result.exit_code, result.stdout, files()) == (1, "a.psk\nin/b.psk\n", set())
    assert cli("fmt", "--check", "in/tidy.psk").exit_code == 0


def test_a_broken_file_stays_and_the_others_have_their_turn(cli, files):
    Path("0.psk").write_text("fn  f( =")
    result = cli("fmt", ".")
    assert result.exit_code == 1 and "0.psk:1:8" in result.stderr
    assert Path("0.psk").read_text() == "fn  f( =" and files() == {"a.psk", "in/b.psk"}


def test_what_is_no_file_is_refused(cli):
    os.mkfifo("pipe.psk")
    for words, problem in {
        "pipe.psk": "regular",
        "none.psk": "cannot read",
        "- .": "other",
    }.items():
        result = cli("fmt", *words.split())
        assert result.exit_code == 2 and problem in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_the_encoding_and_the_line_ends_stay(cli, encoding):
    data, wanted = (f"\ufeff{x}\r\n".encode(encoding) for x in (MESSY, TIDY.strip()))
    Path("a.psk").write_bytes(data)
    assert cli("fmt", "a.psk").exit_code == 0 and Path("a.psk").read_bytes() == wanted
    assert cli("fmt", "-", input=data).stdout_bytes == wanted


def test_standard_input(cli):
    assert [cli("fmt", "--check", "-", input=x).exit_code for x in (MESSY, TIDY)] == [1, 0]
    for data, problem in {b"fn": "<stdin>:1", b"\xff": "not UTF-8"}.items():
        result = cli("fmt", "-", input=data)
        assert (result.exit_code, result.stdout) == (1, "") and problem in result.stderr
    assert "16 MiB" in cli("fmt", "-", input=b" " * (limits.SOURCE_BYTES + 1)).stderr
