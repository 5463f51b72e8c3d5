"""The workbench in a live JupyterLab: one server, one kernel, and one page in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.analysis.lab.tune.days import write_days
from tests.browser.lab import COMPLAINT, PATIENCE

PROGRAM = """%%presk net
dim B
fn squash(x : ℝ[batch: B, d: 8]) -> ℝ[batch: B, d: 8] = tanh(x) * 2
module Gate {
  param w : ℝ[8, d: 8]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, d: 8]) -> ℝ[batch: B, d: 8] =
    let mixed = x · w
    squash(mixed)
}
fn loss(θ : params Gate, x : ℝ[batch: B, d: 8]) -> ℝ[] = mean((Gate.apply(θ, x) - x)^2)
"""
COMPILE = "fn = net.compile('Gate.apply', dims={'B': 4}, realize='f32', threads=1)"


@pytest.fixture(scope="module", autouse=True)
def compiled(module_notebook):
    module_notebook.run(PROGRAM)
    module_notebook.run(COMPILE)


def shows(place, text):
    expect(place).to_contain_text(text, timeout=PATIENCE, use_inner_text=True)


def control(output, name):
    return output.get_by_label(name, exact=True)


def choose(output, name, text):
    """The first option of a list that holds the text."""
    picker = control(output, name)
    picker.select_option(
        index=picker.locator("option", has_text=text).first.evaluate("x => x.index")
    )


def chosen(output, name, text):
    expect(control(output, name)).to_have_value(re.compile(re.escape(text)), timeout=PATIENCE)


def picture(output):
    """The address of the one picture, which the browser must be able to draw."""
    image = output.locator("img:visible")
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    return image.get_attribute("src")


def redraws(output, before):
    expect(output.locator("img:visible")).not_to_have_attribute("src", before, timeout=PATIENCE)
    picture(output)


def test_the_magic_shows_types_and_an_error_at_its_own_line(lab):
    good = lab.run(PROGRAM.replace("net", "twin"))
    good.locator("summary").click()
    shows(good, "mixed : ℝ[batch: B, d: 8]")

    bad = lab.run(PROGRAM.replace("net", "twin").replace("x · w", "x · v"), fails=True)
    shows(bad, "twin.psk:7:21")
    assert "Traceback" not in bad.inner_text()
    shows(lab.run("'twin' in globals()"), "False")


def test_a_click_on_a_line_shows_its_trace_and_each_section_has_a_tab(lab):
    static = lab.run("explained = wb.explain(fn)\nexplained")
    shows(static.locator("table"), "from the exact reference")
    assert static.locator(".jupyter-widgets").count() == 0

    live = lab.run("explained.widget()")
    live.locator(".presk-source option", has_text="let").click()
    trace = live.locator(".presk-trace")
    shows(trace.locator("mark"), "x · w")
    for stage in ("Equations", "Derivative", "Types", "Rounding groups", "Kernels"):
        shows(trace, stage)
    assert trace.locator("math").first.bounding_box()["height"] > 5
    shows(live, ".trace(line=7")

    tabs = live.get_by_role("tab")
    assert tabs.count() == 16
    for number in range(14):
        tabs.nth(number + 2).click()
        shows(live.locator(".presk-section:visible"), re.compile(rf"^\s*{number} \w"))


def test_an_error_in_a_control_shows_in_the_panel_which_goes_on_working(lab):
    live = lab.run("wb.explain(fn, exact=False).widget()")
    for text, place, expected in (
        ("Gate.apply/mixd", live.get_by_role("alert"), "did you mean `Gate.apply/mixed`"),
        ("Gate.apply/mixed", live.locator(".presk-trace mark"), "x · w"),
    ):
        control(live, "find").fill(text)
        control(live, "find").press("Enter")
        shows(place, expected)
    assert live.get_by_role("alert").count() == 0


def test_a_sweep_is_filtered_by_decision(lab):
    swept = lab.run("swept = wb.tune(fn, 'day', space='small', repeat=1)")
    shows(swept, "The layouts of Gate.apply")
    live = lab.run("swept.widget()")
    before = picture(live)
    choose(live, "decision", "tile=")
    shows(live, "decision='tile=")
    redraws(live, before)


def test_a_ranking_lists_the_misordered_pairs_of_a_decision(lab, tmp_path):
    one, two = map(str, write_days(tmp_path))
    live = lab.run(f"wb.rank({one!r}, {two!r}).widget()")
    shows(live, "has 3 misordered pairs")
    picture(live)
    choose(live, "decision", "tile")
    shows(live, "has 0 misordered pairs")


def test_the_stop_button_keeps_the_picture_and_training_goes_on_to_the_same_bytes(lab):
    cell = lab.start(
        "data = np.sin(np.arange(256.0)).reshape(32, 8)\n"
        "run = dict(objective='loss', data=data, batch=4, steps=10**7, backend='kernel')\n"
        "trainer = net.trainer(**run)\n"
        "wb.watch(trainer)"
    )
    shows(cell, re.compile(r"Step [1-9][0-9,]* of 10,000,000"))
    lab.node.locator('[data-command="notebook:interrupt-kernel"]').click()
    output = lab.finish(cell)
    shows(output, "Interrupted; the same call goes on from here.")
    assert output.locator(COMPLAINT).inner_text().strip() == "Interrupted."
    picture(output)

    resumed = lab.run(
        "stopped, unbroken = trainer.step, net.trainer(**run)\n"
        "wb.watch(trainer, 3)\n"
        "for _ in range(stopped + 3): next(unbroken)\n"
        "print('equal:', trainer.params['w'].tobytes() == unbroken.params['w'].tobytes())"
    )
    shows(resumed, "equal: True")
