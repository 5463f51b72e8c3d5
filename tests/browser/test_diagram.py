"""The diagram in explain.html: clicks, keys, fingers, and what it draws."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

import presk
from presk.api.explanation import explain_call
from tests.browser.diagrams import card, comes_into_sight
from tests.browser.pages import SOFTMAX, line_of, saved
from tests.support.models import DROPPING


def view(page):
    """The scroll and the zoom."""
    return page.locator(".pd-canvas").evaluate(
        "x => [x.scrollLeft, x.scrollTop, x.querySelector('.pd-plane').style.transform]"
    )


def test_a_click_opens_closes_and_selects_and_the_box_stays_under_the_pointer(page, address):
    page.goto(f"{address}#tab=network")
    logits = card(page, "logits")
    expect(logits).to_contain_text("idx[92][2, 8] → ")
    expect(logits).not_to_contain_text("=")
    box = logits.bounding_box()
    for is_open in ("true", "false"):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 12)
        expect(logits).to_have_attribute("aria-expanded", is_open)
        expect(logits).to_have_attribute("aria-selected", "true")
        expect(card(page, "GPT.apply")).to_have_count(int(is_open == "true"))
    expect(page.locator('[data-part="Inside"]')).to_contain_text("GPT.apply")

    expect(page.locator(".pd math")).to_have_count(0)
    logits.get_by_title("Formulas").click()
    assert page.locator(".pd-formulas math").first.bounding_box()["height"] > 10
    expect(logits).to_have_attribute("aria-expanded", "false")
    page.get_by_role("button", name="Show this box alone").click()
    expect(page.locator(".pd-card").first).to_contain_text("logits")
    page.get_by_role("button", name="Show the whole network").click()
    expect(page.locator(".pd-card").first).to_contain_text("loss_grad")


def test_a_selection_from_elsewhere_is_uncovered_and_kept_in_sight(page, address):
    page.goto(f"{address}#line={SOFTMAX}")
    page.get_by_role("tab", name="Network").click()
    softmax = card(page, "softmax")
    expect(softmax).to_have_attribute("data-lit", "true")
    comes_into_sight(softmax)
    backward = card(page, "attn · CausalAttention (backward)")
    expect(backward).to_have_count(0)
    for _ in range(page.locator(".pd-card[data-lit]").count()):
        page.get_by_role("button", name="Show the next node").click()
    expect(backward).to_have_attribute("aria-expanded", "true")

    overlap = card(page, "ein → overlap")
    overlap.click()
    page.get_by_label("Level").select_option("all")
    comes_into_sight(overlap)
    page.set_viewport_size({"width": 1000, "height": 420})
    comes_into_sight(overlap)
    page.get_by_role("tab", name="Pipeline").click()
    expect(page.locator(".line.lit")).to_have_id(f"line-0-{line_of('let overlap')}")


def test_the_search_steps_through_its_matches_or_says_that_there_is_none(page, address, found):
    page.goto(f"{address}#tab=network")
    search, said = page.get_by_role("searchbox"), page.locator(".pd-found")
    search.fill("<b>sofmax")
    expect(said).to_have_text("Nothing matches")
    search.fill("θ.BIAS")
    count = sum(node.title == "θ.bias" for node in found.compilation.diagram.network.nodes)
    expect(said).to_have_text(f"{count} matches")
    expect(card(page, "logits")).to_have_attribute("data-match", "true")
    for key, place in (("Enter", 1), ("Shift+Enter", count)):
        search.press(key)
        expect(said).to_have_text(f"{place} of {count}")
        comes_into_sight(page.locator('.pd-card[aria-selected][data-kind="param"]'))
    search.fill("attn.qkv")
    expect(said).to_have_text("5 matches")  # Two boxes, the weight in both, and the bias.


def test_it_pans_and_zooms_and_back_and_reload_keep_the_place(page, address):
    page.goto(f"{address}#tab=network")
    page.get_by_label("Level").select_option("all")
    text = card(page, "logits")
    before = text.bounding_box()
    x, y = before["x"] + 60, before["y"] + 10
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y - 100, steps=3)
    page.mouse.up()
    assert text.bounding_box()["y"] == pytest.approx(before["y"] - 100, abs=1)
    expect(text).to_have_attribute("aria-expanded", "true")

    percent = page.get_by_title("Reset the zoom").inner_text()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.get_by_title("Reset the zoom")).not_to_have_text(percent)
    after = text.bounding_box()
    assert (y - 100 - after["y"]) / after["height"] == pytest.approx(
        10 / before["height"], abs=0.05
    )

    place = view(page)
    text.dispatch_event("click")
    assert view(page) != place
    for step in (page.go_back, page.reload):
        step()
        expect(text).to_have_attribute("aria-expanded", "true")
        assert view(page) == place
    page.get_by_role("button", name="Fit").click()
    comes_into_sight(page.locator(".pd-frame").first)


def test_no_nodes_overlap_and_no_arrow_crosses_one_with_every_box_open(page, address, found):
    page.goto(f"{address}#tab=network")
    page.get_by_label("Level").select_option("all")
    page.get_by_label("Colour").select_option("bytes")
    rects, points, cut = page.evaluate(
        """() => [
          [...document.querySelectorAll(".pd-card:not(.pd-open)")].map(
            ({ offsetLeft: x, offsetTop: y, offsetWidth: w, offsetHeight: h }) =>
              [x, y, x + w, y + h]),
          [...document.querySelectorAll(".pd-arrows path")].flatMap((path) =>
            [0.1, 0.3, 0.5, 0.7, 0.9].map((t) => path.getPointAtLength(t * path.getTotalLength())))
            .map(({ x, y }) => [x, y]),
          [...document.querySelectorAll(".pd-card :is(b, small)")]
            .filter((x) => x.scrollWidth > x.clientWidth).map((x) => x.textContent),
        ]"""
    )
    network = found.compilation.diagram.network
    assert len(rects) == sum(not node.is_box for node in network.nodes)
    assert len(points) == 5 * len(network.edges) and not cut
    for a, b in combinations(rects, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    # Offsets are whole pixels, and arrows end on the borders.
    for left, top, right, bottom in rects:
        assert not any(left + 1 < x < right - 1 and top + 1 < y < bottom - 1 for x, y in points)


def test_the_colours_of_memory_are_the_compilers(page, address, found):
    page.goto(f"{address}#tab=network")
    page.get_by_label("Level").select_option("all")
    page.get_by_label("Colour").select_option("memory")
    expect(page.locator("#sliders")).to_be_visible()
    shown = page.eval_on_selector_all(
        ".pd-card", "xs => xs.map((x) => [x.dataset.node, x.firstChild.lastChild.textContent])"
    )
    shading = found.compilation.diagram.shading("memory")
    assert shading.own and len(shown) > 200
    for number, text in shown:
        assert text == shading.badge(int(number), is_open=True)


def test_the_keyboard_reaches_everything(page, address):
    page.goto(address)
    press, focused = page.keyboard.press, page.locator(".pd-card:focus")
    page.get_by_role("tab", name="Pipeline").focus()
    press("ArrowRight")
    for _ in range(12):
        if not focused.count():
            press("Tab")
    for key in ("ArrowDown", "ArrowDown", "ArrowLeft"):
        press(key)
    expect(focused).to_have_attribute("aria-expanded", "false")
    for key in ("ArrowRight", " ", "f"):
        press(key)
    expect(focused).to_have_attribute("aria-expanded", "true")
    expect(page.locator('[data-part="Inside"]')).to_contain_text("logits")
    expect(page.locator(".pd-formulas math").first).to_be_visible()
    for key in ("+", "+", "+", "End"):
        press(key)
    comes_into_sight(focused)
    expect(page.get_by_title("Reset the zoom")).to_have_text("195%")
    press("Escape")
    expect(page.locator(".pd-card[aria-selected]")).to_have_count(0)
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_on_a_phone_a_tap_opens_and_two_fingers_zoom(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    page.goto(f"{address}#tab=network")

    def gesture(*steps):
        for kind, points in zip(("touchStart", *["touchMove"] * len(steps)), steps, strict=False):
            fingers = [{"x": x, "y": y} for x, y in points]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    logits = card(page, "logits")
    box = logits.bounding_box()
    gesture([(box["x"] + 60, box["y"] + 10)])
    expect(logits).to_have_attribute("aria-expanded", "true")
    comes_into_sight(logits.locator("b"))
    assert page.locator(".pd-canvas").bounding_box()["height"] > 200
    before = logits.bounding_box()
    y = before["y"] + 10
    gesture(*([(180 - far, y), (180 + far, y)] for far in (40, 60, 80)))
    page.wait_for_function(
        "([x, height]) => Math.abs(x.getBoundingClientRect().height / height - 2) < 0.05",
        arg=[logits.element_handle(), before["height"]],
    )


def test_keys_are_hidden_until_asked_for(page, tmp_path):
    program = presk.loads(DROPPING)
    fn = program.compile("loss", dict.fromkeys(program.checked.entry("loss").dims, 2))
    page.goto(f"{saved(explain_call(fn, exact=False), tmp_path)}#tab=network")
    keys = page.locator('.pd-card[data-kind="input"]', has=page.get_by_text("key", exact=True))
    expect(keys).to_have_count(0)
    page.get_by_label("Keys").check()
    expect(keys.first).to_be_visible()
