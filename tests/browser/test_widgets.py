"""What all views share, in a live JupyterLab: their keys, their theme, and what they leave."""

from io import BytesIO

import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from tests.browser.lab import PATIENCE, Notebook
from tests.browser.test_lab import COMPILE, PROGRAM, choose, control, picture, shows

BARS = """
import pandas as pd, workbench as wb
from workbench.view import Choice
class Bars(wb.View):
    choices = lambda self: [Choice("bars", (1, 2, 3))]
    draw = lambda self, figure, state: figure.add_subplot().bar(range(state["bars"]), 1)
view = Bars(pd.DataFrame(), title="Bars", caption="", call="bars()")
view.widget()"""
DOTS = """
import pandas as pd
class Dots(wb.View):
    draw = lambda self, figure, state: figure.add_subplot().scatter(*np.ones((2, {})))
Dots(pd.DataFrame(), title="Dots", caption="", call="")"""


@pytest.fixture(scope="module", autouse=True)
def compiled(module_notebook):
    module_notebook.run(PROGRAM)
    module_notebook.run(COMPILE)


def test_the_arrow_keys_move_in_a_widget_and_not_among_the_cells(lab):
    live = lab.run("wb.explain(fn, exact=False).widget()")
    live.locator(".presk-source option", has_text="let").click()
    shows(live, ".trace(line=7")
    active = lab.widget.evaluate("widget => widget.content.activeCellIndex")
    for key, line in (("ArrowDown", 8), ("ArrowUp", 7)):
        lab.page.keyboard.press(key)
        shows(live, f".trace(line={line}")
    assert lab.widget.evaluate("widget => widget.content.activeCellIndex") == active

    bars = lab.run(BARS)
    control(bars, "bars").focus()
    lab.page.keyboard.press("ArrowDown")
    shows(bars, "figure(bars=2)")


def test_in_a_narrow_window_a_lines_trace_is_in_sight_with_the_line(lab):
    live = lab.run("wb.explain(fn, exact=False).widget()")
    source, wide = live.locator(".presk-source"), lab.page.viewport_size
    tall = source.bounding_box()["height"]
    lab.page.set_viewport_size({"width": 800, "height": 600})
    try:
        source.locator("option", has_text="let").click()
        shows(live, ".trace(line=7")
        above, below = source.bounding_box(), live.locator(".presk-trace").bounding_box()
        assert above["height"] <= below["y"] - above["y"] < 300 < tall
    finally:
        lab.page.set_viewport_size(wide)


def test_a_cell_says_that_it_compiles_and_then_takes_that_back(lab):
    cell = lab.start(
        "import os, time\n"
        "with presk.diag.activity.compiling('loss'):\n"
        "    while not os.path.exists('compiled'): time.sleep(0.05)"
    )
    shows(cell.locator(".jp-Cell-outputArea"), "Compiling loss…")
    lab.jupyter.write("compiled", "")
    output = lab.finish(cell)
    assert not output.inner_text().strip()
    assert output.locator(".jp-OutputArea-child").bounding_box()["height"] < 10


def test_a_picture_takes_the_theme_as_shapes_and_as_pixels(lab):
    outputs = [lab.run(DOTS.format(count)) for count in (1, 3000)]
    for theme, paper, ink in (("dark", 0x11, 0xE0), ("light", 0xFF, 0x20)):
        lab.jupyter.theme(theme)
        for output in outputs:
            grey = 255 * imread(BytesIO(output.locator("img").screenshot()))[..., 1]
            assert grey[3, 3] == pytest.approx(paper, abs=2)
            assert (abs(grey - ink) < 0x30).any()


def test_a_widget_leaves_its_last_picture_after_a_restart_and_in_the_saved_file(jupyter):
    notebook = jupyter.notebook(name="still.ipynb")
    output = notebook.run(BARS)
    choose(output, "bars", "3")
    shows(output, "figure(bars=3)")
    last = picture(output)
    expect(output.locator(".presk-still")).to_be_hidden()
    expect(output.locator(".presk-still img")).to_have_attribute("src", last, timeout=PATIENCE)

    def is_still(place):
        expect(place.locator(".presk-still img")).to_be_visible(timeout=PATIENCE)
        assert picture(place) == last and not place.locator("select:visible").count()
        assert "model not found" not in place.inner_text()

    notebook.widget.evaluate("widget => widget.sessionContext.restartKernel()")
    is_still(output)
    notebook.widget.evaluate("widget => widget.context.save()")
    assert not jupyter.tidy()

    reopened = Notebook(jupyter, "still.ipynb").cells.first
    expect(reopened).to_contain_text("model not found", timeout=PATIENCE)
    is_still(reopened)
    # JupyterLab logs what it no longer shows.
    jupyter.problems[:] = [x for x in jupyter.problems if "model not found" not in x]
