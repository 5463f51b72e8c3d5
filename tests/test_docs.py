"""The fenced blocks of each page of the manual run, in order, in one empty folder.

`psk` is a whole program that must check. With `title=NAME` it is saved for later blocks, and with
`error=CODE` it must give that code. `python` blocks share their variables, and `ipython` blocks are
cells of one notebook. `sh` blocks must succeed, or give their `error`. `c` is saved under its title
for a later block to build. `text` and `json` show output, formulas and formats, and are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from presk.diag import Code
from tests.support import manual

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
COMMAND = re.compile(r"(?m)^(\$ )?(presk (?!\w+:)|(make|python|pip|mpiexec|import|from) |%%?[a-z])")
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]*))?")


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
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    # Dynamo looks a function's globals up by the name of its module.
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    variables, cells = vars(sys.modules["__main__"]), []
    manual.prepare(page.stem, variables)
    smaller = manual.SMALLER.get(page.stem, {})
    assert all(text in page.read_text(encoding="utf-8") for text in smaller)
    for place, language, options, body in blocks(page):
        for text, other in smaller.items():
            body = body.replace(text, other)
        if language == "psk":
            check_program(cli, place, options, body)
        elif language == "python":
            exec(compile(body, place, "exec"), variables)
        elif language == "sh":
            run_script(place, options, body, page.stem in manual.IN_CHECKOUT)
        elif language == "ipython":
            cells.append(body)
        elif language == "c":
            Path(options["title"]).write_text(body, encoding="utf-8")
        else:
            assert language in ("text", "json"), f"{place}: say how the block is to be run"
            assert not COMMAND.search(body), f"{place}: a command belongs in a block that runs"
    if cells:
        run_cells(cells)


def run_script(place, options, body, in_checkout):
    script = 'presk() { "$0" -m presk "$@"; }\n'
    if in_checkout:
        script += 'root=$1; make() { command make --dry-run -C "$root" "$@"; }\n'
    command = ["bash", "-eu", "-o", "pipefail", "-c", script + body, sys.executable, ROOT]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    code, said = options.get("error", ""), done.stderr.decode()
    assert done.returncode == int(code.startswith("E")), f"{place}\n{said}"
    assert code in said, f"{place}\n{said}"


def run_cells(cells):
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    try:
        for cell in cells:
            shell.run_cell(cell).raise_error()
    finally:
        shell.cleanup()
        InteractiveShell.clear_instance()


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


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"\]\([^)]*\)", "", prose(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path, _ in LINK.findall(prose(PAGES[0]))}
    assert set(PAGES[1:]) <= linked


def test_the_index_explains_every_code_that_is_raised():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "presk").rglob("*.py"))
    raised = {code for text in sources for code in re.findall(r"Code\.([EW]\d{4})", text)}
    index = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    assert raised <= set(re.findall(r"(?m)^### (\w+)", index)) <= set(Code)
