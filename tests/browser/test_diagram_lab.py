"""The diagram in a live JupyterLab."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.diagrams import card, comes_into_sight, lightness
from tests.browser.lab import PATIENCE

PROGRAM = """%%presk net
dim B
fn standardise(x : ℝ[batch: B, d: 8]) -> ℝ[batch: B, d: 8] =
  let level    = mean(axis d, x)
  let variance = mean(axis d, x^2) - level^2
  (x - level) / sqrt(variance + 1e-5)
module Gate {
  param weight, bias : ℝ[d: 8]
  fn apply(x : ℝ[batch: B, d: 8]) -> ℝ[batch: B, d: 8] = x + standardise(x) * weight + bias
}
module Net {
  use gates : stack{3}(Gate)
  fn apply(x : ℝ[batch: B, d: 8]) -> ℝ[batch: B, d: 8] = tanh(gates.apply(x))
}
"""
SHARES = "{'gates[1]': 0.99, 'gates[0].standardise': 0.01}"
WAIT = {"timeout": PATIENCE}


@pytest.fixture(scope="module", autouse=True)
def compiled(module_notebook):
    module_notebook.run(PROGRAM)
    module_notebook.run("fn = net.compile('Net.apply', realize='f32', backend='kernel')")


def test_clicks_and_keys_work_and_the_call_under_it_draws_the_same(lab):
    live = lab.run("wb.network(fn, 0, dims={'B': 4}).widget()")
    card(live, "gates").click()
    expect(card(live, "gates")).to_have_attribute("aria-expanded", "true")
    card(live, "standardise").get_by_title("Formulas").click()
    expect(live.locator(".pd-formulas math")).to_have_count(3, **WAIT)
    expect(card(live, "standardise")).to_have_attribute("aria-expanded", "false")

    cells = lab.cells.count()
    for key in ("ArrowRight", "ArrowDown", "b", "d", "d", "ArrowDown", " "):
        lab.page.keyboard.press(key)
    expect(live.locator(".pd-card:focus")).to_have_attribute("aria-selected", "true")
    expect(live.locator(".pd-about")).to_contain_text("standardise/%")
    assert lab.cells.count() == cells

    live.get_by_label("Colour").select_option("memory")
    expect(live.locator(".pd-legend")).to_contain_text("peak of memory", **WAIT)
    live.get_by_role("searchbox").fill("absent")
    expect(live.locator(".pd-found")).to_have_text("Nothing matches")
    call = live.locator("code:visible", has_text=".figure(")
    expect(call).to_contain_text(
        "(level=0, color='memory', open=['gates[*].standardise'], search='absent')", **WAIT
    )
    lab.run(f"{call.inner_text()};")


def test_a_fused_line_outlines_its_group_and_a_click_shows_its_line(lab):
    explained = lab.run("wb.explain(fn, exact=False, dims={'B': 4}).widget()")
    network = lab.run("wb.network(fn, 0, dims={'B': 4}).widget()")
    explained.locator(".presk-source option", has_text="let").last.click()
    expect(card(network, "sqrt")).to_have_attribute("data-lit", "true", **WAIT)
    explained.get_by_role("tab", name="Network").click()
    expect(card(explained, "sqrt")).to_have_attribute("data-lit", "true", **WAIT)
    comes_into_sight(explained.locator(".pd-card[data-lit][tabindex='0']"))
    explained.get_by_role("tab", name="Trace").click()

    card(network, "tanh").click()
    expect(explained.locator(".presk-trace mark")).to_contain_text("tanh(", **WAIT)
    card(network, "θ.weight").click()
    expect(explained.locator(".presk-trace")).to_contain_text("θ.gates.weight", **WAIT)
    expect(explained.locator(".presk-trace")).not_to_contain_text("θ.gates.bias")
    expect(card(network, "θ.weight")).to_have_attribute("aria-selected", "true")
    expect(card(network, "θ.bias")).not_to_have_attribute("data-lit", "true")


def test_the_culprit_stands_out_in_both_themes_and_a_bar_picks_its_layer(lab, jupyter):
    name = "<img src=x onerror=console.error(1)>"
    live = lab.run(
        f"import pandas as pd\nshares = pd.Series({SHARES}, name={name!r})\n"
        "wb.network(fn, color=shares, dims={'B': 4}).widget()"
    )
    expect(live.locator(".pd-legend b")).to_have_text(name, **WAIT)
    stack, innocent = live.locator('.pd-frame[data-kind="stack"]'), card(live, "standardise")
    assert lightness(stack) < 0.85 and lightness(innocent) > 0.98
    jupyter.theme("dark")
    assert lightness(stack) > 0.3 and lightness(innocent) < 0.1

    expect(card(live, "gates")).to_contain_text("1, own 0.99")
    live.get_by_title("Layer 0: 0.01").click()
    expect(live.get_by_label("Layer", exact=True)).to_have_value("0")
    expect(card(live, "gates").locator(".pd-figure")).to_have_text("0.01")
    expect(live.locator("code:visible")).to_contain_text("layer=0", **WAIT)
    # The picture that a saved notebook keeps.
    expect(live.locator(".presk-still img")).to_have_attribute("src", re.compile("^data:image/svg"))
