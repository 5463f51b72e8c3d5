"""The workloads in JAX, each one jitted function, with the optimizer's buffers donated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.architectures import Operations, logits_of, peer_weights
from benchmarks.workloads import BETAS, DECAY, EPS, LR, Arm, Model, Operation


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    scale = jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - x.mean(-1, keepdims=True)) * scale * weight + bias


def _attend(q: Any, k: Any, v: Any) -> Any:
    k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -jnp.inf)) @ v


OPS = Operations(
    constant=jnp.asarray,
    embed=lambda text, table: table[text],
    linear=lambda x, weight, bias=None: x @ weight.T if bias is None else x @ weight.T + bias,
    layer_norm=_layer_norm,
    rms_norm=lambda x, gain: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain,
    attend=_attend,
    gelu=jax.nn.gelu,
    silu=jax.nn.silu,
    split=lambda x, parts: jnp.split(x, parts, -1),
    concat=lambda parts: jnp.concatenate(parts, -1),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "layer_norm": _layer_norm,
    "softmax": jax.nn.softmax,
    "attention": _attend,
}


def arm(work: Model | Operation) -> Arm:
    if isinstance(work, Model):
        return _model(work)
    fn = FUNCTIONS[work.kind]

    def both(*given: Any) -> tuple[Any, ...]:
        value, pull_back = jax.vjp(fn, *given[:-1])
        return value, *pull_back(given[-1])

    run = jax.jit(both if work.backward else lambda *given: (fn(*given[:-1]),))
    inputs = list(map(jnp.array, work.inputs()))
    return lambda: tuple(jax.block_until_ready(run(*inputs)))


def _model(model: Model) -> Arm:
    weights, logits = peer_weights(model), logits_of(model, OPS)
    text, following = map(jnp.array, model.batch())
    if not model.trains:
        forward, given = jax.jit(logits), jax.tree.map(jnp.array, weights)
        return lambda: (forward(given, text).block_until_ready(),)
    b1, b2 = BETAS

    def loss(p: Any, text: Any, following: Any) -> Any:
        chances = jax.nn.log_softmax(logits(p, text))
        return -jnp.take_along_axis(chances, following.reshape(-1, 1), -1).mean()

    def update(p: Any, m: Any, v: Any, t: Any, text: Any, following: Any) -> tuple[Any, ...]:
        value, g = jax.value_and_grad(loss)(p, text, following)
        m = {k: b1 * m[k] + (1 - b1) * g[k] for k in p}
        v = {k: b2 * v[k] + (1 - b2) * g[k] ** 2 for k in p}
        moves = {k: m[k] / (1 - b1**t) / (jnp.sqrt(v[k] / (1 - b2**t)) + EPS) for k in p}
        return value, {k: p[k] * (1 - LR * DECAY) - LR * moves[k] for k in p}, m, v, t + 1

    jitted = jax.jit(update, donate_argnums=(0, 1, 2))
    state: list[Any] = [{k: jnp.array(x * s) for k, x in weights.items()} for s in (1, 0, 0)]
    state.append(jnp.float32(1))

    def step() -> tuple[float]:
        value, *state[:] = jax.block_until_ready(jitted(*state, text, following))
        return (float(value),)

    return step
