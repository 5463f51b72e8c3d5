"""What stands between the braces of `Conv2d{3, 16, 3, stride = 2}`, against its declaration."""

from __future__ import annotations

from collections.abc import Mapping

from presk.diag import Code, PreskError, counted, did_you_mean
from presk.language.front.initialisers import read_initialiser
from presk.language.front.program import Definition, Given
from presk.language.front.reals import real_value
from presk.language.front.report import fault
from presk.language.front.scope import Scope
from presk.language.syntax import tree
from presk.types.facts import Facts


def type_arguments(definition: Definition, syntax: tree.Named, scope: Scope) -> dict[str, Given]:
    """A value for each type parameter, but those that a function's arguments determine."""
    formals, title = definition.formals, definition.syntax.name.text
    names = list(formals)
    usage = f"{title}{{{', '.join(names)}}}" if names else title
    positional = syntax.arguments or ()
    written = dict(zip(names, positional, strict=False))
    for keyword in syntax.keywords:
        assert keyword.name
        name = keyword.name.text
        if name not in formals or name in written:
            problem = f"is given `{name}` twice" if name in written else f"has no `{name}`"
            help = None if name in written else did_you_mean(name, names)
            raise fault(Code.E1003, f"`{usage}` {problem}", keyword.span, "here", help=help)
        written[name] = keyword.value
    missing = [name for name in names if name not in written and not formals[name].default]
    if missing or len(positional) > len(names):
        noun = "argument" if definition.is_template else "dimension"
        kind = "function" if isinstance(definition.syntax, tree.Function) else "module"
        message = f"the {kind} `{usage}` takes {counted(len(names), noun)}"
        given_count = len(positional) + len(syntax.keywords)
        help = f"give `{missing[0]}` in the braces" if missing and definition.is_template else None
        raise fault(Code.E1003, message, syntax.span, f"given {given_count}", help=help)

    given: dict[str, Given] = {}
    home = Scope(definition.file, scope.facts, (given,))
    for name, formal in formals.items():
        expr = written.get(name, formal.default)
        assert expr
        given[name] = _value(name, formal.kind.text, expr, scope if name in written else home)
    return given


def is_default(definition: Definition, name: str, given: Mapping[str, Given], facts: Facts) -> bool:
    formal, home = definition.formals.get(name), Scope(definition.file, facts, (given,))
    if formal is None or formal.default is None:
        return False
    try:
        return _value(name, formal.kind.text, formal.default, home) == given[name]
    except PreskError:
        return False  # These arguments leave the default no value.


def _value(name: str, kind: str, expr: tree.Expr, scope: Scope) -> Given:
    if kind == "f64":
        return real_value(expr, scope, Code.E1005)
    if kind == "init":
        return read_initialiser(expr, scope)
    length = scope.length(expr)
    if kind == "nat" and not length.is_constant:
        help = "make the dimension a `const`, or a type parameter of the kind `nat`"
        message = f"`{name}` must be a constant"
        raise fault(Code.E1005, message, expr.span, f"this is `{length}`", help=help)
    return length
