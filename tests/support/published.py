"""Tiny random models that transformers builds, and comparisons with what it computes."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

V, CTX = 256, 96
COMMON = {"vocab_size": V, "bos_token_id": None, "eos_token_id": None}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "max_position_embeddings": CTX}
SIZES |= {"num_attention_heads": 4, "intermediate_size": 48}
KINDS = {
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": CTX}),
    "llama": ("LlamaForCausalLM", SIZES | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    "bert": ("BertForMaskedLM", SIZES),
    "encoder": ("BertModel", SIZES),
}


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def tiny_model(kind, folder, shard="1GB", **settings):
    """Every tensor is random, biases and gains too, so that a misplaced one changes the output."""
    name, sizes = KINDS[kind]
    build = getattr(transformers, name)
    model = build(build.config_class(**COMMON | sizes | settings)).eval()
    draws = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for tensor in model.parameters():
            is_gain = bool((tensor == 1).all())
            tensor.copy_(is_gain + 0.2 * torch.randn(tensor.shape, generator=draws))
    model.save_pretrained(folder, max_shard_size=shard)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return model


def gap(ours, theirs):
    """The largest difference, as a share of the largest element."""
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def greedy(model, prompt, count):
    """With no stop token and no penalty, whatever the model's generation settings say."""
    model.generation_config = transformers.GenerationConfig(max_new_tokens=count, do_sample=False)
    ids = torch.tensor([prompt])
    return model.generate(ids, attention_mask=torch.ones_like(ids))[0, len(prompt) :].tolist()
