"""Sources as people save them, and as accidents leave them."""

import codecs
import json
import os
import random
import subprocess
import sys

import pytest

from presk.diag import PreskError
from presk.language.front import load
from tests.support.capped import ROOT
from tests.support.fuzzing import examples
from tests.support.refusals import assert_fails

LIBRARY = """\
-- Déjà vu: θ
module Shift {
  param θ : ℝ  init = constant(-2.5e-1)
  fn apply(x : ℝ) -> ℝ = x - θ
}
"""
MAIN = """\
import "lib.psk" as lib

fn f(θ : params lib.Shift, by : f64 = 3.0) -> ℝ =
  let ŷ = lib.Shift.apply(θ, 1)  -- 1.25
  -ŷ * by
"""


def utf8(change):
    return lambda text: change(text).encode()


SAVED = {
    "plain": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": utf8(lambda text: text.replace("\n", "\r\n")),
    "cr": utf8(lambda text: text.replace("\n", "\r")),
    "utf-16 le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32 le": lambda text: codecs.BOM_UTF32_LE + text.encode("utf-32-le"),
    "tabs": utf8(lambda text: text.replace(" ", "\t")),
    "no-break spaces": utf8(lambda text: text.replace(" ", "\u00a0")),
    "narrow no-break spaces": utf8(lambda text: text.replace(" ", "\u202f")),
    "minus signs": utf8(lambda text: text.replace("-", "\u2212")),
    "no final newline": utf8(str.rstrip),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_one_result(form, cli, tmp_path):
    (tmp_path / "lib.psk").write_bytes(SAVED[form](LIBRARY))
    (tmp_path / "main.psk").write_bytes(SAVED[form](MAIN))
    assert cli("run", "main.psk", "--entry", "f").output == "ℝ[] = -3.75\n"


@pytest.mark.parametrize("form", SAVED)
def test_a_place_is_the_editors(form, cli, tmp_path):
    data = SAVED[form]("-- 😀 θ\n" * 100 + LIBRARY.replace("x - θ", "θ - ξ"))
    (tmp_path / "lib.psk").write_bytes(data)
    (tmp_path / "main.psk").write_text(MAIN, "utf-8")
    (found,) = json.loads(cli("check", "main.psk", "--json").stdout)["diagnostics"]
    (label,) = found["labels"]
    assert (label["file"], label["line"], label["col"]) == ("lib.psk", 104, 30)
    encoding = form.replace(" ", "-") if form.startswith("utf") else "utf-8"
    assert data[label["start"] : label["end"]].decode(encoding) == "ξ"
    assert "lib.psk:104:30" in cli("check", "main.psk").stderr


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("fn f(x : ℝ) = x – 1".encode(), ["U+2013", "type `-`", "a.psk:1:17"]),
        ("\nimport “b.psk” as b".encode(), ["U+201C", 'type `"`', "a.psk:2:8"]),
        ("const\u2009N = 1".encode(), ["U+2009", "ordinary space"]),
        ("const N\u200b = 1".encode(), ["U+200B", "delete it"]),
        (LIBRARY.encode("cp1252", "replace"), ["line 1", "0xE9", "UTF-8"]),
        ("\r\r-- é".encode("mac-roman"), ["line 3", "0x8E"]),
        (LIBRARY.encode("utf-16")[:-1], ["UTF-16", "line 5"]),
        ("const N = 1".encode("utf-16-le"), ["UTF-16", "save the file as UTF-8"]),
    ],
)
def test_a_refusal_names_its_cause(data, words, cli, tmp_path):
    (tmp_path / "a.psk").write_bytes(data)
    assert_fails(cli("check", "a.psk"), "E0002", *words)


def test_a_string_keeps_its_minus_sign_and_its_spaces(cli, tmp_path):
    name = "a\u2212b\u00a0c.psk"
    (tmp_path / name).write_text(LIBRARY, "utf-8")
    (tmp_path / "main.psk").write_text(MAIN.replace("lib.psk", name), "utf-8")
    assert cli("check", "main.psk").exit_code == 0


def command(*args, **options):
    plain = {"LC_ALL": "C", "PYTHONPATH": str(ROOT)}
    words = [sys.executable, "-m", "presk", *args]
    return subprocess.run(words, env=os.environ | plain, timeout=300, **options)


def test_spaces_accents_and_links_in_the_c_locale(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    (folder / "décalé θ.psk").write_text(LIBRARY, "utf-8")
    (folder / "main.psk").write_text(MAIN.replace("lib.psk", "décalé θ.psk"), "utf-8")
    (tmp_path / "lié.psk").symlink_to(folder / "main.psk")
    done = command("check", "lié.psk", "--summary", cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "lié.psk f : ℝ[]\n    let ŷ" in done.stdout.decode()
    assert "décalé θ.psk Shift.apply" in done.stdout.decode()


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_ends_quietly(stream, tmp_path):
    (tmp_path / "a.psk").write_text(LIBRARY + "$" * (stream == "stderr"), "utf-8")
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    done = command("dump", "a.psk", "--stage", "ast", cwd=tmp_path, **streams)
    os.close(writer)
    assert done.returncode == (141 if stream == "stdout" else 1)
    assert not done.stdout and not done.stderr


def survives(path, data):
    path.write_bytes(data)
    try:
        load(path)
    except PreskError as error:
        assert error.code and str(error)
        for label in (label for found in error.diagnostics for label in found["labels"]):
            assert 0 <= label["start"] <= label["end"] <= len(data)


@pytest.mark.parametrize("form", ["mark", "crlf", "utf-16 le"])
def test_cut_and_altered_bytes(form, tmp_path):
    whole, rng = SAVED[form](LIBRARY), random.Random(form)
    for end in range(len(whole)):
        survives(tmp_path / "a.psk", whole[:end])
    for _ in range(examples(100)):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(data)), rng.randrange(len(whole))
            odd = chr(rng.randrange(0x3100)).encode()
            data[at : at + rng.randrange(3)] = rng.choice(
                [rng.randbytes(1), odd, whole[other:][:9]]
            )
        survives(tmp_path / "a.psk", bytes(data))


def test_a_binary_file_is_not_to_be_saved_as_text(cli, tmp_path):
    (tmp_path / "weights.psk.d").write_bytes(b"PSKD\x01\x00\x9a")
    result = cli("check", "weights.psk.d")
    assert result.exit_code == 1
    assert "binary file" in result.stderr
