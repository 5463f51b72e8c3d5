"""Steps that select and rearrange."""

from dataclasses import replace
from itertools import pairwise

from tests.support.random_programs.body import require
from tests.support.random_programs.shapes import Axis, fixed, replaced, visible, without


def select(body, x):
    axis = body.pick(axis for axis in visible(x.shape) if axis.count)
    position = body.rng.randrange(-axis.count, axis.count)
    return body.let(f"{x}[{axis.name}: {position}]", without(x.shape, axis), x.size)


def cut(body, x):
    """Only the constant part of a length can be cut off, since a dimension may be 0."""
    axis = body.pick(axis for axis in visible(x.shape) if axis.length.constant)
    start = body.rng.randint(0, axis.length.constant // 2)
    dropped = body.rng.randint(0, (axis.length.constant - start + 1) // 2)
    shape = replaced(x.shape, axis, replace(axis, length=axis.length + -(start + dropped)))
    return body.let(f"{x}[{axis.name}: {start}..{axis.length + -dropped}]", shape, x.size)


def concat(body, x):
    axis = body.pick(visible(x.shape))
    if body.chance(0.5):
        length, theirs = axis.length * 2, x.shape
    else:
        added = body.pick([0, 1, 2, 15])
        length, theirs = axis.length + added, replaced(x.shape, axis, Axis(axis.name, fixed(added)))
    shape = body.fits(replaced(x.shape, axis, Axis(axis.name, length)))
    first, second = body.rng.sample([x, body.operand(theirs)], 2)
    size = max(first.size, second.size)
    return body.let(f"concat(axis {axis.name}, {first}, {second})", shape, size)


def split(body, x):
    axis = body.pick(visible(x.shape))
    length = axis.length
    factor = body.pick(
        n for n in (1, 2, 2, 3, 4, 5) if length.constant % n == length.times % n == 0
    )
    rest = replace(
        length,
        value=length.value // factor,
        constant=length.constant // factor,
        times=length.times // factor,
    )
    outer, inner = map(body.draft.named, body.rng.sample([fixed(factor), rest], 2))
    shape = body.fits(replaced(x.shape, axis, outer, inner))
    return body.let(f"split(axis {axis.name}, {outer}, {inner}, {x})", shape, x.size)


def merge(body, x):
    axes = visible(x.shape)
    outer, inner = body.pick(pairwise(axes))
    constant, other = sorted([outer.length, inner.length], key=lambda length: length.times)
    require(not constant.times)
    merged = body.draft.named(other * constant.value if constant.value else fixed(0))
    shape = replaced(without(x.shape, inner), outer, merged)
    return body.named(f"merge(axis {outer.name}, axis {inner.name}, {x})", shape, x.size)
