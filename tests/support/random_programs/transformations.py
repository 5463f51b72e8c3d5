"""Steps that nest gradients, map over an axis, compute on trees and have their own rule."""

from tests.support.random_programs import structure
from tests.support.random_programs.body import commas, grouped, require
from tests.support.random_programs.shapes import Real, Value, fixed, visible, without


def _with_first(body, axis, shape):
    place = len(shape) - len(visible(shape))
    return body.fits((*shape[:place], axis, *shape[place:]))


def _cost(body, x):
    """A scalar function of `x`, as the text of its call on an argument."""
    callee = structure.Callee(body, x, module=False, differentiated=True)
    name, total = body.draft.name("cost"), Value(f"sum(sin({callee.grow()}))", Real(()))
    body.draft.declarations.append(callee.function(name, total))
    extras = callee.extras()
    return lambda argument: f"{name}({commas([argument, *extras])})"


def curvature(body, x):
    """One order more than a differentiated function may have otherwise, or two."""
    cost, slope = _cost(body, x), body.draft.name("slope")
    body.lines.append(f"let {slope} = grad(λ p. {cost('p')})")
    if body.differentiated:
        return body.let(f"tanh({slope}({x}))", x.shape)
    way = body.operand(x.shape)
    if body.chance(0.5):
        return body.let(f"tanh(grad(λ q. sum({slope}(q) * {way}))({x}))", x.shape)
    body.lines.append(f"let (_, {slope}_bend) = jvp(λ q. {slope}(q), {x}, {way})")
    return body.let(f"tanh({slope}_bend)", x.shape)


def mapped(body, x):
    """Each further real argument is shared by the positions, or is mapped over too."""
    axis = body.pick(visible(x.shape))
    callee = structure.Callee(body, Value("", Real(without(x.shape, axis), x.size)), module=False)
    name, result = body.draft.name("each"), callee.grow()
    ty = callee.outside(result.type)
    shape = _with_first(body, axis, ty.shape)
    inputs, names, arguments = [x], ["a"], ["a"]
    for extra in callee.extras():
        if isinstance(extra.type, Real) and axis not in extra.shape and body.chance(0.5):
            extra = body.fresh(_with_first(body, axis, extra.shape), extra.size)
            inputs.append(extra)
            names.append(extra := body.draft.name("b"))
        arguments.append(extra)
    body.draft.declarations.append(callee.function(name, result))
    function = f"λ {grouped(names)}. {name}({commas(arguments)})"
    return body.let(f"map(axis {axis.name}, {function}, {grouped(inputs)})", shape, ty.size)


def sample_gradients(body, x):
    axis = body.pick(visible(x.shape))
    element = Value("", Real(without(x.shape, axis), x.size))
    cost, shared = _cost(body, element), body.operand(element.shape)
    function = f"λ a. tanh(grad(λ p. {cost('a * p')})({shared}))"
    shape = _with_first(body, axis, element.shape)
    return body.let(f"map(axis {axis.name}, {function}, {x})", shape)


def adapted_members(body, x):
    """Each module of a stack takes a step of descent, or all take their mean's."""
    require(body.members is not None)
    callee = structure.Callee(body, x, module=True, differentiated=True)
    result, axis = callee.grow(), body.draft.named(fixed(body.pick([1, 2, 3])))
    ty = callee.outside(result.type)
    shape = _with_first(body, axis, ty.shape)
    member = callee.use(callee.function("apply", result), [axis.count]).removesuffix(".apply")
    module = body.members[-1].partition("(")[2].rstrip(")")
    rest, slopes = commas([x, *callee.extras()]), body.draft.name("slopes")
    slope = f"grad(λ q. sum(sin({module}.apply(q, {rest}))))(p)"
    body.lines.append(f"let {slopes} = map(axis {axis.name}, λ p. tanh({slope}), {member})")
    step = body.pick(["g / sqrt(sum(g * g) + 1)", f"sum(axis {axis.name}, {slopes})"])
    function = f"λ (p, g). {module}.apply(p - 0.01 * {step}, {rest})"
    return body.let(f"map(axis {axis.name}, {function}, ({member}, {slopes}))", shape, ty.size)


def on_a_tuple(body, x):
    other, first = body.pick(body.pool), body.draft.name("v")
    both = f"({x}, {other})"
    form = body.pick(["{0} / sqrt(sum({0}^2) + 1)", "sin({0}) - 0.5 * tanh(-{0})"])
    body.lines.append(f"let ({first}, _) = {form.format(both)}")
    return body.let(first, x.shape, 1.5)


def with_a_rule(body, x):
    """The rule is the true derivative, so central differences judge it."""
    other = body.operand(x.shape)
    rule = body.pick(
        [
            "λ ((a, b), y, dy). (dy * y * cos(a), dy * exp(sin(a)) * (1 - tanh(b)^2))",
            "λ ((a, b), _, dy). (grad(λ p. sum(exp(sin(p)) * tanh(b) * dy))(a), "
            "grad(λ p. sum(exp(sin(a)) * tanh(p) * dy))(b))",
        ]
    )
    text = f"custom_grad(λ (a, b). exp(sin(a)) * tanh(b), {rule}, ({x}, {other}))"
    return body.let(text, x.shape, 2.0)
