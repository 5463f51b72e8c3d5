"""Each `CODE.psk` gives that code, as the text beside it. `--snapshot-update` rewrites the texts.

A first line of the form `-- presk check FLAGS` holds flags.
"""

import shutil
from pathlib import Path

import pytest

from presk.diag import Code

PROGRAMS = sorted(Path(__file__).parent.glob("*.psk"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_gives_its_diagnostic(program, cli, request):
    shutil.copy(program, program.name)
    first = program.read_text(encoding="utf-8").partition("\n")[0]
    flags = first.split()[3:] if first.startswith("-- presk check") else []
    result = cli("check", program.name, *flags)

    assert f"[{program.stem}]" in result.stderr
    assert (result.exit_code, result.stdout) == (int(program.stem.startswith("E")), "")
    expected = program.with_suffix(".txt")
    if request.config.getoption("update_snapshots"):
        expected.write_text(result.stderr, encoding="utf-8")
    assert result.stderr == expected.read_text(encoding="utf-8")


def test_every_code_of_the_check_has_a_program():
    of_the_check = {code for code in Code if code <= "E6001" or "W0001" <= code <= "W0003"}
    assert {program.stem for program in PROGRAMS} == of_the_check
