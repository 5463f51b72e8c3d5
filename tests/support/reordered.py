"""One program in two orders of its declarations, whose leaves have equal shapes to be mixed up."""

from pathlib import Path

import numpy as np

from presk.data.dataset import write_dataset

_PARAMETERS = ["param half : ℝ[2]", "param β : ℝ[2]", "param c : ℝ[2]", "param d : ℝ[2]"]
_SOURCE = """
dim B
module Layer {{ param w : ℝ[2] }}
module M {{
  use layers : stack{{2}}(Layer)
  {}
  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B] = x · (half + 2 * β + 4 * c + 8 * d)
}}
fn loss(θ : params M, x : ℝ[batch: B, 2]) -> ℝ[] = mean((M.apply(θ, x) - 1)^2)
optimizer adamw {{
  lr = 0.25
  weight_decay = 0.5
}}
training run {{
  model = M
  objective = loss
  optimizer = adamw
  epochs = 2
  train = ("half", "β", "d")
  no_decay = ("half", "β")
  data = stream "x.psk.d" |> batch(B = 1)
  checkpoint every 2 steps to "ckpt/"
}}
"""
# Exact in every type, with a subnormal of binary16.
WEIGHTS = {
    "half": np.array([1, -2.5]),
    "β": np.array([3, 2.0**-20]),
    "c": np.array([5.0, 6]),
    "d": np.array([7.0, 8]),
    "layers.w": np.array([[9.0, 10], [11, 12]]),
}
# What `M.apply` gives for the samples, which are the rows of the identity.
APPLIED = [83, 85.5 + 2.0**-19]


def write_both(folder):
    """The paths of the two programs, which share their samples."""
    write_dataset(Path(folder, "x.psk.d"), "ℝ[2]", 2, [[np.eye(2)]])
    paths = Path(folder, "first.psk"), Path(folder, "second.psk")
    for path, parameters in zip(paths, (_PARAMETERS, _PARAMETERS[::-1]), strict=True):
        path.write_text(_SOURCE.format("\n  ".join(parameters)), "utf-8")
    return paths


def write_mixed(path, weights=WEIGHTS):
    """safetensors as its own library writes it, with every type of real."""
    import torch
    from safetensors.torch import save_file

    types = {"half": torch.bfloat16, "β": torch.float16, "c": torch.float32}
    tensors = {name: torch.tensor(x, dtype=types.get(name)) for name, x in weights.items()}
    save_file(tensors, path, metadata={'a "}': "{\n"})
