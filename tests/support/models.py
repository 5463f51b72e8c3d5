"""Small programs and their data, shared by the tests of the API, training and serving."""

from pathlib import Path

import numpy as np

import presk
from presk.data.dataset import write_dataset

EXAMPLES = Path(presk.__file__).with_name("examples")
TINY_GPT = {"V": 11, "CTX": 8, "D": 8, "H": 2, "L": 2}
TINY_LLAMA = {"V": 11, "CTX": 8, "D": 16, "H": 4, "KV": 2, "L": 2, "FFN": 12}

LINE = """
dim B

module Line {
  param w : ℝ[2, 1]  init = xavier_uniform
  param b : ℝ[1]
  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B, 1] = x · w + b
}

fn loss(θ : params Line, batch : (ℝ[batch: B, 2], ℝ[batch: B, 1])) -> ℝ[] =
  let (x, y) = batch
  mean((Line.apply(θ, x) - y)^2)
"""

LINE_RUN = (
    LINE
    + """
optimizer adamw {
  lr = 0.25
  weight_decay = 0.01
  grad_clip = 4.0
  schedule = cosine(warmup = 2)
}

training run {
  model = Line
  objective = loss
  optimizer = adamw
  epochs = 3
  data = stream "line.psk.d" |> shuffle(seed = 5) |> batch(B = 4)
}
"""
)

DROPPING = """
dim B

module Net {
  param up   : ℝ[2, 8]  init = xavier_uniform
  param bias : ℝ[8]     init = normal(std = 0.1)
  param down : ℝ[8, 1]  init = xavier_uniform
  fn apply(k : key, x : ℝ[batch: B, 2]) -> ℝ[batch: B, 1] uses Rand =
    dropout(0.25, k, tanh(x · up + bias)) · down
}

fn loss(θ : params Net, k : key, batch : (ℝ[batch: B, 2], ℝ[batch: B, 1])) -> ℝ[] uses Rand =
  let (x, y) = batch
  mean((Net.apply(θ, k, x) - y)^2)

optimizer adamw {
  lr = 0.05
  weight_decay = 0.1
  grad_clip = 1.0
  schedule = cosine(warmup = 3)
}

training run {
  model = Net
  objective = loss
  optimizer = adamw
  epochs = 5
  data = stream "line.psk.d" |> shuffle(seed = 2) |> batch(B = 3)
  checkpoint every 2 steps to "ckpt/"
}
"""


def line_samples():
    i = np.arange(10)
    x = np.stack([i / 4 - 1, (i * i % 7) / 4], axis=1)
    return x, 3 * x[:, :1] - 2 * x[:, 1:] + 1


def write_program(folder, text):
    """The program as model.psk, beside the samples that its run reads."""
    write_dataset(folder / "line.psk.d", "(ℝ[2], ℝ[1])", 10, [line_samples()])
    (folder / "model.psk").write_text(text, encoding="utf-8")
    return folder / "model.psk"


def random_params(prog, module, seed=0):
    """Every leaf is random, because a bias of zeros or a gain of ones can hide a wrong model."""
    rng = np.random.default_rng(seed)
    return {path: 0.5 * rng.standard_normal(x.shape) for path, x in prog.init(module).items()}


def windows(count, length, vocabulary, seed=0):
    tokens = np.random.default_rng(seed).integers(vocabulary, size=(count, length + 1))
    return tokens[:, :-1], tokens[:, 1:]


def as_bytes(tree):
    return {path: (leaf.dtype, leaf.tobytes()) for path, leaf in tree.items()}


def finished(trainer):
    """The bytes of the last weights, and the log without its times."""
    for _ in trainer:
        pass
    log = [{key: x for key, x in record.items() if key != "ms"} for record in trainer.log]
    return as_bytes(trainer.params), log
