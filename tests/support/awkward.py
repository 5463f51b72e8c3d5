"""A small project with awkward text in every name, string, comment and path that can hold it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from presk.data.dataset import write_dataset
from tests.support.typesetting import HOSTILE

# What ends a comment or a string, starts markup or a formula, or drives a terminal.
TEXT = f"=1 {HOSTILE} '`a` $(b) | [c](d) [/e] __f__ <img src=x> \x1b[31m\x07\x9b ??/ $"
CONTROLS = "\x1b\x07\x9b"
# As a user should see it.
SHOWN = TEXT.translate({ord(x): ascii(x)[1:-1] for x in f"\n{CONTROLS}"})
NAME = TEXT.replace("/", "")

LIBRARY = """\
-- cython: boundscheck=True
-- distutils: libraries = absent
-- coding: latin-1 REMARK
module def {
  param ϵ, ε : ℝ[]  init = normal(std = 1.0)
  fn lambda(int : ℝ[...]) -> ℝ[...] = tanh(int * ϵ) * ε  -- REMARK
}
"""

PROGRAM = """\
-- REMARK
import "LIBRARY" as cdef

const None = 4  -- REMARK
dim B
dim T

-- REMARK\\
module __Lm__ {
  param θ, theta : ℝ[_vocab_: 7, None]  init = normal(std = 1.0)
  param forward, EDOM : ℝ[seq: T, None]  init = normal(std = 1.0)
  param 重み : ℝ[None, _vocab_: 7]  init = normal(std = 1.0)
  use self : cdef.def
  fn apply(SEED : idx[7][batch: B, seq: T]) -> ℝ[batch: B, _vocab_: 7] =
    let torch = embed(θ, SEED) * forward + embed(theta, SEED) * EDOM  -- REMARK
    let LENGTH = mean(axis seq, self.lambda(torch))
    LENGTH · 重み
}

fn _loss_(θ : params __Lm__, ERANGE : (idx[7][batch: B, seq: T], idx[7][batch: B])) -> ℝ[] =
  let (NULL, errno) = ERANGE
  let EINVAL = __Lm__.apply(θ, NULL)
  mean(cross_entropy(EINVAL, errno))

fn main(θ : params __Lm__, k : key, VOCABULARY : idx[7][batch: B, seq: T])
    -> idx[7][batch: B] uses Rand =
  sample(k, __Lm__.apply(θ, VOCABULARY))

optimizer adamw { lr = 0.1 }

training run {
  model = __Lm__
  objective = _loss_
  optimizer = adamw
  epochs = 1
  data = stream "DATA" |> batch(B = 2)
  checkpoint every 2 steps to "FOLDER"
}

inference serve { model = __Lm__ }
"""
DIMS = {"B": 2, "T": 3}
CALL = ["--entry", "_loss_", "--dim", "B=2", "--dim", "T=3"]


@dataclass(frozen=True)
class Project:
    source: Path
    data: Path

    def beside(self, suffix):
        """An awkward path that is free."""
        return self.source.with_name(NAME + suffix)


def write_project(folder):
    """The source's path has the whole text in it, and is relative if the folder is."""
    source = folder / f"{TEXT}.psk"
    source.parent.mkdir(parents=True)
    found = Project(source, source.with_name(f"{NAME}.psk.d"))
    rng = np.random.default_rng(0)
    samples = rng.integers(7, size=(4, 3)), rng.integers(7, size=4)
    write_dataset(found.data, "(idx[7][seq: 3], idx[7][])", 4, [samples])
    strings = {"LIBRARY": f"{NAME}.lib.psk", "DATA": found.data.name, "FOLDER": f"{NAME}.ckpt"}
    for path, text in {source: PROGRAM, found.beside(".lib.psk"): LIBRARY}.items():
        text = text.replace("REMARK", TEXT.replace("\n", ""))
        for hole, string in strings.items():
            spelled = string.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            text = text.replace(hole, spelled)
        path.write_text(text, "utf-8")
    return found


def assert_harmless(text):
    """Nothing in it drives a terminal."""
    lines = [line for line in text.split("\n") if any(x in line for x in CONTROLS)]
    assert not lines, lines[:3]
