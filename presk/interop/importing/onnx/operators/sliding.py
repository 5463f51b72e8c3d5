"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from presk.interop.importing.onnx.operators.sums import norm
from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.ops import convolutions, scatter, shapes
from presk.interop.importing.ops.arithmetic import Operand, add, div, mul, power, sub
from presk.interop.importing.ops.convolutions import Padding, Steps, patches
from presk.interop.importing.ops.norms import affine
from presk.interop.importing.ops.patches import fold, max_pool_at, numbered
from presk.interop.importing.ops.reductions import largest, mean, summed
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant, floor_divided
from presk.interop.importing.tensor import Tensor, literal
from presk.types.polynomial import Size, product

# Which end gets the odd element of padding that keeps the length.
_SAME = {"SAME_UPPER": True, "SAME_LOWER": False}


@dataclass(frozen=True)
class Window:
    kernel: Steps
    stride: Steps
    dilation: Steps
    padding: Padding
    # With what rounding the number of windows up adds.
    reach: Padding

    @staticmethod
    def of(
        lengths: Sequence[Size],
        kernel_shape: Sequence[Size],
        strides: Steps | None = None,
        dilations: Steps | None = None,
        pads: Steps | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> Window:
        kernel, count = [constant(n, "the size of a filter") for n in kernel_shape], len(lengths)
        stride, dilation, pads = (
            strides or [1] * count,
            dilations or [1] * count,
            pads or [0] * 2 * count,
        )
        if min(*kernel, *stride, *dilation) < 1 or auto_pad not in ("NOTSET", "VALID", *_SAME):
            raise Refusal("its window has a size, a step or a padding that ONNX does not allow")
        padding, reach = [], []
        for d, (n, size, step, gap) in enumerate(
            zip(lengths, kernel, stride, dilation, strict=True)
        ):
            span, before, after = (size - 1) * gap + 1, pads[d], pads[count + d]
            if auto_pad in _SAME:
                total = floor_divided(n - 1, step) * step + span - n
                before, after = _halves(max(constant(total, "the padding"), 0), _SAME[auto_pad])
            is_rounded = ceil_mode and auto_pad == "NOTSET"
            more = convolutions.overhang(n, span, step, before, after) if is_rounded else 0
            padding.append((before, after))
            reach.append((before, after + more))
        return Window(kernel, stride, dilation, padding, reach)

    @staticmethod
    def of_filter(x: Tensor, w: Tensor, given: dict[str, Any]) -> Window:
        if given.setdefault("kernel_shape", w.shape[2:]) != w.shape[2:]:
            raise Refusal(f"its `kernel_shape` is not its filter's, {w.shape[2:]}")
        return Window.of(x.shape[2:], **given)

    @property
    def dims(self) -> range:
        """Those within a window, of the patches."""
        return range(-len(self.kernel), 0)

    @property
    def settings(self) -> convolutions.Window:
        return self.kernel, self.stride, self.reach, self.dilation

    def patches(self, x: Tensor, outside: Operand = 0, padding: Padding | None = None) -> Tensor:
        return patches(x, self.kernel, self.stride, padding or self.reach, self.dilation, outside)


def _halves(total: int, is_upper: bool) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if is_upper else (total - half, half)


@onnx("Conv")
def convolve(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **given: Any
) -> Tensor:
    own = Window.of_filter(x, w, given)
    if x.shape[1] != w.shape[1] * group:
        raise Refusal(f"its filter takes {w.shape[1] * group} channels, and gets {x.shape[1]}")
    y = convolutions.convolve(x, w, own.stride, own.padding, own.dilation, group)
    return affine(y, None, bias, x.rank - 2)


@onnx("ConvInteger")
def convolve_whole(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **given: Any
) -> Tensor:
    w_zero = shapes.along(w_zero, 0, w.rank) if w_zero and w_zero.rank else w_zero
    return convolve(sub(x, x_zero or 0), sub(w, w_zero or 0), **given)


@onnx("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: str,
    output_padding: Steps | None = None,
    output_shape: Steps | None = None,
    **given: Any,
) -> Tensor:
    own, cropping = Window.of_filter(x, w, given), []
    for d, n in enumerate(x.shape[2:]):
        (before, after), more = own.padding[d], output_padding[d] if output_padding else 0
        if output_shape or auto_pad in _SAME:
            whole = own.stride[d] * (n - 1) + more + (own.kernel[d] - 1) * own.dilation[d] + 1
            wanted = output_shape[d + 2 - x.rank] if output_shape else n * own.stride[d]
            total = constant(whole - wanted, "the padding")
            before, after = _halves(total, auto_pad == "SAME_UPPER") if total > 0 else (0, total)
        cropping.append((before, after - more))
    y = convolutions.convolve_transposed(x, w, own.stride, cropping, own.dilation, group)
    return affine(y, None, bias, x.rank - 2)


@onnx("MaxPool")
def max_pool(x: Tensor, *, outputs: int, storage_order: int = 0, **given: Any) -> list[Tensor]:
    own = Window.of(x.shape[2:], **given)
    if outputs == 1:
        return [largest(own.patches(x, -math.inf), own.dims)]
    order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
    places = shapes.permute(numbered([x.shape[d] for d in order]), order)
    return [*max_pool_at(x, places, own.settings)]


@onnx("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **given: Any) -> Tensor:
    own = Window.of(x.shape[2:], **given)
    if count_include_pad and own.reach != own.padding and max(own.dilation) > 1:
        raise Refusal("ONNX and its runtime count a dilated window that overhangs differently")
    counted = own.padding if count_include_pad else [(0, 0)] * len(own.kernel)
    rest = [(a - b, c - d) for (a, c), (b, d) in zip(own.reach, counted, strict=True)]
    if not any(map(any, rest)):
        return mean(own.patches(x), own.dims)
    present = literal(1.0, [n + a + b for n, (a, b) in zip(x.shape[2:], counted, strict=True)])
    return div(summed(own.patches(x), own.dims), summed(own.patches(present, 0, rest), own.dims))


@onnx("LpPool")
def norm_pool(x: Tensor, *, p: float, **given: Any) -> Tensor:
    own = Window.of(x.shape[2:], **given)
    return norm(p, own.patches(x), own.dims)


def _globally(function: Any, x: Tensor) -> Tensor:
    return function(x, range(2, x.rank), True) if x.rank > 2 else x


onnx("GlobalAveragePool")(partial(_globally, mean))
onnx("GlobalMaxPool")(partial(_globally, largest))
onnx("GlobalLpPool")(lambda x, *, p: _globally(partial(norm, p), x))


@onnx("LRN")
def local_response(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = shapes.pad(power(x, 2), 1, *_halves(size - 1, True))
    near = mean(shapes.windows(squares, 1, size, 1), -1)
    return div(x, power(add(mul(alpha, near), bias), beta))


@onnx("Col2Im", fixed="image block")
def folded(x: Tensor, image: Sequence[Size], block: Steps, **given: Any) -> Tensor:
    return fold(x, image, Window.of(image, block, **given).settings)


@onnx("MaxUnpool", fixed="shape")
def unpool(x: Tensor, at: Tensor, shape: Sequence[Size] | None = None, **given: Any) -> Tensor:
    own = Window.of(x.shape[2:], **given)
    each = zip(x.shape[2:], own.kernel, own.stride, own.padding, strict=True)
    usual = [*x.shape[:2], *((n - 1) * step + size - sum(ends) for n, size, step, ends in each)]
    if shape and list(shape) != usual:
        raise Refusal("ONNX and its runtime read its indices differently with an `output_shape`")
    at, values = (shapes.flatten(y, 0, x.rank) for y in (at, x))
    return shapes.reshape(scatter.scattered(literal(0.0, [product(usual)]), 0, at, values), usual)
