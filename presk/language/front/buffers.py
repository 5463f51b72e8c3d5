"""The typing rules of `update`, and of `where(training, a, b)`."""

from __future__ import annotations

from presk.core import ops
from presk.diag import Code, did_you_mean
from presk.language.front import typed
from presk.language.front.context import Context
from presk.language.front.report import fault
from presk.language.syntax import tree


def update(context: Context, syntax: tree.Update) -> typed.Expr:
    name, module = syntax.name, context.module
    buffers = module.buffers if module else ()
    if module is None or name.text not in buffers:
        help = did_you_mean(name.text, buffers) or f"declare `buffer {name.text} : …` in a module"
        message = f"only a module's own buffer can be updated, and `{name.text}` is none"
        raise fault(Code.E2005, message, name.span, "updated here", help=help)
    if context.captures:
        help = "return the value from the lambda, and update the buffer after it"
        message = "an `update` cannot stand in a lambda"
        raise fault(Code.E2012, message, syntax.span, "here", help=help)
    buffer = context.member(name.text, module.params[name.text].type, name.span)
    context.is_updating = True
    value = context.passed(context.infer(syntax.value), buffer.term)
    context.is_updating = False
    with context.matching(f"this does not fit the buffer `{name.text} : {buffer.term}`", value):
        context.solver.unify(buffer.term, value.term)
    return context.operation(ops.Update(), buffer.term, syntax.span, buffer, value)


def is_by_mode(syntax: tree.Call) -> bool:
    match syntax:
        case tree.Call(
            callee=tree.Path(names=[tree.Name(text="where")]),
            arguments=[
                tree.Argument(value=tree.Path(names=[tree.Name(text="training")])),
                tree.Argument(form="positional"),
                tree.Argument(form="positional"),
            ],
        ):
            return True
    return False


def by_mode(context: Context, syntax: tree.Call) -> typed.Expr:
    operands = [context.infer(argument.value) for argument in syntax.arguments[1:]]
    a, b = (context.as_real(x) if context.is_plain(x) else x for x in operands)
    first, second = context.tensor(a, "where"), context.tensor(b, "where")
    with context.matching("the two modes must give one shape", a, b):
        context.solver.unify(first, second)
    return context.operation(ops.ByMode(), first, syntax.span, a, b)
