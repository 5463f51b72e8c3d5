"""Clicks and keys in explain.html, against what the compiler's own report says."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

import presk
from presk.api.explanation import explain_call, offline_page
from tests.support.models import DROPPING, EXAMPLES

DIMS = {"B": 2, "T": 8}
SOURCE = (EXAMPLES / "gpt.psk").read_text("utf-8").split("\n")


def line_of(text):
    return next(number for number, line in enumerate(SOURCE, 1) if text in line)


SOFTMAX = line_of("let shares")


def saved(found, folder):
    (folder / "explain.html").write_text(offline_page(found), "utf-8")
    return (folder / "explain.html").as_uri()


@pytest.fixture(scope="module")
def found():
    fn = presk.load(EXAMPLES / "gpt.psk").compile("loss_grad", DIMS, realize="bf16")
    return explain_call(fn, exact=False)


@pytest.fixture(scope="module")
def address(found, tmp_path_factory):
    return saved(found, tmp_path_factory.mktemp("page"))


def card(page, title):
    return page.locator(".card", has=page.locator("b", has_text=title)).first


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
    expect(page.locator('[data-part="Inside"]')).to_contain_text("logits")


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
