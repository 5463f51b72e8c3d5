"""Published models compute in Presk what they compute in transformers."""

import numpy as np
import pytest
import torch
import transformers

import presk
from tests.support.published import V, gap, greedy, tiny_model

# Of the largest output. Sums in f32 differ by their order; a wrong model differs by far more.
TOLERANCE = 1e-4
TEXT = np.random.default_rng(0).integers(V, size=(2, 24))
BANDS = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
BANDS |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}


def run(program, entry, *args, backend="kernel"):
    return program.compile(entry, realize="f32", backend=backend)(*args)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"n_inner": 40, "layer_norm_epsilon": 0.01, "scale_attn_weights": False}),
        ("gpt2", {"tie_word_embeddings": False}),
        # With square matrices, no shape tells [in, out] from [out, in].
        ("gpt2", {"n_inner": 32}),
        ("llama", {"intermediate_size": 32, "num_key_value_heads": 4}),
        *(
            ("gpt2", {"activation_function": name})
            for name in ("gelu", "gelu_pytorch_tanh", "quick_gelu", "relu", "relu2", "swish")
        ),
        ("llama", {}),
        ("llama", {"tie_word_embeddings": False, "num_key_value_heads": 4, "shard": "20KB"}),
        ("llama", {"head_dim": 12, "rms_norm_eps": 0.01, "hidden_act": "gelu"}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 90.0}}),
        ("llama", {"rope_parameters": BANDS, "head_dim": 16}),
    ],
    ids=str,
)
def test_a_language_model_has_the_logits_and_the_loss(kind, settings, tmp_path):
    model = tiny_model(kind, tmp_path, **settings)
    program, params, _ = presk.pretrained(tmp_path)
    theirs = model(torch.tensor(TEXT), labels=torch.tensor(TEXT))
    assert gap(run(program, "logits", params, TEXT), theirs.logits) < TOLERANCE
    assert gap(run(program, "loss", params, (TEXT[:, :-1], TEXT[:, 1:])), theirs.loss) < TOLERANCE


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_greedy_tokens_are_the_same(kind, tmp_path):
    model = tiny_model(kind, tmp_path, tie_word_embeddings=False)
    program, params, tokenizer = presk.pretrained(tmp_path)
    prompt = tokenizer.encode("To be").ids
    expected = greedy(model, prompt, 64)
    assert len(set(expected)) > 4, "a model that repeats itself would show little"
    assert program.generate(params, prompt, 64, temperature=0, realize="f32") == expected


def padded_pairs():
    segments, present = np.zeros_like(TEXT), np.ones(TEXT.shape, bool)
    segments[:, 9:], present[1, 17:] = 1, False
    names = ("input_ids", "token_type_ids", "attention_mask")
    ours = TEXT, segments, present
    return ours, {name: torch.tensor(x) for name, x in zip(names, ours, strict=True)}


@pytest.mark.parametrize("settings", [{}, {"hidden_act": "relu", "layer_norm_eps": 0.01}], ids=str)
def test_bert_guesses_masked_words(settings, tmp_path):
    model = tiny_model("bert", tmp_path, **settings)
    program, params, _ = presk.pretrained(tmp_path)
    inputs, named = padded_pairs()
    original, asked = (TEXT + 1) % V, TEXT % 3 == 0
    theirs = model(**named, labels=torch.tensor(np.where(asked, original, -100)))
    assert gap(run(program, "logits", params, *inputs), theirs.logits) < TOLERANCE
    batch = (*inputs, original, asked.astype(float))
    assert gap(run(program, "loss", params, batch), theirs.loss) < TOLERANCE


def test_a_bert_without_a_head_encodes(tmp_path):
    model = tiny_model("encoder", tmp_path)
    with pytest.warns(match="not used: pooler.dense.bias, pooler.dense.weight"):
        program, params, _ = presk.pretrained(tmp_path)
    inputs, named = padded_pairs()
    theirs = model(**named).last_hidden_state
    assert gap(run(program, "hidden", params, *inputs), theirs) < TOLERANCE
    loss = run(program, "loss", params, (*inputs, np.ones((2, 32))))
    assert gap(loss, ((theirs[:, 0] - 1) ** 2).mean()) < TOLERANCE


def test_distilgpt2_from_the_hub():
    name = "distilbert/distilgpt2"
    program, params, tokenizer = presk.pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer.encode("A compiler is a program that").ids
    logits = run(program, "logits", params, [prompt], backend="native")
    assert gap(logits, model(torch.tensor([prompt])).logits) < TOLERANCE
    ours = program.generate(params, prompt, 64, temperature=0, realize="f32")
    assert ours == greedy(model, prompt, 64)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_transformers_loads_what_is_saved(kind, tmp_path):
    original = tiny_model(kind, tmp_path / "old").bfloat16()
    original.save_pretrained(tmp_path / "old")
    params = presk.pretrained(tmp_path / "old").params
    presk.save_pretrained(tmp_path / "old", {k: 1.001 * x for k, x in params.items()}, tmp_path)
    loaded = type(original).from_pretrained(tmp_path).state_dict()
    for name, tensor in original.state_dict().items():
        assert torch.equal(loaded[name], 1.001 * tensor.float()), name
