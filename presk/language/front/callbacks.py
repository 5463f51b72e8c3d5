"""The typing rules of the builtins that run a lambda: `scan`, `iterate` and `jvp`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from presk.diag import Code, counted, limits
from presk.language.front import terms, typed
from presk.language.front.context import Context, conversion_hint
from presk.language.front.leafwise import of_reals
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor, Term
from presk.language.syntax import tree
from presk.types import KEY, Axis, Element

_REAL, _ANY = (Element.REAL,), tuple(Element)
_RUNNING = ("scan", "iterate", "jvp", "map", "custom_grad")


def names_passed(context: Context, syntax: tree.Lets) -> set[str]:
    """The names that are arguments of the builtins that run a lambda."""
    return {
        name.text
        for call in tree.calls_in(syntax)
        if (callee := tree.bare_name(call.callee))
        and callee.text in _RUNNING
        and callee.text not in context.functions
        for argument in call.arguments
        if (name := tree.bare_name(argument.value))
    }


def _scan(
    at: Site, name: tree.Name, function: tree.Expr, start: typed.Expr, inputs: typed.Expr
) -> typed.Expr:
    context, start = at.context, as_reals(at, start)
    state = context.type_of(start)
    _tensors(at, start, state, "its state", _ANY, keys=True)
    tensors = _tensors(at, inputs, context.type_of(inputs), "its inputs", _ANY)
    if not tensors:
        raise context.refusal(Code.E2002, "`scan` needs a tensor to run along", inputs)
    axes = tuple(context.axis(tensor, name) for tensor in tensors)
    length = tensors[0].axes[axes[0]].length
    with context.matching(f"the inputs of `scan` differ along `{name.text}`", inputs):
        for tensor, axis in zip(tensors, axes, strict=True):
            context.solver.equate(length, tensor.axes[axis].length)

    def element(leaf: Term) -> Term:
        assert isinstance(leaf, Tensor)
        return leaf.spliced(context.axis(leaf, name), 1)

    def stacked(leaf: Term) -> Term:
        assert isinstance(leaf, Tensor)
        terms.check_size(
            whole := replace(leaf, axes=(Axis(length, name.text), *leaf.axes)), at.span
        )
        return whole

    layer = terms.rewritten(context.type_of(inputs), element)
    step, result = callback(at, function, terms.Tuple((state, layer)), "λ (s, x). (s2, y)")
    if not isinstance(result, terms.Tuple) or len(result.items) != 2:
        message = "the lambda of `scan` must return a pair: the next state, and an output"
        raise context.refusal(
            Code.E2002, message, step.function.body, help="write `(next, ())` if there is no output"
        )
    _same_state(at, step, start, result.items[0])
    outputs = context.solver.resolved(result.items[1])
    _tensors(at, step.function.body, outputs, "its outputs", _ANY)
    term = terms.Tuple((state, terms.rewritten(outputs, stacked)))
    terms.check_size(term, at.span)
    return typed.Scan(at.span, term, Axis(length, name.text), axes, step, start, inputs)


def _iterate(
    at: Site,
    times: tree.Expr,
    function: tree.Expr,
    start: typed.Expr,
    condition: tree.Expr | None = None,
) -> typed.Expr:
    context, start = at.context, as_reals(at, start)
    count, state = at.constant(times, "the count"), context.type_of(start)
    if count > limits.ELEMENTS:
        raise fault(Code.E1005, "`iterate` may run 2^48 times", times.span, f"this is {count:,}")
    tensors = _tensors(at, start, state, "its state", _REAL)
    step, result = callback(at, function, state, "λ s. s2")
    _same_state(at, step, start, result)
    if condition is None:
        return typed.Iterate(at.span, state, count, step, start, None)
    if not tensors:
        raise context.refusal(Code.E2002, "`until` needs a state that holds a tensor", start)
    until, _ = callback(at, condition, state, "λ s. mask")
    mask = at.tensor(until.function.body, Element.BOOL)
    with context.matching("with `until`, the state's tensors must have one shape", start):
        for tensor in tensors[1:]:
            context.solver.unify_shapes(tensors[0], tensor)
    with context.matching("`until` must give a mask of the state's shape", until.function.body):
        context.solver.unify_shapes(tensors[0], mask)
    return typed.Iterate(at.span, state, count, step, start, until)


def _jvp(at: Site, function: tree.Expr, point: typed.Expr, direction: typed.Expr) -> typed.Expr:
    context, point, direction = at.context, as_reals(at, point), as_reals(at, direction)
    x, v = (of_reals(context, at.name, each) for each in (point, direction))
    with context.matching("the direction of `jvp` must have the point's type", direction, point):
        context.solver.unify(x, v)
    pushed, result = callback(at, function, x, "λ x. e")
    of_reals(context, at.name, pushed.function.body)
    terms.check_size(term := terms.Tuple((result, result)), at.span)
    return typed.Jvp(at.span, term, pushed, point, direction)


def as_reals(at: Site, node: typed.Expr) -> typed.Expr:
    """A state, with the plain numbers that are written in it as reals."""
    if not isinstance(node, typed.Tuple):
        return at.real(node)
    items = tuple(as_reals(at, item) for item in node.items)
    return typed.Tuple(node.span, terms.Tuple(tuple(item.term for item in items)), items)


def _tensors(
    at: Site,
    node: typed.Expr,
    term: Term,
    what: str,
    elements: Collection[Element],
    *,
    keys: bool = False,
) -> list[Tensor]:
    """The tensors of a type that is made of tuples and of tensors of these elements."""
    tensors, is_whole = [], at.context.solver.resolved(node.term) == term
    for _, leaf in terms.components(term):
        if isinstance(leaf, Tensor) and leaf.element in elements:
            tensors.append(leaf)
        elif not (keys and leaf == KEY):
            kind = "real tensors" if elements is _REAL else "tensors"
            message = f"`{at.name}` needs {kind} as {what}, not {kind_of(leaf)}"
            help = conversion_hint(node, leaf) if leaf is term and is_whole else None
            raise at.context.refusal(Code.E2002, message, node, help=help)
    return tensors


def _same_state(at: Site, step: typed.Callback, start: typed.Expr, following: Term) -> None:
    subject = f"a step of `{at.name}` must return a state like the first"
    with at.context.matching(subject, step.function.body, start):
        at.context.solver.unify(start.term, following)


def callback(
    at: Site, syntax: tree.Expr, argument: Term, usage: str
) -> tuple[typed.Callback, Term]:
    """The lambda that is written or named here, applied to one value, and its result's type."""
    context = at.context
    name = tree.bare_name(syntax)
    local = context.locals.get(name.text) if name else None
    if isinstance(syntax, tree.Lambda):
        pattern = syntax.pattern
    elif local in context.waiting and isinstance(text := context.waiting[local][0], tree.Lambda):
        pattern = text.pattern
    elif local in context.lambdas:
        pattern = context.lambdas[local][1]
    else:
        context.type_of(other := context.infer(syntax))
        message = f"`{at.name}` needs a lambda here, or a name that a `let` gives to one"
        raise context.refusal(Code.E2002, message, other, help=f"write `{usage}`")
    parts = _parts(pattern, argument)
    if parts is None:
        message = f"this pattern does not fit `{argument}`, which `{at.name}` passes"
        label = f"it has {counted(len(tree.names_of(pattern)), 'name')}"
        raise fault(Code.E2004, message, pattern.span, label, help=f"write `{usage}`")
    written = context.infer(syntax, [term for _, term in parts])
    function = context.lambdas[local][0] if local in context.lambdas else written
    context.type_of(function)
    assert isinstance(function, typed.Lambda)
    with context.matching(f"this lambda does not take `{argument}`", written):
        for parameter, (_, term) in zip(function.parameters, parts, strict=True):
            context.solver.unify(parameter.term, term)
    captures, helpers = _reach(context, function)
    paths = tuple(path for path, _ in parts)
    applied = typed.Callback(syntax.span, function.term, function, paths, captures, helpers)
    return applied, context.type_of(function.body)


def _reach(
    context: Context, function: typed.Lambda
) -> tuple[tuple[typed.Local, ...], tuple[tuple[typed.Local, typed.Lambda], ...]]:
    """The values that a lambda reads, and the named lambdas through which it does so."""
    values: dict[typed.Local, None] = {}
    helpers: dict[typed.Local, typed.Lambda] = {}

    def visit(current: typed.Lambda) -> None:
        for local in current.captures:
            if local not in context.lambdas:
                values[context.capture(local)] = None
            elif local not in helpers:
                visit(helper := context.lambdas[local][0])
                helpers[local] = helper

    visit(function)
    return tuple(values), tuple(helpers.items())


def _parts(pattern: tree.Pattern, term: Term) -> list[tuple[typed.Path, Term]] | None:
    """What each name of a pattern stands for: by its brackets, or else one leaf after another."""

    def matched(
        pattern: tree.Pattern, term: Term, path: typed.Path
    ) -> Iterator[tuple[typed.Path, Term] | None]:
        if isinstance(pattern, tree.Name):
            yield path, term
        elif isinstance(term, terms.Tuple) and len(term.items) == len(pattern.items):
            for position, pair in enumerate(zip(pattern.items, term.items, strict=True)):
                yield from matched(*pair, (*path, position))
        else:
            yield None

    bracketed = list(matched(pattern, term, ()))
    if None not in bracketed:
        return [part for part in bracketed if part]
    flat = list(terms.components(term))
    return flat if len(flat) == len(tree.names_of(pattern)) else None


CALLBACKS = {
    "scan": Builtin(["axis a, f, s, xs"], _scan, ["f"]),
    "iterate": Builtin(["N, f, s", "N, f, s, until = g"], _iterate, ["N", "f", "until = g"]),
    "jvp": Builtin(["f, x, v"], _jvp, ["f"]),
}
