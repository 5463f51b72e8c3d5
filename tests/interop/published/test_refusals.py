"""What a published model's folder can get wrong, and the message for each."""

import json
import shutil
import sys
import warnings

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import presk
from tests.support.published import tiny_model

TABLE = "model.embed_tokens.weight"
QUERIES = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in ("gpt2", "llama", "bert"):
        tiny_model(kind, folder / kind)
    tiny_model("llama", folder / "shards", shard="20KB")
    return folder


@pytest.fixture
def copy(originals, tmp_path):
    return lambda kind: shutil.copytree(originals / kind, tmp_path / kind)


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def retensor(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def refusal(folder):
    with pytest.raises(presk.PreskError) as caught:
        presk.pretrained(folder)
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "setting", "value", "named"),
    [
        ("gpt2", "n_head", 5, None),
        ("gpt2", "n_layer", "two", None),
        ("gpt2", "num_hidden_layers", 3, "h.2.ln_1.weight"),
        ("llama", "pad_token_id", 256, None),
        ("llama", "transformers_weights", "other.safetensors", None),
        ("llama", "rope_scaling", {"rope_type": "linear"}, "`factor`"),
        ("llama", "quantization_config", {"quant_method": "gptq"}, None),
        ("llama", "rms_norm_eps", float("nan"), None),
        ("llama", "tie_word_embeddings", False, "lacks the tensor `lm_head.weight`"),
    ],
)
def test_a_setting_is_refused_by_name(copy, kind, setting, value, named):
    configure(folder := copy(kind), **{setting: value})
    assert (named or f"`{setting}`") in refusal(folder)


@pytest.mark.parametrize(
    ("kind", "setting", "value", "named"),
    [
        ("gpt2", "model_type", "t5", '`model_type` is "t5"'),
        ("gpt2", "activation_function", "mish", '`activation_function` is "mish"'),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True, None),
        ("gpt2", "add_cross_attention", True, None),
        ("gpt2", "architectures", ["GPT2ForSequenceClassification"], None),
        ("llama", "attention_bias", True, None),
        ("llama", "mlp_bias", True, None),
        ("llama", "layer_types", ["full_attention", "sliding_attention"], None),
        ("llama", "per_layer_config", {"1": {"rms_norm_eps": 0.1}}, None),
        ("llama", "rope_parameters", {"full_attention": {"rope_theta": 9}}, None),
        ("llama", "is_causal", False, None),
        ("llama", "rope_scaling", {"type": "yarn", "factor": 2}, '`rope_type` is "yarn"'),
        ("llama", "partial_rotary_factor", 0.5, None),
        ("bert", "position_embedding_type", "relative_key", None),
        ("bert", "is_decoder", True, None),
        ("bert", "tie_word_embeddings", False, None),
    ],
)
def test_what_needs_the_importer_says_so_without_torch(
    copy, monkeypatch, kind, setting, value, named
):
    configure(folder := copy(kind), **{setting: value})
    monkeypatch.setitem(sys.modules, "torch", None)
    message = refusal(folder)
    assert (named or f"`{setting}`") in message and "presk[transformers]" in message


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-100], "a download that was cut"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\nsize 1\n", "Git LFS pointer"),
        (lambda data: b"\x80\x04\x95" + b"\x01" * 64, "a pickle"),
    ],
)
def test_a_spoilt_file_is_recognised(copy, spoil, cause):
    path = copy("llama") / "model.safetensors"
    path.write_bytes(spoil(path.read_bytes()))
    assert cause in refusal(path.parent)


def test_missing_files_are_named(copy, tmp_path):
    shard = sorted(copy("shards").glob("model-*"))[1]
    shard.unlink()
    assert f"shards that are missing: {shard.name}" in refusal(shard.parent)
    folder = copy("llama")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "pytorch_model.bin is a pickle" in refusal(folder)
    assert "has no config.json" in refusal(tmp_path)
    assert "./nowhere is not a folder" in refusal("./nowhere")


def test_a_missing_or_misshapen_tensor_is_named(copy):
    retensor(folder := copy("llama"), lambda tensors: tensors | {QUERIES: tensors[QUERIES][:30]})
    assert f"`{QUERIES}` [30, 32]" in refusal(folder)
    retensor(folder, lambda tensors: {k: x for k, x in tensors.items() if k != QUERIES})
    assert f"lacks the tensor `{QUERIES}`" in refusal(folder)


def test_a_tied_head_may_be_an_equal_copy_and_other_tensors_are_named(copy):
    retensor(folder := copy("llama"), lambda tensors: tensors | {"lm_head.weight": tensors[TABLE]})
    with warnings.catch_warnings(action="error"):
        presk.pretrained(folder)
    retensor(folder, lambda tensors: tensors | {"stranger": np.ones(3)})
    with pytest.warns(match="not used: stranger$"):
        presk.pretrained(folder)
    retensor(folder, lambda tensors: tensors | {"lm_head.weight": 2 * tensors[TABLE]})
    assert f"`lm_head.weight` differs from `{TABLE}`" in refusal(folder)


def test_the_first_berts_names_load(copy):
    expected = presk.pretrained(folder := copy("bert")).params

    def old(name):
        return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    retensor(folder, lambda tensors: {old(name): x for name, x in tensors.items()})
    np.testing.assert_equal(presk.pretrained(folder).params, expected)


def test_a_missing_extra_is_named_in_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    result = cli("pull", "distilbert/distilgpt2", "-o", "out")
    assert result.exit_code == 2
    assert "pip install 'presk[models]'" in result.stderr.splitlines()[0]


def test_pull_writes_a_model_that_serves_and_keeps_what_is_there(cli, originals, tmp_path):
    source = originals / "llama"
    assert cli("pull", source, "-o", "out").exit_code == 0
    program, params, tokenizer = presk.pretrained(source)
    prompt = tokenizer.encode("Hi").ids
    expected = program.generate(params, prompt, 6, realize="f32", backend="kernel")
    flags = ["--tokens", 6, "--backend", "kernel", "--realize", "f32", "--json"]
    served = cli("serve", "out/serve.psk", "--prompt", " ".join(map(str, prompt)), *flags)
    assert json.loads(served.stdout)["generated"] == expected

    (tmp_path / "out/model.psk").write_text("-- mine")
    again = cli("pull", source, "-o", "out")
    assert again.exit_code == 2 and "out/model.psk, out/weights.psk.d" in again.stderr
    assert (tmp_path / "out/model.psk").read_text() == "-- mine"
    assert cli("pull", source, "-o", "out", "--force").exit_code == 0
    assert cli("check", "out/model.psk").exit_code == 0


def test_a_refused_pull_leaves_no_folder(cli, copy, tmp_path):
    folder = copy("llama")
    retensor(folder, lambda tensors: tensors | {QUERIES: tensors[QUERIES][:1]})
    (tmp_path / "mine").mkdir()
    result = cli("pull", folder, "-o", "mine/new/out")
    assert result.exit_code == 1 and QUERIES in result.stderr
    assert list((tmp_path / "mine").iterdir()) == []


def test_a_forced_pull_names_what_it_removes(cli, originals, tmp_path):
    (tmp_path / "serve.psk").write_text("-- mine")
    assert "or removed: serve.psk" in cli("pull", originals / "bert", "-o", ".").stderr
    assert "removed serve.psk" in cli("pull", originals / "bert", "-o", ".", "--force").stderr
    assert not (tmp_path / "serve.psk").exists()
