"""explain.html in Chromium and in Firefox, against what the compiler's own report says."""

import pytest

import presk
from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.memory.owners import held_by_nodes
from presk.analysis.explain.memory.survey import survey_call
from presk.analysis.explain.network.build import build_network
from presk.api.explanation import explain_call
from presk.diag.quantities import amount
from tests.browser.pages import SOFTMAX, line_of, saved
from tests.browser.visitors import Chromium, firefox_in
from tests.support.tools import need
from tests.support.typesetting import AWKWARD

LAYER = "loss.logits.GPT.apply.layers[*]"
IS_SEEN = """(({ left, top, width, height }) => x.contains(
  document.elementFromPoint(left + width / 2, top + height / 2)))(x.getBoundingClientRect())"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    need("firefox")
    with firefox_in(tmp_path_factory.mktemp("firefox")) as started:
        yield started


@pytest.fixture(params=["chromium", "firefox"])
def you(request):
    if request.param == "chromium":
        yield Chromium(request.getfixturevalue("page"))
        return
    firefox = request.getfixturevalue("firefox")
    firefox.begin()
    yield firefox
    assert not firefox.errors()


def node_of(found, path, label):
    nodes = found.compilation.diagram.network.nodes
    return next(node for node in nodes if (node.path, node.label) == (path, label))


def lit(you):
    return set(you.each("#columns button.lit", "x.dataset.element"))


def names(trace):
    return {each.name for each in trace.elements if each.stage != "source"}


def tiles(you):
    return dict(you.each("#trace .tile", "[x.dataset.name, x.querySelector('b').textContent]"))


def test_a_click_on_a_line_shows_it_through_every_stage(you, address, found):
    you.goto(address)
    you.click(f"#line-0-{SOFTMAX}")
    assert lit(you) == names(found.trace_line(SOFTMAX))
    for part, text in {
        "Equation": "where=",
        "Derivative": "∂",
        "Type": "bf16. It has the realization's default type.",
        "Rounding group": "ends because",
        "Steps": "block",
        "Kernels": "Native C",
    }.items():
        assert text in you.text(f'[data-part="{part}"]')
    assert you.each('[data-part="Equation"] mfrac', "x.getBoundingClientRect().height")[0] > 20
    assert not you.js("performance.getEntriesByType('resource').length")

    kernel = you.each('[data-stage="kernel"] button.lit', "x.dataset.element")[0]
    you.click('[data-stage="kernel"] button.lit')
    assert lit(you) == names(found.trace(kernel))
    assert f"line-0-{SOFTMAX}" in you.each(".line.lit", "x.id")
    you.focus('[data-stage="launch"] button.lit')
    assert "extents" in you.text("#hint")
    you.back()
    assert f"line {SOFTMAX}" in you.text("#trace h2")


def test_every_line_states_the_compilers_figures_and_every_stage_has_an_answer(you, address, found):
    you.goto(address)
    shown = "[...document.querySelectorAll('#trace .tile')].map((tile) => tile.textContent)"
    parts = "document.querySelectorAll('#trace section').length"
    answers = you.each(".line.runs", f"(x.click(), [x.id, {shown}, {parts}])")
    assert len(answers) > 25
    for name, texts, count in answers:
        file, line = map(int, name.split("-")[1:])
        expected = found.trace_line(line, list(found.sources)[file]).figures.tiles
        assert count and texts == [x.name + x.value + x.detail for x in expected]
    for stage, title in you.each(".column", "[x.dataset.stage, x.ariaLabel]"):
        you.each(f'[data-stage="{stage}"] details:not([open]):first-child summary', "x.click()")
        you.each(f'[data-stage="{stage}"] details:first-child button:last-of-type', "x.click()")
        assert title in you.text("#trace h2")


def test_a_node_shows_its_own_call_and_a_box_its_parts(you, address, found):
    dot = node_of(found, f"{LAYER}.attn.out", "dot")
    you.goto(f"{address}#tab=network&node={dot.id}")
    assert you.each('[data-name="Operations"]', "x.dataset.number") == [str(6 * 2 * 16 * 384**2)]
    steps = {f"launch:{step.key}" for step in found.provenance.ledger.steps_of(dot)}
    assert set(you.each('[data-part="Steps"] .pick', "x.dataset.element")) == steps
    assert len(steps) < len(found.trace(dot.element).stage("launch"))
    you.goto(f"{address}#tab=network&node={node_of(found, LAYER, 'layers[*]').id}")
    you.click('[data-part="Inside"] .more')
    shares = you.each('[data-part="Inside"] .where', "parseFloat(x.textContent) || 0")
    assert len(shares) > 5 and sum(shares) == pytest.approx(100, abs=0.05 * len(shares))
    you.click('[data-part="Inside"] .pick')
    assert "layers[*]." in you.text("#trace .chosen")

    weight = node_of(found, f"{LAYER}.expand", "θ.layers.expand.weight")
    you.goto(f"{address}#tab=network&node={weight.id}")
    assert tiles(you) == {"Type": "bf16", "Parameters": "3.54 M", "Size": "7.08 MB"}
    assert you.each('[data-part="Type"] .pick', "x.textContent") == [f"{weight.label} : bf16"]
    assert you.each("#trace section", "x.dataset.part") == ["Type"]


def test_sliders_take_typed_values_and_a_limit_and_the_panel_follows(you, address, found):
    pipeline, attention = found.compilation.pipeline, node_of(found, f"{LAYER}.attn", "attn")
    you.goto(f"{address}#tab=network&memory=1&node={attention.id}")
    you.focus('[aria-label="T"]')
    you.press("End")
    you.enter('[aria-label="Value of B"]', "37")
    dims = {"B": 37, "T": 256}
    expected = call_memory(pipeline, dims)
    totals = dict(you.each("#totals .tile", "[x.dataset.name, Number(x.dataset.bytes)]"))
    assert totals == {
        x: getattr(expected, x.lower()) for x in ("Inputs", "Outputs", "Peak", "Needs")
    }
    network = build_network(found.compilation.request.call.checked, pipeline, dims)
    assert tiles(you)["Memory"] == amount(held_by_nodes(network, pipeline)[attention.id])
    assert "Memory is at B=37, T=256" in you.text("#trace")

    for field, text, said in (
        ('[aria-label="Value of T"]', "257", "T must be at most 256"),
        ('[aria-label="Value of B"]', "1.5", "whole number"),
        ("#limit", "plenty", "such as"),
    ):
        you.enter(field, text)
        assert said in you.text("#refused")
    you.enter("#limit", "0.5 GiB")
    assert you.each("[data-fits]", "x.dataset.fits") == ["false"]
    survey = survey_call(pipeline, dims, {})
    most = [survey.largest(name, 2**29) for name in dims]
    assert you.each(".slider button", "Number(x.value)") == most
    you.click(".slider button")
    assert you.each("[data-fits]", "x.dataset.fits") == ["true"]
    before = you.text("#memory, #trace")
    you.reload()
    assert you.text("#memory, #trace") == before
    assert you.each("#sliders [type=text]", "x.value") == [str(most[0]), "256", "0.5 GiB"]


def test_the_report_is_typeset_and_back_and_reload_keep_the_place(you, address):
    def scrolled():
        return you.js("Math.round(document.querySelector('#report').scrollTop)")

    you.goto(f"{address}#tab=report")
    assert you.each(".equations > code.formula", "x.textContent") == []
    assert len(you.each(".equations math", "0")) > 20
    assert any("⊤" in rule for rule in you.each("#report td math", "x.textContent"))
    you.click('[data-section="7"]')
    you.click("#report details summary")
    you.js("document.querySelector('#report').scrollBy(0, 123)")
    place = scrolled()
    you.click('[data-section="12"]')
    later = scrolled()
    you.click("#tab-pipeline")
    for step, expected in ((you.back, later), (you.back, place), (you.reload, place)):
        step()
        assert scrolled() == expected > 0
    assert len(you.each("#report details[open]", "0")) == 1
    you.forward()
    assert scrolled() == later
    assert you.each('[aria-current="true"]', "x.dataset.section") == ["12"]


def test_the_diagram_answers_clicks_and_a_search_and_keeps_its_place(you, address, found):
    def view():
        zoom = "x.querySelector('.pd-plane').style.transform"
        return you.each(
            ".pd-canvas", f"[Math.round(x.scrollLeft), Math.round(x.scrollTop), {zoom}]"
        )

    logits = node_of(found, "loss.logits", "logits")
    you.goto(f"{address}#tab=network")
    you.click(f'.pd-card[data-node="{logits.id}"]')
    assert you.each('.pd-card[aria-selected="true"]', "x.ariaExpanded") == ["true"]
    assert you.each('[data-name="Operations"]', "Number(x.dataset.number)") == [logits.work]
    you.enter(".pd input", "softmax")
    you.wait("document.querySelector('#trace h2').textContent.includes('softmax')")
    you.click('[aria-label="Zoom in"]')
    place = view()
    assert place[0][1] > 0
    you.click("#tab-report")
    for step in (you.back, you.reload):
        step()
        assert view() == place
        assert "softmax" in you.text('.pd-card[aria-selected="true"]')


def test_the_keyboard_reaches_lines_and_stages(you, address):
    you.goto(address)
    you.focus("#tab-pipeline")
    you.press("Tab", "ArrowDown", "ArrowDown")
    assert f"line {line_of('(all[model: 0..D]')}" in you.text("#trace h2")
    you.press("Tab", "Tab", "Home", "Enter", "ArrowDown", "Enter")
    assert you.text("#trace h2") == "PSK-Core: fn gelu_tanh"
    you.press("Escape", "Escape")
    assert "Select a line" in you.text("#trace h2")


def test_on_a_phone_the_panel_is_on_the_screen_and_nothing_scrolls_sideways(you, address):
    you.resize(360, 700)
    you.goto(f"{address}#line={SOFTMAX}&memory=1")
    for tab in ("report", "network", "pipeline"):
        you.click(f"#tab-{tab}")
        page = "document.documentElement"
        assert you.js(f"{page}.scrollWidth <= innerWidth && {page}.scrollHeight <= innerHeight")
        if tab != "report":
            assert you.each("#trace .tile", IS_SEEN) == [True] * 3
    you.click('#lower [value="columns"]')
    assert you.each("#columns, #trace", "x.offsetHeight > 200") == [True, False]


def test_a_damaged_address_opens_the_first_view(you, address):
    damaged = "tab=x&file=9&line=1&element=constructor&node=-1&open=a.99999&dim.T=999"
    you.goto(f"{address}#{damaged}&section=x&limit=-1&dim.B=0")
    assert "Select a line" in you.text("#trace h2")


def test_hostile_text_stays_text(you, tmp_path):
    comment = "-- </script><img src=x onerror=console.error(1)> <!-- $title `a` & θ"
    path = tmp_path / "<img src=x> `a` $b & 'θ'.psk"
    path.write_text(f"{comment}\n{AWKWARD}", "utf-8")
    program = presk.load(path)
    found = explain_call(program.compile(program.entries[-1], {"B": 2}), exact=False)
    you.goto(saved(found, tmp_path))
    assert path.name in you.text("h1")
    assert you.text("#line-0-1 .text") == comment
    you.each(".line.runs", "x.click()")
    for tab in ("network", "report"):
        you.click(f"#tab-{tab}")
    assert comment in you.text("#report")
    assert not you.each("img", "0")


def test_an_error_in_firefox_is_noticed(firefox, tmp_path):
    (tmp_path / "broken.html").write_text("<!doctype html><script>missing()</script>", "utf-8")
    firefox.goto((tmp_path / "broken.html").as_uri())
    assert any("missing" in error for error in firefox.errors())
