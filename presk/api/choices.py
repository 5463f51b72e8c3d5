"""The words that options choose among. This loads no NumPy, so `--help` can list them at once."""

from presk.analysis.lab.balance.layer import (
    DEVICE_WAYS,
    INPUTS,
    KERNELS,
    KINDS,
    MEETINGS,
    SHAPES,
    WAYS,
    Split,
)
from presk.analysis.lab.versus.names import SAMPLES, TIERS, WORKLOADS

__all__ = [
    "DEVICE_WAYS",
    "INPUTS",
    "KERNELS",
    "KINDS",
    "MAX_LAYERS",
    "MAX_PAIRS",
    "MEETINGS",
    "METRICS",
    "SHAPES",
    "TIERS",
    "WAYS",
    "WORKLOADS",
    "Split",
]

METRICS = tuple(SAMPLES)
# In `balance` a token is one call into native code, which an interrupt has to wait for.
MAX_LAYERS = 64
MAX_PAIRS = 100_000
