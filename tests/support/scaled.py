"""What other libraries make of rows in each scaled format."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats

MX = {
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxfp8/e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp6": formats.format_info_mxfp6_e2m3,
    "mxfp6/e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp4": formats.format_info_mxfp4_e2m1,
}
FP8 = ("fp8", "fp8/row", "fp8/e5m2", "fp8/e5m2/row")
# torchao is kept off the path, since `transformers` would import it for every test.
ORACLES = Path(sys.prefix) / "oracles"
TORCHAO = """
import pickle, sys, torch
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

def through(rows):
    x = torch.from_numpy(rows)
    whole = torch.nn.functional.pad(x, (0, -x.shape[1] % 16))
    scale = per_tensor_amax_to_scale(x.abs().max())
    stored = NVFP4Tensor.to_nvfp4(whole, per_tensor_scale=scale)
    return stored.dequantize(torch.float32)[:, : x.shape[1]].numpy()

results = [through(rows) for rows in pickle.load(sys.stdin.buffer)]
with open(sys.argv[1], "wb") as out:
    pickle.dump(results, out)
"""


def rows_of(count, length, seed=0):
    """Rows of very different sizes, with an outlier, zeros, ties and a largest that saturates."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, length)) * 2.0 ** rng.integers(-9, 4, (count, 1))
    rows[0] = rng.integers(-31, 32, length) / 4
    rows[1, : length // 2] = 0
    rows[-1, length // 3] *= 100
    return rows.astype(np.float32)


def by_gfloat(name, rows):
    def block(values):
        return gfloat.quantize_block(MX[name], values.astype(np.float64), gfloat.compute_scale_amax)

    starts = range(0, rows.shape[1], 32)
    blocks = [np.concatenate([block(row[k : k + 32]) for k in starts]) for row in rows]
    return np.array(blocks, np.float32)


def by_ml_dtypes(name, rows):
    """The elements and the scales."""
    dtype = ml_dtypes.float8_e5m2 if "e5m2" in name else ml_dtypes.float8_e4m3fn
    peaks = np.abs(rows).max(axis=1 if name.endswith("row") else None, keepdims=True)
    scales = peaks / np.float32(ml_dtypes.finfo(dtype).max)
    return (rows / scales).astype(dtype).astype(np.float32), scales


def denoted(name, rows):
    return by_gfloat(name, rows) if name in MX else np.multiply(*by_ml_dtypes(name, rows))


def by_torchao(matrices):
    if not (ORACLES / "torchao").is_dir():
        pytest.skip("needs torchao: make .venv/.oracles")
    with tempfile.NamedTemporaryFile() as results:
        environment = os.environ | {"PYTHONPATH": str(ORACLES)}
        command = [sys.executable, "-c", TORCHAO, results.name]
        done = subprocess.run(
            command, input=pickle.dumps(matrices), env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return pickle.load(results)
