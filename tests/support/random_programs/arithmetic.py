"""Steps that work element by element, and reductions. A step takes a body and one of its values."""

from tests.support.random_programs.body import require
from tests.support.random_programs.shapes import (
    F64,
    NAT,
    Axis,
    Indices,
    Mask,
    Value,
    visible,
    without,
)

# Each is finite, and has a finite derivative, at every argument.
BOUNDED = (
    "tanh({})",
    "sigmoid({})",
    "sin({})",
    "cos({})",
    "exp(tanh({}))",
    "exp(-({}^2))",
    "log({}^2 + real(0.5))",
)
LINEAR = ("-{}", "gelu({})", "sqrt({}^2 + real(0.25))")


def unary(body, x):
    form = body.pick(BOUNDED + LINEAR)
    return body.let(form.format(x), x.shape, x.size if form in LINEAR else 1.0)


def power(body, x):
    exponent = body.pick([0, 1, 2, 2, 3, 5])
    return body.let(f"{x}^{exponent}", x.shape, (1.5 * x.size) ** exponent)


def scalar(body):
    match body.rng.randrange(5):
        case 0:
            return f"real({body.input(F64)} * 0.5 + 0.125)"
        case 1:
            return f"real({body.input(NAT)} / 2 - 5 / 2)"
        case 2:
            return f"({body.pick([1, 2, 3])} : ℝ)"
    return f"real({body.pick([0.1, 0.5, 1.25])})"


def partner(body, x):
    """A tensor that broadcasts into `x`: by position, with or without names, or by name."""
    axes = visible(x.shape)
    prefix = x.shape[: len(x.shape) - len(axes)] if body.chance(0.5) else ()
    count = body.rng.randint(0, len(axes))
    match body.rng.randrange(5):
        case 0:
            return body.pick(y for y in body.pool if set(y.shape) <= set(x.shape))
        case 1:
            return body.fresh([Axis(None, axis.length) for axis in axes[count:]])
        case 2:
            return body.operand(axes[count:])
        case 3:
            return body.operand((*prefix, *body.rng.sample(axes, count)))
    return body.operand(x.shape)


def binary(body, x):
    sign = body.pick("++--**/")
    if body.chance(0.25):
        left, right = body.rng.sample([x, scalar(body)], 2) if sign != "/" else (x, "real(0.75)")
        return body.let(f"{left} {sign} {right}", x.shape, 2 * x.size)
    left, right = x, partner(body, x)
    # With as many axes on both sides, the left operand gives the result its shape.
    if len(visible(right.shape)) < len(visible(x.shape)) and body.chance(0.5):
        left, right = right, left
    size = left.size * right.size if sign == "*" else max(left.size, right.size) * 1.4
    divisor = f"({right}^2 + real(0.5))"
    return body.let(f"{left} {sign} {divisor if sign == '/' else right}", x.shape, size)


def kink(body, x):
    """A fresh operand keeps the argument off the kink, where differences have no limit."""
    body.draft.jumps |= body.differentiated
    other = body.fresh(visible(x.shape)[-1:])
    form = body.pick(
        [
            "relu({} + {})",
            "abs({} - {})",
            "max({}, {})",
            "min({1}, {0})",
            "clamp({} + {}, real(-0.5), real(0.75))",
        ]
    )
    return body.let(form.format(x, other), x.shape, x.size + 1)


def reduce(body, x):
    axes = [body.pick(visible(x.shape))] if body.chance(0.85) else x.shape
    along = f"axis {axes[0].name}, " if axes is not x.shape else ""
    shape = without(x.shape, *axes)
    if all(axis.count for axis in axes) and body.chance(0.5):
        return body.let(f"mean({along}{x})", shape, x.size)
    size = x.size
    for axis in axes:
        size *= max(axis.count, 1) ** 0.75
    return body.let(f"sum({along}{x})", shape, size)


def normalize(body, x):
    axis = body.pick(axis for axis in visible(x.shape) if axis.count)
    kept = without(x.shape, axis)
    if body.chance(0.5):
        mean = body.let(f"mean(axis {axis.name}, {x})", kept, x.size)
        x = body.let(f"{x} - {mean}", x.shape, x.size)
    spread = body.let(f"sqrt(mean(axis {axis.name}, {x}^2) + real(0.1))", kept, x.size)
    return body.let(f"{x} / {spread}", x.shape)


def softmax(body, x):
    axis = body.pick(visible(x.shape))
    where = ""
    if body.chance(0.4):
        others = [each for each in without(visible(x.shape), axis) if body.chance(0.5)]
        shape = tuple(body.rng.sample([*others, axis], len(others) + 1))
        where = f", where = {body.input(Mask(shape, axis))}"
    return body.let(f"softmax(axis {axis.name}, {x}{where})", x.shape)


def dropout(body, x):
    rate = body.input(F64) if body.chance(0.3) else body.pick([0.0, 0.1, 0.5])
    return body.let(f"dropout({rate}, {body.key()}, {x})", x.shape, 1.5 * x.size)


def classes(body, x):
    require(visible(x.shape) and x.shape[-1].count)
    return Indices(x.shape[:-1], x.shape[-1].length)


def cross_entropy(body, x):
    labels = body.input(classes(body, x))
    return body.let(f"cross_entropy({x}, {labels})", labels.shape, x.size + 3)


def choose(body, x):
    """`argmax` or `sample`. A fresh bias breaks ties, which roundings could decide either way."""
    ty = classes(body, x)
    require(not body.differentiated)
    body.draft.jumps = True
    scores = f"{x} + {body.fresh(x.shape[-1:])}"
    text = f"argmax({scores})" if body.chance(0.5) else f"sample({body.key()}, {scores})"
    body.indices.append(chosen := body.bind(text, ty))
    return from_indices(body, chosen)


def look_up(body, x):
    """Indices that are given or counted, or rows of a computed table."""
    if len(x.shape) == len(visible(x.shape)) == 2 and x.shape[0].count and body.chance(0.6):
        shape = body.fits((body.draft.axis(x.shape[1:]), x.shape[1]))
        rows = body.input(Indices(shape[:1], x.shape[0].length))
        return body.let(f"embed({x}, {rows})", shape, x.size)
    if body.chance(0.3):
        axis = body.pick(axis for axis in visible(x.shape) if axis.count)
        return from_indices(body, Value(f"positions({axis})", Indices((axis,), axis.length)))
    bound = body.draft.axis(x.shape[:-1], least=1).length
    return from_indices(body, body.input(Indices(x.shape[:-1], bound)))


def from_indices(body, indices):
    bound = indices.type.bound
    axis = body.draft.named(bound)
    match body.rng.randrange(4):
        case 0:
            return body.let(f"real({indices})", indices.shape, bound.value)
        case 1:
            return body.named(f"one_hot({indices})", body.fits((*indices.shape, axis)))
    width = body.draft.axis(max(indices.shape, (axis,), key=len))
    shape = body.fits((*indices.shape, width))
    return body.let(f"embed({body.fresh(body.fits((axis, width)))}, {indices})", shape)
