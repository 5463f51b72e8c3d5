"""Windows with their places in the image: pooling that tells them, and folding back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from presk.interop.importing import stored
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add
from presk.interop.importing.ops.convolutions import (
    Steps,
    Window,
    adaptive_ends,
    each,
    patches,
    pooling,
)
from presk.interop.importing.ops.lookup import gather, index_select
from presk.interop.importing.ops.reductions import argmax, largest
from presk.interop.importing.ops.scatter import check_places, scattered
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import DType, Tensor, literal, positions
from presk.types.polynomial import Size, product


def numbered(shape: Sequence[Size]) -> Tensor:
    """Each element's number in row-major order."""
    check_places(shape)
    places = literal(0)
    for d, length in enumerate(shape):
        places = add(shapes.along(positions(length), d, len(shape)), places, length)
    return places


def _first_largest(near: Tensor, places: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Over the last `count` dimensions, and which of the `places` has it."""
    places = shapes.expand(places, near.shape)
    flat, places = (shapes.flatten(y, y.rank - count, y.rank) for y in (near, places))
    chosen = gather(places, -1, argmax(flat, -1, True))
    return largest(near, range(-count, 0)), shapes.squeeze(chosen, -1)


def max_pool_at(x: Tensor, places: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    return _first_largest(patches(x, *window, -math.inf), patches(places, *window), len(window[0]))


def _max_pool(count: int, x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    return max_pool_at(x, numbered(x.shape[-count:]), pooling(count, x, *settings))


def _adaptive_windows(x: Tensor, d: int, count: int) -> Tensor:
    """With their elements as a new last dimension. A short one repeats its last."""
    starts, stops = np.array(adaptive_ends(x.shape[d], count), int).reshape(count, 2).T
    sizes = stops - starts
    if count and sizes.sum() == x.shape[d] and len({*sizes}) == 1:
        return shapes.windows(x, d, int(sizes[0]), int(sizes[0]))
    at = np.minimum(starts[:, None] + np.arange(sizes.max(initial=1)), stops[:, None] - 1)
    return shapes.moved(index_select(x, d, stored.constant(at, DType.INT, "sources")), d + 1, -1)


def _adaptive_max_pool(count: int, x: Tensor, lengths: Steps) -> tuple[Tensor, Tensor]:
    near, places = x, numbered(x.shape[-count:])
    for k, length in enumerate(each(lengths, count)):
        near = _adaptive_windows(near, x.rank - count + k, length)
        places = _adaptive_windows(places, k, length)
    return _first_largest(near, places, count)


def unpool(x: Tensor, at: Tensor, image: Sequence[Size], *_window: Steps) -> Tensor:
    first = x.rank - len(image)
    at, values = (shapes.flatten(y, first, x.rank) for y in (at, x))
    whole = scattered(literal(0.0, [*x.shape[:first], product(image)]), first, at, values)
    return shapes.unflatten(whole, first, *image)


for _count in (1, 2, 3):
    aten(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    aten(f"adaptive_max_pool{_count}d")(partial(_adaptive_max_pool, _count))
aten("max_unpool2d", "max_unpool3d")(unpool)


def _window(kernel: Steps, dilation: Steps, padding: Steps, stride: Steps) -> Window:
    return each(kernel, 2), each(stride, 2), [(n, n) for n in each(padding, 2)], each(dilation, 2)


@aten("im2col")
def unfold(x: Tensor, *settings: Steps) -> Tensor:
    near = patches(x, *_window(*settings))
    near = shapes.permute(near, [*range(x.rank - 2), -2, -1, -4, -3])
    return shapes.flatten(shapes.flatten(near, x.rank, x.rank + 2), x.rank - 3, x.rank)


def overlaid(near: Tensor, image: Sequence[Size], window: Window) -> Tensor:
    """The adjoint of `patches`. The padding goes to one more pixel, which is then dropped."""
    pixels, d = product(image), near.rank - 2 * len(image)
    places = patches(numbered(image), *window, pixels)
    values = shapes.flatten(shapes.expand(near, [*near.shape[:d], *places.shape]), d, near.rank)
    at = shapes.along(shapes.flatten(places, 0, places.rank), d, d + 1)
    whole = scattered(literal(0.0, [*values.shape[:d], pixels + 1]), d, at, values, "sum")
    return shapes.unflatten(shapes.narrow(whole, d, 0, pixels), d, *image)


def fold(x: Tensor, image: Sequence[Size], window: Window) -> Tensor:
    """The adjoint of `unfold`."""
    counts = patches(literal(0, image), *window).shape[: len(image)]
    near = shapes.transpose(shapes.unflatten(x, -2, -1, product(window[0])), -1, -2)
    return overlaid(shapes.reshape(near, [*near.shape[:-2], *counts, *window[0]]), image, window)


@aten("col2im")
def _fold(x: Tensor, image: Sequence[Size], *settings: Steps) -> Tensor:
    return fold(x, image, _window(*settings))
