"""The oracles are the `gguf` library's reader and dequantiser. benchmarks.gguf asks llama.cpp."""

import json
from functools import partial

import gguf
import numpy as np
import pytest
from click.testing import CliRunner
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

import presk
from presk import PreskError
from presk.analysis.compress.blocks import is_drowned
from presk.analysis.compress.curvature import Curvature
from presk.analysis.compress.feedback import fed_back
from presk.analysis.compress.observing import Multiplied, Place
from presk.api.published import pull
from presk.cli.main import main
from presk.interop.export.gguf.architectures import network_of
from presk.interop.export.gguf.blocks import BLOCKS
from presk.interop.export.gguf.grids import BlockGrid
from presk.interop.export.gguf.mixes import type_of, types_of
from presk.interop.export.gguf.tensors import Tensor
from presk.interop.export.gguf.vocabulary import Conventions, vocabulary
from tests.support.published import byte_tokenizer, tiny_model

TEXT = "".join(f"{n} times {n % 7} is {n * (n % 7)}. " for n in range(120))
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.mark.parametrize("name", BLOCKS)
def test_the_library_reads_the_values_that_were_chosen(name):
    weights = np.random.default_rng(0).standard_t(5, (24, 512)).astype(np.float32) / 50
    weights[0], weights[1], weights[2, :32], weights[3] = 0, abs(weights[1]), 0, 1e-9
    grid, kind = BlockGrid(BLOCKS[name], weights), gguf.GGMLQuantizationType[name]
    even = np.eye(512, dtype=np.float32), np.ones((24, 1, 1), np.float32)
    chosen = fed_back(weights, *even, 1.0, grid)
    read = gguf.dequantize(grid.packed(chosen.integers, chosen.scales, chosen.offsets), kind)
    scales, offsets = (np.repeat(x, grid.group, 1) for x in (chosen.scales, chosen.offsets))
    assert np.array_equal(read, scales * chosen.integers + offsets)
    # Even levels from the least to the largest of each group, with scales that are not rounded.
    steps = np.ptp(weights.reshape(24, -1, grid.group), axis=-1) / (len(grid.levels) - 1)
    assert np.square(read - weights).mean() < 1.6 * np.square(steps).mean() / 12
    if name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"):
        plain = gguf.dequantize(gguf.quantize(weights, kind), kind)
        assert np.square(read - weights).sum() < np.square(plain - weights).sum()


def test_a_mix_widens_what_llama_cpp_widens():
    """As `llama-quantize` lists them for SmolLM2-135M."""
    sizes = {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3}
    network = network_of({"model_type": "llama", "num_hidden_layers": 30, **sizes})

    def types(role, inputs, mix):
        tensors = (Tensor("", role, k, np.empty((2, inputs))) for k in range(30))
        return [type_of(tensor, mix, network, is_head=role == "token_embd") for tensor in tensors]

    wider = [0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29]
    assert types("ffn_down", 1536, "Q4_K_M") == [f"Q{6 if k in wider else 4}_K" for k in range(30)]
    assert types("attn_v", 576, "Q4_K_M") == [f"Q{8 if k in wider else 5}_0" for k in range(30)]
    assert types("ffn_down", 1536, "Q4_0") == ["Q4_1"] * 3 + ["Q4_0"] * 27
    assert {*types("ffn_up", 576, "IQ4_XS"), *types("ffn_up", 48, "IQ4_XS")} == {"IQ4_NL", "F16"}
    assert types("token_embd", 576, "Q4_0")[0] == "Q8_0"


@pytest.mark.parametrize(("largest", "kind"), [(5, "Q6_K"), (300, "Q5_1")])
def test_a_head_with_a_huge_input_takes_short_blocks(largest, kind):
    inputs = np.random.default_rng(0).standard_normal((50, 512)).astype(np.float32)
    inputs[:, 7] = largest
    curvature = Curvature.empty(4, 512)
    curvature.add(Multiplied(inputs, np.ones((50, 4), np.float32)))
    head = Tensor("table", "token_embd", 0, np.empty((4, 512)), ("tokens", ()))
    drowned = partial(is_drowned, {Place("tokens"): curvature})
    assert types_of([head], "Q4_0", network_of({"model_type": "gpt2"}), drowned) == {"table": kind}


def published(kind, folder, **settings):
    model = tiny_model(kind, folder, **settings)
    tokenizer = json.loads(byte_tokenizer().to_str())
    vocab = {text: k for text, k in tokenizer["model"]["vocab"].items() if k < 255}
    tokenizer["model"] |= {"vocab": vocab | {"is": 255}, "merges": [["i", "s"]]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"chat_template": TEMPLATE, "eos_token": "!"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    home = tmp_path_factory.mktemp("gguf")
    model = published("llama", home / "original", intermediate_size=64)
    pull(home / "original", home / "pulled")
    return home, model


def contents(path):
    reader = gguf.GGUFReader(path)
    tensors = {x.name: gguf.dequantize(x.data, x.tensor_type) for x in reader.tensors}
    return {name: field.contents() for name, field in reader.fields.items()}, tensors


def test_a_llama_has_its_tensors_tokenizer_and_template(llama):
    home, model = llama
    words = [home / "pulled" / "serve.psk", "--type", "f32", "-o", home / "f32.gguf"]
    assert CliRunner().invoke(main, ["export", "--target", "gguf", *map(str, words)]).exit_code == 0
    fields, tensors = contents(home / "f32.gguf")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, tensor in model.named_parameters():
        stored = tensors.pop(names.get_name(name, try_suffixes=[".weight"]))
        if "q_proj" in name or "k_proj" in name:
            heads = stored.reshape(-1, 8, 32)
            stored = np.concatenate([heads[:, 0::2], heads[:, 1::2]], axis=1).reshape(-1, 32)
        assert np.array_equal(stored, tensor.detach())
    assert not tensors
    assert fields["llama.attention.head_count_kv"] == 2 and fields["llama.block_count"] == 2
    assert fields["tokenizer.ggml.pre"] == "gpt-2" and fields["tokenizer.ggml.merges"] == ["i s"]
    assert fields["tokenizer.ggml.tokens"][fields["tokenizer.ggml.eos_token_id"]] == "!"
    assert fields["tokenizer.chat_template"] == TEMPLATE


def test_gpt2s_matrices_are_turned(tmp_path):
    model = published("gpt2", tmp_path)
    presk.export_gguf(tmp_path, tmp_path / "out.gguf", "F16")
    tensors, layer = contents(tmp_path / "out.gguf")[1], model.transformer.h[1]
    assert np.array_equal(
        tensors["blk.1.attn_output.weight"], layer.attn.c_proj.weight.T.half().detach()
    )
    assert np.array_equal(tensors["position_embd.weight"], model.transformer.wpe.weight.detach())


def test_a_text_lowers_the_loss_at_the_same_size(llama):
    home = llama[0]
    (home / "text.txt").write_text(TEXT[::-1])
    with pytest.warns(UserWarning, match="rounded alone"):
        alone = presk.export_gguf(home / "pulled", home / "alone.gguf", "Q4_0")
    guided = presk.export_gguf(home / "pulled", home / "guided.gguf", "Q4_0", text=TEXT)
    assert alone.bytes == guided.bytes == (home / "guided.gguf").stat().st_size
    before, after = (
        presk.evaluate(x.path, home / "pulled", text=home / "text.txt").quality.kl.value
        for x in (alone, guided)
    )
    assert 0 < after < 0.8 * before and guided.quality.kl.value < 0.8 * before

    (home / "cut.gguf").write_bytes((home / "guided.gguf").read_bytes()[:-999])
    with pytest.raises(PreskError, match=r"cut\.gguf is cut short"):
        presk.evaluate(home / "cut.gguf", home / "pulled", text=home / "text.txt")


def test_what_llama_cpp_would_compute_otherwise_is_refused(llama, tmp_path):
    pull(llama[0] / "original", edited := tmp_path / "edited")
    (edited / "model.psk").write_text((edited / "model.psk").read_text().replace("sqrt", "exp"))
    with pytest.raises(PreskError, match="has been edited"):
        presk.export_gguf(edited, tmp_path / "out.gguf")
    params = presk.pretrained(llama[0] / "pulled").params
    with pytest.raises(PreskError, match="not finite in F16"):
        huge = params | {"tokens": params["tokens"] * 1e9}
        presk.export_gguf(llama[0] / "pulled", tmp_path / "out.gguf", "F16", params=huge)
    assert [path.name for path in tmp_path.iterdir()] == ["edited"]
    for config in (
        {"model_type": "t5"},
        {"model_type": "llama", "hidden_act": "relu"},
        {"model_type": "gpt2", "scale_attn_weights": False},
        {"model_type": "qwen2", "rope_scaling": {"rope_type": "yarn", "factor": 4}},
    ):
        with pytest.raises(PreskError, match="the export to GGUF takes"):
            network_of(config)


def test_a_sentence_piece_scores_by_its_merge_and_an_unknown_splitter_is_refused():
    vocab = {text: k for k, text in enumerate(["<s>", "<0x41>", "▁", "a", "b", "▁a", "ab"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("a", "b"), ("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Prepend("▁")
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    none = Conventions(None, None, [], None)
    entries = {key.rpartition(".")[2]: x for key, x in vocabulary(tokenizer, 8, none).items()}
    assert entries["scores"][6] > entries["scores"][5] and entries["token_type"] == [
        3,
        6,
        1,
        1,
        1,
        1,
        1,
        5,
    ]
    assert entries["add_bos_token"] and entries["add_space_prefix"] and entries["bos_token_id"] == 0

    other = byte_tokenizer()
    split = pre_tokenizers.Split(Regex("[a-z]+"), "isolated")
    other.pre_tokenizer = pre_tokenizers.Sequence([split, other.pre_tokenizer])
    with pytest.raises(PreskError, match="splits a text in its own way"):
        vocabulary(other, 256, none)


def test_a_tokenizer_that_treats_spaces_otherwise_is_refused_or_named():
    none, vocab = Conventions(None, None, [], None), {"a": 0, "[UNK]": 1}
    pieces = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    pieces.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    with pytest.raises(PreskError, match="prepares a text by Split"):
        vocabulary(pieces, 2, none)
    words = Tokenizer(models.WordPiece(vocab))
    words.normalizer, words.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.Digits()
    with pytest.raises(PreskError, match="splits a text in its own way"):
        vocabulary(words, 2, none)
    words.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    assert vocabulary(words, 2, none)["tokenizer.ggml.model"] == "bert"
    (stripping := byte_tokenizer()).add_tokens([AddedToken("<end>", rstrip=True)])
    with pytest.warns(UserWarning, match="spaces around `<end>`"):
        vocabulary(stripping, 257, none)
