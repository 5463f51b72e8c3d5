"""The typing rule of a run of `let`s, and of their patterns."""

from __future__ import annotations

from presk.diag import Code, counted
from presk.language.front import terms, typed
from presk.language.front.callbacks import names_passed
from presk.language.front.context import Context
from presk.language.front.lambdas import awaken
from presk.language.front.report import fault
from presk.language.front.solver import kind_of
from presk.language.front.terms import BROKEN, Term
from presk.language.syntax import tree


def lets(context: Context, syntax: tree.Lets) -> typed.Expr:
    bindings: list[tuple[typed.Local | typed.Unpacking, typed.Expr | None]] = []
    has_lambda = any(isinstance(let.value, tree.Lambda) for let in syntax.bindings)
    passed = names_passed(context, syntax) if has_lambda else set()
    with context.binding():
        for let in syntax.bindings:
            match let.pattern, let.value:
                case tree.Name() as label, tree.Lambda() as text if label.text in passed:
                    seen = dict(context.locals)
                    context.lets.append(local := context.bind(label, context.solver.fresh_type()))
                    context.waiting[local] = text, seen
                    bindings.append((local, None))
                    continue
            value = context.infer(let.value)
            bindings.append((bound := _unpack(context, let.pattern, value.term), value))
            match bound, value, let.value:
                case typed.Local() as name, typed.Lambda() as function, tree.Lambda() as text:
                    context.lambdas[name] = function, text.pattern
        body = context.infer(syntax.body)
    whole = tuple((bound, value or _awoken(context, bound)) for bound, value in bindings)
    return typed.Lets(syntax.span, body.term, whole, body)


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
