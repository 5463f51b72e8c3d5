"""The workloads in PyTorch, with its fused attention and optimizer, eagerly or compiled."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.architectures import Operations, logits_of, peer_weights
from benchmarks.workloads import BETAS, DECAY, EPS, LR, Arm, Model, Operation, Product, Workload

OPS = Operations(
    constant=torch.as_tensor,
    embed=F.embedding,
    linear=F.linear,
    layer_norm=lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias),
    rms_norm=lambda x, gain: F.rms_norm(x, x.shape[-1:], gain, 1e-5),
    attend=lambda q, k, v: F.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=q.shape[1] != k.shape[1]
    ),
    gelu=lambda x: F.gelu(x, approximate="tanh"),
    silu=F.silu,
    split=lambda x, parts: x.chunk(parts, -1),
    concat=lambda parts: torch.cat(parts, -1),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "layer_norm": OPS.layer_norm,
    "softmax": lambda x: torch.softmax(x, -1),
    "attention": OPS.attend,
}


def arm(
    work: Workload,
    compiled: bool = False,
    device: str = "cpu",
    mode: str | None = None,
    autocast: bool = False,
) -> Arm:
    """Only a model takes another `device`, or an `autocast` to bf16."""
    torch.set_num_threads(len(os.sched_getaffinity(0)))

    def prepared(fn: Callable[..., Any]) -> Any:
        fn = torch.compile(fn, dynamic=False, mode=mode) if compiled else fn
        return torch.autocast(torch.device(device).type, torch.bfloat16)(fn) if autocast else fn

    match work:
        case Model():
            with torch.device(device):
                return _model(work, prepared)
        case Operation(kind, _, backward):
            *args, cotangent = map(torch.from_numpy, work.inputs())
            fn = prepared(FUNCTIONS[kind])
            if not backward:
                return lambda: (fn(*args),)
            leaves = [arg.requires_grad_() for arg in args]

            def both() -> tuple[Any, ...]:
                value = fn(*leaves)
                return value.detach(), *torch.autograd.grad(value, leaves, cotangent)

            return both
        case Product():
            pairs = zip(map(torch.from_numpy, work.inputs()), work.form, strict=True)
            a, b = (x.T if how == "t" else x for x, how in pairs)
            return lambda: (a @ b,)


def _model(model: Model, prepared: Callable[..., Any]) -> Arm:
    # A CUDA graph copies each input that is no parameter before it is replayed.
    weights = peer_weights(model).items()
    p = {k: torch.nn.Parameter(torch.as_tensor(v), model.trains) for k, v in weights}
    text, following = map(torch.as_tensor, model.batch())
    logits = logits_of(model, OPS)
    if not model.trains:
        forward = prepared(lambda text: logits(p, text))
        return lambda: (forward(text),)
    optimizer = torch.optim.AdamW(p.values(), LR, BETAS, EPS, DECAY, fused=True)
    loss = prepared(lambda text, following: F.cross_entropy(logits(p, text), following.view(-1)))

    def step() -> tuple[float]:
        value = loss(text, following)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return (value.item(),)

    return step
