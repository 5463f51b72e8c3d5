"""Steps with the functions that are built from others, with several axes, and with triangles."""

from tests.support.random_programs.arithmetic import partner
from tests.support.random_programs.body import commas, require
from tests.support.random_programs.shapes import visible, volume, without

GENTLE = (
    "log1p({}^2)",
    "expm1(2 * tanh({}))",
    "softplus({})",
    "({}^2 + 0.5) ^ 0.3",
    "(-0.75 - {}^2) ^ -3",
)


def function(body, x):
    return body.let(
        " + ".join(body.rng.sample(GENTLE, 3)).replace("{}", x.text), x.shape, x.size + 4
    )


def of_two(body, x):
    form = body.pick(["atan2({}, {}^2 + 0.5)", "atan2({}^2 + 0.5, {})", "({}^2 + 0.5) ^ sin({})"])
    return body.let(form.format(x, partner(body, x)), x.shape, x.size**2 + 2)


def jump(body, x):
    body.draft.jumps = True
    shifted = f"{x} + {body.fresh(visible(x.shape)[-1:])}"
    return body.let(f"{x} - {body.pick(['round', 'sign'])}({shifted})", x.shape, x.size + 2)


def along_axes(body, x):
    filled = [axis for axis in visible(x.shape) if axis.count]
    require(filled)
    axes = body.rng.sample(filled, body.rng.randint(1, min(len(filled), 3)))
    name = body.pick(["sum", "mean", "logsumexp", "logsumexp", "softmax", "log_softmax"])
    shape = x.shape if name.endswith("softmax") else without(x.shape, *axes)
    size = x.size * volume(axes) ** 0.75 if name == "sum" else x.size + 4
    return body.let(f"{name}(axis ({commas(a.name for a in axes)}), {x})", shape, size)


def chain(body, x):
    """An `ein` of several operands, which leaves a `...` alone."""
    axes = visible(x.shape)
    require(axes and all(axis.name.isalpha() for axis in axes))
    last, factors = (first := body.pick(axes)), [x, body.operand(x.shape)]
    for _ in range(body.pick([0, 1, 2])):
        following = body.draft.axis(max(without(x.shape, first), [last], key=volume))
        factors.append(body.fresh(body.fits((last, following)), volume([last]) ** -0.5))
        last = following
    shape = body.fits((*without(x.shape, first), last))
    product = " * ".join(map(str, body.rng.sample(factors, len(factors))))
    text = f"ein[{commas(axis.name for axis in shape)}]({product})"
    return body.let(text, shape, x.size * factors[1].size)


def whiten(body, x):
    """The last axis, by the factor of one matrix for each line, or by one for the last two axes."""
    axes = visible(x.shape)
    require(axes and all(axis.name.isalpha() for axis in axes))
    row = body.pick(axes[-2:])
    require(row.count <= 17)
    kept, column = x.shape[: x.shape.index(row)], body.draft.named(row.length)
    square = body.fits((*kept, row, column))
    names = commas(axis.name for axis in square)
    scaled = body.let(f"tanh({x}) * {volume(x.shape[len(kept) :]) ** -0.5:.3}", x.shape)
    gram = f"ein[{names}]({scaled} * rename(axis {row.name}, {column.name}, {scaled}))"
    ones = f"rename(axis {row.name}2, {column.name}, where(offsets({row}) == 0, 1, 0))"
    factor = body.let(f"cholesky({gram} + {ones})", square)
    side = body.pick([factor, f"upper = transpose({factor})"])
    return body.let(f"solve_triangular({side}, {x})", x.shape, x.size)
