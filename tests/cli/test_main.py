import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import presk
import presk.cli.data
from presk.diag import Code, PreskError

ROOT = Path(presk.__file__).parent.parent


def process(*args, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    return subprocess.Popen([sys.executable, *map(str, args)], env=environment, **options)


def test_version(cli):
    assert cli("--version").stdout == f"presk {presk.__version__}\n"


@pytest.mark.parametrize(("name", "hint"), [("dat", "did you mean `data`"), ("main", "'main'")])
def test_an_unknown_command_is_a_usage_error(cli, name, hint):
    result = cli(name)
    assert result.exit_code == 2
    assert hint in result.stderr


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (PreskError(Code.E9004, "bad value"), 1, "[E9004] Error: bad value"),
        (PreskError(None, "bad flag"), 2, "Error: bad flag"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError("Unable to allocate 8 TiB"), 1, "out of memory: Unable to allocate 8 TiB"),
        (OSError(28, "No space left on device"), 1, "No space left on device"),
    ],
)
def test_each_ending_has_its_status(cli, monkeypatch, error, status, text):
    def fail():
        raise error

    monkeypatch.setattr(presk.cli.data, "command", click.Command("data", callback=fail))
    result = cli("data")
    assert result.exit_code == status
    assert text in result.stderr


def test_starting_and_reading_a_header_import_nothing_heavy():
    code = (
        "import sys, presk.cli.main, presk.data.container, presk.data.matching;"
        "print(sorted({'numpy', 'rich', 'Cython', 'sympy'} & sys.modules.keys()))"
    )
    assert process("-c", code, stdout=subprocess.PIPE).communicate()[0] == b"[]\n"


def test_output_is_utf8_in_any_locale_and_a_closed_pipe_is_quiet(cli, tmp_path):
    (tmp_path / "x.txt").write_text("0.125\n" * 50_000)
    assert cli("data", "pack", "--type", "ℝ[]", "x.txt", "-o", "x.psk.d").exit_code == 0
    child = process(
        *("-m", "presk", "data", "info", "x.psk.d", "--samples", 50_000),
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    with child:
        assert child.stdout.readline() == "type    ℝ[]\n".encode()
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 141
