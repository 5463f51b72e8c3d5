"""`presk.compress` and its command, on a small language model and a regression."""

import json
import re
from contextlib import contextmanager
from functools import partial
from importlib.resources import files

import numpy as np
import pytest
from scipy.special import log_softmax
from tokenizers import Tokenizer, models, pre_tokenizers

import presk
from presk.api.compressing import Sample

CONSTS = {"V": 40, "D": 32, "H": 2, "L": 2, "CTX": 16}
PROGRAM = presk.load(files("presk") / "examples" / "gpt.psk", CONSTS)
PARAMS = {k: 6 * x if x.std() else x for k, x in PROGRAM.init("GPT").items()}
TEXTS = np.random.default_rng(0).integers(0, 40, (12, 8, 16))
compress = partial(presk.compress, PROGRAM, PARAMS, logits=True, tune=0, threads=1)


def divergences(program, params, texts):
    ours, theirs = (
        log_softmax(np.stack([x.compile("logits")(θ, text) for text in texts]), axis=-1)
        for x, θ in ((program, params), (PROGRAM, PARAMS))
    )
    return (np.exp(theirs) * (theirs - ours)).sum(-1).mean((1, 2))


def stored(result):
    return [result.params[x.path].stored.tobytes() for x in result.matrices]


def test_the_folder_has_the_size_and_the_loss_that_are_reported(tmp_path):
    result = compress(TEXTS, size="24kB", out=tmp_path / "out", tune=2)
    assert 23_500 < result.bytes == (tmp_path / "out" / "weights.psk.d").stat().st_size <= 24_000
    assert sorted(x.name for x in (tmp_path / "out").iterdir()) == ["model.psk", "weights.psk.d"]
    program, params, _ = presk.pretrained(tmp_path / "out")
    losses = divergences(program, params, TEXTS[10:])
    assert result.quality.kl.value == pytest.approx(losses.mean(), rel=1e-3)
    assert result.certificate.worst == pytest.approx(losses.max(), rel=1e-3)
    assert result.certificate.fraction == pytest.approx(0.05 ** (1 / 2))
    assert np.array_equal(params["places"], np.float32(PARAMS["places"]))
    # The effects are second-order estimates from one sample, which leave out how errors meet.
    assert 0.6 < sum(x.effect for x in result.matrices) / losses.mean() < 1.6
    with pytest.raises(presk.PreskError, match="would be replaced"):
        compress(TEXTS, size="24kB", out=tmp_path / "out")


def test_the_report_is_of_the_realization_that_is_asked_for():
    result = compress(TEXTS[:3], bits=8, realize="int8-activations")
    fast = PROGRAM.compile("logits", realize="int8-activations")(result.params, TEXTS[2])
    ours, theirs = (
        log_softmax(x, -1) for x in (np.float64(fast), PROGRAM.compile("logits")(PARAMS, TEXTS[2]))
    )
    loss = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
    assert result.quality.kl.value == pytest.approx(loss, rel=1e-2)
    assert loss > 1.5 * divergences(PROGRAM, result.params, TEXTS[2:3])[0]


def test_the_held_out_samples_and_the_threads_decide_nothing():
    first = compress(TEXTS, kl=0.01, tune=2)
    second = compress([*TEXTS[:10], *TEXTS[10:] // 2], kl=0.01, tune=2, threads=2)
    assert stored(first) == stored(second) and first.quality.kl != second.quality.kl


def test_chosen_widths_beat_even_ones_and_tuning_helps_narrow_ones():
    chosen, even = (compress(TEXTS, bits=4, widths=widths) for widths in (range(2, 9), [4]))
    assert {x.bits for x in even.matrices} == {4} and 3.9 < chosen.bits <= 4
    assert chosen.quality.kl.value < 0.9 * even.quality.kl.value
    plain, tuned = (compress(TEXTS, bits=2, tune=steps) for steps in (0, 18))
    assert plain.tuning_gain is None and tuned.tuning_gain > 0
    assert tuned.quality.kl.value < plain.quality.kl.value


@pytest.mark.parametrize("limit", [0.03, 0.001])
def test_a_budget_on_the_divergence_holds_and_is_used(limit):
    result = compress(TEXTS, kl=limit)
    assert 0.4 * limit < divergences(PROGRAM, result.params, TEXTS[10:]).mean() <= limit


def test_a_budget_on_the_perplexity_needs_labels_and_holds():
    with pytest.raises(presk.PreskError, match="needs the true classes"):
        compress(TEXTS, perplexity="3%")
    result = compress([Sample(x, np.roll(x, -1)) for x in TEXTS], perplexity="3%")
    assert result.quality.rise.value <= 0.03 and result.bits < 6


def test_what_cannot_be_reached_is_refused_with_the_least_that_can():
    with pytest.raises(presk.PreskError, match="cannot be reached") as refusal:
        compress(TEXTS, size="1 KiB")
    least = int(re.search(r"size=(\d+)", str(refusal.value))[1])
    assert compress(TEXTS, size=least).bytes == least
    with pytest.raises(presk.PreskError, match="cannot be reached"):
        compress(TEXTS, size=least - 1)
    with pytest.raises(presk.PreskError, match="cannot be reached") as refusal:
        compress(TEXTS, kl=1e-9)
    least = float(re.search(r"least is (\S+),", str(refusal.value))[1])
    assert compress(TEXTS[:10], kl=least, held_out=TEXTS[9:10]).bits > 7


class Listener:
    """It hears of each step, and interrupts the first of one stage."""

    def __init__(self, stop=None):
        self.stop, self.steps = stop, []

    @contextmanager
    def __call__(self, title):
        def hear(done):
            self.steps.append(title.split()[0])
            if self.steps[-1] == self.stop:
                raise KeyboardInterrupt

        yield hear


def test_an_interrupted_compression_goes_on_and_gives_the_same_bytes(tmp_path):
    run = partial(compress, TEXTS, bits=2.5, tune=3)
    whole = run(stages=(uninterrupted := Listener()))
    assert whole.tuning_gain
    listeners = [*map(Listener, ["Calibrating", "Measuring", "Rounding", "Tuning"]), Listener()]
    for listener in listeners[:-1]:
        with pytest.raises(KeyboardInterrupt):
            run(out=tmp_path, stages=listener)
        assert [x.name for x in tmp_path.iterdir()] == ["unfinished"]
    (effects,) = tmp_path.glob("unfinished/*/effects.npz")
    effects.write_bytes(effects.read_bytes()[:-40])
    with pytest.warns(UserWarning, match="effects.npz is damaged"):
        assert stored(run(out=tmp_path, stages=listeners[-1])) == stored(whole)
    for stage in "Calibrating", "Tuning":
        assert sum(x.steps.count(stage) for x in listeners) == uninterrupted.steps.count(stage)
    assert not (tmp_path / "unfinished").exists()


def test_budgets_share_a_calibration_and_other_inputs_do_not(tmp_path):
    def calibrates(texts, params, bits):
        listener = Listener()
        presk.compress(PROGRAM, params, texts, bits=bits, tune=0, work=tmp_path, stages=listener)
        return "Calibrating" in listener.steps

    assert calibrates(TEXTS[:3], PARAMS, 4) and not calibrates(TEXTS[:3], PARAMS, 5)
    assert calibrates(TEXTS[1:4], PARAMS, 4)
    assert calibrates(TEXTS[:3], PARAMS | {"places": -PARAMS["places"]}, 4)


def test_a_regression_is_measured_by_its_distance():
    program = presk.loads("""
        module M {
          param w : ℝ[24, 16]  init = xavier_uniform
          param v : ℝ[16, 2]   init = xavier_uniform
          fn apply(x : ℝ[..., 24], shift : ℝ[]) = tanh(x · w + shift) · v
        }""")
    params, rows = program.init("M"), np.random.default_rng(0).standard_normal((6, 50, 24))
    result = presk.compress(program, params, [(x, 0.5) for x in rows], bits=5, tune=1)
    assert result.kept == {"v": 32}
    ours, theirs = (np.tanh(rows[-1] @ x["w"] + 0.5) @ x["v"] for x in (result.params, params))
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert result.losses == [pytest.approx(distance, rel=1e-3)] and distance < 0.04
    assert "KL" not in str(result) and list(result.record["quality"]) == ["distance"]
    rows[0, 0, 0] = np.nan
    with pytest.raises(presk.PreskError, match="not finite"):
        presk.compress(program, params, [(x, 0.5) for x in rows], bits=5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bits": None}, "give one budget"),
        ({"kl": 0.1}, "give one budget"),
        ({"bits": None, "size": "89 furlongs"}, "such as 89MB"),
        ({"bits": None, "kl": float("nan")}, "positive amount"),
        ({"bits": None, "perplexity": 3}, "3%"),
        ({"bits": None, "kl": 0.1, "logits": False}, "measures logits"),
        ({"bits": 9}, "at most 8"),
        ({"widths": [5, 6]}, "the least is 5"),
        ({"widths": [1]}, "from 2"),
        ({"window": 8}, "goes with `text`"),
        ({"samples": TEXTS[:2]}, "3 samples or more"),
        ({"samples": "a text"}, "list of inputs"),
        ({"samples": None, "text": "a\ntext"}, "needs a tokenizer"),
        ({"samples": None, "text": "no such file.txt"}, "cannot read `no such file.txt`"),
        ({"tokenizer": len}, "is a `tokenizers.Tokenizer`"),
        ({"labels": TEXTS[:3]}, "one entry for each of 12"),
        ({"held_out": []}, "has no sample"),
        ({"entry": "loss", "samples": [(x, x) for x in TEXTS]}, "measures logits"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(presk.PreskError, match=message):
        compress(**{"samples": TEXTS, "bits": 4} | keywords)


def test_the_command(cli, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({f"w{k}": k for k in range(40)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (text := tmp_path / "text.txt").write_text(" ".join(f"w{k}" for k in TEXTS.ravel()))
    compress(text=text, tokenizer=tokenizer, bits=8, tokens=64).save("wide")
    command = "compress", "wide", "--text", text, "--tune", 0, "--size", "25kB", "--tokens", 192
    record = json.loads(cli(*command, "-o", "out", "--widths", "3,5", "--json").stdout)
    assert record["samples"] == {"calibration": 9, "checking": 1, "held_out": 2}
    assert record["bytes"] <= 25_000 and {x["bits"] for x in record["matrices"]} == {3, 5}
    assert presk.pretrained("out").tokenizer.encode("w7").ids == [7]
    assert "it is an input" in cli(*command, "-o", "wide", "--force").stderr
    assert "at most 16 tokens" in cli(*command, "-o", "other", "--window", 17).stderr
    assert not (tmp_path / "other").exists()
