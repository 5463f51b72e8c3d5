"""Steps that write other functions: calls, modules, stacks, lambdas and `grad`; and the walk."""

import math
from dataclasses import replace

from tests.support.random_programs import (
    arithmetic,
    choices,
    modules,
    movement,
    products,
    sliding,
    sparse,
    special,
    transformations,
    views,
)
from tests.support.random_programs.body import Body, Unfit, commas, grouped, require
from tests.support.random_programs.shapes import (
    KEY,
    Axis,
    Real,
    Value,
    fixed,
    visible,
    volume,
    without,
)

DEEPEST = 2


def grow(body, steps):
    """Takes so many steps, mostly each from the last one's value, and returns the last value."""
    last = body.pool[-1]
    table = LARGE_STEPS if body.draft.large else STEPS
    table = table | BEYOND if body.draft.beyond else table
    table = table | NEWER if body.draft.newer else table
    table = table | TRANSFORMING if body.draft.transforming else table
    while steps:
        step = body.rng.choices(list(table), list(table.values()))[0]
        try:
            last = step(body, last if body.chance(0.8) else body.pick(body.pool))
        except Unfit:
            continue
        steps -= 1
    return last


class Callee:
    """A new function of `x`, whose leading axes it may see only as an open prefix."""

    def __init__(self, caller, x, *, module, differentiated=False):
        require(caller.depth < DEEPEST)
        self.caller = caller
        differentiated |= caller.differentiated
        self.body = Body(caller.draft, differentiated, [] if module else None, caller.depth + 1)
        is_open = x.shape != visible(x.shape)
        self.prefix, shape = (), x.shape
        if is_open or caller.chance(0.4):
            self.prefix = x.shape[: caller.rng.randint(is_open, max(len(x.shape) - 1, is_open))]
            count = math.prod(axis.count for axis in self.prefix)
            shape = (Axis("...", fixed(count)), *x.shape[len(self.prefix) :])
        self.argument = Value(caller.draft.name("a"), Real(shape, x.size))
        self.body.pool.append(self.argument)

    def grow(self):
        return grow(self.body, self.caller.pick([1, 1, 2, 3]))

    def outside(self, ty):
        """A type of the callee's, as the caller sees it."""
        if ty.shape == visible(ty.shape):
            return ty
        return replace(ty, shape=(*self.prefix, *ty.shape[1:]))

    def function(self, name, result):
        x = self.argument
        first = [(x.text, str(x.type), [x.type])]
        return self.body.function(name, result.text, first, result.type)

    def extras(self):
        """The caller's arguments for all that the callee came to need."""
        caller = self.caller

        def supply(ty):
            if ty == KEY:
                return caller.key()
            # Always a fresh one: the callee may count on that to break a tie.
            return caller.fresh(ty.shape, ty.size) if isinstance(ty, Real) else caller.input(ty)

        return [supply(self.outside(x.type)) for x in self.body.inputs]

    def use(self, function, wrapped=()):
        """Declares the callee's module, and makes it a member of the caller's."""
        draft = self.caller.draft
        module, member = draft.name("Part"), draft.name("part")
        draft.declarations.append(self.body.module(module, function))
        for count in wrapped:
            module = f"stack{{{count}}}({module})"
        self.caller.members.append(f"use {member} : {module}")
        return f"{member}.apply"


def call(body, x):
    module = body.members is not None and body.chance(0.5)
    callee = Callee(body, x, module=module)
    result = callee.grow()
    ty = callee.outside(result.type)
    require(volume(ty.shape) <= body.draft.room)
    if module:
        name = callee.use(callee.function("apply", result))
    else:
        name = body.draft.name("helper")
        body.draft.declarations.append(callee.function(name, result))
    extras = callee.extras()
    if body.chance(0.3):
        closure, parameter = body.draft.name("g"), body.draft.name("p")
        body.lines.append(f"let {closure} = λ {parameter}. {name}({commas([parameter, *extras])})")
        name, extras = closure, []
    text = f"{name}({commas([x, *extras])})"
    if body.chance(0.25):
        text += f" - {name}({commas([f'tanh({x})', *extras])})"
    return body.let(text, ty.shape, ty.size)


def applied_lambda(body, x):
    parameter, captured = body.draft.name("p"), arithmetic.partner(body, x)
    text = f"(λ {parameter}. sin({parameter}) * {captured} + {parameter})({x})"
    return body.let(text, x.shape, x.size + captured.size)


def onto(body, y, x):
    """A bounded function of both, with the shape of `x`."""
    for axis in without(visible(y.shape), *x.shape):
        size = y.size * volume([axis]) ** 0.75
        y = body.let(f"sum(axis {axis.name}, {y})", without(y.shape, axis), size)
    form = body.pick(["tanh({} + {})", "{} + tanh({})", "{} * real(0.5) + sin({})"])
    return body.let(form.format(x, y), x.shape, 2.0)


def stack(body, x):
    require(body.members is not None)
    callee = Callee(body, x, module=True)
    inner, first = callee.body, callee.argument
    before, start = [first], [x]
    if body.chance(0.35):
        before.append(second := Value(body.draft.name("a"), first.type))
        inner.pool.insert(0, second)
        start.append(body.operand(x.shape))
    if keyed := body.chance(0.25):
        before.append(Value(body.draft.name("a"), KEY))
        inner.held_key = before[-1]
        start.append(body.key())
    last = callee.grow()
    after = [onto(inner, arithmetic.dropout(inner, last) if keyed else last, first)]
    if len(before) - keyed == 2:
        # The second component is updated, or passed on, or takes the first one's old value.
        after.append(
            body.pick([None, second, first]) or onto(inner, inner.pick(inner.pool), second)
        )
        body.rng.shuffle(after)
    after += [inner.held_key] * keyed

    inner.lines.insert(0, f"let {grouped(before)} = carried")
    types = [each.type for each in before]
    function = inner.function(
        "apply", grouped(after), [("carried", grouped(types), types)], grouped(types)
    )
    counts = [body.pick([0, 1, 2, 2, 3, 3])] + [body.pick([1, 2])] * body.chance(0.2)
    name = callee.use(function, counts)
    ends = [Value(body.draft.name("v"), each.type) for each in start]
    body.lines.append(f"let {grouped(ends)} = {name}({commas([grouped(start), *callee.extras()])})")
    if keyed:
        body.held_key = ends.pop()
    ends = [replace(end, type=Real(x.shape, max(x.size, 3.0))) for end in ends]
    body.pool += ends
    return body.pick(ends)


def some_layers(body, x):
    """A stack of a template's instances, of which some are called and told their numbers."""
    require(body.members is not None)
    callee = Callee(body, x, module=True)
    inner, first = callee.body, callee.argument
    result = f"{onto(inner, callee.grow(), first)} + sin(rate * depth)"
    given = [(first.text, str(first.type), [first.type]), ("depth", "ℝ", [])]
    module, member = body.draft.name("Part"), body.draft.name("part")
    function = inner.function("apply", result, given, str(first.type))
    body.draft.declarations.append(inner.module(f"{module}{{rate : f64 = 0.5}}", function))
    body.members.append(f"use {member} : stack{{3}}({module}{body.pick(['', '{rate = -0.3}'])})")
    chosen = body.pick(["", "[1]", "[-1]", "[0..2]", "[1..3]", "[2..2]"])
    arguments = commas([x, f"{member}.index", *callee.extras()])
    return body.let(f"{member}{chosen}.apply({arguments})", x.shape, max(x.size, 3.0) + 3)


def gradient(body, x):
    require(not body.differentiated)
    callee = Callee(body, x, module=False, differentiated=True)
    name, parameter = body.draft.name("cost"), body.draft.name("p")
    total = Value(f"sum(sin({callee.grow()}))", Real(()))
    body.draft.declarations.append(callee.function(name, total))
    cost = f"{name}({commas([parameter, *callee.extras()])})"
    return body.let(f"grad(λ {parameter}. {cost})({x})", x.shape, 4.0)


def _unpacked(body, text, *types):
    values = [Value(body.draft.name("v"), ty) for ty in types]
    body.lines.append(f"let {grouped(values)} = {text}")
    body.pool += values
    return values


def _contracting(callee, state):
    """A new state that the callee computes, and the value that it is made from."""
    inner, last = callee.body, callee.grow()
    return inner.let(f"tanh({onto(inner, last, state)}) * 0.5", state.shape), last


def scan(body, x):
    axis = body.pick(visible(x.shape))
    element = Value("", Real(without(x.shape, axis), x.size))
    callee = Callee(body, element, module=False)
    inner, first = callee.body, callee.argument
    inner.pool.insert(0, state := Value(body.draft.name("a"), first.type))
    inner.pool.append(inner.let(f"{first} + {state}", first.shape, x.size + 1))
    following, last = _contracting(callee, state)
    output = callee.outside(last.type)
    place = len(output.shape) - len(visible(output.shape))
    shape = body.fits((*output.shape[:place], axis, *output.shape[place:]))

    name, given = body.draft.name("cell"), [(a.text, str(a.type), [a.type]) for a in (state, first)]
    returns = grouped([state.type, last.type])
    body.draft.declarations.append(inner.function(name, grouped([following, last]), given, returns))
    start, extras = body.operand(element.shape), callee.extras()
    if body.chance(0.3):
        step, inputs = (
            f"λ (s, (a, b)). {name}({commas(['s', 'a * b', *extras])})",
            f"({x}, sin({x}))",
        )
    else:
        step, inputs = f"λ (s, a). {name}({commas(['s', 'a', *extras])})", x
    text = f"scan(axis {axis.name}, {step}, {start}, {inputs})"
    ends = _unpacked(body, text, Real(element.shape, start.size), Real(shape, output.size))
    return body.pick([*ends, ends[1]])


def iterate(body, x):
    callee = Callee(body, x, module=False)
    name = body.draft.name("again")
    following, _ = _contracting(callee, callee.argument)
    body.draft.declarations.append(callee.function(name, following))
    step = f"λ s. {name}({commas(['s', *callee.extras()])})"
    return body.let(f"iterate({body.pick([0, 1, 2, 5])}, {step}, {x})", x.shape, max(x.size, 1))


def iterate_until(body, x):
    require(not body.differentiated)
    body.draft.jumps = True
    step = f"λ (z, n). (z * 0.75 + sin({arithmetic.partner(body, x)}) * 0.1, n + 1)"
    limit = body.fresh(visible(x.shape)[-1:])
    until = f"λ (z, n). abs(z) < abs({limit}) * 0.5"
    text = f"iterate({body.pick([1, 3, 7])}, {step}, ({x}, {x} * 0), until = {until})"
    return body.pick(_unpacked(body, text, x.type, Real(x.shape, 7.0)))


def tangent(body, x):
    callee = Callee(body, x, module=False, differentiated=True)
    name, result = body.draft.name("field"), callee.grow()
    ty = callee.outside(result.type)
    require(volume(ty.shape) <= body.draft.room)
    body.draft.declarations.append(callee.function(name, result))
    function = f"λ p. {name}({commas(['p', *callee.extras()])})"
    text = f"jvp({function}, {x}, {body.operand(x.shape)})"
    value, slope = _unpacked(body, text, ty, replace(ty, size=2 * ty.size))
    return body.let(f"{value} + {slope}", ty.shape, 3 * ty.size)


STEPS = {
    arithmetic.unary: 8,
    arithmetic.power: 2,
    arithmetic.binary: 10,
    arithmetic.kink: 4,
    arithmetic.reduce: 5,
    arithmetic.normalize: 2,
    arithmetic.softmax: 4,
    arithmetic.dropout: 2,
    arithmetic.cross_entropy: 2,
    arithmetic.choose: 4,
    arithmetic.look_up: 4,
    movement.select: 3,
    movement.cut: 4,
    movement.concat: 4,
    movement.split: 3,
    movement.merge: 5,
    products.dot: 8,
    products.ein: 8,
    products.diagonal: 2,
    products.attention: 6,
    call: 5,
    applied_lambda: 1,
    stack: 4,
    gradient: 2,
}
LARGE_STEPS = STEPS | {products.dot: 40, products.ein: 15, products.attention: 30}
BEYOND = {
    choices.where: 14,
    choices.special: 14,
    choices.extreme: 14,
    choices.take: 14,
    sliding.pad: 6,
    sliding.windows: 8,
    sliding.convolve: 20,
    sliding.cumsum: 8,
    sliding.offsets: 5,
    scan: 16,
    iterate: 6,
    iterate_until: 10,
    tangent: 14,
}
NEWER = {
    modules.buffered: 14,
    modules.from_library: 8,
    modules.scaled_in_lambda: 4,
    some_layers: 10,
    views.rename: 8,
    views.transpose: 12,
    views.flip: 12,
    views.stride: 12,
    views.repeat: 14,
    views.fill: 12,
    views.write_out: 12,
    special.function: 20,
    special.of_two: 16,
    special.jump: 8,
    special.along_axes: 20,
    special.chain: 14,
    special.whiten: 14,
    sparse.noise: 14,
    sparse.gather: 20,
    sparse.scatter: 24,
    sparse.rank: 20,
    sparse.experts: 20,
    sparse.choose_indices: 14,
}
TRANSFORMING = {
    transformations.curvature: 50,
    transformations.mapped: 90,
    transformations.sample_gradients: 40,
    transformations.adapted_members: 50,
    transformations.on_a_tuple: 15,
    transformations.with_a_rule: 25,
}
