"""Each `CODE.psk` gives that code, as the text beside it. `--snapshot-update` rewrites the texts.

A first line of the form `-- presk COMMAND FLAGS` says how to run it, and `CODE.json` is its
realization.
"""

import shutil
from pathlib import Path

import pytest

from presk.diag import Code

PROGRAMS = sorted(Path(__file__).parent.glob("*.psk"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_gives_its_diagnostic(program, cli, request):
    for path in program.parent.glob(f"{program.stem}.*"):
        shutil.copy(path, path.name)
    first = program.read_text(encoding="utf-8").partition("\n")[0]
    command, *flags = first.split()[2:] if first.startswith("-- presk ") else ["check"]
    result = cli(command, program.name, *flags)

    assert f"[{program.stem}]" in result.stderr
    assert result.exit_code == int(program.stem.startswith("E"))
    assert bool(result.stdout) == (command == "run" and result.exit_code == 0)
    expected = program.with_suffix(".txt")
    if request.config.getoption("update_snapshots"):
        expected.write_text(result.stderr, encoding="utf-8")
    assert result.stderr == expected.read_text(encoding="utf-8")


def test_every_code_of_checking_and_running_has_a_program():
    ranges = [("E0001", "E6001"), ("E7001", "E7003"), ("W0001", "W0008")]
    expected = {code for code in Code for first, last in ranges if first <= code <= last}
    assert {program.stem for program in PROGRAMS} == expected
