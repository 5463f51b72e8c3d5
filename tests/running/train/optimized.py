"""A model with a leaf of each kind, and settings of each optimizer that use all of the trainer."""

import numpy as np

from presk.data.dataset import write_dataset

# Wide and tall matrices, a stack of them, three axes, vectors, a scalar and two buffers.
MODEL = """
import "std/nn.psk" as nn
dim B

module Layer {
  param up   : ℝ[4, 6]  init = xavier_uniform
  param down : ℝ[6, 4]  init = xavier_uniform
  param bias : ℝ[4]     init = normal(std = 0.1)
  fn apply(x : ℝ[batch: B, 4]) -> ℝ[batch: B, 4] = x + tanh(x · up) · down + bias
}

module Net {
  param first : ℝ[given: 3, channel: 4]  init = xavier_uniform
  param pairs : ℝ[made: 2, a: 2, b: 2]   init = normal(std = 0.5)
  param shift : ℝ[]                      init = constant(0.2)
  use norm   : nn.BatchNorm1d{4}
  use layers : stack{2}(Layer)

  fn apply(x : ℝ[batch: B, 3]) -> ℝ[batch: B, made: 2] =
    let h = (layers.apply(norm.apply(x · first)) : ℝ[batch: B, wide: 4])
    ein[batch, made](split(axis wide, a: 2, b: 2, h) * pairs) + shift
}

fn loss(θ : params Net, batch : (ℝ[batch: B, 3], ℝ[batch: B, made: 2])) -> ℝ[] =
  let (x, y) = batch
  mean((Net.apply(θ, x) - y)^2)
"""
BUFFERS = ("norm.centre", "norm.variance")

# Its state has a tensor that starts at a field's value, and a scalar.
ADAGRAD = """
fn adagrad_init(θ : ℝ[...], start : ℝ = 0.1) -> (ℝ[...], ℝ) = (full(start, like = θ), real(0))

fn adagrad_step(θ : ℝ[...], s : (ℝ[...], ℝ), g : ℝ[...], lr : ℝ = 0.01, eps : f64 = 1e-10) =
  let (total, done) = s
  let total = total + g * g
  (θ - lr / (1 + 0.05 * done) * where(total > 0, g / (sqrt(total) + eps), 0), (total, done + 1))
"""

FIELDS = {
    "sgd": {"lr": 0.05, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    "adamw": {"lr": 0.02, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.3},
    "lion": {"lr": 0.01, "betas": (0.8, 0.95), "weight_decay": 0.3},
    "muon": {"lr": 0.02, "momentum": 0.9, "betas": (0.8, 0.95), "weight_decay": 0.3},
    "adafactor": {"lr": 0.3, "decay": 0.7, "d": 1.02, "eps2": 0.2, "weight_decay": 0.1},
    "adagrad": {"lr": 0.05, "start": 0.2},
}
CLIP, EMA = 0.7, 0.9


def samples(count=32):
    x = np.random.default_rng(0).normal(size=(count, 3))
    return x, np.sin(x[:, :2] * x[:, 1:])


def settings(kind, **others):
    """With a group of another rate, and one of another kind."""
    other = {"kind": "lion", "lr": 0.003} if kind == "sgd" else {"kind": "sgd", "momentum": 0.5}
    schedule = {"schedule": "cosine(warmup = 2, floor = 0.1)", "grad_clip": CLIP}
    return {
        "objective": "loss",
        "data": samples(),
        "batch": 8,
        "optimizer": {"kind": kind, **FIELDS[kind], **schedule},
        "groups": {"*.down": {"lr": 0.015}, "norm.bias": other},
        "ema": EMA,
    } | others


# Every optimizer at once, and a schedule of the program's own.
RUN = """
fn sawtooth(t : ℝ, total : ℝ) -> ℝ = 1 - (t / 3 - floor(t / 3)) * t / total

optimizer muon {
  lr           = 0.02
  weight_decay = 0.1
  grad_clip    = 0.7
  schedule     = step(every = 2, factor = 0.5, warmup = 2)
  ema          = 0.9
  no_decay     = ("*.bias",)
  groups       = (
    group("first", kind = adafactor, lr = 0.1),
    group("norm.*", kind = adamw, betas = (0.8, 0.9), schedule = sawtooth),
    group("layers.bias", kind = sgd, momentum = 0.5),
    group("shift", kind = lion),
    group("pairs", kind = adagrad, start = 0.2),
  )
}

training run {
  model     = Net
  objective = loss
  optimizer = muon
  epochs    = 2
  data      = stream "net.psk.d" |> shuffle(seed = 1) |> batch(B = 8)
  checkpoint every 3 steps to "ckpt/"
}
"""


def write_run(folder, run=RUN):
    write_dataset(folder / "net.psk.d", "(ℝ[3], ℝ[2])", 32, [samples()])
    (folder / "net.psk").write_text(MODEL + ADAGRAD + run, "utf-8")
    return folder / "net.psk"
