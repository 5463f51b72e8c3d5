"""GPT-2 and Llama for the peers, over the few operations in which the frameworks differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import THETA, Arrays, Model

Weights = Mapping[str, Any]


@dataclass(frozen=True)
class Operations:
    """Activations are [B·T, D], on which both peers' weight gradients are fastest.

    `attend` takes [B, heads, T, width] tensors, whose keys and values may have fewer heads.
    """

    constant: Callable[..., Any]
    embed: Callable[..., Any]
    linear: Callable[..., Any]
    layer_norm: Callable[..., Any]
    rms_norm: Callable[..., Any]
    attend: Callable[..., Any]
    gelu: Callable[..., Any]
    silu: Callable[..., Any]
    split: Callable[..., Any]
    concat: Callable[..., Any]


def peer_weights(model: Model) -> Arrays:
    """A leaf for each layer, and matrices as [out, in]."""
    found = {}
    for path, leaf in model.weights().items():
        if not path.startswith("layers."):
            found[path] = leaf
            continue
        for layer, x in enumerate(leaf):
            if x.ndim > 1 and model.family == "gpt":
                x = x.T
            elif x.ndim > 2:
                x = x.reshape(model.D, -1) if path.endswith("out") else x.reshape(-1, model.D)
            found[path.replace("layers", str(layer), 1)] = np.ascontiguousarray(x)
    return found


def logits_of(model: Model, ops: Operations) -> Callable[[Weights, Any], Any]:
    width, half = model.D // model.H, model.D // model.H // 2
    angle = np.outer(np.arange(model.T), float(THETA) ** (-np.arange(half) / half))
    cos, sin = (ops.constant(f(angle).astype(np.float32)) for f in (np.cos, np.sin))

    def heads(x: Any) -> Any:
        return x.reshape(model.B, model.T, -1, width).swapaxes(1, 2)

    def attend(q: Any, k: Any, v: Any) -> Any:
        return ops.attend(q, k, v).swapaxes(1, 2).reshape(-1, model.D)

    def turn(x: Any) -> Any:
        front, back = ops.split(x, 2)
        return ops.concat([front * cos - back * sin, back * cos + front * sin])

    def gpt(p: Weights, text: Any) -> Any:
        def affine(name: str, x: Any) -> Any:
            return ops.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])

        def norm(name: str, x: Any) -> Any:
            return ops.layer_norm(x, p[f"{name}.weight"], p[f"{name}.bias"])

        x = (ops.embed(text, p["tokens"]) + p["places"]).reshape(-1, model.D)
        for i in range(model.L):
            qkv = affine(f"{i}.attn.qkv", norm(f"{i}.before_attn", x))
            x = x + affine(f"{i}.attn.out", attend(*map(heads, ops.split(qkv, 3))))
            x = x + affine(
                f"{i}.contract", ops.gelu(affine(f"{i}.expand", norm(f"{i}.before_mlp", x)))
            )
        return ops.linear(norm("last", x), p["tokens"])

    def llama(p: Weights, text: Any) -> Any:
        x = ops.embed(text, p["tokens"]).reshape(-1, model.D)
        for i in range(model.L):
            y = ops.rms_norm(x, p[f"{i}.before_attn.gain"])
            q, k, v = (
                heads(ops.linear(y, p[f"{i}.attn.{n}"])) for n in ("queries", "keys", "values")
            )
            x = x + ops.linear(attend(turn(q), turn(k), v), p[f"{i}.attn.out"])
            y = ops.rms_norm(x, p[f"{i}.before_mlp.gain"])
            y = ops.silu(ops.linear(y, p[f"{i}.mlp.gate"])) * ops.linear(y, p[f"{i}.mlp.up"])
            x = x + ops.linear(y, p[f"{i}.mlp.down"])
        return ops.linear(ops.rms_norm(x, p["last.gain"]), p["tokens"])

    return gpt if model.family == "gpt" else llama
