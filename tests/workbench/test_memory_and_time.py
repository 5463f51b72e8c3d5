"""`wb.memory` and `wb.timing`."""

import json
import tracemalloc

import numpy as np
import pytest
import sympy

import presk
import workbench as wb
from tests.support.models import EXAMPLES, TINY_GPT, windows
from workbench.panel import Panel

LLAMA_8B = {"V": 128256, "D": 4096, "H": 32, "KV": 8, "L": 32, "FFN": 14336}
FLAGS = [word for name, value in TINY_GPT.items() for word in ("--const", f"{name}={value}")]
SCALE = "dim N\nfn _twice_(x : ℝ[N]) -> ℝ[N] = 2 * x"


@pytest.fixture(scope="module")
def gpt():
    return presk.load(EXAMPLES / "gpt.psk", TINY_GPT)


def shown(view, **values):
    """The figure that the panel draws last, once its controls have these values."""
    figures, draw = [], view.draw
    view.draw = lambda figure, state: (figures.append(figure), draw(figure, state))
    panel = Panel(view)
    for name, value in values.items():
        panel.controls[name].value = value
    assert "<img" in panel.picture.value
    return figures[-1]


def test_the_view_its_polynomial_and_its_picture_show_the_commands_integers(gpt, cli):
    view = wb.memory(gpt.compile("logits", realize="f32"), limit=15_000, B=[1, 9], T=[2, 8])
    assert list(view.df.columns) == ["B", "T", "remat", "params", "peak", "needs", "fits"]
    for row in view.df.itertuples():
        dims = ["--dim", f"B={row.B}", "--dim", f"T={row.T}", "--realize", "f32", "--json"]
        printed = cli("memory", EXAMPLES / "gpt.psk", "--entry", "logits", *FLAGS, *dims).stdout
        counted = json.loads(printed)
        assert (row.params, row.peak) == (counted["parameters"], counted["peak"])
        at = {sympy.Symbol("B"): row.B, sympy.Symbol("T"): row.T}
        assert row.needs == counted["needs"] == view.poly.subs(at)
        assert row.fits == (row.needs <= 15_000)
    live = shown(view, B=9, T=8).axes[1]
    held = counted["inputs"] + counted["outputs"]
    np.testing.assert_allclose(
        1000 * live.patches[-1].get_data().values, held + np.array(counted["live"])
    )


def test_a_trainer_is_counted_under_both_policies_like_its_objective(gpt, cli):
    run = {"objective": "loss", "data": windows(6, 8, 11), "batch": 3, "realize": "f32"}
    view = wb.memory(gpt.trainer(**run), limit=1e6, B=[3, 64])
    flags = ["--step", "--objective", "loss", "--dim", "B=64", "--dim", "T=8", "--realize", "f32"]
    counted = json.loads(cli("memory", EXAMPLES / "gpt.psk", *flags, *FLAGS, "--json").stdout)
    needs = view.df.query("B == 64").set_index("remat")["needs"].to_dict()
    assert needs == {remat: counted[remat]["needs"] for remat in ("store", "recompute")}
    assert shown(view, remat="recompute").axes[1].get_title("left").endswith("B=3, recompute")
    objective = gpt.compile("loss", {"T": 8}, "f32")
    assert wb.memory(objective, limit=1e6, step=True, B=[3, 64]).df.equals(view.df)


def test_the_largest_value_fits_and_the_next_does_not(gpt):
    view = wb.memory(presk.loads(SCALE).compile("_twice_", {"N": 5}), limit=1615)
    assert view.largest("N") == 100
    assert view.poly == 16 * sympy.Symbol("N")
    fn = gpt.compile("logits", {"B": 1, "T": 4})
    assert wb.memory(fn, limit=1e9).largest("T", B=2) == TINY_GPT["CTX"]
    assert wb.memory(fn, limit=10).largest("B") == 0


def test_a_model_larger_than_the_machine_is_counted_without_its_weights():
    fn = presk.load(EXAMPLES / "llama.psk", LLAMA_8B).compile("logits", {"B": 1, "T": 64}, "bf16")
    tracemalloc.start()
    view = wb.memory(fn, limit=24e9)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    layer = 2 * 4096 * (4096 + 1024) + 3 * 4096 * 14336 + 2 * 4096
    assert set(view.df["params"]) == {2 * (32 * layer + 128256 * 4096 + 4096)}
    assert most < 50e6


@pytest.mark.parametrize(
    "asked", [{"Q": [1]}, {"B": []}, {"B": [1.5]}, {"T": [4, 9]}, {"limit": 0}, {"limit": "8"}]
)
def test_a_bad_range_or_limit_is_refused(gpt, asked):
    with pytest.raises(presk.PreskError):
        wb.memory(gpt.compile("logits", {"B": 1, "T": 4}), **asked)


def test_times_by_call_follow_the_depth_and_keep_their_sum(gpt):
    view = wb.timing(gpt.compile("loss_grad", {"B": 3, "T": 8}, "f32"))
    assert list(view.df.columns) == ["path", "site", "launches", "seconds", "work", "bytes"]
    assert "fn.inputs()" in view.caption
    bars = {depth: shown(view, depth=depth).axes[0].patches for depth in (1, 5)}
    assert len(bars[1]) < len(bars[5])
    for each in bars.values():
        in_units = sum(bar.get_width() for bar in each) / view.df["seconds"].sum()
        assert min(abs(in_units / unit - 1) for unit in (1, 1e3, 1e6)) < 1e-9


def test_only_native_code_is_timed(gpt):
    with pytest.raises(presk.PreskError, match="native"):
        wb.timing(gpt.compile("logits", {"B": 1, "T": 2}, backend="kernel"))


@pytest.mark.parametrize("show", [wb.memory, wb.timing])
def test_names_stay_text(show, tmp_path):
    path = tmp_path / "100%_<" / "script>.psk"
    path.parent.mkdir()
    path.write_text(SCALE, encoding="utf-8")
    view = show(presk.load(path).compile("_twice_", {"N": 4}))
    view.save(tmp_path / "view.html")
    view.save(tmp_path / "view.svg")
    page = (tmp_path / "view.html").read_text(encoding="utf-8")
    assert "100%_&lt;/script&gt;.psk" in page
    assert "100%_</script>" not in page
    assert "_twice_" in view.html()
