"""What each workload should give, a cell at a time, in plain f64 that uses nothing of the compiler.

Each formula takes the cell's coordinates and then the inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from presk.analysis.lab.versus.workloads import ORBIT_STEPS, RAY_STEPS, Array, Workload, mix

SCATTERED_CELLS = 251
SPHERES = (((0, 1, 5), 1), ((-2, 0.75, 4), 0.75), ((2, 0.5, 3.5), 0.5))


def cells(workload: Workload) -> list[int]:
    """The flat positions that are checked."""
    n = math.prod(workload.output)
    if n == 1:
        return [0]
    if workload.name == "scan":
        lengths = [1]
        while (longer := 7 * lengths[-1] // 2 + 13) < n:
            lengths.append(longer)
        return [length - 1 for length in (*lengths, n)]
    scattered = mix(n + np.arange(SCATTERED_CELLS)) % np.uint64(n)
    return [0, n - 1, n // 2, n // 3, 2 * (n // 3), *scattered.tolist()]


def mismatch(
    workload: Workload, inputs: Sequence[Array], output: Array, *, tf32: bool = False
) -> str | None:
    """The first thing that is wrong with an output."""
    if output.shape != workload.output or output.dtype != np.float32:
        shape, wanted = list(output.shape), list(workload.output)
        return f"got {output.dtype} of shape {shape}, want float32 of shape {wanted}"
    if tf32 and workload.name in ("matmul", "dense"):
        inputs = [*map(in_tf32, inputs[:2]), *inputs[2:]]
    operands: list[object] = [x.astype(np.float64) for x in inputs] or [workload.sizes["N"]]
    for cell in cells(workload):
        place = map(int, np.unravel_index(cell, workload.output))
        got, want = float(output.flat[cell]), float(FORMULAS[workload.name](*place, *operands))
        if not workload.tolerance.accepts(got, want):
            return f"cell {cell}: got {got:.9g}, want {want:.9g}"
    return None


def in_tf32(x: Array) -> Array:
    """To 11 significant bits, with ties away from zero."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, x)), exponent - 11))


def _ewchain(i: int, x: Array) -> float:
    v: float = x[i]
    for _ in range(8):
        v = math.tanh(v * v + x[i])
    return v


def _shares(scores: Array) -> Array:
    powers = np.exp(scores - scores.max())
    return np.asarray(powers / powers.sum())


def _rmsnorm(row: Array, c: int, gamma: Array) -> float:
    return float(gamma[c] * row[c] / math.sqrt((row * row).mean() + 1e-5))


def _attention(r: int, c: int, q: Array, kt: Array, v: Array) -> float:
    scores = (q[r, :, None] * kt).sum(axis=0) / math.sqrt(len(kt))
    return float((_shares(scores) * v[:, c]).sum())


def _nbody(cell: int, x: Array, y: Array, z: Array, mass: Array) -> float:
    part, i = divmod(cell, len(mass))
    gaps = np.stack([x - x[i], y - y[i], z - z[i]])
    return float((mass * gaps[part] / ((gaps * gaps).sum(axis=0) + 0.01) ** 1.5).sum())


def _stencil(r: int, c: int, x: Array) -> float:
    around = ((r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1))
    return float(sum(x[at] for at in around if min(at) >= 0 and max(at) < len(x)) / 4)


def _warp2d(r: int, c: int, image: Array) -> float:
    n, cos, sin = len(image), math.cos(0.3), math.sin(0.3)
    shifts = ((n - 1) / 2 * (1 - cos - sin), (n - 1) / 2 * (1 - cos + sin))
    cos, sin, x_shift, y_shift = (float(np.float32(number)) for number in (cos, sin, *shifts))
    x = min(max(c * cos + r * sin + x_shift, 0), n - 1)
    y = min(max(r * cos - c * sin + y_shift, 0), n - 1)
    left, top = min(math.floor(x), n - 2), min(math.floor(y), n - 2)
    weights = np.outer([1 - (y - top), y - top], [1 - (x - left), x - left])
    return float((weights * image[top : top + 2, left : left + 2]).sum())


def _raymarch(r: int, c: int, start: Array) -> float:
    n, t = len(start), float(start[r, c])
    ray = ((2 * c + 1) / n - 1, 1 - (2 * r + 1) / n, 1.4)
    dx, dy, dz = (part / math.hypot(*ray) for part in ray)
    for _ in range(RAY_STEPS):
        point = (t * dx, 1.2 + t * dy, t * dz)
        d = min(point[1], *(math.dist(point, centre) - radius for centre, radius in SPHERES))
        t = min(t + max(d, 0), 20)
        if d <= 1e-3 or t == 20:
            break
    return t


def _mandelbrot(r: int, c: int, n: int) -> float:
    """The orbit is chaotic, so this alone works in f32, and rounds each product and sum."""
    x, y = re, im = np.float32(-2 + 3 * c / n), np.float32(-1.5 + 3 * r / n)
    for steps in range(1, ORBIT_STEPS):
        x, y = x * x - y * y + re, 2 * x * y + im
        if x * x + y * y >= 4:
            return steps
    return ORBIT_STEPS


FORMULAS: dict[str, Callable[..., float]] = {
    "matmul": lambda r, c, a, b: (a[r] * b[:, c]).sum(),
    "dense": lambda r, c, a, b, bias: math.tanh((a[r] * b[:, c]).sum() + bias[c]),
    "ewchain": _ewchain,
    "reduce": lambda x: x.sum(),
    "scan": lambda i, x: x[: i + 1].sum(),
    "softmax": lambda r, c, x: float(_shares(x[r])[c]),
    "layernorm": lambda r, c, x, gamma, beta: _rmsnorm(x[r] - x[r].mean(), c, gamma) + beta[c],
    "rmsnorm": lambda r, c, x, gamma: _rmsnorm(x[r], c, gamma),
    "attention": _attention,
    "nbody": _nbody,
    "stencil": _stencil,
    "warp2d": _warp2d,
    "raymarch": _raymarch,
    "mandelbrot": _mandelbrot,
}
