"""`wb.compare`, against the functions' own results and sizes worked out by hand."""

import re

import numpy as np
import pytest

import presk
import workbench as wb

SOURCE = """\
dim B
type Rows = ℝ[batch: B, d: 16]
fn squash(x : Rows) -> Rows = tanh(x) * 2
module Layer {
  param w : ℝ[16, d: 16]  init = xavier_uniform
  fn apply(x : Rows) -> Rows = squash(x · w)
}
module Net {
  use layers : stack{2}(Layer)
  fn apply(x : Rows) -> Rows = layers.apply(x)
}
"""


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


def compiled(prog, realize="f32", backend="kernel", **options):
    return prog.compile("Net.apply", {"B": 4}, realize, backend, **options)


def test_two_realizations_differ_where_their_types_do(prog):
    a, b = compiled(prog), compiled(prog, {"default": "f32", "functions": {"squash": "bf16"}})
    view = wb.compare(a, b)
    df = view.df.set_index("path")
    assert list(df.index[df["dtype_a"] != df["dtype_b"]]) == ["layers[*].squash"]
    assert df["caused_b"].idxmax() == "layers[*].squash"

    args = a.inputs().values()
    true = compiled(prog, "f64")(*args)
    for name, fn in (("a", a), ("b", b)):
        gap = np.abs(fn(*args) - true).max() / np.abs(true).max()
        assert view.totals[name]["gap"] == pytest.approx(gap, rel=1e-6)
        assert df[f"bytes_{name}"].sum() == view.totals[name]["needs"]
        assert df[f"work_{name}"].sum() == view.totals[name]["work"]
    assert df["bytes_a"]["(arguments)"] == 4 * (2 * 16 * 16 + 4 * 16)
    assert view.report.apart == pytest.approx(abs(b(*args) - a(*args)).max() / abs(a(*args)).max())
    assert df["seconds_a"].isna().all() and "are timed" in view.caption
    html = view._repr_mimebundle_()["text/html"]
    assert "× more" in html and not re.search("<(script|style|svg|math|iframe)", html)


def test_two_backends_have_the_same_bits_and_the_native_one_is_timed(prog):
    view = wb.compare(compiled(prog, backend="native", threads=1), compiled(prog))
    assert "the same bits" in repr(view)
    assert view.df["seconds_a"].sum() == pytest.approx(view.totals["a"]["kernels"])
    assert 0 < view.totals["a"]["kernels"] < view.totals["a"]["seconds"]
    controls, picture, *_ = view.widget().children
    for order in ("error", "time", "memory"):
        controls.children[0].value = order
        assert "<img" in picture.value


def test_two_versions_show_their_edits_and_the_paths_that_only_one_has(prog):
    renamed = presk.loads(SOURCE.replace("squash", "bend"))
    view = wb.compare(compiled(prog), compiled(renamed))
    df = view.df.set_index("path")
    assert df.loc["layers[*].bend", ["dtype_a", "dtype_b"]].tolist() == ["", "f32"]
    assert np.isnan(df["work_b"]["layers[*].squash"]) and view.report.same_bits
    assert "+fn bend(x : Rows)" in view.report.edits and "-&gt; Rows" in view.html()


def test_a_version_with_other_arguments_takes_its_own(prog):
    a, b = compiled(prog), compiled(presk.loads(SOURCE.replace("{2}", "{3}")))
    args = tuple(a.inputs().values())
    for view in (wb.compare(a, b), wb.compare(a, b, *args, b_args=tuple(b.inputs().values()))):
        assert view.totals.loc["parameters"].tolist() == [2 * 1024, 3 * 1024]
        assert view.report.apart is None
    with pytest.raises(presk.PreskError):
        wb.compare(a, b, *args)


def test_what_cannot_be_measured_is_said_and_not_shown_as_zero(prog):
    wide, rewritten = compiled(prog, "f64"), compiled(prog, opt=True)
    view = wb.compare(wide, rewritten)
    assert view.totals.loc["gap"].isna().all() and view.figure().axes
    assert 'reference="exact"' in view.caption and "renumbers" in view.caption
    assert 0 < wb.compare(wide, rewritten, reference="exact").totals["a"]["gap"] < 1e-14

    θ, _ = wide.inputs().values()
    bound = wb.compare(compiled(prog).bind(θ), compiled(prog, "int8").bind(θ))
    assert "`bind`" in bound.caption and "int8" in bound.df["dtype_b"][0]
    assert 0 < bound.report.apart < 0.1
    with pytest.raises(presk.PreskError, match="two results of"):
        wb.compare(wide, prog)


def test_the_calls_around_all_paths_are_named_once():
    wrapped = presk.loads(
        SOURCE + "fn forward(θ : params Net, x : Rows) -> Rows = Net.apply(θ, x)\n"
    )
    a, b = (wrapped.compile("forward", {"B": 4}, x, "kernel") for x in ("f32", "bf16"))
    view = wb.compare(a, b)
    labels = [text.get_text() for text in view.figure().axes[0].texts]
    assert "Net.apply.layers[*].squash" in set(view.df["path"])
    assert labels[0] == "Path in Net.apply" and "layers[*].squash" in labels
