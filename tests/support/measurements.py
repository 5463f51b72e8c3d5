"""Small files of the kinds that measuring leaves: an envelope, a profile and a sweep.

The times are made up, and the machine has 16-byte vectors, so they mean the same everywhere.
"""

import json
from pathlib import Path

from presk.api import precision

PROGRAM = """dim M
dim K
dim N
fn matmul(a : ℝ[M, K], b : ℝ[K, N]) -> ℝ[M, N] = a · b
"""
DIMS = {"M": 4, "K": 8, "N": 8}
MACHINE = {"workers": 2, "vector_bytes": 16}
GROUP = "f32+lanes1+w1"
TILES = ((1, 8), (2, 4), (4, 8))


def key(tile):
    return "form=tiled,tile={}x{},kblock=none,order=IJ,lanes=1,split=none,pack=no".format(*tile)


def profile(samples=3):
    rates = {"pi": 2e10, "beta": 1e10, "lambda": 1e-7}
    model = {"lambda": 1e-6, "spawn": 1e-6, "beta_l2": 6e10, "beta_l3": 2e10, "beta_mem": 7e9}
    model |= {"pi": {GROUP: 1e9}, "rho": {GROUP: 2e9}, "combine": {"pnorm": 2}}
    model |= {"rules": {"lines": True}, "u": 0.1, "spearman": 1.0}
    model["samples"] = [
        {
            "signature": "kernel dot (%0 : f32[4, 8], %1 : f32[8, 8]) -> %2 : f32[4, 8]",
            "layout": key(TILES[k % 3]),
            "group": GROUP,
            "cost": {"work": 512 * (k + 1), "bytes": 512, "traffic": [512] * 3, "loads": 99},
            "seconds": 1e-6 * (2 + k + k % 3),
        }
        for k in range(samples)
    ]
    return {
        "version": 1,
        "dtype": "f32",
        "machine": "another",
        **rates,
        "others": {"f64": rates},
        "spearman": {"counts": 0, "work": 0, "roofline": 0},
        "kernels": [{"signature": "s", "name": "dot", "work": 8, "bytes": 8, "seconds": 1e-6}],
        "machine_desc": MACHINE,
        "layout": model,
    }


def sweep():
    """The summary and the lines."""
    shared = {"entry": "matmul", "config": "M=4,K=8,N=8", "timed": True}
    lines = [
        {
            **shared,
            "nest": "matmul/%2",
            "op": "dot",
            "shape": "[4, 8] [8, 8]",
            "dtype": "f32",
            "key": key(tile),
            "identical": True,
            "interp_checked": True,
            "layout": {"tile": list(tile), "lanes": 1, "split": "none"},
            "median": 1e-6 * (4 - k),
            "mad": 1e-8,
            "predicted": 1e-6 * (2 + k % 2),
        }
        for k, tile in enumerate(TILES)
    ]
    summary = {
        "version": 1,
        **shared,
        "dims": DIMS,
        "consts": {},
        "realization": "f32",
        "mode": "inference",
        "repeat": 3,
        "points": 3,
        "baselines": 0,
        "not_identical": 0,
        "machine": MACHINE,
        "u": 0.1,
        "sweep_seconds": 1.0,
        "wall_seconds": 2.0,
        "cost_seconds": 0.01,
    }
    return summary, lines


def as_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def write_all():
    """Writes m.psk, env.json, p.json and the folder `day` into the working directory."""
    Path("m.psk").write_text(PROGRAM, "utf-8")
    envelope = precision.calibrate("m.psk", "matmul", dims=DIMS, reference="f64")
    precision.write_envelope(envelope, "env.json")
    Path("p.json").write_text(json.dumps(profile(), indent=1))
    summary, lines = sweep()
    Path("day").mkdir()
    Path("day/sweep.json").write_text(json.dumps(summary, indent=1))
    Path("day/matmul__2.jsonl").write_text(as_lines(lines))
