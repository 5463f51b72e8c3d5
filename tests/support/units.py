"""Operands for the tensor cores, and MMA-Sim's word on their products."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np

from presk.lowering.realize.products import Products
from presk.types.formats import Format
from tests.support.random_programs import case_of, generate

# The chip and the operands' types.
PAIRS = [
    *((chip, name, name) for chip in ("a100", "h100") for name in ("bf16", "f16", "tf32")),
    ("h100", "f8e4m3", "f8e4m3"),
    ("h100", "f8e5m2", "f8e5m2"),
    ("h100", "f8e4m3", "f8e5m2"),
]
KINDS = ("normal", "spread", "tiny", "huge", "special", "crowded")
# NumPy's type, or a wider one, and the exponents of the least subnormal and the largest number.
_TYPES = {
    "bf16": (ml_dtypes.bfloat16, -133, 127),
    "f16": (np.float16, -24, 15),
    "tf32": (np.float32, -136, 127),
    "f8e4m3": (ml_dtypes.float8_e4m3fn, -9, 7),
    "f8e5m2": (ml_dtypes.float8_e5m2, -16, 15),
}


def realization(chip, left="bf16", right=None, **more):
    return {"default": "f32", "products": {"inputs": [left, right or left], "unit": chip}, **more}


def representable(x, name):
    x = np.asarray(x).astype(_TYPES[name][0]).astype(np.float32)
    return (x.view(np.uint32) >> 13 << 13).view(np.float32) if name == "tf32" else x


def lines(rng, kind, name, count, depth):
    """So many lines of terms. Products of `tiny` and `huge` ones lie about the ends of f32."""
    _, low, high = _TYPES[name]
    shape = count, depth
    x = rng.standard_normal(shape)
    if kind == "crowded":
        # Terms so near their bound that a block's sum needs more than 32 bits.
        x = np.full(shape, 2 - 2.0 ** -{"bf16": 7, "f8e4m3": 3, "f8e5m2": 2}.get(name, 10))
        x *= rng.choice([-1, 1], (count, 1)) * np.where(np.arange(depth) < 16, 2**-5, 1)
    elif kind != "normal":
        start, end, noise = {
            "tiny": (max(low, -80), max(low, -80) + 32, 3),
            "huge": (min(high, 64) - 10, min(high, 64), 2),
            "spread": (low, high, 12),
            "special": (-3, 3, 1),
        }[kind]
        exponents = rng.integers(start, end, (count, 1)) + rng.integers(-noise, noise + 1, shape)
        x = np.sign(x) * np.ldexp(rng.uniform(1, 1.8, shape), np.clip(exponents, low, high))
        x[rng.random(shape) < rng.choice([0.05, 0.9], (count, 1))] = 0
    if kind == "special":
        specials = [np.nan] if name == "f8e4m3" else [np.nan, np.inf, -np.inf, np.inf]
        x = np.where(rng.random(shape) < 0.5 / max(depth, 1), rng.choice(specials, shape), x)
    return representable(x, name)


def simulated(chip, left, right, a, b):
    """The sums of `a * b` along the last axis, by one instruction after another."""
    import torch
    from mmasim.nv_ptx.sim import MMA, WGMMA

    types = ".".join(name.removeprefix("f8") for name in (left, right))
    if left.startswith("f8"):
        instruction = WGMMA("Hopper", f"m64n8k32.f32.{types}")
    else:
        shape = "m16n8k8" if left == "tf32" else "m16n8k16"
        instruction = MMA({"a100": "Ampere", "h100": "Hopper"}[chip], f"{shape}.f32.{types}.f32")
    a, b = np.broadcast_arrays(a, b)
    zeros = [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % 32 if a.shape[-1] else 32)]
    x, y = (torch.from_numpy(np.pad(x, zeros).astype(np.float32)) for x in (a, b))
    total = torch.zeros(a.shape[:-1])
    return instruction.dpa(x.to(instruction.a_type), y.to(instruction.b_type), total).numpy()


def same_bytes(a, b):
    """NaN payloads aside."""
    a, b = (np.where(np.isnan(x), np.float32("nan"), x) for x in map(np.asarray, (a, b)))
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def on_a_unit(seed):
    """A random program whose products run on one of the units."""
    case, (chip, left, right) = case_of(seed), PAIRS[seed % len(PAIRS)]
    products = Products(Format(left), Format(right), unit=chip)
    return replace(case, realization=replace(case.realization, products=products))


def seeds_with_products(seeds):
    return [seed for seed in seeds if re.search(r"·|matmul|ein\[|conv", generate(seed).text)]
