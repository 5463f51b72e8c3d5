"""Realization and plan files: as people save them, and damaged."""

import json
import random
import warnings

import numpy as np
import pytest

import presk
from tests.support.fuzzing import examples
from tests.support.mutations import altered_bytes, altered_value

SOURCE = """
module Gate {
  param mix  : ℝ[in: 8, out: 8]  init = xavier_uniform
  param bias : ℝ[out: 8]         init = normal(std = 1.0)
  fn apply(x : ℝ[row: 2, in: 8]) -> ℝ[row: 2, out: 8] =
    let mixed = x · mix
    let shares = softmax(axis out, mixed + bias)
    shares
}
fn f(θ : params Gate, x : ℝ[row: 2, in: 8]) -> ℝ[row: 2, out: 8] = Gate.apply(θ, x)
"""
REALIZATION = {
    "default": "f64",
    "functions": {"Gate.apply": "f32"},
    "storage": {"Gate.apply/mixed": "bf16"},
    "paths": {"Gate.apply": "f32"},
    "accum": {"Gate.apply/mixed": "f32"},
    "order": {"kind": "interleaved", "partials": 2},
    "params": {"bias": "bf16"},
    "quant": {"mix": {"bits": 8, "over": -2, "scheme": "pow2", "group": 4}},
    "envelope": "θ",
}
SPLIT = {"depth": 0, "workers": 2}
PLAN = {
    "realization": "f32",
    "profile": "machine.json",
    "layout": {
        "Gate.apply/mixed": {"tile": [1, 4], "kblock": "none", "order": "JI", "lanes": 1}
        | {"form": "tiled", "epilogue": True, "split": SPLIT},
        "Gate.apply/shares": {"passes": 2},
    },
}
WORDS = [
    *("f64", "f32", "bf16", "int4", "matrices", "tree", "blocked", "width", "in", "mix", "bias"),
    *("f", "f.vjp", "Gate.apply/%0", "Gate.apply/%4", "Gate.apply/", "[*]", "[", "@", "@absent"),
    *("packed", "row-wise", "blocks", "pack", "IJK", "none", 4, 16, 32, [2, 8], [0, 0, 0], SPLIT),
]
FILES = {"realize": REALIZATION, "plan": PLAN}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The result under a file with these bytes."""
    prog, path = presk.loads(SOURCE), tmp_path_factory.mktemp("files") / "r.json"
    inputs = prog.exact("f").inputs()

    def result(option, data):
        path.write_bytes(data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return prog.compile("f", backend="kernel", **{option: f"@{path}"})(**inputs)

    return result


@pytest.mark.parametrize("option", FILES)
def test_a_file_as_an_editor_saves_it_means_the_same(run, option):
    text = json.dumps(FILES[option], indent="\t", ensure_ascii=False)
    expected = run(option, text.encode()).tobytes()
    for data in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        f"\n\n{text}\n\n".replace(": ", ":\N{NO-BREAK SPACE}").encode(),
        text.replace("-2", "\N{MINUS SIGN}2").encode(),
    ):
        assert run(option, data).tobytes() == expected


@pytest.mark.parametrize("option", FILES)
def test_a_file_cut_at_any_length_is_refused(run, option):
    data = json.dumps(FILES[option], ensure_ascii=False).encode()
    for length in range(len(data)):
        with pytest.raises(presk.PreskError, match=r"r\.json"):
            run(option, data[:length])


@pytest.mark.parametrize("option", FILES)
def test_a_damaged_file_is_refused_or_gives_the_right_result(run, option):
    rng, true = random.Random(option), run("realize", b'{"default": "f64"}')
    single, accepted = run("realize", b'{"default": "f32"}'), 0
    for _ in range(examples(200)):
        value = altered_value(rng, FILES[option], WORDS)
        data = json.dumps(value).encode()
        is_whole = rng.random() < 0.9
        data = data if is_whole else altered_bytes(rng, data)
        try:
            result = run(option, data)
        except presk.PreskError as error:
            assert str(error), data
            continue
        except Exception as error:
            pytest.fail(f"{data} raised {error!r}")
        accepted += 1
        # The coarsest weights, int4, are off by a seventh of the largest.
        assert np.abs(result - true).max() < 0.1, data
        if is_whole and value.get("realization") == "f32":
            assert result.tobytes() == single.tobytes(), data
    assert accepted >= 10
