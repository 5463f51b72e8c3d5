"""What all views share: the static display, the saved forms, the panel and reports."""

import csv
import re
from xml.etree import ElementTree

import ipywidgets
import numpy as np
import pandas as pd
import pytest

import presk
import workbench as wb
from workbench.style import literal
from workbench.view import Choice

AWKWARD = '*/ """ \\ </script> & % $ _ { # $\nθ'


class Bars(wb.View):
    def __init__(self, rows=2):
        df = pd.DataFrame({"name": [AWKWARD, "=1+1"] * (rows // 2), "size": np.arange(rows) - 1.5})
        super().__init__(
            df, title=AWKWARD, caption=AWKWARD, call="bars()", sources={AWKWARD: AWKWARD}
        )

    def choices(self):
        return [Choice("rows", (2, 1, 0), slider=True)]

    def draw(self, figure, state):
        shown = self.df[:: 2 // state["rows"]]
        figure.add_subplot().barh([literal(name) for name in shown["name"]], shown["size"])


class Noise(Bars):
    def draw(self, figure, state):
        figure.figimage(np.random.default_rng(0).random((440, 880, 3)), resize=False)


def test_the_static_display_has_only_what_an_untrusted_notebook_keeps(monkeypatch):
    monkeypatch.setattr(ipywidgets.Widget, "__init__", lambda *_, **__: pytest.fail("a widget"))
    bundle = Bars()._repr_mimebundle_()
    assert set(bundle) == {"text/html", "text/plain"}
    tags = set(re.findall(r"</?(\w+)", bundle["text/html"]))
    assert tags <= {
        "div",
        "b",
        "img",
        "details",
        "summary",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert 'src="data:image/svg+xml;base64,' in bundle["text/html"]


def test_a_large_view_stays_small_and_says_what_it_cut():
    html = Noise(100_000).html()
    assert len(html.encode()) < 500_000
    assert "99,940 of 100,000 rows are not shown" in html
    assert "resolution was cut" in html


def test_each_saved_form_keeps_text_as_text(tmp_path):
    for kind in ("csv", "svg", "png", "html"):
        Bars().save(tmp_path / f"v.{kind}")
    with open(tmp_path / "v.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["name", "size"], [AWKWARD, "-1.5"], ["'=1+1", "-0.5"]]
    assert ElementTree.parse(tmp_path / "v.svg").getroot().tag.endswith("svg")
    assert (tmp_path / "v.png").read_bytes().startswith(b"\x89PNG")
    assert "script>" not in (tmp_path / "v.html").read_text(encoding="utf-8")
    with pytest.raises(presk.PreskError, match=r"\.csv"):
        Bars().save(tmp_path / "v.pdf")


def test_a_control_redraws_and_shows_its_call_or_its_error():
    view = Bars()
    controls, picture, call, _ = view.widget().children
    controls.children[0].value = 1
    assert picture.value.endswith(view.picture_html(rows=1))
    assert view.picture_html(rows=1) != view.picture_html()
    assert "bars().figure(rows=1)" in call.value
    controls.children[0].value = 0
    assert "ZeroDivisionError" in picture.value
    with pytest.raises(presk.PreskError, match="one of 2, 1, 0"):
        view.figure(rows=5)


def test_a_report_is_one_file_that_fetches_nothing(tmp_path):
    text = "# Title\n\n<script>1</script> ![x](picture.png)"
    wb.report(tmp_path / "r.html", text, Bars(), Bars().df, Bars().figure())
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<h1>Title</h1>" in html
    assert "<script" not in html
    assert [source[:5] for source in re.findall(r'src="([^"]*)"', html)] == ["data:"] * 2
    assert "Source: " in html
    assert presk.__version__ in html
