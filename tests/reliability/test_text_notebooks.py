"""Text stays text in views, their saved forms, widgets and notebooks' parameters."""

import ast
import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import ipywidgets
import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from msgspec.structs import replace

import presk
import workbench as wb
from presk.analysis.lab.versus.names import TIERS
from presk.analysis.lab.versus.rows import Meta, Row, as_line
from tests.analysis.lab.tune.days import write_days
from tests.support.awkward import DIMS, NAME, TEXT, assert_harmless, write_project
from tests.support.markup import Page


def native(fn):
    return fn.program.compile("_loss_", DIMS, realize="f32", threads=1)


def write_rows(path):
    ours = Row(TIERS[0], TEXT, "kernel_ns", "ok", "passed", 3, 20, 10, 30, 0, 0, note=TEXT)
    peer = replace(ours, system=TEXT)
    failed = replace(peer, workload=NAME, status="failed", kernel=TEXT)
    path.write_text("\n".join(map(as_line, [Meta(TEXT, TEXT, TEXT), ours, peer, failed])), "utf-8")
    return path


VIEWS = {
    "equations": lambda fn, _: wb.equations(fn.program),
    "network": lambda fn, _: wb.network(fn),
    "explain": lambda fn, _: wb.explain(fn, exact=False),
    "errors": lambda fn, _: wb.errors(fn),
    "compare": lambda fn, _: wb.compare(fn, fn, measure=False),
    "memory": lambda fn, _: wb.memory(fn),
    "curves": lambda fn, _: wb.curves({TEXT: fn.program.trainer(backend="kernel")}),
    "rank": lambda _, folder: wb.rank(*write_days(folder / NAME, entry=TEXT, op=TEXT)),
    "timing": lambda fn, _: wb.timing(native(fn)),
    "tradeoff": lambda fn, _: wb.tradeoff(fn, budgets=[]),
    "tune": lambda fn, folder: wb.tune(
        native(fn), folder / NAME, nest="__Lm__.apply/%15", random=0, repeat=1
    ),
    "versus": lambda _, folder: wb.versus(write_rows(folder / f"{NAME}.jsonl")),
}


@pytest.fixture(scope="module")
def fn(tmp_path_factory):
    program = presk.load(write_project(tmp_path_factory.mktemp("awkward")).source)
    return program.compile("_loss_", DIMS, realize="f32", backend="kernel")


def within(widget):
    return [widget, *(x for child in getattr(widget, "children", ()) for x in within(child))]


@pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
@pytest.mark.parametrize("name", VIEWS)
def test_each_form_of_a_view(name, fn, tmp_path):
    view = VIEWS[name](fn, tmp_path)
    bundle = view._repr_mimebundle_()
    assert_harmless(bundle["text/plain"])
    if "text/html" in bundle:
        assert "mathjax_ignore" in bundle["text/html"][:50], "text between dollars is a formula"
    widgets = [x for x in within(view.widget()) if isinstance(x, ipywidgets.HTML)]
    for html in (bundle.get("text/html", ""), *(x.value for x in widgets)):
        assert not Page(html).scripts and 'role="alert"' not in html

    wb.report(tmp_path / f"{NAME}.html", view, view.df)
    page = Page((tmp_path / f"{NAME}.html").read_text("utf-8"))
    assert not page.scripts and "<img src=x>" in page.text
    view.save(tmp_path / "view.svg")
    ElementTree.parse(tmp_path / "view.svg")
    view.save(tmp_path / "view.csv")
    with open(tmp_path / "view.csv", newline="", encoding="utf-8") as file:
        head, *rows = csv.reader(file, strict=True)
    assert (head, len(rows)) == (list(view.df.columns), len(view.df))
    for row, cells in zip(rows, view.df.to_numpy(object), strict=True):
        texts = [(found, x) for found, x in zip(row, cells, strict=True) if isinstance(x, str)]
        assert all(found == "'" * x.startswith(tuple("=+-@")) + x for found, x in texts)


def test_a_path_that_is_not_utf8_can_be_shown_and_saved(tmp_path):
    program = presk.Program(
        presk.language.front.loads("fn f(x : ℝ[2]) = exp(x)", name="caf\udce9.psk")
    )
    fn = program.compile("f", backend="kernel")
    for view in (wb.equations(program), wb.network(fn), wb.explain(fn, exact=False)):
        repr(view).encode()
        for suffix in ("csv", "html"):
            view.save(tmp_path / f"view.{suffix}")
    record = json.loads(Page((tmp_path / "view.html").read_text("utf-8")).scripts[0])
    assert record["program"]["file"] == "caf\udce9.psk"


def test_no_notebook_evaluates_a_parameter_or_hands_it_to_a_shell():
    paths = sorted(Path(__file__).parents[2].glob("experiments/*.ipynb"))
    cells = [x for path in paths for x in nbformat.read(path, 4).cells if x.cell_type == "code"]
    codes = [ast.parse(TransformerManager().transform_cell(x.source)) for x in cells]
    calls = [x for code in codes for x in ast.walk(code) if isinstance(x, ast.Call)]
    names = {ast.unparse(x.func) for x in calls}
    assert "wb.report" in names
    assert not names & {"eval", "exec", "os.system", "os.popen", "sympy.sympify"}
    assert not names & {"get_ipython().system", "get_ipython().getoutput"}
    assert not any(word.arg == "shell" for x in calls for word in x.keywords)
    magics = {x.args[0].value for x in calls if ast.unparse(x.func).endswith("_magic")}
    assert magics == {"load_ext", "presk"}
