"""From a model's config.json to a shipped program.

Each schema has the fields that transformers' code for the architecture computes with, and their
defaults there. A value that the program cannot follow raises `Unsupported`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from presk.data.json_input import validate
from presk.diag import Code
from presk.interop.published.blueprint import Blueprint, activation, one_of, unsound, unsupported
from presk.language.editing import declarations, expression, find, like, statements
from presk.language.syntax import tree

Config = Mapping[str, Any]
T = TypeVar("T")

_Size = Annotated[int, Meta(ge=1, le=2**48)]
_Positive = Annotated[float, Meta(gt=0, le=1e300)]

# Each of these changes the network, whatever its architecture, unless it is absent or empty.
_ADDITIONS = (
    "add_cross_attention",
    "attention_chunk_size",
    "auto_map",
    "is_encoder_decoder",
    "kv_sharing_modes",
    "num_kv_shared_layers",
    "per_layer_config",
    "pruned_heads",
    "quantization_config",
    "sliding_window",
    "transformers_weights",
)
_GPT_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
_BERT_WITHOUT_HEAD = """
module Bert {
  use encoder : Encoder

  fn hidden(text : Text, segments : Segments, present : Present) -> Stream =
    encoder.apply(text, segments, present)
}

fn hidden(θ : params Bert, text : Text, segments : Segments, present : Present) -> Stream =
  Bert.hidden(θ, text, segments, present)

-- With no head, the loss draws the first token's vector to a target.
fn loss(θ : params Bert, batch : (Text, Segments, Present, ℝ[batch: B, model: D])) -> ℝ[] =
  let (text, segments, present, target) = batch
  mean((hidden(θ, text, segments, present)[seq: 0] - target)^2)
"""


class GptConfig(Struct):
    vocab_size: _Size = 50257
    n_positions: _Size = 1024
    n_embd: _Size = 768
    n_layer: _Size = 12
    n_head: _Size = 12
    n_inner: _Size | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: _Positive = 1e-5
    scale_attn_weights: bool = True
    tie_word_embeddings: bool = True


class LlamaConfig(Struct):
    vocab_size: _Size = 32000
    max_position_embeddings: _Size = 2048
    hidden_size: _Size = 4096
    intermediate_size: _Size = 11008
    num_hidden_layers: _Size = 32
    num_attention_heads: _Size = 32
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    hidden_act: str = "silu"
    rms_norm_eps: _Positive = 1e-6
    tie_word_embeddings: bool = False
    pad_token_id: int | None = None
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None


class Rotary(Struct):
    rope_theta: _Positive = 10000.0
    rope_type: str | None = None
    type: str = "default"
    partial_rotary_factor: float | None = None


class Stretch(Struct):
    factor: _Positive


class StretchByBand(Stretch):
    low_freq_factor: _Positive
    high_freq_factor: _Positive
    original_max_position_embeddings: _Size


class BertConfig(Struct):
    vocab_size: _Size = 30522
    max_position_embeddings: _Size = 512
    type_vocab_size: _Size = 2
    hidden_size: _Size = 768
    intermediate_size: _Size = 3072
    num_hidden_layers: _Size = 12
    num_attention_heads: _Size = 12
    hidden_act: str = "gelu"
    layer_norm_eps: _Positive = 1e-12
    pad_token_id: int | None = 0


class _Classes(Struct):
    architectures: list[str] | None = None


class _Layers(Struct):
    layer_types: list[str] | None = None


def blueprint_of(config: Config) -> Blueprint:
    builders: dict[str, Callable[[Config], Blueprint]] = {
        "gpt2": _gpt,
        "llama": _llama,
        "bert": _bert,
    }
    one_of("model_type", config.get("model_type"), builders)
    _absent(config, *_ADDITIONS)
    for kind in read_config(config, _Layers).layer_types or ():
        one_of("layer_types", kind, ["full_attention"])
    return builders[config["model_type"]](config)


def read_config(config: Config, schema: type[T]) -> T:
    return validate(config, schema, "the model's config.json", Code.E9005)


def _absent(config: Config, *settings: str) -> None:
    for setting in settings:
        if config.get(setting):
            raise unsupported(setting, config[setting], "no such setting")


def _fixed(config: Config, **values: object) -> None:
    for setting, value in values.items():
        one_of(setting, config.get(setting, value), [value])


def _class_name(config: Config, *known: str) -> str:
    """The class that was saved, which says what head the model has."""
    names = read_config(config, _Classes).architectures or known[:1]
    for name in names:
        one_of("architectures", name, known)
    return names[0]


def _divides(setting: str, value: int, whole: str, total: int) -> None:
    if total % value:
        raise unsound(setting, value, f"only divisors of `{whole}`, which is {total}")


def gpt_config(config: Config) -> GptConfig:
    aliases = {own: config[alias] for alias, own in _GPT_ALIASES.items() if alias in config}
    return read_config({**config, **aliases}, GptConfig)


def _gpt(config: Config) -> Blueprint:
    _class_name(config, "GPT2LMHeadModel", "GPT2Model")
    _absent(config, "scale_attn_by_inverse_layer_idx")
    _fixed(config, is_causal=True)
    c = gpt_config(config)
    _divides("n_head", c.n_head, "n_embd", c.n_embd)
    plan = (
        Blueprint.shipped("gpt", "GPT", c.vocab_size)
        .sized(CTX=c.n_positions, D=c.n_embd, H=c.n_head, L=c.n_layer)
        .setting(tree.Argument, "eps", c.layer_norm_epsilon)
        .with_head(tied=c.tie_word_embeddings)
    )
    if c.n_inner is not None:
        plan = plan.computing("Affine{D, 4*D}", f"Affine{{D, {c.n_inner}}}")
        plan = plan.computing("Affine{4*D, D}", f"Affine{{{c.n_inner}, D}}")
    if not c.scale_attn_weights:
        plan = plan.computing("overlap / sqrt(HD : ℝ)", "overlap")
    if c.activation_function != "gelu_new":
        function = activation("activation_function", c.activation_function)
        plan = plan.computing("nn.gelu_tanh", "activation").declaring(function, before="Layer")
    return plan


def _llama(config: Config) -> Blueprint:
    _class_name(config, "LlamaForCausalLM", "LlamaModel")
    _absent(config, "attention_bias", "mlp_bias", "rope_interleaved")
    _fixed(config, is_causal=True)
    c = read_config(config, LlamaConfig)
    heads = c.num_attention_heads
    key_heads, width = c.num_key_value_heads or heads, c.head_dim or c.hidden_size // heads
    _divides("num_key_value_heads", key_heads, "num_attention_heads", heads)
    if width % 2 or not width:
        raise unsound("head_dim", width, "only even widths")
    plan = (
        Blueprint.shipped("llama", "Llama", c.vocab_size)
        .sized(CTX=c.max_position_embeddings, D=c.hidden_size, H=heads)
        .sized(KV=key_heads, HD=width, L=c.num_hidden_layers, FFN=c.intermediate_size)
        .setting(tree.Argument, "eps", c.rms_norm_eps)
        .with_head(tied=c.tie_word_embeddings)
        .with_padding(c.pad_token_id, "Llama")
    )
    if c.hidden_act != "silu":
        function = activation("hidden_act", c.hidden_act)
        plan = plan.setting(
            tree.Let, "passed", "activation(opening) * ein[batch, seq, ffn](x * up)"
        )
        plan = plan.declaring(function, before="GatedMLP")
    return _with_rotary(plan, rotary_settings(config, c))


def rotary_settings(config: Config, c: LlamaConfig) -> Config:
    """From the several places where releases of transformers have kept them."""
    inner = c.rope_scaling or c.rope_parameters or {}
    outer = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    if any(isinstance(value, dict) for value in inner.values()):
        raise unsupported("rope_parameters", inner, "only one rotation for all layers")
    # Unlike the other settings, this one counts for more outside than inside.
    trained = "original_max_position_embeddings"
    context = config.get(trained, inner.get(trained, c.max_position_embeddings))
    return {**outer, **inner, trained: context}


def _with_rotary(plan: Blueprint, settings: Config) -> Blueprint:
    rotary = read_config(settings, Rotary)
    kind = rotary.rope_type or rotary.type
    one_of("rope_type", kind, ["default", "linear", "llama3"])
    one_of("partial_rotary_factor", rotary.partial_rotary_factor, [None, 1.0])
    if not rotary.rope_theta.is_integer() or rotary.rope_theta >= 2**64:
        raise unsupported("rope_theta", rotary.rope_theta, "only whole numbers below 2^64")
    plan = plan.sized(THETA=int(rotary.rope_theta))
    if kind == "default":
        return plan
    if kind == "linear":
        return _turning_by(plan, f"speed / {read_config(settings, Stretch).factor!r}")
    band = read_config(settings, StretchByBand)
    low, high = band.low_freq_factor, band.high_freq_factor
    if high <= low:
        raise unsound("high_freq_factor", high, "only values above `low_freq_factor`")
    turns = f"speed * {band.original_max_position_embeddings / math.tau!r}"
    slowing = (
        "    -- The fewer turns a pair made over the first training's context, the more it slows.\n"
        f"    let kept  = clamp(({turns} - {low!r}) / {high - low!r}, 0, 1)\n"
        f"    let eased = speed * (kept + (1 - kept) / {band.factor!r})\n"
    )
    plan = _turning_by(plan, "eased")
    angle = find(plan.file, tree.Let, "angle")
    return plan.replacing(angle, *statements(slowing), angle)


def _turning_by(plan: Blueprint, speed: str) -> Blueprint:
    return plan.replacing(like(find(plan.file, tree.Let, "angle"), "speed"), expression(speed))


def _bert(config: Config) -> Blueprint:
    name = _class_name(config, "BertForMaskedLM", "BertForPreTraining", "BertModel")
    _absent(config, "is_decoder", "is_causal")
    _fixed(config, position_embedding_type="absolute")
    c = read_config(config, BertConfig)
    _divides("num_attention_heads", c.num_attention_heads, "hidden_size", c.hidden_size)
    plan = (
        replace(Blueprint.shipped("bert", "Bert", c.vocab_size), scoring=None)
        .sized(CTX=c.max_position_embeddings, SEGMENTS=c.type_vocab_size)
        .sized(D=c.hidden_size, H=c.num_attention_heads, L=c.num_hidden_layers)
        .sized(FFN=c.intermediate_size)
        .setting(tree.Argument, "eps", c.layer_norm_eps)
        .with_padding(c.pad_token_id, "Encoder")
    )
    function = declarations(activation("hidden_act", c.hidden_act))
    plan = plan.replacing(find(plan.file, tree.Function, "activation"), *function)
    if name == "BertModel":
        names = {path: rule for path, rule in plan.names.items() if path.startswith("encoder.")}
        own = plan.file.declarations
        kept = own[: own.index(find(plan.file, tree.Module, "Encoder")) + 1]
        file = replace(plan.file, declarations=(*kept, *declarations(_BERT_WITHOUT_HEAD)))
        return replace(plan, file=file, names=names)
    _fixed(config, tie_word_embeddings=True)
    decoder = "cls.predictions.decoder"
    copies = {f"{decoder}.weight": "encoder.tokens", f"{decoder}.bias": "bias"}
    return replace(plan, copies=copies)
