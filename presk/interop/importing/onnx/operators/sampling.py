"""Reading between elements, and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.onnx.values import constant_tensor
from presk.interop.importing.ops import lookup, products, resizing, shapes
from presk.interop.importing.ops.arithmetic import (
    mul,
    where,
)
from presk.interop.importing.ops.shapes import along
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import TABLE, check_table, constant, quotient
from presk.interop.importing.tensor import DType, Tensor
from presk.types.polynomial import Size

# A place so near to a half is one, but for the rounding of a scale such as 1.2.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at.astype(float) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at.astype(float) + 0.5 + _TIE),
}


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
        # As in ONNX Runtime, rounding to `f32` decides which element is the nearest: 6 / 1.2 is 5.
        real: Any = np.float32 if self.mode == "nearest" else np.float64
        k, how = np.arange(new, dtype=real), self.coordinate_transformation_mode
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

    def resized(self, x: Tensor, d: int, new: Size, scale: float, crop: Sequence[float]) -> Tensor:
        old, new = (constant(n, "the length that it resizes") for n in (x.shape[d], new))
        check_table(2 * new)
        places = self.places(old, new, scale, crop)
        if self.mode == "nearest":
            at = np.clip(_ROUNDINGS[self.nearest_mode](places), 0, old - 1).astype(int)
            y = lookup.index_select(x, d, constant_tensor(at, DType.INT, "sources"))
        else:
            slope = {"linear": None, "bilinear": None, "cubic": self.cubic_coeff_a}[self.mode]
            stretch = min(scale, 1) if self.antialias else 1
            y = resizing.Filter(slope, stretch, bool(self.exclude_outside)).read(x, d, places)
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
        ratio = scales[k] if scales else constant(new, "a size") / length
        # Opset 10 has no `nearest_mode`. Its runtime rounds up where it shrinks.
        way = replace(own, nearest_mode="ceil") if version < 11 and ratio < 1 else own
        x = way.resized(x, d, new, ratio, crop)
    return x


@onnx("Upsample", fixed="scales")
def upsample(x: Tensor, scales: Sequence[float], *, mode: str) -> Tensor:
    return resize(x, scales, version=10, mode=mode)


@onnx("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    if x.rank > 5:
        raise Refusal(f"it samples along {x.rank - 2} axes; the limit is 3")
    mode = mode.removeprefix("bi")
    if mode not in resizing.MODES or padding_mode not in resizing.OUTSIDES:
        raise Refusal("it has a mode that ONNX does not")
    modes = resizing.MODES.index(mode), resizing.OUTSIDES.index(padding_mode)
    return resizing.grid_sample(x, grid, *modes, bool(align_corners))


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
    check_table(4 * read * made)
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
