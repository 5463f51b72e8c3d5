"""The sizes, inputs, operation counts and tolerances of the fourteen workloads.

The inputs come from a formula short enough for any other system to repeat.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

F32_BYTES = 4
# What a square root, an exponential or the like counts as, and an element of a softmax.
ELEMENTARY = 8
SOFTMAX = 11
RAY_STEPS = 64
ORBIT_STEPS = 256


@dataclass(frozen=True)
class Tolerance:
    """`absolute + relative·|want|`, or with no `relative`, `absolute·max(|want|, 1)`."""

    absolute: float
    relative: float | None = None

    def accepts(self, got: float, want: float) -> bool:
        if self.relative is None:
            return abs(got - want) <= self.absolute * max(abs(want), 1)
        return abs(got - want) <= self.absolute + self.relative * abs(want)


@dataclass(frozen=True)
class Workload:
    """`sizes` are the constants of its program. `flops` counts every loop at its limit."""

    name: str
    sizes: Mapping[str, int]
    shapes: tuple[Shape, ...]
    output: Shape
    flops: int
    tolerance: Tolerance

    @property
    def label(self) -> str:
        """Such as `softmax_f32_4096x1024`: the shape of the first input, or else of the output."""
        shape = (*self.shapes, self.output)[0]
        return f"{self.name}_f32_{'x'.join(map(str, shape))}"

    @property
    def moved_bytes(self) -> int:
        return F32_BYTES * sum(map(math.prod, (*self.shapes, self.output)))

    def inputs(self) -> list[Array]:
        return tensors(self.shapes)


def mix(numbers: ArrayLike) -> Array:
    """SplitMix64's output function, on each of the numbers."""
    v = np.array(numbers, np.uint64, ndmin=1) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        v ^= v >> np.uint64(shift)
        v *= np.uint64(factor)
    return np.asarray(v ^ v >> np.uint64(31))


def tensors(shapes: Sequence[Shape]) -> list[Array]:
    """Consecutive runs of one sequence in [−½, ½), whose elements are exact in f32."""
    starts = accumulate(map(math.prod, shapes), initial=0)
    return [_run(start, shape) for start, shape in zip(starts, shapes, strict=False)]


def _run(start: int, shape: Shape) -> Array:
    bits = mix(np.arange(start, start + math.prod(shape))) >> np.uint64(40)
    return (bits.astype(np.float32) / np.float32(2**24) - np.float32(0.5)).reshape(shape)


def workloads(*, small: bool = False) -> dict[str, Workload]:
    cut = 16 if small else 1
    n, half, double, rows, width = (extent // cut for extent in (1024, 512, 2048, 4096, 64))
    long = 2**22 // cut**2
    square, wide, table, head = (n, n), (double, double), (rows, n), (n, width)

    def vector(name: str, output: Shape, work: int, tolerance: Tolerance) -> Workload:
        return Workload(name, {"N": long}, ((long,),), output, work * long, tolerance)

    def by_rows(name: str, vectors: int, each_row: int, tolerance: Tolerance) -> Workload:
        shapes = (table, *[(n,)] * vectors)
        return Workload(name, {"M": rows, "N": n}, shapes, table, rows * each_row, tolerance)

    def grid(name: str, shape: Shape, inputs: int, work: int, tolerance: Tolerance) -> Workload:
        flops = work * math.prod(shape)
        return Workload(name, {"N": shape[0]}, (shape,) * inputs, shape, flops, tolerance)

    # The point, three distances, their least, the step and the test for stopping.
    ray_step = 4 + (26 + 3 * ELEMENTARY) + 3 + 3 + 3
    battery = (
        grid("matmul", square, 2, 2 * n, Tolerance(1e-2)),
        Workload(
            "dense",
            {"M": half, "N": n},
            ((half, n), square, (n,)),
            (half, n),
            half * n * (2 * n + 1 + ELEMENTARY),
            Tolerance(1e-2),
        ),
        vector("ewchain", (long,), 8 * (2 + ELEMENTARY), Tolerance(1e-3)),
        vector("reduce", (), 1, Tolerance(5e-2)),
        vector("scan", (long,), 1, Tolerance(1e-2, 1e-4)),
        by_rows("softmax", 0, SOFTMAX * n, Tolerance(1e-7, 1e-3)),
        by_rows("layernorm", 2, 7 * n + 1 + ELEMENTARY, Tolerance(1e-3, 1e-3)),
        by_rows("rmsnorm", 1, 4 * n + 1 + ELEMENTARY, Tolerance(1e-3, 1e-3)),
        Workload(
            "attention",
            {"N": n, "D": width},
            (head, (width, n), head),
            head,
            n * n * (4 * width + 1 + SOFTMAX),
            Tolerance(1e-3, 5e-3),
        ),
        Workload(
            "nbody",
            {"N": double},
            ((double,),) * 4,
            (3 * double,),
            double * double * (17 + ELEMENTARY),
            Tolerance(5e-2, 5e-3),
        ),
        grid("stencil", wide, 1, 4, Tolerance(1e-5, 1e-5)),
        grid("warp2d", square, 1, 27, Tolerance(5e-3, 5e-3)),
        grid("raymarch", square, 1, 7 + ELEMENTARY + RAY_STEPS * ray_step, Tolerance(4e-3, 2e-3)),
        grid("mandelbrot", wide, 0, 12 * ORBIT_STEPS, Tolerance(1.05, 0)),
    )
    return {workload.name: workload for workload in battery}
