"""`presk plan` under made-up profiles, whose best layouts are known."""

import json
from pathlib import Path

import pytest

import presk
from presk.analysis.lab.tune.pricing import site_names
from presk.api.tuning import plan
from presk.diag import PreskError

LAYERS = """
module Dense{I O : dim} {
  param w : ℝ[input: I, output: O] init = normal(std = 1.0)
  param b : ℝ[output: O] init = zeros
  fn apply(x : ℝ[row: 8, input: I]) -> ℝ[row: 8, output: O] = x · w + b
}
module Net {
  use up : Dense{32, 16}
  use down : Dense{32, 4}
  fn apply(x : ℝ[row: 8, input: 32]) -> (ℝ[row: 8, output: 16], ℝ[row: 8, output: 4]) =
    (up.apply(x), down.apply(x))
}
"""


def planned(program, entry, dims, path, **flags):
    return plan(program.compile(entry, dims, "f32", threads=2), path, **flags)


def test_the_pick_is_the_first_of_the_points_that_are_predicted_fastest(gemm, profile):
    found = planned(presk.load(gemm), "gemm", {"N": 128}, profile(packed=1e8))
    (shape,) = found.nests[0].shapes
    lanes = shape.choice.layout.lanes
    assert lanes >= 4 and shape.choice.seconds == pytest.approx(2e-6 + 128**3 / (1e9 * lanes))
    assert found.record["layout"] == {
        "gemm/%2": {
            "form": "tiled",
            "tile": [1, lanes],
            "kblock": "none",
            "order": "IJ",
            "lanes": lanes,
            "split": {"depth": 0, "workers": 2},
            "pack": False,
        }
    }
    assert shape.best_split == shape.choice and shape.choice.bound == "work"
    assert [x.seconds for x in shape.runners_up] == [shape.choice.seconds] * 2


def test_without_a_clear_gain_a_lone_product_keeps_its_default(gemm, profile):
    found = planned(presk.load(gemm), "gemm", {"N": 128}, profile())
    assert found.record["layout"]["gemm/%2"].keys() == {"form", "blocks"}


@pytest.mark.parametrize(
    ("model", "worth", "states"),
    [
        ({}, " 4 µs", True),
        ({"beta_mem": 1e9}, "20.4 µs", True),
        ({"spawn": 0.01}, " 20 ms", False),
    ],
)
def test_a_merge_is_given_up_only_for_more_than_it_is_worth(profile, model, worth, states):
    # The merge saves two launches and 16,384 bytes, and a layout would gain a few milliseconds.
    text = (
        "fn f(a : ℝ[i: 64, k: 64], b : ℝ[k: 64, j: 64]) -> ℝ[i: 64, j: 64] = softmax(axis j, a · b)"
    )
    path = profile(packed=1e8, model=model)
    found = planned(presk.loads(text), "f", {}, path, space="small", nests="f/%2")
    (nest,) = found.nests
    assert nest.stated == states == ("f/%2" in found.record["layout"])
    assert "its merge with f/%3" in nest.reason and worth in nest.reason


def test_causal_skipping_is_kept_unless_every_nest_is_asked_for(attention, profile):
    program, dims = presk.load(attention, {"HD": 8}), {"B": 1, "T": 128}
    path = profile(packed=6e9)
    found = planned(program, "attend", dims, path, space="small")
    assert found.record["layout"] == {} and all("causal skipping" in x.reason for x in found.nests)
    every = planned(program, "attend", dims, path, space="small", every_nest=True).record
    assert len(every["layout"]) == len(found.nests)
    plain = program.compile("attend", dims, "f32", "kernel")
    stated = program.compile("attend", dims, backend="kernel", plan=every)
    assert stated(**plain.inputs()).tobytes() == plain(**plain.inputs()).tobytes()


def test_one_layout_serves_all_shapes_and_takes_its_epilogue(cli, profile):
    Path("net.psk").write_text(LAYERS)
    words = ["net.psk", "--entry", "Net.apply", "--threads", 2]
    path = profile(packed=1e6)
    result = cli("plan", *words, "--realize", "f32", "--profile", path, "--out", "o.json", "--cost")
    record = json.loads(Path("o.json").read_text())
    layout = record["layout"]["Dense.apply/%3"]
    assert (layout["tile"], layout["epilogue"], record["profile"]) == ([1, 4], True, str(path))
    assert "as an epilogue: Dense.apply/%3" in result.stdout and "form=row-wise" in result.stdout
    runs = [
        cli("run", *words, "--backend", "native", *x)
        for x in (["--plan", "@o.json"], ["--realize", "f32"])
    ]
    assert runs[0].exit_code == 0 and runs[0].stdout == runs[1].stdout


@pytest.mark.parametrize(
    ("members", "flags", "words"),
    [
        ({"layout": None}, ["--realize", "f32"], "no layout model"),
        ({}, ["--realize", "bf16"], "calibrated in f32"),
        ({}, ["--realize", "f32", "--nest", "gemm/%2,gemm/%9"], "no nest `gemm/%9`"),
    ],
)
def test_what_cannot_be_planned_is_refused(cli, gemm, profile, members, flags, words):
    path = profile(**members)
    result = cli(
        "plan",
        gemm,
        "--entry",
        "gemm",
        "--dim",
        "N=4",
        "--profile",
        path,
        "--out",
        "o.json",
        *flags,
    )
    assert result.exit_code == 2 and words in result.stderr and not Path("o.json").exists()


@pytest.mark.parametrize("given", ["", [" , "]])
def test_an_empty_name_does_not_select_every_nest(given):
    with pytest.raises(PreskError, match="names no nest"):
        site_names(given)
