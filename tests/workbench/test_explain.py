"""`wb.explain`, and the selection that it shares with `wb.network`."""

import json
import re
from pathlib import Path

import ipywidgets
import pytest

import presk
import workbench as wb
from workbench.traces import trace_html

SOURCE = """\
fn squash(x : ℝ[row: 2, d: 4]) -> ℝ[row: 2, d: 4] = tanh(x) * 2  -- <script>alert(1)</script>
module Gate {
  param w : ℝ[4, d: 4]  init = xavier_uniform
  fn apply(x : ℝ[row: 2, d: 4]) -> ℝ[row: 2, d: 4] =
    let mixed = x · w
    squash(mixed)
}
fn slope(θ : params Gate, x : ℝ[row: 2, d: 4]) -> params Gate =
  grad(λ θ. sum(Gate.apply(θ, x)))(θ)
"""


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


@pytest.fixture
def fn(prog):
    return prog.compile("Gate.apply", realize="bf16", backend="kernel")


def inside(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from inside(child)


def parts(panel):
    """The controls by their descriptions, and the other parts by their classes."""
    found = {}
    for each in inside(panel):
        for name in (getattr(each, "description", ""), *each._dom_classes):
            found.setdefault(name, each)
    return found


def outlined(panel):
    """The titles and sites of the nodes that its diagram is told to outline."""
    live = parts(panel)["presk-diagram"]
    nodes = (live.data["nodes"][number] for number in live.marks["lit"] or ())
    return [f"{node['title']} {node['site']}" for node in nodes]


def test_the_summary_is_static_and_its_gap_is_the_calls(prog, fn, monkeypatch):
    monkeypatch.setattr(ipywidgets.Widget, "open", lambda _: pytest.fail("a widget was made"))
    args = fn.inputs(3).values()
    view = wb.explain(fn, *args)
    gap = abs(fn(*args) - prog.exact("Gate.apply")(*args)).max()
    stated = view.summary.set_index("what").loc["Gap"]
    assert float(stated["value"].split()[0]) == pytest.approx(gap, rel=5e-3)
    assert stated["kind"] == "measurement" and "the given weights" in view.caption
    assert not re.search("<(script|style|svg|math|iframe)", view._repr_mimebundle_()["text/html"])
    mixed = view.df.set_index("name").loc["mixed"]
    assert (mixed["type"], mixed["elements"]) == ("bf16", 8)


def test_the_trace_of_a_line_holds_that_of_its_site(fn):
    view = wb.explain(fn, no_exact=True)
    assert "Nothing was run" in view.caption
    by_site = view.trace("Gate.apply/mixed").df
    assert set(by_site["element"]) <= set(view.trace(line=5).df["element"])
    assert not by_site["element"].str.contains("tanh\\(x\\) \\*").any()
    assert by_site["element"][0] == "x · w" and "Kernels" in set(by_site["stage"])
    figures = view.traced(None, 5, None).figures
    assert str(figures.tiles[1]) in view.trace(line=5).df.iloc[-1, -1]
    assert figures.tiles[1].detail in trace_html(view.traced(None, 5, None), view.sources)


def test_the_widget_has_every_section_and_keeps_text_as_text(fn):
    view = wb.explain(fn, exact=False)
    panel = view.widget()
    titles = panel.children[1].titles
    assert [title.split()[0] for title in titles] == ["Trace", "Network", *map(str, range(14))]
    found = parts(panel)
    for _, key in found["site"].options[1:]:
        found["site"].value = key
        assert "presk-stage" in found["presk-trace"].value and found["site"].value == key
    found["presk-source"].value = 1
    assert "&lt;script&gt;" in found["presk-trace"].value
    assert not any("<script" in x.value for x in inside(panel) if isinstance(x, ipywidgets.HTML))
    found["presk-source"].value = 7
    assert "Line 7 holds no operation" in found["presk-trace"].value


def test_no_line_of_the_tour_answers_a_click_with_an_error():
    tour = json.loads((Path(__file__).parents[2] / "experiments" / "00_tour.ipynb").read_bytes())
    cells = ("".join(cell["source"]) for cell in tour["cells"])
    text = next(x for x in cells if x.startswith("%%presk")).partition("\n")[2]
    fn = presk.loads(text).compile("Pitch.apply", {"B": 2}, "f32", backend="kernel")
    found = parts(wb.explain(fn, exact=False).widget())
    answers = []
    for _, number in found["presk-source"].options:
        found["presk-source"].value = number
        assert found["presk-source"].value == number
        answers.append(found["presk-trace"].value)
    assert not any('role="alert"' in answer for answer in answers)
    declarations = sum("holds no operation" in answer for answer in answers)
    assert 0 < declarations == len(answers) - sum("presk-stage" in answer for answer in answers)
    unreached = [x for x in answers if "The entry does not reach it" in x]
    assert unreached == [x for x in answers if "presk-stage" in x and "Equations" not in x]
    assert "cycles" in unreached[-1]


def test_a_selection_reaches_the_backward_pass_in_the_network_and_comes_back(prog, fn):
    slope = prog.compile("slope", backend="kernel")
    network, other = wb.network(slope).widget(), wb.network(fn).widget()
    view = wb.explain(slope, exact=False)
    panel = view.widget()
    found, tabs = parts(panel), panel.children[1]
    assert not outlined(network)

    found["presk-source"].value = 5
    assert len(outlined(network)) >= 2 and not outlined(other)
    tabs.selected_index = 1
    assert outlined(tabs.children[1]) == outlined(network)
    assert ".fwd/" in str(outlined(network)) and ".bwd/" in str(outlined(network))

    live = parts(network)["presk-diagram"]
    number = next(node["id"] for node in live.data["nodes"] if "tanh" in node["title"])
    live._handle_custom_msg({"select": number}, [])
    assert found["presk-source"].value == 1 and "<mark>tanh(x)" in found["presk-trace"].value
    live._handle_custom_msg({"select": None}, [])
    assert not outlined(network) and "Click a line" in found["presk-trace"].value


def test_every_node_has_a_trace_and_lights_itself():
    source = "fn f(x : ℝ[a: 2, b: 4]) -> ℝ[a: 2] = sum(axis b, tanh(x[b: 1..3]) * 2)"
    fn = presk.loads(source).compile("f", backend="kernel")
    found, network = parts(wb.explain(fn, exact=False).widget()), wb.network(fn).widget()
    live = parts(network)["presk-diagram"]
    nodes = [node for node in live.data["nodes"] if node["kind"] in ("op", "group")]
    assert [node["title"] for node in nodes] == ["slice", "mul · tanh", "sum"]
    for node in nodes:
        live._handle_custom_msg({"select": node["id"]}, [])
        assert "<mark>" in found["presk-trace"].value and node["id"] in live.marks["lit"]


def test_explanations_with_different_tables_share_a_selection(fn):
    views = [wb.explain(fn), wb.explain(fn, exact=False)]
    panels = [parts(view.widget()) for view in views]
    views[0].select(line=5)
    panels.append(parts(views[1].widget()))
    assert [panel["presk-source"].value for panel in panels] == [5, 5, 5]
    panels[2]["find"].value = "Gate.apply/mixed"
    assert len({panel["site"].value for panel in panels} - {None}) == 1
    assert all("<mark>x · w" in panel["presk-trace"].value for panel in panels)


def test_a_budget_shows_the_solved_types_in_the_network_too(prog):
    view = wb.explain(prog.compile("Gate.apply", backend="kernel"), budget=1e-3, menu="f64,f32")
    assert "Budget" in set(view.summary["what"])
    computed = view.network.df.query("kind in ('op', 'group')")
    assert set(computed["dtype"]) == {"f32"} == {view.df.set_index("name")["type"]["mixed"]}


def test_it_saves_the_offline_page_and_the_other_forms(fn, tmp_path):
    view = wb.explain(fn, exact=False)
    for kind in ("html", "png", "svg", "csv"):
        view.save(tmp_path / f"view.{kind}")
    assert "Pipeline" in (tmp_path / "view.html").read_text(encoding="utf-8")
    wb.report(tmp_path / "report.html", view)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "7 Rounding groups" in report and "<script" not in report


def test_bad_requests_are_refused(fn):
    view = wb.explain(fn, exact=False)
    for call, words in (
        (lambda: wb.explain(fn, budgett=1), "did you mean `budget`"),
        (lambda: wb.explain(fn.program), "compiled function"),
        (view.trace, "a trace is of a site"),
        (lambda: view.trace(line="5"), "a trace is of a site"),
        (lambda: view.select("squash/nothing"), "reaches no site"),
        (lambda: view.network.figure(select="squash/%99"), "no node"),
    ):
        with pytest.raises(presk.PreskError, match=words):
            call()
