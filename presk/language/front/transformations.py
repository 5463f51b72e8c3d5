"""The typing rules of `map`, of sums over what it gives, and of `custom_grad`."""

from __future__ import annotations

from dataclasses import replace

from presk.core import ops
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.callbacks import as_reals, callback
from presk.language.front.leafwise import of_reals
from presk.language.front.report import fault
from presk.language.front.site import Builtin, Site
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor, Term, Tree
from presk.language.syntax import tree
from presk.types import Axis, Dim


def _along(at: Site, name: tree.Name, whole: typed.Expr) -> tuple[Dim, tuple[int, ...], Term]:
    """The axis's length, its place in each tensor, and the type at one position."""
    context, lengths, places = at.context, [], []

    def element(part: Term) -> Term:
        match part:
            case Tensor():
                places.append(axis := context.axis(part, name))
                lengths.append(part.axes[axis].length)
                return part.spliced(axis, 1)
            case Tree(terms.Stack(count, layer, axis=title)):
                if title not in (None, name.text):
                    label = f"this stack of trees runs along `{title}`"
                    raise fault(Code.E2008, f"no axis named `{name.text}`", name.span, label)
                lengths.append(count)
                return Tree(layer)
        message = f"`{at.name}` runs along tensors and stacks of trees, not {kind_of(part)}"
        help = "let the lambda capture what all the positions share" if at.name == "map" else None
        raise context.refusal(Code.E2002, message, whole, help=help)

    term = terms.with_components(context.type_of(whole), element)
    if not lengths:
        raise context.refusal(Code.E2002, f"`{at.name}` needs a tensor to run along", whole)
    with context.matching(f"the operands of `{at.name}` differ along `{name.text}`", whole):
        for length in lengths:
            context.solver.equate(lengths[0], length)
    return lengths[0], tuple(places), term


def _inputs(at: Site, syntax: tree.Expr) -> typed.Expr:
    """Here the name of a `use` stands for its tree."""
    context, name = at.context, tree.bare_name(syntax)
    if isinstance(syntax, tree.Tuple):
        items = tuple(_inputs(at, item) for item in syntax.items)
        return typed.Tuple(syntax.span, terms.Tuple(tuple(map(context.type_of, items))), items)
    uses = context.module.uses if context.module else {}
    if name and name.text in uses and name.text not in context.locals:
        return context.member(name.text, Tree(uses[name.text].module), syntax.span)
    return context.infer(syntax)


def _map(at: Site, name: tree.Name, function: tree.Expr, written: tree.Expr) -> typed.Expr:
    inputs = _inputs(at, written)
    length, places, element = _along(at, name, inputs)
    each, result = callback(at, function, element, "λ x. e")
    axis = Axis(length, name.text)

    def stacked(part: Term) -> Term:
        if isinstance(part, Tree):
            return Tree(terms.Stack(length, part.of, at.span, name.text))
        if not isinstance(part, Tensor):
            message = f"`map` needs tensors or trees as the lambda's value, not {kind_of(part)}"
            raise at.context.refusal(Code.E2002, message, each.function.body)
        terms.check_size(whole := replace(part, axes=(axis, *part.axes)), at.span)
        return whole

    return typed.Map(at.span, terms.with_components(result, stacked), axis, places, each, inputs)


def reduced_leaves(family: type[ops.Sum], at: Site, name: tree.Name, x: typed.Expr) -> typed.Expr:
    of_reals(at.context, at.name, x)
    _, places, term = _along(at, name, x)
    return typed.Reduced(at.span, term, family, name.text, places, x)


def _custom_grad(at: Site, function: tree.Expr, rule: tree.Expr, point: typed.Expr) -> typed.Expr:
    context, point = at.context, as_reals(at, point)
    x = of_reals(context, at.name, point)
    forward, y = callback(at, function, x, "λ x. y")
    of_reals(context, at.name, forward.function.body)
    backward, dx = callback(at, rule, terms.Tuple((x, y, y)), "λ (x, y, dy). dx")
    subject = "the rule of `custom_grad` must give a gradient of the argument's type"
    with context.matching(subject, backward.function.body, point):
        context.solver.unify(x, dx)
    return typed.CustomGrad(at.span, y, forward, backward, point)


TRANSFORMATIONS = {
    "map": Builtin(["axis a, f, xs"], _map, ["f", "xs"]),
    "custom_grad": Builtin(["f, rule, x"], _custom_grad, ["f", "rule"]),
}
