"""Reading between elements, and Fourier transforms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.onnx.values import constant_tensor
from presk.interop.importing.ops import lookup, products, shapes
from presk.interop.importing.ops.arithmetic import (
    add,
    cast,
    clamp,
    div,
    equal,
    floor,
    formula,
    mul,
    nearest,
    remainder,
    sub,
    where,
)
from presk.interop.importing.ops.functions import absolute
from presk.interop.importing.ops.reductions import summed
from presk.interop.importing.ops.scatter import along
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant, quotient
from presk.interop.importing.tensor import DType, Tensor, positions
from presk.types.polynomial import Size

# The most entries in a table of weights that is computed for an operator.
TABLE = 2**24

_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def _check_table(entries: float) -> None:
    if entries > TABLE:
        raise Refusal(f"it needs a table of {entries:,.0f} weights; the limit is {TABLE:,}")


@dataclass(frozen=True)
class _Filter:
    """The attributes of `Resize`."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    extrapolation_value: float = 0.0

    def places(self, old: int, new: int, scale: float, crop: Sequence[float]) -> Any:
        k, how = np.arange(new, dtype=float), self.coordinate_transformation_mode
        centred = (k + 0.5) / scale - 0.5
        if how == "tf_crop_and_resize":
            return (crop[0] + (crop[1] - crop[0]) * (k / (new - 1) if new > 1 else k + 0.5)) * (
                old - 1
            )
        return {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (old - new / scale) / 2,
            "pytorch_half_pixel": centred * (new > 1),
            "tf_half_pixel_for_nn": centred + 0.5,
            "align_corners": k * (old - 1) / max(new - 1, 1),
            "asymmetric": k / scale,
        }[how]

    def repeats(self, count: int) -> bool:
        """Whether enlarging so many times gives each element as often, at every length."""
        is_even = self.coordinate_transformation_mode not in ("align_corners", "tf_crop_and_resize")
        if not is_even or self.mode != "nearest" or not 1 <= count <= TABLE:
            return False
        return not _ROUNDINGS[self.nearest_mode](self.places(2, 2 * count, count, ())[:count]).any()

    def weights(self, distance: NDArray[Any]) -> Any:
        if self.mode != "cubic":
            return np.maximum(1 - distance, 0)
        a, t = self.cubic_coeff_a, distance
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        return np.where(t <= 1, near, far * (t < 2))

    def resized(self, x: Tensor, d: int, new: Size, scale: float, crop: Sequence[float]) -> Tensor:
        old, new = (constant(n, "the length that it resizes") for n in (x.shape[d], new))
        stretch = min(scale, 1) if self.antialias else 1
        reach = math.ceil(
            {"nearest": 1, "linear": 1, "bilinear": 1, "cubic": 2}[self.mode] / stretch
        )
        _check_table(2 * reach * new)
        places = self.places(old, new, scale, crop)
        if self.mode == "nearest":
            at = np.clip(_ROUNDINGS[self.nearest_mode](places), 0, old - 1).astype(int)
            y = lookup.index_select(x, d, constant_tensor(at, DType.INT, "sources"))
        else:
            at = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
            weights = self.weights(np.abs(at - places[:, None]) * stretch)
            weights *= (at >= 0) & (at < old) if self.exclude_outside else 1
            weights /= np.where((total := weights.sum(1, keepdims=True)) == 0, 1, total)
            sources = constant_tensor(np.clip(at, 0, old - 1).astype(int), DType.INT, "sources")
            shares = constant_tensor(weights, DType.FLOAT, "shares")
            shares = shares.with_dims(2, 2, *[()] * (x.rank - d - 1))
            y = summed(mul(lookup.index_select(x, d, sources), shares), d + 1)
        if self.coordinate_transformation_mode != "tf_crop_and_resize":
            return y
        inside = constant_tensor((places >= 0) & (places <= old - 1), DType.BOOL, "inside")
        return where(along(inside, d, x.rank), y, self.extrapolation_value)


@onnx("Resize", fixed="roi scales sizes")
def resize(
    x: Tensor,
    roi: Sequence[float] | None = None,
    scales: Sequence[float] | None = None,
    sizes: Sequence[Size] | None = None,
    *,
    version: int,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **given: Any,
) -> Tensor:
    if version < 11:
        scales, roi = roi, None
        given |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    own, dims = _Filter(**given), [x.dim(d) for d in axes] if axes else range(x.rank)
    if x.dtype is not DType.FLOAT and own.mode != "nearest":
        raise Refusal("ONNX does not say how it rounds integers")
    is_cropped = own.coordinate_transformation_mode == "tf_crop_and_resize"
    if sizes and keep_aspect_ratio_policy != "stretch":
        olds = [constant(x.shape[d], "the length that it resizes") for d in dims]
        pick = min if keep_aspect_ratio_policy == "not_larger" else max
        ratio = pick(constant(n, "a size") / old for n, old in zip(sizes, olds, strict=True))
        scales, sizes = [ratio] * len(dims), [int(ratio * old + 0.5) for old in olds]
    for k, d in enumerate(dims):
        old, crop = x.shape[d], [*roi[k :: len(dims)]] if roi and is_cropped else [0, 1]
        scale = scales[k] if scales else quotient(sizes[k], old) if sizes else None
        count = int(scale) if isinstance(scale, int | float) and scale % 1 == 0 else 0
        if crop == [0, 1] and (count == 1 or own.repeats(count)):
            x = shapes.repeat_each(x, count, d) if count > 1 else x
            continue
        length = constant(old, "the length that it resizes")
        new = sizes[k] if sizes else math.floor(np.float32(length) * np.float32(scale))  # type: ignore[arg-type]
        x = own.resized(x, d, new, scales[k] if scales else constant(new, "a size") / length, crop)
    return x


@onnx("Upsample", fixed="scales")
def upsample(x: Tensor, scales: Sequence[float], *, mode: str) -> Tensor:
    return resize(x, scales, version=10, mode=mode)


def _reflected(at: Tensor, low: Any, high: Any) -> Tensor:
    if (span := sub(high, low)).value == 0:
        return mul(at, 0)
    return sub(high, absolute(sub(remainder(sub(at, low), mul(2, span)), span)))


# The weights of the four neighbours, by the distance from the second.
_CUBIC = (
    "-0.75 * {0} * (1 - {0})^2",
    "(1.25 * {0} - 2.25) * {0}^2 + 1",
    "(-1 - 1.25 * {0}) * (1 - {0})^2 + 1",
    "-0.75 * (1 - {0}) * {0}^2",
)


def _taps(
    at: Tensor, length: Size, mode: str, outside: str, corners: int
) -> list[tuple[Tensor, Any]]:
    """The positions that are read along one axis, each with its weight."""
    last = sub(length, 1)
    at = div(mul(add(at, 1), last) if corners else sub(mul(add(at, 1), length), 1), 2)
    base, taps = floor(at), list[tuple[Tensor, Any]]()
    if mode == "nearest":
        taps = [(nearest(at), 1)]
    elif mode in ("linear", "bilinear"):
        taps = [(base, sub(1, sub(at, base))), (add(base, 1), sub(at, base))]
    elif mode in ("cubic", "bicubic"):
        taps = [(add(base, k - 1), formula(x, sub(at, base))) for k, x in enumerate(_CUBIC)]
    if not taps or outside not in ("zeros", "border", "reflection"):
        raise Refusal("it has a mode that ONNX does not")
    if outside == "reflection":
        ends = (0, last) if corners else (-0.5, add(last, 0.5))
        taps = [(_reflected(place, *ends), weight) for place, weight in taps]
    if outside == "zeros":
        taps = [(x, where(equal(clamp(x, 0, last), x), weight, 0.0)) for x, weight in taps]
    return [(lookup.as_indices(cast(x, DType.FLOAT), length), weight) for x, weight in taps]


@onnx("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    if x.rank > 5:
        raise Refusal(f"it samples along {x.rank - 2} axes; the limit is 3")
    each = [
        _taps(
            shapes.select(grid, -1, x.rank - 1 - d), x.shape[d], mode, padding_mode, align_corners
        )
        for d in range(2, x.rank)
    ]
    batch, terms = along(positions(x.shape[0]), 0, grid.rank - 1), []
    for taps in itertools.product(*each):
        read = lookup.indexed(x, [batch, None, *(at for at, _ in taps)])
        terms.append(mul(read, shapes.unsqueeze(reduce(mul, (w for _, w in taps), mul(1, 1)), -1)))
    y = shapes.moved(reduce(add, terms), -1, 1)
    return shapes.expand(y, [*x.shape[:2], *grid.shape[1:-1]])


@onnx("DFT", fixed="length axis")
def fourier(
    x: Tensor, length: Size | None = None, axis: int | None = None, *, inverse: int, onesided: int
) -> Tensor:
    """As a product with a matrix. The last dimension has the real and the imaginary parts."""
    d = x.dim(-2 if axis is None else axis)
    given, parts = (constant(n, "the length of a transform") for n in (x.shape[d], x.shape[-1]))
    is_real = bool(inverse and onesided)
    n = constant(length, "its length") if length else 2 * (given - 1) if is_real else given
    half = n // 2 + 1
    read, made = min(given, half if is_real else n), half if onesided and not inverse else n
    _check_table(4 * read * made)
    turns = np.outer(np.arange(read), np.arange(made)) % n / n
    matrix = np.exp(2j * np.pi * turns) / n if inverse else np.exp(-2j * np.pi * turns)
    if is_real:
        matrix[1 : (n + 1) // 2] *= 2
    table = np.array([[matrix.real, matrix.imag], [-matrix.imag, matrix.real]])
    basis = constant_tensor(table[:parts, : 2 - is_real], DType.FLOAT, "basis")
    result: list[Any] = [*range(d), "k", *range(d + 1, x.rank - 1), "part"]
    theirs = [x.rank - 1, "part", d, "k"]
    return products.contract(shapes.narrow(x, d, 0, read), range(x.rank), basis, theirs, result)


@onnx("STFT", fixed="step length")
def short_fourier(
    x: Tensor, step: int, window: Tensor | None = None, length: int | None = None, *, onesided: int
) -> Tensor:
    size = length or constant(window.shape[0] if window else x.shape[1], "the size of a window")
    frames = shapes.transpose(shapes.windows(x, 1, size, step), 2, 3)
    frames = mul(frames, shapes.unsqueeze(window, 1)) if window else frames
    return fourier(frames, inverse=0, onesided=onesided)
