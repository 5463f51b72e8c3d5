"""Steps that run along one axis: padding, windows, convolutions, prefix sums and offsets."""

from dataclasses import replace

from tests.support.random_programs.body import require
from tests.support.random_programs.shapes import Length, fixed, replaced, visible, without


def pad(body, x, axis=None):
    axis = axis or body.pick(visible(x.shape))
    lo, hi = body.pick([0, 1, 1, 2]), body.pick([0, 1, 1, 3])
    shape = body.fits(replaced(x.shape, axis, replace(axis, length=axis.length + (lo + hi))))
    value = body.pick(["", "", ", value = -1.5", f", value = {body.operand(())}"])
    return body.let(f"pad(axis {axis.name}, {lo}, {hi}, {x}{value})", shape, x.size)


def _windows(body, x, axis):
    """The windows, and their own axis."""
    length = axis.length
    stride = body.pick(n for n in (1, 1, 2, 3) if length.times % n == 0)
    apart = body.pick([1, 2, 3]) if body.draft.newer else 1
    width = body.pick(k for k in (1, 2, 3, 3, 5) if (k - 1) * apart < length.constant + stride)
    reach = (width - 1) * apart + 1
    count = Length(
        (length.value - reach) // stride + 1,
        (length.constant - reach) // stride + 1,
        length.symbol,
        length.times // stride,
    )
    window = body.draft.named(fixed(width))
    shape = body.fits(replaced(x.shape, axis, replace(axis, length=count), window))
    step = f", stride = {stride}" * (stride > 1) + f", dilation = {apart}" * (apart > 1)
    return body.let(f"windows(axis {axis.name}, {window}, {x}{step})", shape, x.size), window


def windows(body, x):
    return _windows(body, x, body.pick(visible(x.shape)))[0]


def convolve(body, x):
    """Along one or two axes, from the channels of another one to new ones."""
    require(len(x.shape) >= 2 and x.shape == visible(x.shape))
    channels, *others = body.rng.sample(x.shape, min(len(x.shape), body.pick([2, 3])))
    summed = [channels]
    for name in (axis.name for axis in others):
        if body.chance(0.7):
            x = pad(body, x, next(axis for axis in x.shape if axis.name == name))
        x, window = _windows(body, x, next(axis for axis in x.shape if axis.name == name))
        summed.append(window)
    kept = without(x.shape, *summed)
    made = body.draft.axis(max(kept, summed, key=len))
    shape = body.fits(body.pick([(made, *kept), (*kept, made)]))
    weights = body.fresh(body.fits((made, *summed)), 0.3)
    names = ", ".join(axis.name for axis in shape)
    return body.let(f"ein[{names}]({x} * {weights})", shape, x.size * (1 + channels.count) ** 0.5)


def cumsum(body, x):
    axis = body.pick(visible(x.shape))
    size = x.size * max(axis.count, 1) ** 0.75
    return body.let(f"cumsum(axis {axis.name}, {x})", x.shape, size)


def offsets(body, x):
    axis = body.pick(visible(x.shape))
    body.fits((axis, replace(axis, name="other")))
    slopes = f"sum(axis {axis.name}2, sin(offsets({axis}) * 0.25))"
    return body.let(f"{x} + {slopes}", x.shape, x.size + 4)
