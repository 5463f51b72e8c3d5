"""Text stays text in Markdown, HTML, SVG, LaTeX, TikZ and tables, which are then parsed."""

import csv
import json
import random
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from presk.language.notation import markdown
from tests.analysis.lab.tune.days import write_days
from tests.support.awkward import CALL, NAME, SHOWN, TEXT, assert_harmless, write_project
from tests.support.fuzzing import examples
from tests.support.markup import Page, markdown_text
from tests.support.typesetting import assert_compiles


@pytest.fixture
def project(cli):
    return write_project(Path())


def test_markdown_shows_any_text_as_it_is():
    parser, rng = MarkdownIt("commonmark").enable(["table", "strikethrough"]), random.Random(0)
    pieces = [*"\\`*_[]()<>&$~#|!:+-a ", "__", "&amp;", "<b>", "](", "http://a.b"]
    for _ in range(examples(500)):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 8))).strip() or "a"
        plain, code = markdown.plain(text), markdown.code(text)
        table = "\n".join(map(markdown.row, [(plain, code), ("---", "---")]))
        tokens = parser.parse(f"# {plain}\n\n{plain}\n\n{code}\n\n{table}")
        found = [
            [(x.type, x.content) for x in token.children] for token in tokens if token.children
        ]
        kinds = ["text", "text", "code_inline", "text", "code_inline"]
        assert found == [[(kind, text)] for kind in kinds]


def test_every_file_of_an_explanation(cli, project):
    flags = ["--budget", "1e-2", "--no-exact", "--target", "c,pytorch", "--format", "html"]
    done = cli("explain", project.source, *CALL, *flags, "--out", "doc")
    assert done.exit_code == 0, done.output
    texts = {x.name: x.read_text("utf-8") for x in Path("doc").glob("*.*")}
    assert f"{SHOWN}.psk" in markdown_text(texts["explain.md"])
    for path in (Path("doc/explain.md"), *Path("doc/listings").iterdir()):
        assert_harmless(path.read_text("utf-8"))

    record, page = json.loads(texts["explain.json"]), Page(texts["explain.html"])
    assert record["program"]["file"] == f"{TEXT}.psk" and "<" not in texts["explain.json"]
    assert len(page.scripts) == 3 and json.loads(page.scripts[0]) == record
    assert f"{SHOWN}.psk" in page.text
    for formula in json.loads(page.scripts[1])["formulas"].values():
        ElementTree.fromstring(formula)
    assert "重み" in "".join(ElementTree.fromstring(texts["network.svg"]).itertext())

    with open("doc/listings/site-index.tsv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="\t", strict=True))
    assert {len(row) for row in rows} == {len(rows[0])}
    assert any(cell.startswith(f"'{SHOWN}.psk") for row in rows for cell in row)
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)

    commands = re.findall(r"```sh\n(.*?)\n```", texts["explain.md"], re.DOTALL)[-1]
    script = f'presk() {{ printf "%s\\0" "$2"; }}\n{commands}'
    given = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert set(given.decode().split("\0")[:-1]) == {f"{TEXT}.psk"}


@pytest.mark.parametrize(
    "flags",
    [
        ["--stage", "elab", "--format", "latex"],
        ["--stage", "network", "--format", "tikz", *CALL],
    ],
    ids=["equations", "network"],
)
def test_latex_compiles(cli, project, flags, tmp_path):
    done = cli("dump", project.source, *flags, "--standalone")
    assert done.exit_code == 0, done.output
    assert_compiles(done.stdout, tmp_path)


def test_a_ranking_in_markdown(cli):
    days = write_days(Path(NAME), entry=TEXT, op=TEXT, config="θ=1")
    done = cli("rank", *days, "--entry", TEXT)
    assert done.exit_code == 0, done.output
    assert_harmless(done.stdout)
    assert markdown_text(done.stdout).count(SHOWN) >= 3
