"""The typing rules of lambdas: writing one, applying it, and `grad`."""

from __future__ import annotations

from collections.abc import Sequence

from presk.diag import Code, Span, counted
from presk.language.front import terms, typed
from presk.language.front.context import NUMBERS, Context
from presk.language.front.report import fault
from presk.language.front.solver import kind_of
from presk.language.front.terms import Term
from presk.language.syntax import tree


def closure(context: Context, syntax: tree.Lambda, given: Sequence[Term] | None) -> typed.Expr:
    names = tree.names_of(syntax.pattern)
    if given is None:
        given = [context.solver.fresh_type() for _ in names]
    _check_arity(len(names), len(given), syntax.span)
    context.captures.append({})
    with context.binding():
        parameters = tuple(map(context.bind, names, given))
        body = context.infer(syntax.body)
    captures = tuple(context.captures.pop())
    arrow = terms.Arrow(tuple(given), body.term)
    terms.check_size(arrow, syntax.span)
    return typed.Lambda(syntax.span, arrow, captures, parameters, body)


def awaken(context: Context, local: typed.Local, given: Sequence[Term] | None) -> None:
    """Types a waiting lambda where it is written. A plain number may yet become a real."""
    if local not in context.waiting:
        return
    syntax, seen = context.waiting.pop(local)
    if given is not None:
        fresh = context.solver.fresh_type
        given = [fresh() if each in NUMBERS else each for each in given]
    here = context.locals, context.captures
    context.locals, context.captures = seen, context.captures[: local.level]
    context.awoken[local] = function = context.infer(syntax, given)
    context.locals, context.captures = here
    context.solver.unify(local.term, function.term)
    if isinstance(function, typed.Lambda):
        context.lambdas[local] = function, syntax.pattern


def apply(context: Context, syntax: tree.Call) -> typed.Expr:
    for argument in syntax.arguments:
        if argument.form != "positional":
            message = "a lambda takes only positional arguments"
            raise fault(Code.E2004, message, argument.span, "not positional")
    arguments = [context.infer(argument.value) for argument in syntax.arguments]
    function = context.infer(syntax.callee, [argument.term for argument in arguments])
    arrow = context.type_of(function)
    if not isinstance(arrow, terms.Arrow):
        raise context.refusal(Code.E2005, f"{kind_of(arrow)} is not a function", function)
    _check_arity(len(arrow.parameters), len(arguments), function.span)
    operands = [
        context.argument(argument, wanted, None, "the function")
        for argument, wanted in zip(arguments, arrow.parameters, strict=True)
    ]
    return typed.Apply(syntax.span, arrow.result, function, tuple(operands))


def _check_arity(wanted: int, given: int, span: Span) -> None:
    if wanted != given:
        message = f"this function takes {counted(wanted, 'argument')}"
        help = "a lambda has one parameter for each name of its pattern"
        raise fault(Code.E2004, message, span, f"it is given {given}", help=help)


def gradient(context: Context, syntax: tree.Call, given: Sequence[Term] | None) -> typed.Expr:
    if [argument.form for argument in syntax.arguments] != ["positional"]:
        message = "the arguments of `grad` do not have its form"
        raise fault(Code.E2004, message, syntax.span, "expected `grad(λ p. e)`")
    function = context.infer(syntax.arguments[0].value, given)
    arrow = context.type_of(function)
    if not isinstance(arrow, terms.Arrow):
        raise context.refusal(Code.E2002, f"`grad` needs a lambda, not {kind_of(arrow)}", function)
    if len(arrow.parameters) != 1:
        help = "to differentiate by several tensors, pass a tuple to a function that unpacks it"
        message = "`grad` needs a lambda of one parameter"
        raise context.refusal(Code.E2004, message, function, help=help)
    with context.matching("`grad` needs a lambda that returns `ℝ[]`", function):
        context.solver.unify(terms.REAL, arrow.result)
    return typed.Gradient(syntax.span, terms.Arrow(arrow.parameters, arrow.parameters[0]), function)
