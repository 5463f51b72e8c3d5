"""GPT-2 and Llama written from their papers in PyTorch, on the examples' parameter paths."""

import torch
import torch.nn.functional as F


def as_torch(params):
    return {path: torch.tensor(leaf, requires_grad=True) for path, leaf in params.items()}


def layers(params):
    stacked = {p.removeprefix("layers."): x for p, x in params.items() if p.startswith("layers.")}
    depth = len(next(iter(stacked.values())))
    return [{path: leaf[i] for path, leaf in stacked.items()} for i in range(depth)]


def gpt_logits(params, text, heads):
    def norm(x, p, name):
        return F.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"], eps=1e-5)

    def affine(x, p, name):
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    x = params["tokens"][text] + params["places"][: text.shape[1]]
    for p in layers(params):
        parts = affine(norm(x, p, "before_attn"), p, "attn.qkv").chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        read = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + affine(read.transpose(1, 2).flatten(2), p, "attn.out")
        wide = F.gelu(affine(norm(x, p, "before_mlp"), p, "expand"), approximate="tanh")
        x = x + affine(wide, p, "contract")
    return norm(x, params, "last") @ params["tokens"].T


def llama_logits(params, text, base=100_000):
    def norm(x, gain):
        return F.rms_norm(x, x.shape[-1:], gain, eps=1e-5)

    def project(x, weight):
        matrix = weight.flatten(0, -2)
        return F.linear(x, matrix).unflatten(-1, (-1, weight.shape[-2])).transpose(1, 2)

    def rotate(x):
        size = x.shape[-1]
        speed = base ** (-torch.arange(0, size, 2, dtype=x.dtype) / size)
        angle = torch.outer(torch.arange(x.shape[-2], dtype=x.dtype), speed)
        turned = torch.complex(*x.chunk(2, dim=-1)) * torch.polar(torch.ones_like(angle), angle)
        return torch.cat([turned.real, turned.imag], dim=-1)

    x = params["tokens"][text]
    for p in layers(params):
        h = norm(x, p["before_attn.gain"])
        q, k, v = (project(h, p[f"attn.{name}"]) for name in ("queries", "keys", "values"))
        read = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + F.linear(read.transpose(1, 2).flatten(2), p["attn.out"].flatten(1))
        h = norm(x, p["before_mlp.gain"])
        gated = F.silu(F.linear(h, p["mlp.gate"])) * F.linear(h, p["mlp.up"])
        x = x + F.linear(gated, p["mlp.down"])
    return F.linear(norm(x, params["last.gain"]), params["tokens"])


def next_token_loss(logits, following):
    return F.cross_entropy(logits.flatten(0, 1), following.flatten())
