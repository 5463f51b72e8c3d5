"""`compress` and `evaluate` take models, texts and samples in the same ways."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import presk
from presk.api.published import pull
from tests.support.published import byte_tokenizer, tiny_model
from tests.support.refusals import assert_fails

PROGRAM = presk.loads("""
dim B
module M {
  param w : ℝ[64, 32]  init = normal(std = 0.2)
  fn apply(x : ℝ[B, 64], shift : ℝ[B, 64]) = (x + 3 * shift) · w
}
fn logits(θ : params M, x : ℝ[B, 64], shift : ℝ[B, 64]) = M.apply(θ, x, shift)
fn plain(θ : params M, x : ℝ[B, 64]) = M.apply(θ, x, x)
""")
PARAMS = PROGRAM.init("M")
X, SHIFT = np.random.default_rng(0).standard_normal((2, 12, 64))
LABELS = np.arange(12)
TEXT = "It is a truth universally acknowledged, that a model in want of bits must lose.\n" * 2
QUICK = {"bits": 4, "tune": 0, "threads": 1}


def perplexity(params, rows):
    scores = (X + 3 * SHIFT)[rows] @ np.asarray(params["w"])
    true = scores[range(len(scores)), LABELS[rows]]
    return pytest.approx(np.exp(np.mean(np.log(np.exp(scores).sum(1)) - true)), rel=1e-4)


def test_arrays_meet_their_arguments_by_name_or_else_in_order(tmp_path):
    np.savez(named := tmp_path / "named.npz", shift=SHIFT, x=X)
    np.savez(numbered := tmp_path / "numbered.npz", X, SHIFT)
    calls = list(zip(X[:, None], SHIFT[:, None], strict=True))
    for samples in named, numbered, {"shift": SHIFT, "x": X}, (X, SHIFT), calls:
        quality = presk.evaluate((PROGRAM, PARAMS), samples=samples, labels=LABELS).quality
        assert quality.perplexity.value == perplexity(PARAMS, slice(None))
        result = presk.compress(PROGRAM, PARAMS, samples, labels=LABELS, **QUICK)
        assert result.quality.perplexity.value == perplexity(result.params, slice(10, None))
    with pytest.raises(presk.PreskError, match="has `a`, `b`, and the model takes `x`, `shift`"):
        presk.evaluate((PROGRAM, PARAMS), samples={"a": X, "b": SHIFT}, labels=LABELS)


def test_a_lone_argument_may_be_in_a_tuple():
    compress = partial(presk.compress, PROGRAM, PARAMS, entry="plain", **QUICK)
    results = map(compress, [X, (X,), [(x[None],) for x in X]])
    assert len({x.params["w"].stored.tobytes() for x in results}) == 1


def test_the_command_takes_samples(cli):
    presk.compress(PROGRAM, PARAMS, (X, SHIFT), bits=8, tune=0, out="wide")
    np.savez("samples.npz", x=X, shift=SHIFT)
    np.save("labels.npy", LABELS)
    command = "compress", "wide", "--samples", "samples.npz", "--bits", 4, "--tune", 0, "--json"
    ways = {"distance": [], "kl": ["--logits"], "perplexity": ["--labels", "labels.npy"]}
    for measure, flags in ways.items():
        result = cli(*command, "-o", measure, *flags)
        assert measure in json.loads(result.stdout)["quality"]
        assert "compressed already" in result.stderr
    reported = json.loads(result.stdout)["quality"]["perplexity"]["value"]
    assert reported == perplexity(presk.pretrained("perplexity").params, slice(10, None))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("inputs")
    tiny_model("llama", home / "original", num_hidden_layers=1)
    (home / "original" / "chat_template.jinja").write_text("<{{ messages[0].content }}>")
    pull(home / "original", home / "pulled")
    (home / "text.txt").write_text(TEXT)
    presk.compress(home / "pulled" / "serve.psk", text=TEXT, out=home / "small", **QUICK)
    return home


def test_a_string_that_names_a_file_is_not_the_text(home):
    expected = presk.pretrained(home / "small").params["tokens"].stored.tobytes()
    result = presk.compress(home / "pulled", text=str(home / "text.txt"), **QUICK)
    assert result.params["tokens"].stored.tobytes() == expected
    given, read = (presk.evaluate(home / "pulled", text=x) for x in (TEXT, str(home / "text.txt")))
    assert given.quality.perplexity == read.quality.perplexity


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_program_keeps_its_tokenizer_and_its_chat_template(home, tmp_path, is_whole):
    model = presk.pretrained(home / "original")
    presk.compress(*([model] if is_whole else model[:2]), text=TEXT, out=tmp_path, **QUICK)
    opened = map(presk.pretrained, (tmp_path, home / "small"))
    ours, theirs = (x.program.chat(x.params, "Hi", 4, realize="f32") for x in opened)
    assert ours == theirs != ""


def test_a_folder_is_served_as_its_program_is(home, cli):
    flags = "--text", "Hi", "--tokens", 4, "--backend", "native", "--realize", "f32"
    whole, part = (cli("serve", x, *flags) for x in (home / "small", home / "small" / "serve.psk"))
    assert whole.exit_code == 0 and whole.stdout == part.stdout
    flags = "--serve", "--target", "c", "--dim", "T=8", "--realize", "f32", "--no-exact"
    assert cli("export", home / "small", *flags, "-o", "c").exit_code == 0


def test_a_folder_that_would_open_as_another_model_is_refused(home, cli, tmp_path):
    command = "compress", home / "pulled", "--text", home / "text.txt", "--bits", 4, "--force"
    assert_fails(cli(*command, "-o", home / "original"), "E9003", "has a config.json")
    (tmp_path / "half" / "unfinished").mkdir(parents=True)
    with pytest.raises(presk.PreskError, match="half holds an unfinished compression"):
        presk.pretrained("half")
    presk.compress(PROGRAM, PARAMS, (X, SHIFT), out="other", **QUICK)
    shutil.copy(home / "small" / "model.psk", "other")
    with pytest.raises(presk.PreskError, match=r"other/weights.psk.d holds the weights of `M`"):
        presk.pretrained("other")


def test_the_weights_of_a_folder_give_its_dimensions(tmp_path):
    program = presk.loads("""
        dim B
        dim T
        module M {
          param tokens : ℝ[256, 32]  init = normal(std = 0.3)
          param places : ℝ[seq: T, 32]  init = normal(std = 0.3)
          param head : ℝ[32, 256]  init = normal(std = 0.3)
          fn apply(text : idx[256][B, seq: T]) = (embed(tokens, text) + places) · head
        }""")
    params, tokenizer = program.init("M", dims={"T": 8}), byte_tokenizer()
    result = presk.compress(program, params, text=TEXT, tokenizer=tokenizer, out=tmp_path, **QUICK)
    opened = presk.pretrained(tmp_path).params
    assert all(np.array_equal(opened[path], leaf) for path, leaf in result.params.items())
    report = presk.evaluate(tmp_path, (program, params), text=TEXT)
    assert {len(rows) for rows in report.quality.samples} == {8} and report.quality.kl.value > 0


def test_a_folder_opens_after_an_editor_has_saved_its_programs(home, tmp_path):
    folder = shutil.copytree(home / "pulled", tmp_path / "edited")
    for path in folder.glob("*.psk"):
        text = path.read_text("utf-8").replace('"model.psk" as lm', '"model.psk"  as lm -- Llama')
        path.write_text(text, "utf-8-sig", newline="\r\n")
    opened = map(presk.pretrained, (folder, home / "pulled"))
    ours, theirs = (x.program.generate(x.params, [1, 2], 4, realize="f32") for x in opened)
    assert ours == theirs
    assert presk.export_gguf(folder, tmp_path / "edited.gguf").bytes
