"""Settings and files beside the weights mean in Presk what they mean in transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import presk
from tests.support.published import V, byte_tokenizer, gap, greedy, tiny_model

PROMPT = [1, 7, 9]
SAVED = ("config.json", "model.safetensors", "tokenizer.json")


def configure(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def logits(program, params, text):
    return program.compile("logits", realize="f32", backend="kernel")(params, text)


@pytest.mark.parametrize(
    "case", ["one", "several", "config alone", "config overruled", "too large"]
)
def test_generation_ends_where_transformers_does(cli, case):
    tokens = greedy(tiny_model("llama", folder := Path("m"), tie_word_embeddings=False), PROMPT, 12)
    own = folder / "generation_config.json"
    ends = {"one": tokens[4], "several": [V, tokens[6], tokens[3]], "too large": V + 5}
    configure(folder / "config.json", eos_token_id=tokens[1])
    own.write_text(json.dumps({"eos_token_id": ends.get(case)}))
    if case == "config alone":
        own.unlink()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = model.generate(torch.tensor([PROMPT]), max_new_tokens=12)[0, 3:].tolist()
    assert (expected == tokens) == (case in ("config overruled", "too large"))

    program, params, _ = presk.pretrained(folder)
    assert program.generate(params, PROMPT, 12, 0, backend="kernel") == expected
    assert program.generate(params, PROMPT, 12, 0, stop=[], backend="kernel") == tokens
    cli("pull", folder, "-o", "out")
    flags = "--prompt=1 7 9", "--tokens=12", "--temperature=0", "--backend=kernel", "--json"
    assert json.loads(cli("serve", "out/serve.psk", *flags).stdout)["generated"] == expected


def test_another_way_of_choosing_tokens_is_named(tmp_path):
    tiny_model("gpt2", tmp_path)
    configure(tmp_path / "generation_config.json", repetition_penalty=1.3, top_p=1.0)
    with pytest.warns(match="without the model's `repetition_penalty`$"):
        presk.pretrained(tmp_path)


def test_a_tokenizer_neither_cuts_nor_pads(cli):
    tiny_model("gpt2", Path("m"))
    fixed = byte_tokenizer()
    fixed.enable_truncation(4)
    fixed.enable_padding(length=4)
    fixed.save("m/tokenizer.json")
    cli("pull", "m", "-o", "out")
    for tokenizer in (presk.pretrained("m").tokenizer, Tokenizer.from_file("out/tokenizer.json")):
        assert [len(tokenizer.encode("a" * n).ids) for n in (2, 9)] == [2, 9]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"pad_token_id": 3}),
        ("llama", {"pad_token_id": -1, "tie_word_embeddings": False}),
        ("gpt2", {"pad_token_id": 3}),
        ("bert", {}),
        ("bert", {"pad_token_id": None}),
    ],
    ids=str,
)
def test_the_token_table_has_transformers_gradient(kind, settings, tmp_path):
    model, text = tiny_model(kind, tmp_path, **settings), np.array([[0, 3, V - 1, 3, 7, 0]])
    model(torch.tensor(text), labels=torch.tensor(text)).loss.backward()
    program, params, _ = presk.pretrained(tmp_path)
    masked = text, np.zeros_like(text), np.ones(text.shape, bool), text, np.ones(text.shape)
    batch = masked if kind == "bert" else (text[:, :-1], text[:, 1:])
    _, gradient = program.compile("loss", backend="kernel").value_and_grad(params, batch)
    table = gradient["encoder.tokens" if kind == "bert" else "tokens"]
    assert gap(table, model.get_input_embeddings().weight.grad) < 1e-4


def test_the_first_trainings_context_may_stand_at_the_top_level(tmp_path):
    bands = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
    bands |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    inner, text = tiny_model("llama", tmp_path, rope_parameters=bands), np.arange(24)[None]
    configure(tmp_path / "config.json", original_max_position_embeddings=8)
    theirs = type(inner).from_pretrained(tmp_path)(torch.tensor(text)).logits
    assert gap(inner(torch.tensor(text)).logits.detach().numpy(), theirs) > 1e-2
    assert gap(logits(*presk.pretrained(tmp_path)[:2], text), theirs) < 1e-4


TIES = {
    "gpt2": {"transformer.wte.weight": "lm_head.weight"},
    "llama": {"model.embed_tokens.weight": "lm_head.weight"},
    "bert": {
        "bert.embeddings.word_embeddings.weight": "cls.predictions.decoder.weight",
        "cls.predictions.bias": "cls.predictions.decoder.bias",
    },
}


@pytest.mark.parametrize("keeps_both", [False, True])
@pytest.mark.parametrize("kind", TIES)
def test_a_tied_tensor_loads_and_saves_under_either_name(kind, keeps_both, tmp_path):
    model = tiny_model(kind, old := tmp_path / "old")
    expected, tensors = presk.pretrained(old).params, load_file(old / "model.safetensors")
    renamed = {TIES[kind].get(name, name): x for name, x in tensors.items()}
    save_file(renamed | (tensors if keeps_both else {}), old / "model.safetensors")
    np.testing.assert_equal(presk.pretrained(old).params, expected)

    presk.save_pretrained(old, {path: 2 * x for path, x in expected.items()}, tmp_path / "new")
    loaded = type(model).from_pretrained(tmp_path / "new").state_dict()
    for name, tensor in model.state_dict().items():
        assert torch.equal(loaded[name], 2 * tensor), name


@pytest.mark.filterwarnings("ignore:tensors of the source")
def test_saving_keeps_all_but_the_old_weights(tmp_path):
    tiny_model("encoder", old := tmp_path / "old")
    extras = {"embeddings.position_ids": np.arange(5)[None], "flags": np.array([True, False, True])}
    tensors = load_file(old / "model.safetensors") | extras
    save_file(tensors, old / "model.safetensors")
    kept = ["vocab.txt", "spiece.model", "1_Pooling/config.json", "2_Dense/model.safetensors"]
    stale = ["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", ".git/HEAD"]
    for name in (*kept, *stale):
        (old / name).parent.mkdir(exist_ok=True)
        (old / name).write_text(name)

    for new in (old / "tuned", tmp_path / "new"):
        presk.save_pretrained(old, presk.pretrained(old).params, new)
        np.testing.assert_equal(load_file(new / "model.safetensors"), tensors)
        assert [(new / name).read_text() for name in kept] == kept
        files = {path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file()}
        assert files - {".presk-saved"} == {*kept, *SAVED}


@pytest.mark.parametrize("name", SAVED)
def test_saving_again_spares_a_file_that_was_edited(name, tmp_path):
    tiny_model("gpt2", old := tmp_path / "old")
    params, new = presk.pretrained(old).params, tmp_path / "new"
    doubled = {path: 2 * x for path, x in params.items()}
    presk.save_pretrained(old, params, new)
    presk.save_pretrained(old, doubled, new)
    np.testing.assert_equal(presk.pretrained(new).params, doubled)

    with (new / name).open("a") as file:
        file.write("\n")
    before = {path: path.read_bytes() for path in new.iterdir()}
    with pytest.raises(presk.PreskError, match=f"its `{name}` has been edited") as caught:
        presk.save_pretrained(old, params, new)
    assert caught.value.code == "E9003"
    assert {path: path.read_bytes() for path in new.iterdir()} == before


def test_a_model_is_not_saved_over_itself(tmp_path):
    tiny_model("gpt2", old := tmp_path / "old")
    params = presk.pretrained(old).params
    presk.save_pretrained(old, params, new := tmp_path / "new")
    for folder in (old, new):
        with pytest.raises(presk.PreskError) as caught:
            presk.save_pretrained(folder, {path: 2 * x for path, x in params.items()}, folder)
        assert caught.value.code == "E9003"
        np.testing.assert_equal(presk.pretrained(folder).params, params)
