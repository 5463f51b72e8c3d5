"""Whether a machine's result is close to the reference's, and a gradient to central differences."""

import gmpy2
import numpy as np

from presk.data.reals import widen
from presk.running.pipeline import Options, Pipeline
from presk.types import flatten, unflatten
from presk.types.formats import Format

BITS = {Format.F64: 53, Format.F32: 24, Format.BF16: 8, Format.F16: 11}
# Roundings of the largest element that a result may be off by. Long sums are never made narrow.
ROUNDINGS = {Format.F64: 2**9, Format.F32: 2**9, Format.BF16: 2**3, Format.F16: 2**3}
# How much further than the reference at its own precision a machine may stray.
STRAY = 32
# However ill-conditioned the program, an f64 result has 30 right bits, which no wrong one has.
LOOSEST_F64 = 2**-30
STEP = 2.0**-80


def narrowest(realization):
    formats = [realization.default, *realization.functions.values(), *realization.storage.values()]
    return min(formats, key=BITS.get)


def gaps(exact, actual):
    """For each leaf, the largest error relative to the leaf's size. Indices must be equal.

    The generator keeps intermediate values near 1, so a leaf that cancels counts as of size 1.
    """
    found = []
    for x, y in zip(map(np.asarray, exact), map(np.asarray, actual), strict=True):
        assert x.shape == y.shape, f"the shape is {y.shape}, and should be {x.shape}"
        if x.dtype != object:
            found.append(0.0 if np.array_equal(x, y) else np.inf)
            continue
        x, y = x.astype(float), widen(y).astype(float)
        found.append(np.abs(x - y).max(initial=0) / np.abs(x).max(initial=1))
    return np.array(found)


def assert_close(case, exact, actual, realization):
    """Within some roundings, or else about as far off as the reference is at that precision.

    The second band is the program's own amplification of roundings, measured with no machine code.
    """
    format = narrowest(realization)
    found, allowed = gaps(exact, actual), ROUNDINGS[format] * 2.0 ** -BITS[format]
    if np.all(found <= allowed):
        return
    for bits in range(BITS[format], BITS[format] + 3):
        rough = flatten(case.entry.result, case.run(bits=bits))
        allowed = np.maximum(allowed, STRAY * gaps(exact, rough))
    if format is Format.F64:
        allowed = np.minimum(allowed, LOOSEST_F64)
    assert np.all(found <= allowed), f"in {format} the gaps are {found}, and may be {allowed}"


def is_chaotic(case, exact):
    """Whether even the reference, at 53 bits, has fewer right bits than an f64 result must."""
    rough = flatten(case.entry.result, case.run(bits=BITS[Format.F64]))
    return gaps(exact, rough).max(initial=0) > LOOSEST_F64


def assert_gradient(case, gradient):
    """Along one random direction, which a wrong gradient is orthogonal to with probability 0.

    A central difference is off by about `STEP`², and 256 bits keep its roundings below that.
    """
    wrt, rng = case.program.wrt, np.random.default_rng(case.program.seed)
    loss = case.checked.entry("loss")
    evaluate = Pipeline(case.checked.core, loss, Options("interp", mode="training"))
    evaluate = evaluate.executable()
    types = [loss.parameters[position].type for position in wrt]
    point = [flatten(ty, case.args[position]) for ty, position in zip(types, wrt, strict=True)]
    direction = [[rng.standard_normal(x.shape) for x in each] for each in point]

    def moved(step):
        args = list(case.args)
        for position, ty, xs, ds in zip(wrt, types, point, direction, strict=True):
            shifted = [np.asarray(x + d * step, object) for x, d in zip(xs, ds, strict=True)]
            args[position] = unflatten(ty, shifted)
        return evaluate(args, case.dims).item()

    with gmpy2.context(precision=256):
        step = gmpy2.mpfr(STEP)
        expected = (moved(step) - moved(-step)) / (2 * step)
        flat = [d for each in direction for d in each]
        actual = sum(np.sum(g * d) for g, d in zip(gradient, flat, strict=False))
        gap = abs(actual - expected) / (1 + abs(expected))
    assert gap < 2.0**-100, f"the gradient gives {actual:.6g}, and differences {expected:.6g}"
