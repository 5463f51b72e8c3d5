"""Measures the worst error of each elementary function, in units in the last place.

Every float32 is compared with the float64 function, and the worst cases are measured again with
MPFR. The float64 functions are compared with MPFR on seeded samples. Run `python -m tools.ulp`.
"""

import math

import click
import gmpy2
import numpy as np

from cython_kernels import elementary

FUNCTIONS = ("exp", "log", "tanh", "sin", "cos", "erf")
BOUND = 2.0
CHUNK = 1 << 16
CONFIRMED = 100


def errors(name: str, inputs: np.ndarray) -> np.ndarray:
    """The error of a function at each input, against MPFR. A wrong special value has error ∞."""
    exact = getattr(gmpy2, name)
    with gmpy2.context(precision=96):
        values = [exact(gmpy2.mpfr(x)) for x in inputs.tolist()]
        nearest = [float(value) for value in values]
        # Relative to the nearest double, so that the remainder of a tiny value does not underflow.
        rest = [
            float(value / near - 1) if near and math.isfinite(near) else 0.0
            for value, near in zip(values, nearest, strict=True)
        ]
    return distance(getattr(elementary, name)(inputs), np.array(nearest), np.array(rest))


def distance(actual: np.ndarray, nearest: np.ndarray, rest: np.ndarray | float = 0.0) -> np.ndarray:
    """How many last places of its type `actual` lies from `nearest·(1 + rest)`."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        place = np.maximum(np.frexp(nearest)[1] - 1 - info.nmant, info.minexp - info.nmant)
        gap = np.abs(np.ldexp(actual - nearest, -place) - np.ldexp(nearest, -place) * rest)
        rounded = nearest.astype(actual.dtype)
    same_sign = np.signbit(actual) == np.signbit(rounded)
    regular = np.isfinite(rounded) & (nearest != 0) & np.isfinite(actual) & same_sign
    agree = ((actual == rounded) & same_sign) | (np.isnan(actual) & np.isnan(rounded))
    underflow = (nearest == 0) & same_sign & (np.abs(actual) == info.smallest_subnormal)
    return np.where(regular, gap, np.where(agree, 0.0, np.where(underflow, 1.0, np.inf)))


def samples(dtype: type[np.floating], count: int, seed: int) -> np.ndarray:
    """A quarter each: any bit pattern, the range of exp, the range of the fits, and around 1."""
    random = np.random.default_rng(seed)
    share = count // 4
    patterns = np.frombuffer(random.bytes(share * np.dtype(dtype).itemsize), dtype)
    reach = -1.01 * np.log(np.finfo(dtype).smallest_subnormal)
    spread = [random.uniform(-limit, limit, share) for limit in (reach, 7)]
    return np.concatenate([patterns, *spread, random.uniform(0, 2, share)], dtype=dtype)


def worst_float32(name: str, stride: int) -> tuple[float, float]:
    function = getattr(elementary, name)
    suspects = []
    for start in range(0, 1 << 32, CHUNK * stride):
        stop = min(start + CHUNK * stride, 1 << 32)
        x = np.arange(start, stop, stride, dtype=np.uint32).view("f4")
        with np.errstate(all="ignore"):
            actual, nearest = function(x), function(x.astype(np.float64))
            # A correctly rounded result is within half a place, and most results are.
            off = np.flatnonzero(actual.view("u4") != nearest.astype("f4").view("u4"))
        if off.size:
            gaps = distance(actual[off], nearest[off])
            suspects.append((float(gaps.max()), float(x[off[gaps.argmax()]])))
    worst = [x for _, x in sorted(suspects, key=lambda suspect: -suspect[0])[:CONFIRMED]]
    return worst_of(name, np.array(worst, np.float32))


def worst_float64(name: str, count: int) -> tuple[float, float]:
    seeds = range(math.ceil(count / CHUNK))
    return max(worst_of(name, samples(np.float64, CHUNK, seed)) for seed in seeds)


def worst_of(name: str, inputs: np.ndarray) -> tuple[float, float]:
    gaps = errors(name, inputs)
    return float(gaps.max()), float(inputs[gaps.argmax()])


@click.command(help=__doc__)
@click.option("--stride", default=1, help="Take every n-th float32.")
@click.option("--count", default=10**7, help="The number of float64 samples.")
def main(stride: int, count: int) -> None:
    click.echo("| Function | `f32` | at | `f64` | at |\n|---|---|---|---|---|")
    worst = 0.0
    for name in FUNCTIONS:
        (single, x), (double, y) = worst_float32(name, stride), worst_float64(name, count)
        click.echo(f"| `{name}` | {single:.2f} | {x:.9g} | {double:.2f} | {y!r} |")
        worst = max(worst, single, double)
    if worst > BOUND:
        raise click.ClickException(f"an error of {worst:.2f} ULP is above the bound of {BOUND}")


if __name__ == "__main__":
    main()
