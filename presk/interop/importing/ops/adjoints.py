"""The backward operators, which a model has if it takes gradients in its forward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from presk.interop.importing import stored
from presk.interop.importing.ops import convolutions, shapes
from presk.interop.importing.ops.arithmetic import div
from presk.interop.importing.ops.convolutions import Steps, each, patches
from presk.interop.importing.ops.patches import overlaid
from presk.interop.importing.ops.products import contract
from presk.interop.importing.ops.reductions import summed
from presk.interop.importing.ops.scatter import scattered
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import DType, Tensor, literal


@aten("avg_pool2d_backward")
def of_avg_pool(
    dy: Tensor, x: Tensor, kernel: Steps, stride: Steps, padding: Steps, ceil: bool, *counting: Any
) -> Tensor:
    window = convolutions.pooling(2, x, kernel, stride, padding, [1], ceil)
    shares = div(dy, convolutions.divisors(x, window, *counting))
    return overlaid(shares.with_dims(dy.rank, dy.rank, (), ()), x.shape[-2:], window)


@aten("max_pool2d_with_indices_backward")
def of_max_pool(dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """The last of the `settings` has the places of the maxima."""
    d = x.rank - 2
    empty, at, dy = (
        shapes.flatten(y, d, x.rank) for y in (literal(0.0, x.shape), settings[-1], dy)
    )
    return shapes.reshape(scattered(empty, d, at, dy, "sum"), x.shape)


@aten("_adaptive_avg_pool2d_backward")
def of_adaptive_pool(dy: Tensor, x: Tensor) -> Tensor:
    dims = range(x.rank)
    for d in dims[-2:]:
        count, length = (constant(y.shape[d], "the size of a window") for y in (dy, x))
        shares = np.zeros((count, length))
        for row, (start, stop) in zip(
            shares, convolutions.adaptive_ends(length, count), strict=True
        ):
            row[start:stop] = 1 / (stop - start)
        table = stored.constant(shares, DType.FLOAT, "shares")
        dy = contract(dy, [*dims[:d], "window", *dims[d + 1 :]], table, ["window", d], dims)
    return dy


@aten("convolution_backward")
def of_convolution(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    _bias: object,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    _output_padding: Steps,
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """By the input, the filter and the bias."""
    count, kernel = w.rank - 2, [constant(n, "the size of a filter") for n in w.shape[2:]]
    stride, padding, dilation = (each(own, count) for own in (stride, padding, dilation))
    # The filter slides over `large`, and `small` has an element for each of its places.
    large, small = (dy, x) if transposed else (x, dy)
    each_dim = zip(large.shape[2:], small.shape[2:], kernel, stride, padding, dilation, strict=True)
    amounts = [
        (before, (places - 1) * step + (size - 1) * gap + 1 - before - length)
        for length, places, size, step, before, gap in each_dim
    ]
    back = convolutions.convolve if transposed else convolutions.convolve_transposed
    near = shapes.unflatten(patches(large, kernel, stride, amounts, dilation), 1, groups, -1)
    places, taps = range(count), [("tap", k) for k in range(count)]
    left, right = ["b", "g", "c", *places, *taps], ["b", "g", "o", *places]
    dw = contract(near, left, shapes.unflatten(small, 1, groups, -1), right, ["g", "o", "c", *taps])
    dx, bias = back(dy, w, stride, amounts, dilation, groups), summed(dy, [0, *range(2, dy.rank)])
    slopes = zip((dx, shapes.flatten(dw, 0, 2), bias), wanted, strict=True)
    return [own if is_wanted else None for own, is_wanted in slopes]
