"""What goes wrong shows in the panel, and JSON stays valid (case 23). A request has a limit."""

import json
from pathlib import Path

import ipywidgets
import numpy as np
import pytest

import presk
import workbench as wb
from tests.support.markup import Page
from workbench.explain_panel import ExplainPanel
from workbench.network_panel import NetworkPanel

LIMIT = 8 * 2**20
# In f32 this is inf - inf.
OVERFLOWING = "fn loss(x : ℝ[2]) -> ℝ[] =\n  sum(exp(x + 100) - exp(x + 99))\n"


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def fn():
    return presk.loads(OVERFLOWING).compile("loss", realize="f32", backend="kernel")


def test_a_nan_loss_shows_in_the_panels_and_the_page_holds_valid_json(fn, tmp_path):
    assert np.isnan(fn(**fn.inputs()))
    shown = [x.value for x in wb.errors(fn).widget().children if isinstance(x, ipywidgets.HTML)]
    assert "The result is not finite" in "".join(shown) and "alert" not in "".join(shown)
    explained = wb.explain(fn)
    assert "inf" in explained.summary.set_index("what")["value"]["Gap"]
    explained.save(tmp_path / "page.html")
    assert strict(Page((tmp_path / "page.html").read_text("utf-8")).scripts[0])["format"] == 4


def test_a_nan_loss_is_a_string_in_json(cli):
    Path("p.psk").write_text(OVERFLOWING, "utf-8")
    flags = ["p.psk", "--entry", "loss", "--realize", "f32"]
    assert "nan" in str(strict(cli("run", *flags, "--backend", "kernel", "--json").stdout)).lower()
    assert cli("explain", *flags, "--format", "json", "--out", "doc").exit_code == 0
    strict(Path("doc/explain.json").read_text("utf-8"))


def test_an_error_in_a_control_shows_in_the_panel_which_then_goes_on(fn):
    panel = ExplainPanel(wb.explain(fn, exact=False))
    panel.find.value = "loss/absent"
    assert 'role="alert"' in panel.trace.value and "absent" in panel.trace.value
    panel.line.value = 2
    assert 'role="alert"' not in panel.trace.value and "<mark>" in panel.trace.value


def test_a_request_may_have_8_mib(fn):
    explained, drawn = ExplainPanel(wb.explain(fn, exact=False)), NetworkPanel(wb.network(fn))
    drawn.diagram.state = drawn.diagram.state | {"search": "θ" * (LIMIT // 2)}
    assert "search=" in drawn.call.value
    explained.find.value = "θ" * (LIMIT // 2) + "x"
    drawn.diagram.state = drawn.diagram.state | {"search": explained.find.value}
    for html in (drawn.call.value, explained.trace.value):
        assert "8,388,609 bytes" in html and "8,388,608" in html
    assert len(drawn.call.value + explained.trace.value) < 1000
