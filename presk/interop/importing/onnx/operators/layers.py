"""Normalisations, attention and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from presk.interop.importing.layout import arranged, renamed
from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.onnx.values import constant_tensor
from presk.interop.importing.ops import attention, norms, recurrent, shapes
from presk.interop.importing.ops.arithmetic import add, broadcast, formula, mul, where
from presk.interop.importing.ops.functions import isnan
from presk.interop.importing.ops.lookup import index_select
from presk.interop.importing.ops.products import matmul
from presk.interop.importing.ops.reductions import mean, softmax, variance
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor, literal


@onnx("LayerNormalization", "presk.LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    dims = range(x.dim(axis), x.rank)
    y = norms.layer_norm(x, dims, scale, bias, epsilon)
    return y, mean(x, dims, True), formula("1 / sqrt({})", add(variance(x, dims, 0, True), epsilon))


@onnx("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    return norms.rms_norm(x, range(x.dim(axis), x.rank), scale, epsilon)


@onnx("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return norms.affine(norms.standardised(x, range(2, x.rank), epsilon), scale, bias, x.rank - 2)


@onnx("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Any:
    if scale.shape != x.shape[1:2]:
        return NotImplemented
    return norms.group_norm(x, num_groups, scale, bias, epsilon)


@onnx("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *statistics: Tensor,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    is_test: int = 1,
) -> list[Tensor]:
    if not is_test or (outputs > 1 and not training_mode):
        raise Refusal("it is in an old form of training mode", "export the model in inference mode")
    if not training_mode:
        return [norms.by_statistics(x, scale, bias, statistics[0], statistics[1], epsilon)]
    dims = [0, *range(2, x.rank)]
    own = mean(x, dims), variance(x, dims, 0)
    pairs = zip(statistics, own, strict=True)
    running = (add(mul(momentum, old), new, 1 - momentum) for old, new in pairs)
    return [norms.by_statistics(x, scale, bias, *own, epsilon), *running]


@onnx("Attention")
def attend(
    q: Tensor, k: Tensor, v: Tensor, *rest: Tensor | None, outputs: int, **given: Any
) -> Any:
    """The plain forms, which stay the standard library's."""
    is_causal, scale = bool(given.pop("is_causal", 0)), given.pop("scale", None)
    mask, *cache = rest or [None]
    is_whole = mask is None or mask.shape[-1:] == k.shape[2:3]
    if given or any(cache) or outputs > 1 or q.rank != 4 or not is_whole:
        return NotImplemented
    return attention.attention(q, k, v, mask, 0, is_causal, scale, enable_gqa=True)


# Where ONNX has each of the standard library's gates, and the functions that those use.
_CELLS = {
    "lstm": ((0, 2, 3, 1), ["sigmoid", "tanh", "tanh"]),
    "gru": ((1, 0, 2), ["sigmoid", "tanh"]),
    "gru_reset_first": ((1, 0, 2), ["sigmoid", "tanh"]),
    "rnn_tanh": ((0,), ["tanh"]),
    "rnn_relu": ((0,), ["relu"]),
}


def _recurrent(
    cell: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Any = None,
    *starts: Tensor | None,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
) -> list[Tensor]:
    named, (ways, _, size) = [name.lower() for name in activations], r.shape
    cell = "rnn_relu" if cell == "rnn_tanh" and "relu" in named else cell
    cell = "gru_reset_first" if cell == "gru" and not linear_before_reset else cell
    (gates, usual), count = _CELLS[cell], 1 + (cell == "lstm")
    x = shapes.transpose(x, 0, layout)
    if named not in ([], usual, usual * 2):
        raise Refusal("Presk has it only with its usual activations")
    if any(n != x.shape[0] for n in lengths or ()):
        raise Refusal("its sequences have different lengths")
    if any(own and own.value != 0 for own in starts[count:]):
        raise Refusal("Presk has no peepholes")

    def ordered(own: Tensor) -> Tensor:
        if len(gates) == 1:
            return own
        at = arranged(constant_tensor(np.array(gates), DType.INT), ["gate"])
        names = ("state", "inp")[: own.rank]
        apart = arranged(shapes.unflatten(own, 0, len(gates), size), ["given", *names])
        return arranged(shapes.flatten(index_select(apart, 0, at), 0, 2), names)

    for own in filter(None, (w, r, bias)):
        if own.node.free:
            renamed(own, dict(zip(own.order, ("direction", "state", "inp"), strict=False)))
    zeros = literal(0.0, [ways, x.shape[1], size])
    first = [
        shapes.transpose(own, 0, layout) if own else zeros for own in [*starts, None, None][:count]
    ]
    results = []
    for k in range(1 + (direction == "bidirectional")):
        weights = [shapes.select(own, 0, k) for own in (w, r)]
        weights += shapes.split(shapes.select(bias, 0, k), [r.shape[1]] * 2) if bias else []
        states, last = recurrent.recurrence(
            cell,
            x,
            [shapes.select(own, 0, k) for own in first],
            [*map(ordered, weights)],
            backward=bool(k) or direction == "reverse",
        )
        results.append([states, *last])
    every, *ends = map(shapes.stack, zip(*results, strict=True))
    every = shapes.permute(every, [2, 1, 0, 3] if layout else [1, 0, 2, 3])
    return [every, *(shapes.transpose(own, 0, layout) for own in ends)]


for _name, _cell in {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn_tanh"}.items():
    onnx(_name, fixed="lengths")(partial(_recurrent, _cell))


@onnx("presk.Attention")
def fused_attention(
    q: Tensor,
    q_scale: Tensor,
    turned: Tensor,
    k_scale: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    low: Tensor | None = None,
    *,
    is_guarded: int,
) -> Tensor:
    """A score that the mask hides gets `low` added. A guard turns shares that are NaN to 0."""
    if q_scale.value is not None and k_scale.value is not None and min(q.rank, turned.rank) > 2:
        scale, width = q_scale.value * k_scale.value, q.shape[-1]
        if isinstance(width, int) and math.isclose(scale * scale * width, 1, rel_tol=1e-6):
            scale = width**-0.5
        amount = 0 if mask is None or low is None else low.value
        # Beside a score that is seen, such a low one has no share in any format.
        is_seen = mask is None or mask.value == 1 or attention.is_causal_mask(mask)
        is_exact = (is_seen and (amount or 0) < -1e30) or (is_guarded and amount == -math.inf)
        if broadcast(q_scale, k_scale).shape in ([], [1]) and (mask is None or is_exact):
            return attention.attention(q, shapes.transpose(turned, -1, -2), v, mask, scale=scale)
        scores = mul(matmul(q, turned), literal(scale, broadcast(q_scale, k_scale).shape))
    else:
        amount, scores = None, matmul(mul(q, q_scale), mul(turned, k_scale))
    scores = scores if mask is None or low is None else add(scores, where(mask, 0.0, low))
    shares = softmax(scores, -1)
    scores.node.hint, shares.node.hint = "scores", "shares"
    is_finite = amount is not None and math.isfinite(amount)
    return matmul(where(isnan(shares), 0.0, shares) if is_guarded and not is_finite else shares, v)
