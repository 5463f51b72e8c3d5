"""Steps that draw noise, and that read, add and sort by indices."""

from tests.support.random_programs.body import commas, require
from tests.support.random_programs.products import names, require_einable
from tests.support.random_programs.shapes import (
    Indices,
    fixed,
    replaced,
    visible,
    volume,
    without,
)


def noise(body, x):
    if body.chance(0.3):
        count = fixed(body.pick([1, 2, 7]))
        drawn = f"real(randint({body.key()}, {count}, like = {x})) / {count}"
    else:
        drawn = f"{body.pick(['normal', 'uniform'])}({body.key()}, like = {x})"
    return body.let(f"{x} {body.pick('+*')} {drawn}", x.shape, 2 * x.size + 1)


def _some(body, axes):
    return body.rng.sample(axes, body.rng.randint(0, len(axes)))


def _indices(body, shape, bound):
    """An argument, or arithmetic on arguments that stays below the bound."""
    index = body.input(Indices(tuple(shape), bound))
    match body.rng.randrange(6):
        case 0:
            return f"{index} - 1"
        case 1:
            return f"where({index} < {body.input(index.type)}, {index}, {index} - 2)"
        case 2:
            return f"index({body.draft.named(bound)}, 2 * {index} + 1)"
    return index


def _filled_axis(body, x):
    require(None not in names(x.shape))
    return body.pick(axis for axis in visible(x.shape) if axis.count)


def gather(body, x):
    axis, new = _filled_axis(body, x), []
    for _ in range(body.pick([0, 1, 1, 1, 2])):
        new.append(body.draft.axis((*without(x.shape, axis), *new)))
    own = _some(body, without(visible(x.shape), axis)) + new
    own = body.rng.sample(own, len(own))
    prefix = [each for each in x.shape if each.is_prefix and body.chance(0.5)]
    shape = body.fits(replaced(x.shape, axis, *(each for each in own if each in new)))
    index = _indices(body, prefix + own, axis.length)
    return body.let(f"gather(axis {axis.name}, {x}, {index})", shape, x.size)


def scatter(body, x):
    require(None not in names(x.shape))
    axis = body.pick(visible(x.shape))
    onto = body.draft.axis(without(x.shape, axis), least=1)
    own = [axis, *_some(body, without(visible(x.shape), axis))]
    index = _indices(body, body.rng.sample(own, len(own)), onto.length)
    how, values = body.pick(["add", "mean", "max"]), x
    if how == "max":
        body.draft.jumps |= body.differentiated
        values = f"{x} + {body.fresh([axis])}"
    text = f"scatter_{how}(axis {axis.name}, {onto}, {values}, {index})"
    size = x.size * volume([axis]) ** 0.5 if how == "add" else x.size + 2
    return body.let(text, body.fits(replaced(x.shape, axis, onto)), size)


def rank(body, x):
    axis = _filled_axis(body, x)
    body.draft.jumps = True
    keys = f"{x} + {body.fresh([axis])}"
    if axis.length.times or body.chance(0.3):
        text = f"sort(axis {axis.name}, {keys})"
        if body.chance(0.5):
            text = f"gather(axis {axis.name}, {x}, argsort(axis {axis.name}, {keys}))"
        return body.let(text, x.shape, x.size + 2)
    top = body.draft.named(fixed(body.rng.randint(0, axis.count)))
    values, places = body.draft.name("v"), body.draft.name("i")
    body.lines.append(f"let ({values}, {places}) = top_k(axis {axis.name}, {top}, {keys})")
    text = f"{values} + gather(axis {axis.name}, {x}, {places})"
    return body.let(text, replaced(x.shape, axis, top), 2 * x.size + 2)


def experts(body, x):
    """A product with gathered matrices, of which the choices may be summed too."""
    require_einable(x)
    require(len(x.shape) >= 2)
    depth, *rows = body.rng.sample(x.shape, len(x.shape))
    table = [body.draft.axis([depth], least=1), depth]
    table += [body.draft.axis(max(table, rows, key=volume)), *rows[1:] * body.chance(0.2)]
    choices = [body.draft.named(fixed(2))] * body.chance(0.5)
    weight = body.operand(body.fits(body.rng.sample(table, len(table))), volume([depth]) ** -0.5)
    index = _indices(body, [rows[0], *_some(body, rows[1:]), *choices], table[0].length)
    kept = [*rows, table[2], *_some(body, choices)]
    shape = body.fits(body.rng.sample(kept, len(kept)))
    factors = body.rng.sample([x, f"gather(axis {table[0].name}, {weight}, {index})"], 2)
    size = 2 * x.size * weight.size * volume([depth]) ** 0.5
    return body.let(f"ein[{commas(names(shape))}]({factors[0]} * {factors[1]})", shape, size)


def choose_indices(body, x):
    axis = body.pick(visible(x.shape))
    i, j = (body.input(Indices((axis,), fixed(body.pick([1, 3, 5])))) for _ in "ij")
    both = f"concat(axis {axis.name}, {i}, sort(axis {axis.name}, {j}))"
    index = f"{both}[{axis.name}: {axis.length}..{axis.length * 2}]" if body.chance(0.5) else j
    mask = f"where({i} == 0, {i} + 1 < {index}, {index} >= 2)"
    return body.let(f"where({mask}, {x}, real({i} + {index}) / 4)", x.shape, x.size + 2)
