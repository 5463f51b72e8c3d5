"""Programs of a kind that the examples lack, against the same mathematics in NumPy."""

import numpy as np
import pytest

import presk

VAE = """
fn f(x : ℝ[b: 3, d: 4], w : ℝ[d: 4, z: 4]) -> ℝ =
  let h = x · w
  let (mu, logvar) = (h[z: 0..2], h[z: 2..4])
  let z = mu + exp(0.5 * logvar) * x[d: 0]
  let p = sigmoid(ein[b, d](z * w[z: 0..2]))
  -sum(x * log(p) + (1 - x) * log(1 - p)) - 0.5 * sum(1 + logvar - mu^2 - exp(logvar))
"""
EXPERTS = """
fn f(x : ℝ[b: 3, d: 4], w : ℝ[d: 4, e: 4]) -> ℝ =
  let s = softmax(axis e, x · w)
  let second = maximum(axis e, s * (1 - one_hot(argmax(stop_grad(s)))))
  let gate = where(s >= second, s, 0)
  mean((ein[b, d](gate * x * w) / sum(axis e, gate))^2)
"""
CONTRASTIVE = """
fn unit(x : ℝ[b: 3, d: 4]) -> ℝ[b: 3, d: 4] = x / sqrt(sum(axis d, x^2))

fn f(x : ℝ[b: 3, d: 4], w : ℝ[4, d: 4]) -> ℝ =
  let s = ein[b, b2](unit(x) * unit(x · w)) / 0.5
  mean(cross_entropy(s, positions(b: 3))) + mean(cross_entropy(ein[b2, b](s), positions(b2: 3)))
"""
ODE = """
fn step(w : ℝ[4, 4], y : ℝ[4], seen : ℝ[4]) =
  let next = iterate(3, λ u. u + 0.1 * tanh((u + 0.05 * tanh(u · w)) · w), y)
  (next, (sum((next - seen)^2), argmax(next), next > seen))

fn f(x : ℝ[t: 3, 4], w : ℝ[4, 4]) -> ℝ =
  let (_, (misses, _, _)) = scan(axis t, λ (y, seen). step(w, y, seen), x[t: 0], x)
  mean(misses)
"""


def log_softmax(s):
    return s - np.logaddexp.reduce(s, axis=1, keepdims=True)


def vae(x, w):
    mu, logvar = np.split(x @ w, 2, axis=1)
    p = 1 / (1 + np.exp(-(mu + np.exp(logvar / 2) * x[:, :1]) @ w[:, :2].T))
    divergence = -np.sum(1 + logvar - mu**2 - np.exp(logvar)) / 2
    return divergence - np.sum(x * np.log(p) + (1 - x) * np.log(1 - p))


def experts(x, w):
    s = np.exp(log_softmax(x @ w))
    gate = s * (s >= np.sort(s)[:, -2:-1])
    return np.mean((gate @ w.T * x / gate.sum(1, keepdims=True)) ** 2)


def contrastive(x, w):
    a, b = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (x, x @ w))
    s = a @ b.T / 0.5
    return -np.trace(log_softmax(s) + log_softmax(s.T)) / 3


def ode(x, w):
    y, total = x[0], 0
    for seen in x:
        for _ in range(3):
            y = y + 0.1 * np.tanh((y + 0.05 * np.tanh(y @ w)) @ w)
        total += np.sum((y - seen) ** 2)
    return total / 3


@pytest.mark.parametrize("backend", ["interp", "kernel"])
@pytest.mark.parametrize(
    ("text", "oracle"),
    [(VAE, vae), (EXPERTS, experts), (CONTRASTIVE, contrastive), (ODE, ode)],
    ids=["vae", "experts", "contrastive", "ode"],
)
def test_the_gradient_is_the_slope_of_the_formula(text, oracle, backend):
    rng = np.random.default_rng(0)
    x, w, along = rng.random((3, 4)), rng.standard_normal((4, 4)), rng.standard_normal((4, 4))
    both = "fn both(x : ℝ[3, 4], w : ℝ[4, 4]) = (f(x, w), grad(λ p. f(x, p))(w))"
    value, gradient = presk.loads(text + both).compile("both", backend=backend)(x, w)
    assert float(value) == pytest.approx(oracle(x, w), rel=1e-12)
    # A central difference with this step is off by about 1e-10.
    slope = (oracle(x, w + 1e-5 * along) - oracle(x, w - 1e-5 * along)) / 2e-5
    assert np.sum(np.asarray(gradient, float) * along) == pytest.approx(slope, rel=1e-7)
