"""`wb.equations` and `wb.network`: what they show, and what their controls change."""

import re
import tracemalloc
from base64 import b64decode
from html import unescape
from importlib.resources import files
from xml.etree import ElementTree

import ipywidgets
import pandas as pd
import pytest

import presk
import workbench as wb
from tests.support.refusals import refused
from tests.support.typesetting import AWKWARD, HOSTILE

EXAMPLES = files("presk") / "examples"


@pytest.fixture(scope="module")
def gpt():
    return presk.load(EXAMPLES / "gpt.psk").compile("GPT.apply", dims={"B": 2, "T": 8})


def opened(view):
    """The controls by name, and the widgets that hold the picture and the call."""
    row, picture, call, _ = view.widget().children
    return {control.description: control for control in row.children[:-1]}, picture, call


def words(html):
    svg = b64decode(re.search(r"data:image/svg\+xml;base64,([^\"]*)", html)[1])
    return [each.text for each in ElementTree.fromstring(svg).findall("{*}text")]


def after(shown, title):
    """The last thing on a box is the value that colours it."""
    rest = shown[shown.index(title) :]
    return rest[next(k for k, word in enumerate(rest) if word.startswith("θ ")) + 1]


def test_equations_display_as_latex_without_macros(gpt):
    view = wb.equations(gpt.program)
    assert list(view.df.columns) == ["function", "name", "tex", "text"]
    assert "centred = x − (mean axis model x)" in view.df["text"].tolist()
    bundle = view._repr_mimebundle_()
    assert set(bundle) == {"text/latex", "text/plain"}
    assert r"[\![\mathtt{Norm.apply}]\!]" in bundle["text/latex"]
    assert not re.search(r"\\(code|den)\b", bundle["text/latex"])


def test_the_picker_shows_one_function(gpt):
    controls, picture, call = opened(wb.equations(gpt.program, stage="core-after-ad"))
    controls["function"].value = "Affine.apply.bwd"
    assert re.findall("<b>(.*?)</b>", picture.value) == ["Equations of gpt.psk", "Affine.apply.bwd"]
    assert "adjoint of %3 (dot)" in picture.value
    assert "function='Affine.apply.bwd')" in unescape(call.value)


def test_the_keywords_open_search_and_colour(gpt):
    series = pd.Series({"layers[0].attn": 3.0, "layers[4].attn.out": 40.0}, name="share")
    view = wb.network(gpt, color=series)

    def shown(**state):
        return words(view.picture_html(**state))

    attn, qkv = "attn · CausalAttention", "qkv · Affine{384, 1152}"
    assert after(shown(), attn) == "43"
    assert after(shown(layer=4), attn) == "40"
    assert after(shown(layer=4, color="params"), attn) == "591 k"  # 4 × 384 × 385
    assert qkv not in shown() and qkv in shown(open=["layers[*].attn"])
    assert attn not in shown(level=0)
    assert "softmax → shares" in shown(level=0, search="SOFTMAX")
    assert "embed" in shown() and "embed" not in shown(box="last")


def test_dims_complete_or_replace_those_of_the_function(gpt):
    partly = gpt.program.compile("GPT.apply", {"B": 1})
    for fn in (partly, gpt):
        view = wb.network(fn, dims={"B": 3, "T": 5})
        assert view.df["type"][0] == "ℝ[3, 5, 92]"
    assert view.call == "wb.network(fn, dims={'B': 3, 'T': 5})"
    leading = presk.loads("fn f(x : ℝ[..., 2]) -> ℝ[..., 2] = tanh(x)").compile("f")
    assert wb.network(leading, dims={"batch": 3}).df["type"][0] == "ℝ[3, 2]"


def test_a_crowded_picture_gives_way_to_a_lower_level_and_the_widget_has_it_all():
    steps = "".join(f"let x = sum(x) * x + {k}\n" for k in range(800))
    source = f"fn long(x : ℝ[2]) -> ℝ[2] =\n{steps} x\nfn f(x : ℝ[2]) -> ℝ[2] = long(x)"
    view = wb.network(presk.loads(source).compile("f"))
    assert "This is level 0" in view.html() and "long" in words(view.html())
    live = view.widget().children[1]
    assert len(live.data["nodes"]) > 1600 and live.state["open"] == [0, 2]


def test_a_large_model_is_drawn_without_weights_or_widgets(monkeypatch):
    monkeypatch.setattr(ipywidgets.Widget, "open", lambda _: pytest.fail("a widget was made"))
    sizes = {"V": 128256, "D": 4096, "H": 32, "KV": 8, "L": 32, "FFN": 14336}
    llama = presk.load(EXAMPLES / "llama.psk", sizes)
    tracemalloc.start()
    try:
        view = wb.network(llama.compile("logits", {"B": 1, "T": 8192}, "bf16"), 2, "memory")
        html = view._repr_mimebundle_()["text/html"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Llama 3 8B has 8,030,261,248 parameters, with an output head of its own.
    assert view.df["params"][0] == 8_030_261_248 - 128256 * 4096
    assert peak < 50e6
    assert len(html) < 500_000
    assert not re.search("<(svg|script|style|math)", html)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_every_file(tmp_path):
    program = presk.loads(f"-- {HOSTILE.splitlines()[0]}\n{AWKWARD}")
    colors = pd.Series({"": 1.0}, name=HOSTILE + "$")
    views = [wb.equations(program), wb.network(program.compile("loss_fn", {"B": 2}), 0, colors)]
    for view in views:
        for suffix in (".png", ".csv", ".svg"):
            view.save(tmp_path / f"view{suffix}")
        ElementTree.parse(tmp_path / "view.svg")
    wb.report(tmp_path / "report.html", *views)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;/script&gt; &amp; % $ _" in page
    assert not re.search('</?script|(src|href)="(?!data:)', page)
    formulas = [ElementTree.fromstring(x) for x in re.findall("<math.*?</math>", page)]
    assert len(formulas) == len(views[0].df)
    assert not any("\\" in text for formula in formulas for text in formula.itertext())


def test_refusals(gpt):
    with refused(None, "dtype", "'wrok'"):
        wb.network(gpt, color="wrok")
    with refused(None, "a number for each path"):
        wb.network(gpt, color=pd.Series([1.0]))
    with refused(None, "6 layers"):
        wb.network(gpt).figure(layer=6)
    with refused("E7001", "`T`"):
        wb.network(gpt.program.compile("GPT.apply", {"B": 1}))
    with refused(None, "takes a program"):
        wb.equations(gpt)
