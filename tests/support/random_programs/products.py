"""Steps that contract: products, `ein`, and attention in several spellings."""

from tests.support.random_programs.arithmetic import dropout
from tests.support.random_programs.body import commas, require
from tests.support.random_programs.shapes import (
    Axis,
    Mask,
    fixed,
    replaced,
    visible,
    volume,
    without,
)


def project(body, x, *columns):
    require(visible(x.shape))
    depth, shape = x.shape[-1], body.fits((*x.shape[:-1], *columns))
    rows = depth if depth.name not in names(columns) else body.draft.named(depth.length)
    scale = volume([depth]) ** 0.5
    weight = body.operand(body.fits((rows, *columns)), 1 / scale)
    matrices = len(visible(x.shape)) == len(x.shape) == len(weight.shape) == 2
    text = f"matmul({x}, {weight})" if matrices and body.chance(0.3) else f"{x} · {weight}"
    return body.let(text, shape, x.size * weight.size * scale)


def dot(body, x):
    columns = []
    for _ in range(body.pick([0, 1, 1, 1, 1, 1, 2])):
        beside = max(x.shape[:-1], x.shape[-1:], key=volume)
        columns.append(body.draft.axis((*beside, *columns)))
    return project(body, x, *columns)


def names(shape):
    return [axis.name for axis in shape]


def require_einable(x):
    """Closed, and without a name that `ein` could read as a copy of another."""
    require(all(name.isalpha() for name in names(x.shape)))


def ein(body, x):
    require_einable(x)
    operands = [x]
    for _ in range(body.pick([0, 1, 1, 1, 1, 2])):
        shared = [axis for axis in x.shape if body.chance(0.6)]
        own = [body.draft.axis(x.shape[:-1])] * body.chance(0.6)
        shape = body.fits(body.rng.sample(shared + own, len(shared + own)))
        operands.append(body.pick(body.pool) if body.chance(0.25) else body.operand(shape))
    for operand in operands[1:]:
        require_einable(operand)
    axes = list(dict.fromkeys(axis for operand in operands for axis in operand.shape))
    require(len(set(names(axes))) == len(axes) and volume(axes) <= 100 * body.draft.room)
    kept = [axis for axis in axes if body.chance(0.7)]
    shape = body.fits(body.rng.sample(kept, len(kept)))
    size = volume(without(axes, *kept)) ** 0.5
    for operand in operands:
        size *= operand.size
    product = " * ".join(map(str, body.rng.sample(operands, len(operands))))
    return body.let(f"ein[{commas(names(shape))}]({product})", shape, size)


def diagonal(body, x):
    require_einable(x)
    axis = body.pick(axis for axis in x.shape if axis.count <= 33)
    square = body.fresh((axis, axis))
    return body.let(f"ein[{commas(names(x.shape))}]({square} * {x})", x.shape, x.size)


def attention(body, x):
    require_einable(x)
    require(len(x.shape) >= 2)
    if body.chance(0.35):
        return with_heads(body, x)
    time = body.pick(x.shape[:-1])
    width = body.draft.axis(x.shape[:-1], least=1)
    queries, keys, values = (project(body, x, width) if body.chance(0.7) else None for _ in "qkv")
    if not (queries and keys):
        queries = keys = x
    return attend(body, queries, keys, values or x, time)


def with_heads(body, x):
    draft = body.draft
    require({"heads", "hd", "model"}.isdisjoint(names(x.shape)))
    draft.heads = draft.heads or (body.pick([1, 2, 3]), body.pick([1, 4, 5, 17]))
    heads, width = Axis("heads", fixed(draft.heads[0])), Axis("hd", fixed(draft.heads[1]))
    model, time = Axis("model", fixed(heads.count * width.count)), x.shape[-2]
    shape = body.fits((*x.shape[:-2], heads, time, width))
    parts = [project(body, x, model) for _ in "qkv"]
    parts = [body.let(f"split_heads({part})", shape, part.size) for part in parts]
    mixed = attend(body, *parts, time)
    return body.let(f"merge_heads({mixed})", (*x.shape[:-1], model), mixed.size)


def attend(body, queries, keys, values, time):
    """The second operand's `time` is relabelled to its copy, in both products."""
    source = Axis(f"{time.name}2", time.length)
    pair = [time, source] if body.chance(0.8) else [source, time]
    shape = (*without(queries.shape[:-1], time), *pair)
    if body.chance(0.15):
        shape = (*replaced(queries.shape[:-1], time, *pair),)
    require(volume(shape) <= 4 * body.draft.room)
    scale = 1 / (volume(queries.shape[-1:]) ** 0.5 * queries.size * keys.size + 0.1)
    scores = f"ein[{commas(names(shape))}]({queries} * {keys})"
    scores = body.let(f"{scores} * real({scale:.3e})" if scale < 0.5 else scores, shape, 2.0)
    # Along `time`, a causal mask leaves each column the rows from the diagonal on.
    along = source if body.chance(0.85) else time
    where = causal(body, time, source) if along is source else f"causal_mask({time})"
    weights = body.let(f"softmax(axis {along.name}, {scores}, where = {where})", shape)
    if body.chance(0.25):
        weights = dropout(body, weights)
    text = f"ein[{commas(names(values.shape))}]({weights} * {values})"
    return body.let(text, values.shape, values.size)


def causal(body, time, source):
    match body.rng.randrange(8):
        case 0:
            return body.input(Mask((time, source), source))
        case 1 | 2:
            # The corner of a longer mask, or later rows of it, which see further.
            first = body.pick([0, 0, 1, 3])
            rows, columns = f"{first}..{time.length + first}", f"0..{time.length}"
            longer = f"causal_mask({time.name}: {time.length + 3})"
            return f"{longer}[{time.name}: {rows}, {source.name}: {columns}]"
    return f"causal_mask({time})"
