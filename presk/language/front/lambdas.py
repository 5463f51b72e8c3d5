"""The typing rules of what binds names: lambdas, with their application and `grad`, and `let`s."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from presk.diag import Code, Span, counted
from presk.language.front import terms, typed
from presk.language.front.callbacks import names_passed
from presk.language.front.context import NUMBERS, Context, TypeAwaited
from presk.language.front.report import fault
from presk.language.front.solver import kind_of
from presk.language.front.terms import BROKEN, Term
from presk.language.syntax import tree


def closure(context: Context, syntax: tree.Lambda, passed: Sequence[Term] | None) -> typed.Expr:
    names = tree.names_of(syntax.pattern)
    if passed is None:
        passed = [context.solver.fresh_type() for _ in names]
    _check_arity(len(names), len(passed), syntax.span)
    context.captures.append({})
    with context.binding():
        parameters = tuple(map(context.bind, names, passed))
        body = context.infer(syntax.body)
    captures = tuple(context.captures.pop())
    arrow = terms.Arrow(tuple(passed), body.term)
    terms.check_size(arrow, syntax.span)
    return typed.Lambda(syntax.span, arrow, captures, parameters, body)


def awaken(context: Context, local: typed.Local, passed: Sequence[Term] | None) -> None:
    """Types a waiting lambda where it is written. A plain number may yet become a real."""
    if local not in context.waiting:
        return
    syntax, seen = context.waiting.pop(local)
    if passed is not None:
        fresh = context.solver.fresh_type
        passed = [fresh() if term in NUMBERS else term for term in passed]
    here = context.locals, context.captures
    context.locals, context.captures = dict(seen), context.captures[: local.level]
    try:
        context.awoken[local] = function = context.infer(syntax, passed)
    except TypeAwaited:
        context.waiting[local] = syntax, seen
        raise
    context.locals, context.captures = here
    context.solver.unify(local.term, function.term)
    if isinstance(function, typed.Lambda) and isinstance(syntax, tree.Lambda):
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


def _check_arity(wanted: int, passed: int, span: Span) -> None:
    if wanted != passed:
        message = f"this function takes {counted(wanted, 'argument')}"
        help = "a lambda has one parameter for each name of its pattern"
        raise fault(Code.E2004, message, span, f"it is given {passed}", help=help)


def gradient(context: Context, syntax: tree.Call, passed: Sequence[Term] | None) -> typed.Expr:
    if [argument.form for argument in syntax.arguments] != ["positional"]:
        message = "the arguments of `grad` do not have its form"
        raise fault(Code.E2004, message, syntax.span, "expected `grad(λ p. e)`")
    function = context.infer(syntax.arguments[0].value, passed)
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


def lets(context: Context, syntax: tree.Lets) -> typed.Expr:
    bindings: list[tuple[typed.Local | typed.Unpacking, typed.Expr | None]] = []
    has_lambda = any(isinstance(let.value, tree.Lambda) for let in syntax.bindings)
    run_later = names_passed(context, syntax) if has_lambda else set()
    with context.binding():
        for let in syntax.bindings:
            value = None
            if not isinstance(let.pattern, tree.Name) or not _is_function(context, let.value):
                value = context.infer(let.value)
            elif not (isinstance(let.value, tree.Lambda) and let.pattern.text in run_later):
                value = _unless_it_waits(context, let.value)
            if value is None:
                assert isinstance(let.pattern, tree.Name)
                seen, unknown = dict(context.locals), context.solver.fresh_type()
                context.lets.append(local := context.bind(let.pattern, unknown))
                context.waiting[local] = let.value, seen
                bindings.append((local, None))
                continue
            bindings.append((bound := _unpack(context, let.pattern, value.term), value))
            match bound, value, let.value:
                case _, _, tree.Update():
                    context.lets.pop()  # It names nothing.
                case typed.Local() as name, typed.Lambda() as function, tree.Lambda() as text:
                    context.lambdas[name] = function, text.pattern
        body = context.infer(syntax.body)
    whole = tuple((bound, value or _awoken(context, bound)) for bound, value in bindings)
    return typed.Lets(syntax.span, body.term, whole, body)


def _is_function(context: Context, syntax: tree.Expr) -> bool:
    if isinstance(syntax, tree.Call) and "grad" not in (*context.locals, *context.functions):
        return str(tree.bare_name(syntax.callee) and syntax.callee) == "grad"
    return isinstance(syntax, tree.Lambda)


def _unless_it_waits(context: Context, syntax: tree.Expr) -> typed.Expr | None:
    """The function, if its body tells enough about its parameters."""
    lists: list[list[Any]] = [context.lets, context.calls, context.draws, context.shadowed]
    lists += [context.unevaluable, context.postponed, context.captures]
    sizes, seen, captures = list(map(len, lists)), dict(context.locals), context.captures
    context.trials += 1
    try:
        return context.infer(syntax)
    except TypeAwaited:
        context.locals, context.captures = seen, captures
        for items, size in zip(lists, sizes, strict=True):
            del items[size:]
        return None
    finally:
        context.trials -= 1


def _awoken(context: Context, local: typed.Local | typed.Unpacking) -> typed.Expr:
    assert isinstance(local, typed.Local)
    awaken(context, local, None)
    return context.awoken[local]


def _unpack(context: Context, pattern: tree.Pattern, term: Term) -> typed.Local | typed.Unpacking:
    if isinstance(pattern, tree.Name):
        context.lets.append(context.bind(pattern, term))
        return context.lets[-1]
    term, size = context.solver.resolved(term), len(pattern.items)
    items: tuple[Term, ...] = (BROKEN,) * size
    if isinstance(term, terms.Unknown):
        items = tuple(context.solver.fresh_type() for _ in pattern.items)
        context.solver.unify(term, terms.Tuple(items))
    elif isinstance(term, terms.Tuple) and len(term.items) == size:
        items = term.items
    elif term is not BROKEN:
        message = f"this pattern needs a tuple of {counted(size, 'component')}"
        label = f"the value is {kind_of(term)} of type `{term}`"
        context.report.add(fault(Code.E2002, message, pattern.span, label))
    pairs = zip(pattern.items, items, strict=True)
    return typed.Unpacking(pattern.span, term, tuple([_unpack(context, *pair) for pair in pairs]))
