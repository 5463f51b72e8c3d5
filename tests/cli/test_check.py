import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import EXAMPLES
from tests.support.refusals import assert_fails

POOL = "dim T\nfn pool(x : ℝ[seq: T, model: 8]) -> ℝ[model: 8] =\n  mean(axis time, x)\n"


def test_a_good_program_prints_nothing(cli):
    result = cli("check", EXAMPLES / "gpt.psk")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")


def test_the_summary(cli):
    lines = cli("check", EXAMPLES / "train_gpt.psk", "--summary", "--const", "D=12").stdout
    for line in (
        "gpt.psk GPT.apply : ℝ[batch: B, seq: T, vocab: 92]",
        "    let read : ℝ[batch: B, heads: 6, seq: T, hd: 2]",
        "-- regularity and effects --",
        "GPT.apply : [θ C∞, text Disc] uses none",
        "GPT.init : [key C∞] uses Rand",
        "-- training --",
        "sample : (idx[92][seq: T], idx[92][seq: T])",
        "dimensions : B = 8",
    ):
        assert line in lines.splitlines()


def test_json(cli):
    Path("pool.psk").write_bytes(POOL.encode())
    result = cli("check", "pool.psk", "--json", "--summary")
    assert (result.exit_code, result.stderr) == (1, "")
    label = {"file": "pool.psk", "line": 3, "col": 13, "start": 72, "end": 76}
    assert json.loads(result.stdout) == {
        "file": "pool.psk",
        "ok": False,
        "diagnostics": [
            {
                "code": "E2008",
                "severity": "error",
                "message": "no axis named `time`",
                "labels": [{**label, "text": "the tensor has shape `[seq: T, model: 8]`"}],
                "notes": [],
                "help": "use a name that the tensor's type gives to an axis",
            }
        ],
    }


def test_warnings_leave_a_program_ok(cli):
    result = cli("check", EXAMPLES / "train_gpt.psk", "--json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["ok"]) == (0, True)
    assert [each["severity"] for each in verdict["diagnostics"]] == ["warning"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_ordinary_files_keep_their_places(cli, encoding, line_end):
    text = POOL.rstrip().replace("\n", line_end).replace("  mean", "\t\u00a0mean")
    data = ("\ufeff" * ("16" in encoding) + text).encode(encoding)
    Path("é a.psk").write_bytes(data)
    [found] = json.loads(cli("check", "é a.psk", "--json").stdout)["diagnostics"]
    label = found["labels"][0]
    assert (found["code"], label["line"], label["col"]) == ("E2008", 3, 13)
    assert data[label["start"] : label["end"]].decode(encoding) == "time"


def test_files_that_are_not_programs(cli):
    Path("latin.psk").write_bytes("dim T\n-- café\n".encode("latin-1"))
    assert_fails(cli("check", "latin.psk"), "E0002", "line 2")
    assert_fails(cli("check", "absent.psk", "--json"), None, "absent.psk")
    assert_fails(cli("check", "."), None, "directory")


def test_checking_loads_no_heavy_library():
    script = (
        "import sys; from presk.cli.main import main\n"
        "main(['check', sys.argv[1], '--summary'], standalone_mode=False)\n"
        "print({'numpy', 'sympy', 'Cython', 'rich', 'gmpy2'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, str(EXAMPLES / "train_gpt.psk")]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert done.stdout.endswith("\nset()\n")
