"""From a model's config.json to the architecture of llama.cpp that computes the same.

What llama.cpp's code would silently compute otherwise is refused.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gguf import MODEL_ARCH, Keys
from msgspec import Struct

from presk.diag import Code, PreskError
from presk.interop.published import architectures as published
from presk.interop.published.architectures import Config, read_config

_SILU = ("silu", "swish")
_TANH_GELU = ("gelu_new", "gelu_pytorch_tanh")


@dataclass(frozen=True)
class Network:
    family: MODEL_ARCH
    vocabulary: int
    context: int
    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int
    # Further numbers and texts, by keys in which `{arch}` stands for the family's name.
    settings: Mapping[str, Any]
    # The tensors that llama.cpp reads where the original computes them.
    tables: Mapping[str, Any] = field(default_factory=dict)
    # The roles of the matrices that may have a bias. The others' would go unread.
    biased: Collection[str] = ()

    @property
    def is_causal(self) -> bool:
        """Otherwise it gives embeddings, and no logits."""
        return self.family is not MODEL_ARCH.BERT

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            Keys.LLM.VOCAB_SIZE: self.vocabulary,
            Keys.LLM.CONTEXT_LENGTH: self.context,
            Keys.LLM.EMBEDDING_LENGTH: self.width,
            Keys.LLM.FEED_FORWARD_LENGTH: self.inner_width,
            Keys.LLM.BLOCK_COUNT: self.layers,
            Keys.Attention.HEAD_COUNT: self.heads,
            Keys.Attention.HEAD_COUNT_KV: self.key_heads,
            **self.settings,
        }


class _Variants(Struct):
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    query_pre_attn_scalar: float | None = None
    attn_logit_softcapping: float | None = None
    final_logit_softcapping: float | None = None


def network_of(config: Config) -> Network:
    builders = {
        "bert": _bert,
        "gemma": _gemma,
        "gemma2": _gemma2,
        "gpt2": _gpt,
        "llama": _llama,
        "mistral": _llama,
        "qwen2": _qwen,
        "qwen3": _qwen,
    }
    _require("model_type", config.get("model_type"), *builders)
    for setting in ("add_cross_attention", "rope_interleaved", "use_bidirectional_attention"):
        _require(setting, config.get(setting) or False, False)
    return builders[config["model_type"]](config)


def _require(setting: str, value: object, *known: object) -> None:
    if value not in known:
        stated, listed = json.dumps(value), ", ".join(map(json.dumps, known))
        message = f"the model's `{setting}` is {stated}, and the export to GGUF takes {listed}"
        raise PreskError(Code.E9005, message)


def _gpt(config: Config) -> Network:
    c = published.gpt_config(config)
    _require("activation_function", c.activation_function, *_TANH_GELU)
    _require("scale_attn_weights", c.scale_attn_weights, True)
    by_layer = "scale_attn_by_inverse_layer_idx"
    _require(by_layer, config.get(by_layer) or False, False)
    sizes = (c.vocab_size, c.n_positions, c.n_embd, c.n_inner or 4 * c.n_embd, c.n_layer)
    settings = {Keys.Attention.LAYERNORM_EPS: float(c.layer_norm_epsilon)}
    biased = ("attn_qkv", "attn_output", "ffn_up", "ffn_down")
    return Network(MODEL_ARCH.GPT2, *sizes, c.n_head, c.n_head, settings, biased=biased)


def _bert(config: Config) -> Network:
    c = read_config(config, published.BertConfig)
    _require("hidden_act", c.hidden_act, "gelu", *_TANH_GELU)
    _require("is_decoder", config.get("is_decoder") or False, False)
    positions = "position_embedding_type"
    _require(positions, config.get(positions, "absolute"), "absolute")
    sizes = (c.vocab_size, c.max_position_embeddings, c.hidden_size, c.intermediate_size)
    settings = {
        Keys.Attention.LAYERNORM_EPS: float(c.layer_norm_eps),
        Keys.Attention.CAUSAL: False,
        Keys.Tokenizer.TOKEN_TYPE_COUNT: c.type_vocab_size,
    }
    biased = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    layers, heads = c.num_hidden_layers, c.num_attention_heads
    return Network(MODEL_ARCH.BERT, *sizes, layers, heads, heads, settings, biased=biased)


def _llama(config: Config) -> Network:
    _require("hidden_act", config.get("hidden_act", "silu"), *_SILU)
    biased = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    network = replace(_rotary_decoder(config, MODEL_ARCH.LLAMA), biased=biased)
    # This architecture attends to all earlier tokens, which is the same within the window.
    window = read_config(config, _Variants).sliding_window or network.context
    return replace(network, context=min(network.context, window))


def _qwen(config: Config) -> Network:
    _require("hidden_act", config.get("hidden_act", "silu"), *_SILU)
    for kind in read_config(config, _Variants).layer_types or ():
        _require("layer_types", kind, "full_attention")
    if config["model_type"] == "qwen3":
        return _rotary_decoder(config, MODEL_ARCH.QWEN3)
    return replace(_rotary_decoder(config, MODEL_ARCH.QWEN2), biased=("attn_q", "attn_k", "attn_v"))


def _gemma(config: Config) -> Network:
    _require("hidden_act", config.get("hidden_act"), *_TANH_GELU)
    _require("tie_word_embeddings", config.get("tie_word_embeddings", True), True)
    return _rotary_decoder(config, MODEL_ARCH.GEMMA)


def _gemma2(config: Config) -> Network:
    _require("hidden_activation", config.get("hidden_activation"), *_TANH_GELU)
    _require("tie_word_embeddings", config.get("tie_word_embeddings", True), True)
    network, c = _rotary_decoder(config, MODEL_ARCH.GEMMA2), read_config(config, _Variants)
    for layer, kind in enumerate(c.layer_types or ()):
        _require("layer_types", kind, "full_attention" if layer % 2 else "sliding_attention")
    # llama.cpp knows the 27B model, which scales its queries otherwise, by its depth.
    head = network.settings[Keys.Attention.KEY_LENGTH]
    divisor = network.width // network.heads if network.layers == 46 else head
    _require("query_pre_attn_scalar", c.query_pre_attn_scalar, divisor)
    stated = {
        Keys.Attention.SLIDING_WINDOW: c.sliding_window,
        Keys.LLM.ATTN_LOGIT_SOFTCAPPING: c.attn_logit_softcapping,
        Keys.LLM.FINAL_LOGIT_SOFTCAPPING: c.final_logit_softcapping,
    }
    if not all(stated.values()):
        message = "llama.cpp's Gemma 2 has a sliding window and caps its scores, unlike this model"
        raise PreskError(Code.E9005, message)
    return replace(network, settings={**network.settings, **stated})


def _rotary_decoder(config: Config, family: MODEL_ARCH) -> Network:
    c = read_config(config, published.LlamaConfig)
    heads, stated = c.num_attention_heads, published.rotary_settings(config, c)
    head, rotary = c.head_dim or c.hidden_size // heads, read_config(stated, published.Rotary)
    kind, tables = rotary.rope_type or rotary.type, {}
    _require("rope_type", kind, "default", "linear", *["llama3"] * (family is MODEL_ARCH.LLAMA))
    _require("partial_rotary_factor", rotary.partial_rotary_factor or 1, 1)
    _require("is_causal", config.get("is_causal", True), True)
    settings: dict[str, Any] = {
        Keys.Attention.KEY_LENGTH: head,
        Keys.Attention.VALUE_LENGTH: head,
        Keys.Attention.LAYERNORM_RMS_EPS: float(c.rms_norm_eps),
        Keys.Rope.DIMENSION_COUNT: head,
        Keys.Rope.FREQ_BASE: float(rotary.rope_theta),
    }
    if kind == "linear":
        factor = float(read_config(stated, published.Stretch).factor)
        settings |= {Keys.Rope.SCALING_TYPE: "linear", Keys.Rope.SCALING_FACTOR: factor}
    elif kind == "llama3":
        band = read_config(stated, published.StretchByBand)
        speeds = rotary.rope_theta ** -(np.arange(0, head, 2) / head)
        turns = speeds * band.original_max_position_embeddings / (2 * np.pi)
        kept = np.interp(turns, [band.low_freq_factor, band.high_freq_factor], [0, 1])
        tables["rope_freqs"] = 1 / (kept + (1 - kept) / band.factor)
    sizes = (c.vocab_size, c.max_position_embeddings, c.hidden_size, c.intermediate_size)
    key_heads = c.num_key_value_heads or heads
    return Network(family, *sizes, c.num_hidden_layers, heads, key_heads, settings, tables)
