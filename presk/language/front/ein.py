"""The typing rule of `ein`, with its relabelling."""

from __future__ import annotations

from functools import partial
from itertools import takewhile

from presk.core import ops
from presk.core.ops.contraction import PREFIX
from presk.diag import Code, Span, did_you_mean
from presk.language.front import typed
from presk.language.front.context import Context
from presk.language.front.report import fault
from presk.language.front.terms import Tensor
from presk.language.syntax import tree
from presk.types import Axis, Dim, Element

Labelled = list[tuple[str, Dim]]


def ein(context: Context, syntax: tree.Ein) -> typed.Expr:
    operands = context.beside_tensors(*[context.infer(factor) for factor in _factors(syntax.body)])
    inputs = [_labelled(context, operand) for operand in operands]
    output = [name.text for name in syntax.output]
    if len(inputs) == 2:
        inputs[1] = _relabelled(context, inputs[0], inputs[1], output, syntax.span)

    lengths: dict[str, tuple[Dim, typed.Expr]] = {}
    for operand, axes in zip(operands, inputs, strict=True):
        for label, length in axes:
            first, owner = lengths.setdefault(label, (length, operand))
            nodes = dict.fromkeys([operand, owner])
            help = f"if they are two axes, write `rename(axis {label}, {label}2, y)` for one"
            with context.matching(f"the axes named `{label}` do not agree", *nodes, help=help):
                context.solver.equate(first, length)
    for position, name in enumerate(syntax.output):
        if name.text not in lengths:
            raise fault(
                Code.E2007,
                f"the output axis `{name.text}` is in no operand",
                name.span,
                "asked for here",
                also=[context.typed_label(operand) for operand in operands],
                help=_copy_hint(name.text, inputs) or did_you_mean(name.text, lengths),
            )
        if name.text in output[:position]:
            message = f"the output axis `{name.text}` is listed twice"
            raise fault(Code.E2007, message, name.span, "again here")

    prefix = _shared_prefix(context, operands, syntax)
    labels = [
        (PREFIX,) * (context.tensor(x, "ein").prefix is not None) + tuple(name for name, _ in axes)
        for x, axes in zip(operands, inputs, strict=True)
    ]
    primitive = ops.Ein(tuple(labels), (PREFIX,) * (prefix is not None) + tuple(output))
    result = Tensor(Element.REAL, tuple(Axis(lengths[name][0], name) for name in output), prefix)
    return context.operation(primitive, result, syntax.span, *operands)


def _shared_prefix(context: Context, operands: list[typed.Expr], syntax: tree.Ein) -> int | None:
    """The `...` of the operands that have one. The result keeps it, whether it lists it or not."""
    prefixes = {x: Tensor(Element.REAL, (), context.tensor(x, "ein").prefix) for x in operands}
    opened = [x for x in operands if prefixes[x].prefix is not None]
    for x in opened[1:]:
        with context.matching("the `...` of these operands differ", x, opened[0]):
            context.solver.unify_shapes(prefixes[opened[0]], prefixes[x])
    if syntax.is_open and not opened:
        message = "the output starts with `...`, and no operand does"
        raise context.refusal(Code.E2007, message, *operands, help="list all the axes that stay")
    return prefixes[opened[0]].prefix if opened else None


def _factors(body: tree.Expr) -> list[tree.Expr]:
    if not isinstance(body, tree.Chain):
        return [body]
    stars = list(takewhile(lambda link: link.operator.text == "*", reversed(body.links)))
    if not stars:
        return [body]
    parts = [tree.without_last(body, len(stars)), *(link.operand for link in reversed(stars))]
    return [factor for part in parts for factor in _factors(part)]


def _labelled(context: Context, operand: typed.Expr) -> Labelled:
    term = context.type_of(operand)
    if not isinstance(term, Tensor) or term.element is not Element.REAL:
        raise context.refusal(Code.E2007, "an operand of `ein` must be a real tensor", operand)
    if None in term.names:
        message = "an operand of `ein` needs a name for every axis"
        help = "name them by a type, as in `(x : ℝ[i: 2, j: 3])`"
        raise context.refusal(Code.E2007, message, operand, help=help)
    return [(axis.name, axis.length) for axis in term.axes if axis.name]


def _relabelled(
    context: Context, left: Labelled, right: Labelled, output: list[str], span: Span
) -> Labelled:
    """The right operand, with each shared axis renamed to the one copy that asks for it."""
    solver = context.solver
    on_left = dict(reversed(left))
    for name in dict(left):
        on_right = dict(reversed(right))
        if name not in on_right:
            continue
        copies = [label for label in output if label not in on_left and label not in on_right]
        copies = [label for label in dict.fromkeys(copies) if _is_copy(label, name)]
        for label, length in (on_left | on_right).items():
            in_one = (label in on_left) != (label in on_right)
            if _is_copy(label, name) and in_one and label not in output:
                same_length = partial(solver.equate, on_left[name], length)
                copies += [] if solver.attempt(same_length, keep=False) else [label]
        if len(copies) > 1:
            listed = " or ".join(f"`{label}`" for label in sorted(copies))
            message = f"the right operand's `{name}` could be read as {listed}"
            help = f"say which, as in `rename(axis {name}, {copies[0]}, y)`"
            raise fault(Code.E2007, message, span, "ambiguous", help=help)
        if copies:
            right = [(copies[0] if label == name else label, length) for label, length in right]
    return right


def _copy_hint(name: str, inputs: list[Labelled]) -> str | None:
    labels = [label for axes in inputs for label in dict(axes) if _is_copy(name, label)]
    if len(inputs) < 3 or len(labels) < 2:
        return None
    return f"only with two operands is a copy implied; write `rename(axis {labels[0]}, {name}, y)`"


def _is_copy(candidate: str, name: str) -> bool:
    suffix = candidate[len(name) :]
    return candidate.startswith(name) and suffix.isascii() and suffix.isdigit()
