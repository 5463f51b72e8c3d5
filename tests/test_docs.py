"""The fenced blocks of each page of the manual run, in order, in one empty folder.

`psk` is a whole program that must check. With `title=NAME` it is saved for later blocks, and with
`error=CODE` it must give that code. `python` blocks share their variables, `sh` blocks must
succeed, and `text` is not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from presk.diag import Code

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        language, *options = found[2].split() or [""]
        line = text.count("\n", 0, found.start()) + 1
        body = re.sub(f"(?m)^{found[1]}", "", found[3])
        yield f"{page.name}:{line}", language, dict(each.split("=") for each in options), body


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_blocks_of_a_page(page, cli, monkeypatch):
    # The commands are those of the interpreter that runs the tests.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = {"__name__": "__main__"}
    for place, language, options, body in blocks(page):
        if language == "psk":
            check_program(cli, place, options, body)
        elif language == "python":
            exec(compile(body, place, "exec"), variables)
        elif language == "sh":
            script = f'presk() {{ "$0" -m presk "$@"; }}\n{body}'
            command = ["bash", "-eu", "-o", "pipefail", "-c", script, sys.executable]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
            assert done.returncode == 0, f"{place}\n{done.stderr.decode()}"
        else:
            assert language in ("text", "json"), f"{place}: say how the block is to be run"


def check_program(cli, place, options, body):
    assert set(options) <= {"title", "error"}, place
    path = Path(options.get("title", "block.psk"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(body, encoding="utf-8")
    result = cli("check", path)
    if "title" not in options:
        path.unlink()
    code = options.get("error", "")
    assert result.exit_code == int(code.startswith("E")), f"{place}\n{result.stderr}"
    assert code in result.stderr, f"{place}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_the_index_explains_every_code_that_is_raised():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "presk").rglob("*.py"))
    raised = {code for text in sources for code in re.findall(r"Code\.([EW]\d{4})", text)}
    index = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    assert raised <= set(re.findall(r"(?m)^### (\w+)", index)) <= set(Code)
