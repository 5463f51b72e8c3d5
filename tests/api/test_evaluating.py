import json
import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import presk
import workbench as wb
from presk import PreskError
from presk.api.published import pull
from presk.cli.main import main
from tests.support.published import CTX, byte_tokenizer, tiny_model

TEXT = "It is a truth universally acknowledged, that a model in want of bits must lose. " * 3


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("evaluating")
    (home / "text.txt").write_text(TEXT)
    return home


@pytest.fixture(scope="module")
def pair(home):
    """Two models that differ in one setting, of which the first is pulled."""
    models = tiny_model("llama", home / "a", rms_norm_eps=0.01), tiny_model("llama", home / "b")
    pull(home / "a", home / "pulled")
    return models


def test_the_command_gives_what_transformers_computes(home, pair):
    words = [home / "pulled", "--against", home / "b", "--text", home / "text.txt"]
    words = ["evaluate", *map(str, words), "--tokens", "100", "--window", "40", "--skip", "3"]
    record = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)

    ids = torch.tensor(byte_tokenizer().encode(TEXT[3:]).ids[:101])
    with torch.no_grad():
        ours, theirs = (
            torch.cat([model(x[None]).logits[0] for x in ids[:100].split(40)]).log_softmax(-1)
            for model in pair
        )
    kl = (theirs.exp() * (theirs - ours)).sum(-1)
    expected = {
        "kl": kl.mean(),
        "perplexity": torch.nn.functional.nll_loss(ours, ids[1:]).exp(),
        "reference_perplexity": torch.nn.functional.nll_loss(theirs, ids[1:]).exp(),
        "changed": (ours.argmax(-1) != theirs.argmax(-1)).float().mean(),
    }
    # Both run in f32, in different orders.
    for name, value in expected.items():
        assert record[name]["value"] == pytest.approx(float(value), rel=1e-3) and value > 0
    starts = torch.cat([x[:4] for x in kl.split(40)])
    assert record["by_position"][0]["kl"]["value"] == pytest.approx(float(starts.mean()), rel=1e-3)
    assert record["bytes"] == 4 * pair[0].num_parameters()
    assert "100 tokens" in (text := CliRunner().invoke(main, words).stdout) and "32–39" in text


def test_a_model_alone_has_a_perplexity_and_its_context_is_the_window(home, pair):
    alone = presk.evaluate(home / "pulled" / "serve.psk", text=home / "text.txt")
    assert [len(rows) for rows in alone.quality.samples] == [CTX, CTX, len(TEXT) - 1 - 2 * CTX]
    assert "perplexity" in repr(alone) and "KL" not in repr(alone)
    with pytest.raises(PreskError, match=f"at most the context, which is {CTX}"):
        presk.evaluate(home / "pulled", text=home / "text.txt", window=CTX + 1)


def test_two_tokenizers_that_differ_are_refused(home, pair):
    program, params, tokenizer = presk.pretrained(home / "b")
    tokenizer.add_tokens(["truth"])
    with pytest.raises(PreskError, match="different tokens"):
        presk.evaluate((program, params, tokenizer), home / "b", text=home / "text.txt")


@pytest.fixture(scope="module")
def classifier():
    source = """
    dim B
    module M {
      param w : ℝ[32, 5]  init = normal(std = 1)
      fn apply(x : ℝ[B, 32]) = x · w
    }
    fn logits(θ : params M, x : ℝ[B, 32]) = M.apply(θ, x)
    """
    program, random = presk.loads(source), np.random.default_rng(0)
    return (
        (program, program.init("M")),
        random.standard_normal((40, 32)),
        random.integers(5, size=40),
    )


def test_samples_of_any_input_and_their_views(classifier, tmp_path):
    model, x, labels = classifier
    np.save(tmp_path / "x.npy", x)
    reports = [
        presk.evaluate(model, samples=tmp_path / "x.npy", labels=labels, realize=name)
        for name in ("bf16", "int4")
    ]
    assert reports[0].bytes == 2 * 160 and 80 < reports[1].bytes < 160
    scores = torch.tensor(x @ model[1]["w"])
    expected = math.exp(torch.nn.functional.cross_entropy(scores, torch.tensor(labels)))
    assert reports[0].quality.reference_perplexity.value == pytest.approx(expected, rel=1e-5)

    view = wb.tradeoff({"formats": reports})
    line = view.figure().axes[0].lines[0]
    assert line.get_ydata().tolist() == [report.quality.kl.value for report in reports[::-1]]
    assert view.df["pareto"].all()
    assert [text.get_text() for text in view.figure().axes[0].texts] == ["int4", "bf16"]
    dots = wb.evaluate(reports[1]).figure().axes[1].lines[0]
    assert np.mean(dots.get_ydata()) == pytest.approx(reports[1].quality.kl.value)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give one of `text` and `samples`"),
        ({"samples": np.ones((2, 32)), "window": 3}, "`window` goes with `text`"),
        ({"samples": np.ones((2, 32))}, "nothing is measured"),
        ({"samples": np.ones((2, 32)), "labels": [1]}, "one entry for each of 2"),
        ({"samples": np.ones((0, 32)), "realize": "bf16"}, "no samples"),
    ],
)
def test_what_cannot_be_measured_is_refused(classifier, keywords, message):
    with pytest.raises(PreskError, match=message):
        presk.evaluate(classifier[0], **keywords)
