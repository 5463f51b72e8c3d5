"""Compressed weights drawn at random, and what they denote by the formula alone."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle
from pathlib import Path

import numpy as np
import scipy.linalg

import presk
from presk.api.model_folders import program_files, write_folder
from presk.data.compressed import Axes, Compressed, Matrix, Scheme


def random_matrix(rng: np.random.Generator, scheme: Scheme, columns: int, depth: int) -> Matrix:
    size = 1 / np.sqrt(depth) / scheme.levels.astype(float).std()
    scales = rng.uniform(0.5, 1.5, (columns, scheme.groups(depth))) * size
    scales *= rng.choice([-1, 1], scales.shape)
    gains = rng.uniform(0.5, 1.5, depth).astype(np.float16) if scheme.gains else None
    integers = rng.choice(scheme.levels, (columns, depth))
    return Matrix(scheme, integers, scales.astype(np.float16), gains)


def random_leaf(
    shape: Sequence[int], axes: Axes, schemes: Sequence[Scheme], seed: int = 0
) -> Compressed:
    """The matrices take the schemes in turn."""
    rng, (count, columns, depth) = np.random.default_rng(seed), axes.sizes(shape)
    chosen = zip(range(count), cycle(schemes), strict=False)
    return Compressed.of(shape, axes, (random_matrix(rng, x, columns, depth) for _, x in chosen))


def turn(scheme: Scheme, depth: int) -> np.ndarray:
    block = scipy.linalg.hadamard(scheme.rotation) / np.sqrt(scheme.rotation)
    return np.kron(np.eye(depth // scheme.rotation), block)


def denoted(matrix: Matrix) -> np.ndarray:
    """In binary64."""
    depth = matrix.integers.shape[1]
    scales = matrix.scales.astype(float)[:, np.arange(depth) // matrix.scheme.group]
    gains = 1 if matrix.gains is None else matrix.gains.astype(float)
    return (matrix.integers * scales) @ turn(matrix.scheme, depth) * gains


TINY_LLAMA = {"V": 70, "D": 64, "H": 2, "KV": 1, "L": 3, "FFN": 96}


def compressed_llama(folder: Path) -> tuple[presk.Program, dict]:
    """A small model with every matrix compressed, which is also written to the folder."""
    program = presk.load(files("presk") / "examples" / "serve_llama.psk", TINY_LLAMA)
    module = program.checked.serving.model
    params = program.init(module)
    schemes = [Scheme(bits, 32 * (1 + bits % 2), 32, gains=bits > 3) for bits in range(2, 9)] * 2
    for k, (path, x) in enumerate(x for x in dict(params).items() if "gain" not in x[0]):
        contracted = (2, 3, 4) if path.endswith("out") else (x.ndim - 1,)
        axes = Axes(int(path != "tokens"), contracted)
        params[path] = random_leaf(x.shape, axes, schemes[k:], seed=k)
    write_folder(folder, program_files(program, module), program.checked.tree(module), params)
    return program, params


COMPRESS = "compress dense --samples inputs.npy --tune 0 --threads 1"


def write_compressible():
    """The model and the samples of `COMPRESS`, in the working directory."""
    program = presk.loads("""dim B
    module M {
      param w : ℝ[64, 32]  init = normal(std = 0.2)
      fn apply(x : ℝ[B, 64]) = x · w
    }
    fn logits(θ : params M, x : ℝ[B, 64]) = M.apply(θ, x)""")
    write_folder("dense", program_files(program, "M"), program.checked.tree("M"), program.init("M"))
    np.save("inputs.npy", np.random.default_rng(0).standard_normal((12, 64)))
