"""Steps that choose by a value. A fresh operand keeps each choice off its jump."""

from tests.support.random_programs.arithmetic import partner
from tests.support.random_programs.body import commas, require
from tests.support.random_programs.shapes import Indices, Mask, visible, without


def _shifted(body, x):
    body.draft.jumps = True
    return f"{x} + {body.fresh(visible(x.shape)[-1:])}"


def _mask(body, x):
    def comparison():
        return f"{_shifted(body, x)} {body.pick(['<', '<=', '>', '>='])} {body.pick([0, 0.25])}"

    match body.rng.randrange(6):
        case 0:
            return f"or(and({comparison()}, not({comparison()})), {x} > 2.1)"
        case 1 if visible(x.shape):
            axis = body.pick(visible(x.shape))
            return f"or({comparison()}, {body.input(Mask((axis,), axis))})"
        case 2:
            return f"floor({_shifted(body, x)}) == 0"
    return comparison()


def where(body, x):
    if body.chance(0.25):
        # The branch that is not taken holds NaNs.
        z = body.let(_shifted(body, x), x.shape, x.size + 1)
        return body.let(f"where({z} > 0.25, {z} * log({z}), {z})", x.shape, 2 * z.size)
    mask, other = _mask(body, x), partner(body, x)
    branches = body.rng.sample([x, body.pick([other, other, -0.5])], 2)
    return body.let(f"where({mask}, {commas(branches)})", x.shape, max(x.size, other.size))


def special(body, x):
    if not body.differentiated and body.chance(0.4):
        return body.let(f"stop_grad({x})", x.shape, x.size)
    if body.chance(0.5):
        return body.let(f"erf({x})", x.shape)
    if not body.differentiated and len(body.pool) % 2:
        format = ("f8e5m2", "e7m2", "tf32")[len(body.pool) % 3]
        return body.let(f"{x} - rounded({format}, {_shifted(body, x)})", x.shape, x.size + 2)
    return body.let(f"{x} - floor({_shifted(body, x)})", x.shape, 2.0)


def extreme(body, x):
    axis = body.pick(axis for axis in visible(x.shape) if axis.count)
    body.draft.jumps |= body.differentiated
    text = f"{body.pick(['maximum', 'minimum'])}(axis {axis.name}, {x} + {body.fresh([axis])})"
    return body.let(text, without(x.shape, axis), x.size + 2)


def take(body, x):
    require(x.shape and x.shape == visible(x.shape) and all(axis.count for axis in x.shape))
    like = body.pick(body.pool)

    def index(axis):
        if body.chance(0.4):
            return body.input(Indices(like.shape, axis.length))
        return f"index({axis}, ({_shifted(body, like)}) * 2 + 1)"

    return body.let(f"take({commas([x, *map(index, x.shape)])})", like.shape, x.size)
