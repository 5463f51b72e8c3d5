"""Steps that rename, swap, reverse, thin and repeat axes, and that fill or write out a tensor."""

from dataclasses import replace

from tests.support.random_programs.body import commas, require
from tests.support.random_programs.shapes import Length, Real, fixed, listed, replaced, visible


def rename(body, x):
    axis = body.pick(visible(x.shape))
    new = body.draft.named(axis.length)
    text = f"rename(axis {axis.name}, {new.name}, {x})"
    return body.let(text, replaced(x.shape, axis, new), x.size)


def transpose(body, x):
    require(len(axes := visible(x.shape)) >= 2)
    a, b = axes[-2:] if (is_last := body.chance(0.3)) else body.rng.sample(axes, 2)
    shape = [{a: b, b: a}.get(axis, axis) for axis in x.shape]
    along = "" if is_last else f"axis {a.name}, axis {b.name}, "
    return body.let(f"transpose({along}{x})", shape, x.size)


def flip(body, x):
    return body.let(f"flip(axis {body.pick(visible(x.shape)).name}, {x})", x.shape, x.size)


def stride(body, x):
    axis = body.pick(visible(x.shape))
    length = axis.length
    step = body.pick(n for n in (2, 2, 3, 5) if length.times % n == 0)
    start = body.rng.randint(0, min(length.constant, 2))
    value, constant = (-((start - n) // step) for n in (length.value, length.constant))
    thinned = replace(axis, length=Length(value, constant, length.symbol, length.times // step))
    text = f"{x}[{axis.name}: {start}..{length} by {step}]"
    return body.let(text, replaced(x.shape, axis, thinned), x.size)


def _in_front(body, shape, new):
    hidden = len(shape) - len(visible(shape))
    return body.fits((*shape[:hidden], new, *shape[hidden:]))


def repeat(body, x):
    if body.chance(0.5):
        new = body.draft.named(body.pick([fixed(2), *(axis.length for axis in visible(x.shape))]))
        return body.let(f"repeat({new}, {x})", _in_front(body, x.shape, new), x.size)
    axis, count = body.pick(visible(x.shape)), body.pick([1, 2, 3])
    shape = body.fits(replaced(x.shape, axis, replace(axis, length=axis.length * count)))
    return body.let(f"repeat(axis {axis.name}, {count}, {x})", shape, x.size)


def fill(body, x):
    require(axes := visible(x.shape))
    shape = body.pick([f"like = {x}", listed(axes)])
    filled = body.pick([f"zeros({shape})", f"ones({shape})", f"full({body.operand(())}, {shape})"])
    return body.let(f"{x} {body.pick('+*')} {filled}", x.shape, 2 * x.size)


def write_out(body, x):
    short = [axis for axis in visible(x.shape) if 0 < axis.count < 9 and not axis.length.times]
    if short and body.chance(0.5):
        axis = body.pick(short)
        numbers = commas(round(body.rng.uniform(-1, 1), 2) for _ in range(axis.count))
        return body.let(f"{x} * [{axis.name}: {numbers}]", x.shape, x.size)
    items = [x, *(body.operand(x.shape) for _ in range(body.rng.randrange(3)))]
    shape = _in_front(body, x.shape, body.draft.named(fixed(len(items))))
    size = max(item.size for item in items)
    return body.let(f"([{commas(items)}] : {Real(shape)})", shape, size)
