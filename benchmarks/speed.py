"""The time of models, single operations and products, each beside its peers."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from benchmarks.race import racing
from benchmarks.workloads import MODELS, OPERATIONS, PRODUCTS, Product, Workload
from cython_kernels import host

FRAMEWORKS = ("Presk", "PyTorch", "torch.compile", "JAX")
# A peer may not use AVX-512 where it could, so the models also show Presk without it.
NARROW = "Presk, AVX2"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


@cache
def peak_flops() -> float:
    """The best of several runs of nothing but f32 fused multiply-adds, on all cores at once."""
    cores, best = len(os.sched_getaffinity(0)), 0.0
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(7):
            start = time.perf_counter()
            counts = pool.map(host.multiply_add, [host.VARIANTS[0]] * cores, [50_000_000] * cores)
            best = max(best, 2 * sum(counts) / (time.perf_counter() - start))
    return best


def _table(
    works: Mapping[str, Workload], contestants: Sequence[str], turns: int, only: str
) -> Iterable[float]:
    peak, ratios = peak_flops(), []
    heading("Milliseconds", *contestants, "Presk ÷ best peer", "Share of peak")
    with racing(contestants, turns) as race:
        for title, work in works.items():
            if only not in title:
                continue
            times = race(work)
            ours, *peers = (own for name, own in times.items() if name != NARROW)
            ratios.append(ours.median / min(peer.median for peer in peers))
            halved = isinstance(work, Product) and work.dtype == "f64"
            share = f"{work.flops / ours.median / peak * (1 + halved):.0%}" if work.flops else ""
            row(title, *times.values(), f"{ratios[-1]:.2f}", share)
    return ratios


def models(turns: int, only: str) -> None:
    narrow = [NARROW] if host.VARIANTS[0] == "avx512" else []
    _table(MODELS, [*FRAMEWORKS, *narrow], turns, only)


def operations(turns: int, only: str) -> None:
    _table(OPERATIONS, FRAMEWORKS, turns, only)


def products(turns: int, only: str) -> None:
    if ratios := _table(PRODUCTS, ("Presk", "NumPy", "PyTorch"), turns, only):
        row("Geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}", "")
