"""Convolutions and pooling, along any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import Operand, div
from presk.interop.importing.ops.norms import affine
from presk.interop.importing.ops.products import contract
from presk.interop.importing.ops.reductions import largest, mean, summed
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant, floor_divided, is_linear, quotient
from presk.interop.importing.tensor import Tensor, as_reals, literal
from presk.types.polynomial import Size

Steps = Sequence[int]
# The amounts before and after each dimension.
Padding = Sequence[tuple[Size, Size]]
# The kernel, the stride, the padding and the dilation.
Window = tuple[Steps, Steps, Padding, Steps]

_IMAGE = ("batch", "channel", "row", "col")


def each(given: int | Steps, count: int) -> list[int]:
    """One value stands for all the dimensions."""
    own = [given] if isinstance(given, int) else [constant(n, "a step") for n in given]
    return own * count if len(own) == 1 else own


def patches(
    x: Tensor, kernel: Steps, stride: Steps, padding: Padding, dilation: Steps, outside: Operand = 0
) -> Tensor:
    """Windows along the last dimensions, whose elements are as many new ones."""
    dims = range(x.rank - len(kernel), x.rank)
    for d, amounts in zip(dims, padding, strict=True):
        x = shapes.pad(x, d, *amounts, outside)
    for d, size, step, gap in zip(dims, kernel, stride, dilation, strict=True):
        x = shapes.windows(x, d, size, step, gap)
    return x


def convolve(
    x: Tensor, w: Tensor, stride: Steps, padding: Padding, dilation: Steps, groups: int
) -> Tensor:
    kernel = [constant(n, "the size of a filter") for n in w.shape[2:]]
    settings: list[set[Any]] = [
        set(kernel),
        set(stride),
        {n for pair in padding for n in pair},
        set(dilation),
    ]
    is_plain = all(len(own) == 1 for own in settings) and len(kernel) == 2 and groups == 1
    lengths = [*x.shape[1:], *settings[2]]
    if is_plain and is_linear(x.shape[0]) and all(isinstance(n, int) and n >= 0 for n in lengths):
        return _conv2d(x, w, *(current().example(own.pop()) for own in settings))
    taps = ("dt",) if len(kernel) == 1 else ("dz", "dy", "dx")[-len(kernel) :]
    if w.node.free:
        w = layout.renamed(w, dict(zip(w.order, ("channel", "inp", *taps), strict=False)))
    x = layout.renamed(x, _signal_names(x) if x.node.free else {})
    near = shapes.unflatten(patches(x, kernel, stride, padding, dilation), 1, groups, -1)
    filters = shapes.unflatten(layout.without_ones(w, range(w.rank)), 0, groups, -1)
    places, within = range(len(kernel)), [("tap", k) for k in range(len(kernel))]
    left, right = ["b", "g", "c", *places, *within], ["g", "o", "c", *within]
    names = (
        {"c": "inp", "o" if groups == 1 else "g": "channel"}
        if quotient(w.shape[0], groups) == 1 or groups == 1
        else {"g": "group", "c": "inp", "o": "member"}
    )
    y = contract(near, left, filters, right, ["b", "g", "o", *places], names)
    return layout.single(shapes.flatten(y, 1, 3), 1)


def _signal_names(x: Tensor) -> dict[int, str]:
    is_signal = x.order == [0, 1, 2] and x.rank == 3
    return dict(enumerate(("batch", "channel", "seq"))) if is_signal else {}


def _conv2d(x: Tensor, w: Tensor, size: int, stride: int, padding: int, dilation: int) -> Tensor:
    x = layout.arranged(as_reals(x), _IMAGE)
    w = layout.arranged(as_reals(w), ("out", "inp", "dy", "dx"))
    spare = 2 * padding - dilation * (size - 1) - 1
    lengths = x.shape[0], w.shape[0], *(floor_divided(n + spare, stride) + 1 for n in x.shape[2:])
    text = "nn.conv2d{{{0}, stride = {1}, padding = {2}" + ", dilation = {3}" * (dilation > 1)
    filling = size, stride, padding, dilation, x.node, w.node
    axes = list(map(Axis, _IMAGE, lengths))
    return Tensor.plain(current().emit(text + "}}({4}, {5})", *filling, axes=axes, is_typed=True))


def convolve_transposed(
    x: Tensor, w: Tensor, stride: Steps, cropping: Padding, dilation: Steps, groups: int
) -> Tensor:
    """The adjoint of `convolve`."""
    kernel = [constant(n, "the size of a filter") for n in w.shape[2:]]
    dims = range(2, x.rank)
    if kernel == list(stride) and set(dilation) == {1}:
        # No two pixels reach the same output.
        taps = [("tap", d) for d in dims]
        x, w = shapes.unflatten(x, 1, groups, -1), shapes.unflatten(w, 0, groups, -1)
        result = ["b", "g", "o", *(label for d in dims for label in (d, ("tap", d)))]
        names: dict[Any, str] = {
            "c": "inp",
            "o": "channel",
            **dict(zip(taps[::-1], ("dx", "dy", "dz"), strict=False)),
        }
        y = contract(x, ["b", "g", "c", *dims], w, ["g", "c", "o", *taps], result, names)
        for d in range(1, len(kernel) + 2):
            y = layout.single(shapes.flatten(y, d, d + 2), d)
        for d, (before, after) in zip(dims, cropping, strict=True):
            y = shapes.pad(y, d, 0 - before, 0 - after)
        return layout.renamed(
            y,
            {
                y.axes_of([d])[0]: x.node.names[at[0]]
                for d in dims
                if len(at := x.axes_of([d + 1])) == 1 and y.axes_of([d])
            },
        )
    padding = []
    for d, size, step, gap, (before, after) in zip(
        dims, kernel, stride, dilation, cropping, strict=True
    ):
        x = shapes.flatten(shapes.pad(shapes.unsqueeze(x, d + 1), d + 1, 0, step - 1), d, d + 2)
        padding.append((gap * (size - 1) - before, gap * (size - 1) - after - (step - 1)))
    filters = shapes.flatten(shapes.transpose(shapes.unflatten(w, 0, groups, -1), 1, 2), 0, 2)
    return convolve(x, shapes.flip(filters, dims), [1] * len(kernel), padding, dilation, groups)


@aten("convolution")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    output_padding: Steps,
    groups: int,
) -> Tensor:
    count = w.rank - 2
    stride, padding, dilation = (each(own, count) for own in (stride, padding, dilation))
    extra = each(output_padding, count) if transposed else [0] * count
    amounts = [(n, n - more) for n, more in zip(padding, extra, strict=True)]
    y = (convolve_transposed if transposed else convolve)(x, w, stride, amounts, dilation, groups)
    return affine(y, None, bias, count)


def overhang(length: Size, span: int, step: int, before: int, after: int) -> int:
    """The padding that rounding the count of windows up adds. None starts in the padding after."""
    count = floor_divided(length + (before + after - span + step - 1), step) + 1
    if current().example((count - 1) * step - length) >= before:
        count -= 1
    return max(constant((count - 1) * step + (span - before - after) - length, "the padding"), 0)


def pooling(
    count: int,
    x: Tensor,
    kernel: Steps,
    stride: Steps = (),
    padding: Steps = (0,),
    dilation: Steps = (1,),
    ceil: bool = False,
) -> Window:
    """What `patches` takes, for a pool's arguments."""
    kernel, stride = each(kernel, count), each(stride or kernel, count)
    amounts = [
        (n, n + (overhang(length, (size - 1) * gap + 1, step, n, n) if ceil else 0))
        for length, size, step, n, gap in zip(
            x.shape[-count:],
            kernel,
            stride,
            each(padding, count),
            each(dilation, count),
            strict=True,
        )
    ]
    return kernel, stride, amounts, each(dilation, count)


def max_pool(count: int, x: Tensor, *settings: Any) -> Tensor:
    return largest(patches(x, *pooling(count, x, *settings), float("-inf")), range(-count, 0))


def divisors(
    x: Tensor, window: Window, count_include_pad: bool = True, divisor_override: int | None = None
) -> Operand:
    """What an average pool divides each window's sum by."""
    kernel, stride, amounts, ones = window
    counted = [n if count_include_pad else 0 for n, _ in amounts]
    rest = [(before - n, after - n) for (before, after), n in zip(amounts, counted, strict=True)]
    if divisor_override or not any(n != 0 for pair in rest for n in pair):
        return divisor_override or math.prod(kernel)
    lengths = zip(x.shape[-len(kernel) :], counted, strict=True)
    present = literal(1.0, [length + 2 * n for length, n in lengths])
    return summed(patches(present, kernel, stride, rest, ones), range(-len(kernel), 0))


def avg_pool(
    count: int,
    x: Tensor,
    kernel: Steps,
    stride: Steps = (),
    padding: Steps = (0,),
    ceil_mode: bool = False,
    *counting: Any,
) -> Tensor:
    window = pooling(count, x, kernel, stride, padding, [1], ceil_mode)
    near, within, by = patches(x, *window), range(-count, 0), divisors(x, window, *counting)
    return mean(near, within) if by == math.prod(window[0]) else div(summed(near, within), by)


def adaptive_ends(length: Size, count: int) -> list[tuple[int, int]]:
    """Where each of so many windows starts and stops."""
    n = constant(length, "the size of a window")
    return [(k * n // count, -(-(k + 1) * n // count)) for k in range(count)]


def adaptive_pool(count: int, x: Tensor, lengths: Sequence[int]) -> Tensor:
    dims = range(x.rank - count, x.rank)
    if 0 in lengths:
        return literal(0.0, [*x.shape[:-count], *each(lengths, count)])
    if set(each(lengths, count)) == {1}:
        return mean(x, dims, True)
    for d, length in zip(dims, each(lengths, count), strict=True):
        if length == 1:
            x = mean(x, d, True)
        elif (size := quotient(x.shape[d], length)) is not None and isinstance(size, int):
            x = mean(shapes.windows(x, d, size, size), -1)
        else:
            ends = adaptive_ends(x.shape[d], length)
            x = shapes.concat([mean(shapes.narrow(x, d, a, b - a), d, True) for a, b in ends], d)
    return x


for _count in (1, 2, 3):
    aten(f"max_pool{_count}d")(partial(max_pool, _count))
    aten(f"avg_pool{_count}d")(partial(avg_pool, _count))
    aten(f"adaptive_avg_pool{_count}d", f"_adaptive_avg_pool{_count}d")(
        partial(adaptive_pool, _count)
    )
