"""Reading between elements: along one dimension at a time, or at the points of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.interop.importing import stored
from presk.interop.importing.ops import lookup, shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    cast,
    clamp,
    div,
    equal,
    floor,
    formula,
    maximum,
    mul,
    nearest,
    remainder,
    sub,
    where,
)
from presk.interop.importing.ops.functions import absolute
from presk.interop.importing.ops.matrices import bordered
from presk.interop.importing.ops.products import contract
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import check_table, constant, quotient
from presk.interop.importing.tensor import DType, Tensor, literal, positions
from presk.types.polynomial import Size


@dataclass(frozen=True)
class Filter:
    """Linear, or cubic with this slope at 1. A `stretch` below 1 widens it against aliasing."""

    slope: float | None = None
    stretch: float = 1
    # Whether positions outside get no weight. Otherwise they read the nearest end.
    excludes: bool = False

    @property
    def reach(self) -> int:
        return math.ceil((1 if self.slope is None else 2) / self.stretch)

    def weights(self, offsets: NDArray[Any]) -> Any:
        a, t = self.slope, np.abs(offsets) * self.stretch
        if a is None:
            return np.maximum(1 - t, 0)
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        return np.where(t <= 1, near, far * (t < 2))

    def read(self, x: Tensor, d: int, places: NDArray[Any]) -> Tensor:
        old = constant(x.shape[d], "the length that it resizes")
        check_table(2 * self.reach * len(places))
        at = np.floor(places)[:, None] + np.arange(1 - self.reach, self.reach + 1)
        weights = self.weights(at - places[:, None])
        weights *= (at >= 0) & (at < old) if self.excludes else 1
        weights /= np.where((total := weights.sum(1, keepdims=True)) == 0, 1, total)
        sources = stored.constant(np.clip(at, 0, old - 1).astype(int), DType.INT, "sources")
        near, dims = lookup.index_select(x, d, sources), range(x.rank)
        shares = stored.constant(weights, DType.FLOAT, "shares")
        return contract(near, [*dims[: d + 1], "tap", *dims[d + 1 :]], shares, [d, "tap"], dims)

    def enlarged(self, x: Tensor, d: int, count: int) -> Tensor:
        """With `count` pixels for each, at any length. Their weights repeat: none is gathered."""
        places, offsets = (np.arange(count) + 0.5) / count - 0.5, np.arange(2 * self.reach + 1)
        weights = self.weights(offsets - self.reach - places[:, None])
        padded, dims = bordered("replication", x, d, self.reach, self.reach), range(x.rank)
        near = shapes.windows(padded, d, len(offsets), 1)
        shares = stored.constant(weights, DType.FLOAT, "shares")
        result, names = [*dims[: d + 1], "phase", *dims[d + 1 :]], {"phase": "phase"}
        y = contract(near, [*dims, "tap"], shares, ["phase", "tap"], result, names)
        return shapes.flatten(y, d, d + 2)


# The weights of the four neighbours, by the distance from the second.
_CUBIC = (
    "-0.75 * {0} * (1 - {0})^2",
    "(1.25 * {0} - 2.25) * {0}^2 + 1",
    "(-1 - 1.25 * {0}) * (1 - {0})^2 + 1",
    "-0.75 * (1 - {0}) * {0}^2",
)


def _neighbours(at: Tensor, mode: str) -> list[tuple[Tensor, Operand]]:
    """The positions that are read for one between them, each with its weight."""
    if mode == "nearest":
        return [(nearest(at), 1)]
    base = floor(at)
    if mode == "linear":
        return [(base, sub(1, sub(at, base))), (add(base, 1), sub(at, base))]
    return [(add(base, k - 1), formula(text, sub(at, base))) for k, text in enumerate(_CUBIC)]


def _picked(x: Tensor, d: int, new: Size, factor: float | None, shift: float) -> Tensor:
    old = x.shape[d]
    count = quotient(new, old)
    if isinstance(count, int) and factor in (None, count):
        return shapes.repeat_each(x, count, d)
    if isinstance(step := quotient(old, new), int) and factor in (None, 1 / step):
        return shapes.narrow(x, d, int(shift * step), new, step)
    if isinstance(old, int) and isinstance(new, int):
        # PyTorch's rounding to f32 decides which pixel is the nearest.
        ratio = np.float32(1 / factor) if factor else np.float32(old) / np.float32(new)
        places = np.minimum((np.arange(new, dtype=np.float32) + np.float32(shift)) * ratio, old - 1)
        return lookup.index_select(x, d, stored.constant(places.astype(int), DType.INT, "sources"))
    centres = add(positions(new), shift)
    return lookup.index_select(
        x, d, div(centres, factor) if factor else div(mul(centres, old), new)
    )


def _blended(
    x: Tensor, d: int, new: Size, factor: float | None, corners: bool, mode: str, smooths: bool
) -> Tensor:
    old, own = x.shape[d], Filter(None if mode == "linear" else -0.5 if smooths else -0.75)
    if new == old and (factor in (None, 1) or corners or (mode == "linear" and not smooths)):
        return x
    count = quotient(new, old)
    if isinstance(count, int) and factor in (None, count) and not (corners or smooths):
        return own.enlarged(x, d, count)
    if corners:
        ratio = div(sub(old, 1), maximum(sub(new, 1), 1)) if new != 1 else literal(0.0)
    else:
        ratio = div(1, factor) if factor else div(old, new)
    shift = 0 if corners and not smooths else 0.5
    if smooths or (isinstance(old, int) and isinstance(new, int)):
        _, length = (constant(n, "the length that it resizes") for n in (old, new))
        step = ratio.value or 0
        own = Filter(own.slope, 1 / max(step, 1), excludes=True) if smooths else own
        return own.read(x, d, (np.arange(length, dtype=float) + shift) * step - shift)
    taps = _neighbours(sub(mul(add(positions(new), shift), ratio), shift), mode)
    terms = (mul(lookup.index_select(x, d, at), shapes.along(w, d, x.rank)) for at, w in taps)  # type: ignore[arg-type]
    return reduce(add, terms)


def _targets(
    x: Tensor, lengths: Sequence[Size] | None, factors: Sequence[Any]
) -> list[tuple[int, Size, float | None]]:
    """For each dimension that is resized, its new length and the factor, if one is given."""
    dims = range(2, x.rank)
    given = factors[0] or () if factors and not isinstance(factors[0], float) else factors
    own: list[Any] = [*given, *[None] * len(dims)]
    lengths = lengths or [_scaled(x.shape[d], factor) for d, factor in zip(dims, own, strict=False)]
    return [*zip(dims, shapes.sizes(lengths), own, strict=False)]


def _scaled(length: Size, factor: float) -> Size:
    if isinstance(length, int):
        return int(length * factor)
    above, below = factor.as_integer_ratio()
    if (scaled := quotient(length * above, below)) is None:
        raise Refusal(f"the length {factor}·{length} is not whole", "let fewer lengths vary")
    return scaled


def upsample_nearest(
    shift: float, x: Tensor, lengths: Sequence[Size] | None, *factors: Any
) -> Tensor:
    for d, new, factor in _targets(x, lengths, factors):
        x = _picked(x, d, new, factor, shift)
    return x


def upsample(
    mode: str,
    smooths: bool,
    x: Tensor,
    lengths: Sequence[Size] | None,
    corners: bool,
    *factors: Any,
) -> Tensor:
    if x.dtype is not DType.FLOAT:
        raise Refusal("it rounds integers in a way of its own", "cast them to reals first")
    for d, new, factor in _targets(x, lengths, factors):
        x = _blended(x, d, new, factor, corners, mode, smooths)
    return x


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    aten(f"upsample_nearest{_count}d")(partial(upsample_nearest, 0))
    aten(f"_upsample_nearest_exact{_count}d")(partial(upsample_nearest, 0.5))
    aten(f"upsample_{_linear}{_count}d")(partial(upsample, "linear", False))
aten("upsample_bicubic2d")(partial(upsample, "cubic", False))
aten("_upsample_bilinear2d_aa")(partial(upsample, "linear", True))
aten("_upsample_bicubic2d_aa")(partial(upsample, "cubic", True))


def _reflected(at: Tensor, low: Operand, high: Operand) -> Tensor:
    if (span := sub(high, low)).value == 0:
        return mul(at, 0)
    return sub(high, absolute(sub(remainder(sub(at, low), mul(2, span)), span)))


def _taps(
    at: Tensor, length: Size, mode: str, outside: str, corners: bool
) -> list[tuple[Tensor, Operand]]:
    """Along one axis, for places that go from -1 to 1."""
    last = sub(length, 1)
    at = div(mul(add(at, 1), last) if corners else sub(mul(add(at, 1), length), 1), 2)
    taps = _neighbours(at, mode)
    if outside == "reflection":
        ends = (0, last) if corners else (-0.5, add(last, 0.5))
        taps = [(_reflected(place, *ends), weight) for place, weight in taps]
    if outside == "zeros":
        taps = [(x, where(equal(clamp(x, 0, last), x), weight, 0.0)) for x, weight in taps]
    return [(lookup.as_indices(cast(x, DType.FLOAT), length), weight) for x, weight in taps]


MODES, OUTSIDES = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, outside: int, corners: bool) -> Tensor:
    """`mode` and `outside` are positions in `MODES` and `OUTSIDES`."""
    settings, dims = (MODES[mode], OUTSIDES[outside], corners), range(2, x.rank)
    each = [_taps(shapes.select(grid, -1, x.rank - 1 - d), x.shape[d], *settings) for d in dims]
    batch, terms = shapes.along(positions(x.shape[0]), 0, grid.rank - 1), []
    for taps in itertools.product(*each):
        read = lookup.indexed(x, [batch, None, *(at for at, _ in taps)])
        weight = reduce(mul, (w for _, w in taps), literal(1))
        terms.append(mul(read, shapes.unsqueeze(weight, -1)))
    y = shapes.moved(reduce(add, terms), -1, 1)
    return shapes.expand(y, [*x.shape[:2], *grid.shape[1:-1]])
