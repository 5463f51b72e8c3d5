"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.interop.importing import layout
from presk.interop.importing.graph import current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add, div, formula, mul, sub
from presk.interop.importing.ops.functions import stop_grad
from presk.interop.importing.ops.reductions import mean, variance
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import Tensor, as_reals, literal


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """The weight and the bias line up with the dimensions before the `trailing` ones."""
    for operation, own in ((mul, weight), (add, bias)):
        if own is not None:
            x = operation(x, own.with_dims(own.rank, own.rank, *[()] * trailing))
    return x


def standardised(x: Tensor, dims: Sequence[int], eps: float, *, centred: bool = True) -> Tensor:
    if 0 in x.shape:
        return x
    if list(dims) == [x.rank - 1] and x.axes_of(dims) == [len(x.node.axes) - 1] == [*x.dims[-1]]:
        text = f"nn.{'layer' if centred else 'rms'}_norm({{}}, {float(eps)!r})"
        own = as_reals(x).node
        return replace(x, node=current().emit(text, own, axes=own.axes, pins=own.names[-1:]))
    if centred:
        x = sub(x, mean(x, dims, True))
        x.node.hint = x.node.hint or "centred"
    return div(x, formula("sqrt({})", add(mean(formula("{}^2", x), dims, True), eps)))


@aten("layer_norm")
def layer_norm(
    x: Tensor,
    shape: Sequence[object],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Tensor:
    x = layout.last(x, x.rank - 1) if len(shape) == 1 else x
    return affine(standardised(x, range(x.rank - len(shape), x.rank), eps), weight, bias)


@aten("rms_norm")
def rms_norm(
    x: Tensor,
    shape: Sequence[object],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    epsilon: float = 2**-23,
) -> Tensor:
    """`epsilon` is that of the type in which the original computes."""
    eps = epsilon if eps is None else eps
    dims = range(x.rank - len(shape), x.rank)
    return affine(standardised(x, dims, eps, centred=False), weight, None)


@aten("group_norm")
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Tensor:
    grouped = shapes.unflatten(x, 1, groups, -1)
    y = shapes.flatten(standardised(grouped, range(2, x.rank + 1), eps), 1, 3)
    return affine(layout.single(y, 1), weight, bias, x.rank - 2)


def by_statistics(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor,
    variance: Tensor,
    eps: float,
) -> Tensor:
    """Batch normalisation with given statistics."""
    centred = sub(x, centre.with_dims(1, 1, *[()] * (x.rank - 2)))
    # Their first use names their axes.
    for own in filter(None, (variance, weight)):
        if len(at := centred.axes_of([1])) == len(own.node.free) == 1:
            layout.renamed(own, {0: centred.node.names[at[0]]})
    scale = div(1 if weight is None else weight, formula("sqrt({})", add(variance, eps)))
    return affine(centred, scale, bias, x.rank - 2)


@aten("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> tuple[Tensor]:
    return (by_statistics(x, weight, bias, centre, variance, eps),)


@aten("_native_batch_norm_legit.no_stats")
def by_own_statistics(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    _training: bool,
    _momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """It also gives the batch's mean, and the inverse of its deviation."""
    dims = [0, *range(2, x.rank)]
    centre, spread = mean(x, dims), variance(x, dims, 0)
    inverse = formula("1 / sqrt({})", add(spread, eps))
    return by_statistics(x, weight, bias, centre, spread, eps), centre, inverse


@aten("_native_batch_norm_legit_functional")
def updating_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor,
    spread: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    if not training:
        (y,) = batch_norm(x, weight, bias, centre, spread, momentum, eps)
        return y, *[literal(0.0, [0])] * 2, centre, spread
    y, own, inverse = by_own_statistics(x, weight, bias, training, momentum, eps)
    pairs = (centre, own), (spread, variance(x, [0, *range(2, x.rank)], 1))
    return y, own, inverse, *(stop_grad(add(old, sub(new, old), momentum)) for old, new in pairs)
