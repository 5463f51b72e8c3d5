"""What is timed: each workload's sizes, inputs and count of floating-point operations.

Every contestant gets the same inputs, under the names that the Presk programs give them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
# Does the work once, and returns what is compared between the contestants.
Arm = Callable[[], tuple[Any, ...]]

LR, BETAS, EPS, DECAY = 3e-4, (0.9, 0.95), 1e-8, 0.1
THETA = 100_000


@dataclass(frozen=True)
class Model:
    """A training step with AdamW, or a forward pass. `KV` and `FFN` are Llama's."""

    family: Literal["gpt", "llama"]
    D: int
    H: int
    L: int
    B: int
    T: int
    V: int = 92
    KV: int = 0
    FFN: int = 0
    trains: bool = True

    @property
    def consts(self) -> dict[str, int]:
        own = {"KV": self.KV, "FFN": self.FFN} if self.family == "llama" else {}
        return {"V": self.V, "D": self.D, "H": self.H, "L": self.L, "CTX": self.T} | own

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Of one layer's leaves, and then of the others."""
        d, hd = self.D, self.D // self.H
        if self.family == "llama":
            rep = self.H // self.KV
            return {
                "layers.before_attn.gain": (d,),
                "layers.attn.queries": (self.KV, rep, hd, d),
                "layers.attn.keys": (self.KV, hd, d),
                "layers.attn.values": (self.KV, hd, d),
                "layers.attn.out": (d, self.KV, rep, hd),
                "layers.before_mlp.gain": (d,),
                "layers.mlp.gate": (self.FFN, d),
                "layers.mlp.up": (self.FFN, d),
                "layers.mlp.down": (d, self.FFN),
                "tokens": (self.V, d),
                "last.gain": (d,),
            }
        affine = {
            "attn.qkv": (d, 3 * d),
            "attn.out": (d, d),
            "expand": (d, 4 * d),
            "contract": (4 * d, d),
        }
        norms = ("layers.before_attn", "layers.before_mlp", "last")
        return (
            {f"layers.{name}.weight": shape for name, shape in affine.items()}
            | {f"layers.{name}.bias": shape[1:] for name, shape in affine.items()}
            | {f"{name}.{part}": (d,) for name in norms for part in ("weight", "bias")}
            | {"tokens": (self.V, d), "places": (self.T, d)}
        )

    def weights(self) -> Arrays:
        rng = np.random.default_rng(0)

        def leaf(path: str, shape: tuple[int, ...]) -> NDArray[Any]:
            stacked = (self.L, *shape) if path.startswith("layers.") else shape
            if len(shape) == 1:
                return np.full(stacked, not path.endswith("bias"), np.float32)
            return 0.02 * rng.standard_normal(stacked, np.float32)

        return {path: leaf(path, shape) for path, shape in self.shapes.items()}

    def batch(self) -> tuple[NDArray[Any], NDArray[Any]]:
        tokens = np.random.default_rng(1).integers(0, self.V, (self.B, self.T + 1))
        return tokens[:, :-1].copy(), tokens[:, 1:].copy()

    @property
    def flops(self) -> float:
        """Of the products, with the causal half of attention."""
        layer = sum(np.prod(s) for path, s in self.shapes.items() if "layers" in path and s[1:])
        each = self.L * (layer + self.D * (self.T + 1)) + self.V * self.D
        return float((6 if self.trains else 2) * self.B * self.T * each)


@dataclass(frozen=True)
class Operation:
    """One function, with its cotangents for all its arguments if `backward`."""

    kind: Literal["layer_norm", "softmax", "attention"]
    shape: tuple[int, ...]
    backward: bool = False

    def inputs(self) -> list[NDArray[Any]]:
        """The arguments, and last the result's cotangent."""
        further = {
            "layer_norm": [self.shape[-1:]] * 2,
            "softmax": [],
            "attention": [self.shape] * 2,
        }
        rng = np.random.default_rng(0)
        shapes = [self.shape, *further[self.kind], self.shape]
        return [rng.standard_normal(shape, np.float32) for shape in shapes]

    @property
    def flops(self) -> float:
        if self.kind != "attention":
            return 0
        return float((6 if self.backward else 2) * np.prod(self.shape) * (self.shape[2] + 1))


@dataclass(frozen=True)
class Product:
    """[M, K] · [K, N]. `form` says of each operand whether it is stored transposed."""

    M: int
    K: int
    N: int
    form: Literal["nn", "nt", "tn"] = "nn"
    dtype: Literal["f32", "f64"] = "f32"

    def inputs(self) -> list[NDArray[Any]]:
        rng, dtype = np.random.default_rng(0), np.float32 if self.dtype == "f32" else np.float64
        shapes = zip([(self.M, self.K), (self.K, self.N)], self.form, strict=True)
        return [
            rng.standard_normal(s[::-1] if how == "t" else s).astype(dtype) for s, how in shapes
        ]

    @property
    def flops(self) -> float:
        return 2.0 * self.M * self.K * self.N

    def __str__(self) -> str:
        stored = {"nn": "", "nt": ", right transposed", "tn": ", left transposed"}[self.form]
        return f"{self.M} × {self.K} × {self.N}{stored}{', f64' * (self.dtype == 'f64')}"


@dataclass(frozen=True)
class Decoding:
    """So many greedy tokens, after a prompt of so many. Each further prompt is one longer."""

    prompt: int
    tokens: int
    prompts: int = 1


@dataclass(frozen=True)
class Research:
    """A training step of one of the examples that `research.py` lists."""

    example: str
    weights: Arrays
    batch: tuple[NDArray[Any], ...]


Workload = Model | Operation | Product

GPT = Model("gpt", D=384, H=6, L=6, B=16, T=256)
SMALL_GPT = Model("gpt", D=64, H=4, L=2, B=8, T=64)
MODELS: Mapping[str, Workload] = {
    "GPT step": GPT,
    "GPT forward": Model("gpt", D=384, H=6, L=6, B=16, T=256, trains=False),
    "Llama step": Model("llama", D=384, H=6, L=6, B=16, T=256, KV=2, FFN=1024),
    "Small GPT step": SMALL_GPT,
}
OPERATIONS: Mapping[str, Workload] = {
    f"{title} {list(work.shape)}, {passes}": replace(work, backward=passes != "forward")
    for title, work in (
        ("Layer norm", Operation("layer_norm", (4096, 768))),
        ("Softmax", Operation("softmax", (4096, 1024))),
        ("Causal attention", Operation("attention", (16, 6, 256, 64))),
        ("Causal attention", Operation("attention", (1, 6, 2048, 64))),
    )
    for passes in ("forward", "with backward")
}
PRODUCTS: Mapping[str, Workload] = {
    str(product): product
    for product in (
        Product(256, 256, 256),
        Product(1024, 1024, 1024),
        Product(2048, 2048, 2048),
        Product(4096, 384, 1536),
        Product(1, 4096, 4096),
        Product(1, 4096, 4096, "nt"),
        Product(16, 4096, 4096),
        Product(4096, 4096, 16),
        Product(997, 1001, 1003),
        Product(1024, 1024, 1024, "nt"),
        Product(384, 4096, 1536, "tn"),
        Product(1024, 1024, 1024, dtype="f64"),
        Product(509, 763, 251, "nt", "f64"),
    )
}


@dataclass(frozen=True)
class Published:
    """A model of `imported.py`."""

    name: str
    batch: int
    trains: bool = False
    tokens: int = 64
