"""A whole program: the module `Main`, and the entries around it."""

from dataclasses import dataclass

from tests.support.random_programs.body import Body, Draft, commas, grouped
from tests.support.random_programs.shapes import Real, Value
from tests.support.random_programs.structure import grow

# The seeds of the test suite. Most later programs are shorter, so that thousands can be tried.
SUITE = range(400)


def is_beyond(seed):
    """Whether it may convolve, scan and choose. The others keep to what a transformer needs."""
    return seed >= 200 and (seed in SUITE or seed % 3 > 0)


def is_newer(seed):
    """Whether it may use all of the language. The seeds of rare programs keep their text."""
    return seed in SUITE[250:] or seed >= 10_000


def is_transforming(seed):
    """Whether it may also nest gradients, map, and compute on trees."""
    return seed in SUITE[350:] or seed >= 20_000


def is_large(seed):
    """With a hundred rows or more, which takes the reference seconds."""
    return seed % (40 if seed in SUITE else 400) == 39


def is_long(seed):
    return seed in SUITE or seed % 10 == 9


@dataclass(frozen=True)
class Program:
    """The entry `f` takes `θ : params Main` and then `inputs`.

    If `wrt` is not `None`, `f` returns the gradient of the entry `loss`, which takes the same
    arguments, with respect to the arguments at those positions, and then perhaps some values.
    `sizes` says how large to draw each parameter. `jumps` says whether a result is discontinuous.
    """

    seed: int
    text: str
    dims: dict[str, int]
    inputs: tuple[Value, ...]
    sizes: dict[str, float]
    wrt: tuple[int, ...] | None
    large: bool
    jumps: bool


def generate(seed):
    draft = Draft(seed, large=is_large(seed), beyond=is_beyond(seed), newer=is_newer(seed))
    draft.transforming = is_transforming(seed)
    body = Body(draft, differentiated=draft.rng.random() < 0.45, members=[])
    body.pool.append(body.input(Real(_first_shape(draft))))
    steps = [2, 3] if draft.large else [1, 1, 2, 2, 3, 4, 6] if is_long(seed) else [1, 1, 1, 2]
    results = [grow(body, body.pick(steps))]
    if body.chance(0.3):
        results.append(body.pick(body.pool))
    results += body.indices
    draft.declarations.append(body.module("Main", body.function("apply", grouped(results))))
    applied = f"Main.apply({commas(['θ', *body.inputs])})"

    entry, wrt = Body(draft, differentiated=False, inputs=list(body.inputs)), None
    if body.differentiated:
        wrt = _write_gradient(entry, applied, results)
    else:
        draft.declarations.append(entry.function("f", applied, [_TREE]))
    heads = [f"const H = {draft.heads[0]}\nconst HD = {draft.heads[1]}"] if draft.heads else []
    text = "\n\n".join([*heads, *draft.declarations]) + "\n"
    inputs = tuple(entry.inputs)
    return Program(seed, text, draft.dims, inputs, draft.sizes, wrt, draft.large, draft.jumps)


_TREE = ("θ", "params Main", [])


def _first_shape(draft):
    rng = draft.rng
    if draft.large:
        width = rng.choice([24, 70, 401, 450])
        batch = [rng.choice([2, 3])] * (width < 400 and rng.random() < 0.6)
        return tuple(draft.axis(value=n) for n in [*batch, rng.randint(100, 140), width])
    shape = []
    for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4])):
        shape.append(draft.axis(shape))
    return tuple(rng.sample(shape, len(shape)))


def _write_gradient(entry, applied, results):
    """The loss weighs each element of the results at random, so that no two errors cancel."""
    draft = entry.draft
    varied = [x for k, x in enumerate(entry.inputs) if isinstance(x.type, Real)]
    varied = varied[:1] + [x for x in varied[1:] if entry.chance(0.7)]
    names = [draft.name("y") for _ in results]
    terms = [f"sum({y} * {entry.input(x.type)})" for y, x in zip(names, results, strict=True)]
    entry.lines = [f"let {grouped(names)} = {applied}"]
    draft.declarations.append(entry.function("loss", " + ".join(terms), [_TREE]))

    held = [x for x in entry.inputs if x not in varied]
    point, types = grouped(["θ", *varied]), [x.type for x in varied]
    packed = Body(draft, differentiated=True, inputs=held, lines=[f"let {point} = point"])
    first = ("point", grouped(["params Main", *types]), types)
    loss = f"loss({commas(['θ', *entry.inputs])})"
    draft.declarations.append(packed.function("packed", loss, [first]))

    entry.lines = []
    gradient = f"grad(λ p. packed({commas(['p', *held])}))({point})"
    value = f" {applied}" if entry.chance(0.3) else ""
    draft.declarations.append(entry.function("f", f"({gradient},{value})", [_TREE]))
    return (0, *(1 + entry.inputs.index(x) for x in varied))
