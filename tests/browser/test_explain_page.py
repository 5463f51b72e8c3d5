"""Clicks and keys in explain.html, against what the compiler's own report says."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

import presk
from presk.analysis.explain.memory import call_memory
from presk.analysis.explain.page import as_page
from presk.analysis.explain.record import as_record
from presk.api.explanation import explain_call
from tests.support.models import DROPPING, EXAMPLES
from tests.support.typesetting import AWKWARD

DIMS = {"B": 2, "T": 8}
SOURCE = (EXAMPLES / "gpt.psk").read_text("utf-8").split("\n")


def line_of(text):
    return next(number for number, line in enumerate(SOURCE, 1) if text in line)


SOFTMAX = line_of("let shares")


def saved(found, folder):
    text = as_page(as_record(found), found.compilation.diagram.network)
    (folder / "explain.html").write_text(text, "utf-8")
    return (folder / "explain.html").as_uri()


@pytest.fixture(scope="module")
def found():
    fn = presk.load(EXAMPLES / "gpt.psk").compile("loss_grad", DIMS, realize="bf16")
    return explain_call(fn, exact=False)


@pytest.fixture(scope="module")
def address(found, tmp_path_factory):
    return saved(found, tmp_path_factory.mktemp("page"))


def lit(page):
    return set(
        page.eval_on_selector_all("#columns button.lit", "xs => xs.map(x => x.dataset.element)")
    )


def names(trace):
    return {each.name for each in trace.elements if each.stage != "source"}


def card(page, title):
    return page.locator(".card", has=page.locator("b", has_text=title)).first


def test_a_click_on_a_line_shows_it_through_every_stage(page, address, found):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    page.click(f"#line-0-{SOFTMAX}")
    assert lit(page) == names(found.trace_line(SOFTMAX))
    for part, text in {
        "Equation": "softmax",
        "Derivative": "∂",
        "Type": "bf16. It has the realization's default type.",
        "Rounding group": "ends because",
        "Launches": "block",
        "Kernels": "Native C",
    }.items():
        expect(page.locator(f'[data-part="{part}"]')).to_contain_text(text)
    assert page.locator('[data-part="Equation"] math').bounding_box()["height"] > 10
    assert requests == [address]


def test_a_kernel_lights_its_lines_and_hovering_shows_its_facts(page, address, found):
    page.goto(f"{address}#line={SOFTMAX}")
    button = page.locator('[data-stage="kernel"] button.lit').first
    trace = found.trace(button.get_attribute("data-element"))
    button.click()
    assert lit(page) == names(trace)
    expect(page.locator(f"#line-0-{SOFTMAX}")).to_contain_class("lit")
    page.locator('[data-stage="launch"] button.lit').first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("extents")
    page.go_back()
    expect(page.locator("#trace h2")).to_contain_text(f"line {SOFTMAX}")


def test_every_line_and_every_kind_of_element_has_an_answer(page, address):
    page.goto(address)
    answers = page.evaluate(
        """() => [...document.querySelectorAll(".line")].map((line) => {
          line.click();
          return [line.matches(".runs"), document.querySelectorAll("#trace section").length];
        })"""
    )
    assert sum(runs for runs, _ in answers) > 25
    assert all(parts for runs, parts in answers if runs)
    for column in page.locator(".column").all():
        column.locator("details:not([open]) > summary").first.click()
        column.locator("button").last.click()
        expect(page.locator("#trace h2")).to_contain_text(column.get_attribute("aria-label"))


def test_boxes_open_in_place_and_share_the_selection(page, address):
    page.goto(f"{address}#line={SOFTMAX}")
    page.get_by_role("tab", name="Network").click()
    expect(card(page, "logits")).to_contain_class("lit")
    card(page, "logits").locator(".toggle").click()
    expect(card(page, "GPT.apply")).to_be_visible()
    page.get_by_role("button", name="Show selection").click()
    expect(card(page, "softmax")).to_contain_class("lit")
    expect(page.locator(".card", has_text="(backward)")).to_have_count(1)

    card(page, "overlap").click()
    page.get_by_role("tab", name="Pipeline").click()
    expect(page.locator(".line.lit")).to_have_id(f"line-0-{line_of('let overlap')}")


def test_no_nodes_overlap_and_no_arrow_crosses_one_with_every_box_open(page, address, found):
    page.goto(f"{address}#tab=network")
    page.get_by_label("Backward", exact=True).check()
    page.get_by_role("button", name="Open all").click()
    rects, points = page.evaluate(
        """() => [
          [...document.querySelectorAll(".card:not(.open)")].map(
            ({ offsetLeft: x, offsetTop: y, offsetWidth: w, offsetHeight: h }) =>
              [x, y, x + w, y + h]),
          [...document.querySelectorAll(".arrow path:not(.tip)")].flatMap((path) =>
            [0.1, 0.3, 0.5, 0.7, 0.9].map((t) => path.getPointAtLength(t * path.getTotalLength())))
            .map(({ x, y }) => [x, y]),
        ]"""
    )
    assert len(rects) == sum(not node.is_box for node in found.compilation.diagram.network.nodes)
    for a, b in combinations(rects, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    # Offsets are whole pixels, and arrows end on the borders.
    for left, top, right, bottom in rects:
        assert not any(left + 1 < x < right - 1 and top + 1 < y < bottom - 1 for x, y in points)


def test_sliders_count_the_memory_again_and_the_address_keeps_everything(page, address, found):
    page.goto(f"{address}#tab=network")
    card(page, "logits").locator(".toggle").click()
    card(page, "cross_entropy").click()
    page.get_by_label("Memory", exact=True).check()
    page.get_by_role("slider", name="T").press("End")
    page.get_by_role("slider", name="B").press("ArrowRight")
    expected = call_memory(found.compilation.pipeline, {"B": 3, "T": 256})
    share = next(call.share for call in expected.calls if call.path == "loss.logits")
    for name, size in {"Peak": expected.peak, "Needs": expected.needs}.items():
        expect(page.locator(f'[data-name="{name}"]')).to_have_attribute("data-bytes", str(size))
    expect(card(page, "logits")).to_contain_text(
        f"{round(100 * share / expected.peak)}% of the peak"
    )

    before = page.inner_text("main")
    page.reload()
    assert page.inner_text("main") == before
    expect(card(page, "cross_entropy")).to_have_attribute("aria-selected", "true")


def test_the_keyboard_reaches_everything(page, address):
    page.goto(address)
    press = page.keyboard.press
    for key in ("Tab", "Tab", "ArrowDown", "ArrowDown"):
        press(key)
    expect(page.locator("#trace h2")).to_contain_text(f"line {line_of('(all[model: 0..D]')}")
    for key in ("Tab", "Tab", "Home", "Enter", "ArrowDown", "Enter"):
        press(key)
    expect(page.locator("#trace h2")).to_have_text("PSK-Core: fn gelu_tanh")
    press("Escape")
    press("Escape")
    expect(page.locator("#trace h2")).to_contain_text("Select a line")

    page.get_by_role("tab", name="Pipeline").focus()
    press("ArrowRight")
    for _ in range(10):
        if not page.locator(".card:focus").count():
            press("Tab")
    for key in ("ArrowDown", "ArrowDown", "ArrowLeft"):
        press(key)
    expect(page.locator(".card:focus")).to_have_attribute("aria-expanded", "false")
    press("ArrowRight")
    press("Enter")
    expect(page.locator(".card:focus")).to_have_attribute("aria-expanded", "true")
    expect(page.locator('[data-part="Calls"]')).to_contain_text("loss.fwd")


@pytest.mark.parametrize("tab", ["pipeline", "network", "report"])
def test_a_narrow_dark_page_does_not_scroll_sideways(page, address, tab):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{address}#tab={tab}&line={SOFTMAX}&memory=1")
    expect(page.locator(f"#{tab} > *").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_damaged_address_opens_the_first_view(page, address):
    page.goto(f"{address}#tab=x&file=9&line=1&element=constructor&node=-1&open=a.99999&dim.T=999")
    expect(page.locator("#trace h2")).to_contain_text("Select a line")


def test_keys_are_hidden_until_asked_for(page, tmp_path):
    program = presk.loads(DROPPING)
    fn = program.compile("loss", dict.fromkeys(program.checked.entry("loss").dims, 2))
    page.goto(f"{saved(explain_call(fn, exact=False), tmp_path)}#tab=network")
    expect(page.locator('.card.input[data-dtype="key"]')).to_have_count(0)
    page.get_by_label("Keys").check()
    expect(page.locator('.card.input[data-dtype="key"]').first).to_be_visible()


@pytest.mark.parametrize("is_laid_out", [True, False])
def test_a_box_too_large_for_the_record_still_opens(page, tmp_path, monkeypatch, is_laid_out):
    monkeypatch.setattr("presk.analysis.explain.network.outline.MAX_UNASKED", 0)
    monkeypatch.setattr("presk.analysis.explain.page.MAX_UNASKED", 0)
    monkeypatch.setattr("presk.analysis.explain.page.MAX_DRAWN", 100 * is_laid_out)
    fn = presk.load(EXAMPLES / "mlp.psk").compile("mse", {"B": 2, "D": 4})
    page.goto(f"{saved(explain_call(fn, exact=False), tmp_path)}#tab=network")
    page.get_by_role("button", name="Open all").click()
    page.locator(".card.output").last.click()
    assert bool(page.locator(".arrow").count()) == is_laid_out


def test_hostile_text_stays_text(page, tmp_path):
    comment = "-- </script><img src=x onerror=console.error(1)> <!-- $title `a` & θ"
    path = tmp_path / "<img src=x> `a` $b & 'θ'.psk"
    path.write_text(f"{comment}\n{AWKWARD}", "utf-8")
    program = presk.load(path)
    found = explain_call(program.compile(program.entries[-1], {"B": 2}), exact=False)
    page.goto(saved(found, tmp_path))
    expect(page.locator("h1")).to_contain_text(path.name)
    expect(page.locator("#line-0-1 .text")).to_have_text(comment)
    for line in page.locator(".line.runs").all():
        line.click()
    for tab in ("Network", "Report"):
        page.get_by_role("tab", name=tab).click()
    expect(page.locator("#report")).to_contain_text(comment)
    expect(page.locator("img")).to_have_count(0)
