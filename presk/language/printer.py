"""A syntax tree as source text, which parses to the same tree.

A declaration, a member or a `let` keeps the comments and blank lines above it and the comment at
its end, from whichever file it was parsed. Other comments are lost.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from presk.language.syntax import tree
from presk.language.syntax.expressions import LEVELS

_WIDTH = 100
_INDENT = "  "
# How tightly an expression binds, around the levels of the binary operators.
_OPEN, _UNARY, _POSTFIX = 0, max(LEVELS.values()) + 1, max(LEVELS.values()) + 2
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"})


class _Line(NamedTuple):
    """`cells` line up with those of the neighbours that start with the same word."""

    above: list[str]
    cells: list[str]
    comment: str


def printed(node: tree.Node) -> str:
    match node:
        case tree.File(_, declarations):
            return _lines(declarations).lstrip("\n") + "\n"
        case tree.Name(_, text):
            return text
        case tree.Atom(_, kind, text):
            return f'"{text.translate(_ESCAPES)}"' if kind == "STRING" else text
        case tree.Path():
            return str(node)
        case tree.Negation(_, operand):
            # Two signs in a row would start a comment.
            return "-" + _within(operand, _UNARY + isinstance(operand, tree.Negation) * 2)
        case tree.Power(_, base, exponent):
            return f"{_within(base, _POSTFIX)}^{_within(exponent, _UNARY)}"
        case tree.Chain(_, first, links):
            level = _level(node) + 1
            rest = (_sign(x.operator) + _within(x.operand, level) for x in links)
            return _within(first, level) + "".join(rest)
        case tree.Argument(_, form, name, value):
            if form in ("axis", "axes"):
                return f"axis {_tuple(value.items, '') if isinstance(value, tree.Tuple) else value}"
            own = printed(value)
            if isinstance(value, tree.Ascription) and form != "new axis":
                own = own[1:-1] if not isinstance(value.type, tree.Named | tree.TupleType) else own
            return f"{name.text} = {own}" if name and form == "keyword" else _labelled(name, own)
        case tree.Call(_, callee, arguments):
            return f"{_within(callee, _POSTFIX)}({_listed(arguments)})"
        case tree.Selector(_, axis, start, stop, step):
            return _labelled(axis, printed(start)) + _after("..", stop) + _after(" by ", step)
        case tree.Selection(_, operand, selectors):
            return f"{_within(operand, _POSTFIX)}[{_listed(selectors)}]"
        case tree.Member(_, operand, name):
            is_path = isinstance(operand, tree.Path)
            return f"{_within(operand, _POSTFIX + is_path)}.{name.text}"
        case tree.Named(_, path, arguments, modules, keywords):
            sizes = "" if arguments is None else f"{{{_listed([*arguments, *keywords])}}}"
            return f"{path}{sizes}" + ("" if modules is None else f"({_listed(modules)})")
        case tree.Ein(_, output, body, is_open):
            return (
                f"ein[{', '.join(['...'] * is_open + [x.text for x in output])}]({printed(body)})"
            )
        case tree.Listed(_, axis, items):
            return f"[{_labelled(axis, _listed(items))}]"
        case tree.Tuple(_, items):
            return _tuple(items, ",")
        case tree.TuplePattern(_, items) | tree.TupleType(_, items):
            return _tuple(items, "")
        case tree.Ascription(_, operand, declared):
            return f"({_within(operand, _OPEN + 1)} : {printed(declared)})"
        case tree.Lambda(_, pattern, body):
            return f"λ {printed(pattern)}.{_body(body, is_short=True)}"
        case tree.Lets(_, bindings, body):
            return _lines([*bindings, body])
        case tree.Axis(_, name, length):
            return _labelled(name, printed(length)) if length else "..."
        case tree.TensorType(span, element, bound, axes):
            is_bare = not axes and element == "ℝ" and span.source.text[span.end - 1] != "]"
            return (
                element
                + (f"[{printed(bound)}]" if bound else "")
                + f"[{_listed(axes)}]" * (not is_bare)
            )
        case tree.ParamsType(_, path):
            return f"params {path}"
        case tree.Composition(_, parts):
            return " ∘ ".join(map(printed, parts))
        case tree.TypeParameters(_, names, kind, below, default):
            own = f"{' '.join(x.text for x in names)} : {kind.text}"
            return own + _after(" < ", below) + _after(" = ", default)
        case tree.Parameter(_, name, declared, default, is_axis):
            return "axis " * is_axis + name.text + _after(" : ", declared) + _after(" = ", default)
    return " ".join(_cells(node))


def _cells(node: tree.Node) -> list[str]:
    """Of what starts a line."""
    match node:
        case tree.Let(_, _, tree.Update(_, name, value)):
            return [f"update {name.text}", f"= {printed(value)}"]
        case tree.Let(_, pattern, value):
            return [f"let {printed(pattern)}", f"= {printed(value)}"]
        case tree.Import(_, name, path):
            return [f"import {printed(path)} as {name.text}"]
        case tree.Const(_, name, declared, value):
            return [f"const {name.text}{_after(' : ', declared)}", f"= {printed(value)}"]
        case tree.Dimension(_, name, bound, least):
            limits = filter(None, [_after(" >= ", least), _after(" <= ", bound)])
            return [f"dim {name.text}{','.join(limits)}"]
        case tree.Alias(_, name, declared):
            return [f"type {name.text}", f"= {printed(declared)}"]
        case tree.Assertion(_, claim):
            return [f"static assert {printed(claim)}"]
        case tree.Effect(_, name):
            return [f"effect {name.text}"]
        case tree.Model(_, name, module):
            return [f"model {name.text}", f"= {printed(module)}"]
        case tree.Param(_, names, declared, init, is_buffer):
            own = [
                f"{'buffer' if is_buffer else 'param'} {_listed(names)}",
                f": {printed(declared)}",
            ]
            return own + [_after(" init = ", init)] * bool(init)
        case tree.Use(_, names, module):
            return [f"use {_listed(names)}", f": {printed(module)}"]
        case tree.Module(_, _, _, members):
            return [f"{_module_head(node)} {_braced(members)}"]
        case tree.Variant(_, _, _, module):
            return [f"{_module_head(node)} = {printed(module)}"]
        case tree.Function():
            return [_function(node)]
        case tree.Field(_, _, _, tree.Tuple(_, (every, folder)), True):
            return [f"checkpoint every {printed(every)} steps to {printed(folder)}"]
        case tree.Field(_, name, declared, value):
            return [name.text + _after(" : ", declared), f"= {printed(value)}"]
        case tree.Block(_, kind, name, fields):
            return [f"{kind} {name.text} {_braced(fields)}"]
    assert isinstance(node, tree.Expr) and not isinstance(node, tree.Update), node
    return [printed(node)]


def _function(node: tree.Function) -> str:
    head = f"fn {node.name.text}{_type_parameters(node)}({_listed(node.parameters)})"
    tail = _after(" -> ", node.result) + (f" uses {_listed(node.effects)}" if node.effects else "")
    if len(head + tail) + 2 > _WIDTH and tail:
        return f"{head}\n{_INDENT} {tail} ={_body(node.body, is_short=False)}"
    whole = f"{head}{tail} ="
    return whole + _body(node.body, is_short=len(f"{whole} {printed(node.body)}") <= _WIDTH - 2)


def _body(body: tree.Expr, *, is_short: bool) -> str:
    text = printed(body)
    return f" {text}" if is_short and not isinstance(body, tree.Lets) else f"\n{_indented(text)}"


def _module_head(node: tree.Module | tree.Variant) -> str:
    modules = f"({_listed(node.modules)})" if node.modules else ""
    return f"module {node.name.text}{_type_parameters(node)}{modules}"


def _type_parameters(node: tree.Module | tree.Variant | tree.Function) -> str:
    return f"{{{_listed(node.type_parameters)}}}" if node.type_parameters else ""


def _braced(items: Sequence[tree.Node]) -> str:
    return f"{{\n{_indented(_lines(items))}\n}}" if items else "{\n}"


def _lines(items: Iterable[tree.Node]) -> str:
    texts: list[str] = []
    runs: list[list[_Line]] = []
    before = None
    for item in items:
        line, kind = _line(item), (type(item), type(getattr(item, "pattern", None)))
        if line.above or kind != before or "\n" in "".join(line.cells):
            runs.append([])
        runs[-1].append(line)
        before = kind
    for run in runs:
        columns = itertools.zip_longest(*(line.cells for line in run), fillvalue="")
        widths = [max(map(len, column)) for column in columns]
        for line in run:
            code = " ".join(map(str.ljust, line.cells, widths))
            texts += [*line.above, f"{code}    {line.comment}".rstrip()]
    return "\n".join(texts)


def _line(item: tree.Node) -> _Line:
    text, start = item.span.source.text, item.span.start
    above: list[str] = []
    start_of_line = text.rfind("\n", 0, start) + 1
    end = start_of_line - 1 if not text[start_of_line:start].strip() else -1
    while end >= 0:
        start = text.rfind("\n", 0, end) + 1
        if (own := text[start:end].strip()) and not own.startswith("--"):
            break
        above[:0], end = [own] * bool(own or above[:1] != [""]), start - 1
    end = text.find("\n", item.span.end)
    rest = text[item.span.end : end if end >= 0 else None].strip()
    # A function's last line ends where the function does, which has the comment.
    has_comment = rest.startswith("--") and not isinstance(item, tree.Expr)
    return _Line(above, _cells(item), rest if has_comment else "")


def _indented(text: str) -> str:
    return "\n".join(_INDENT + line if line else "" for line in text.split("\n"))


def _sign(operator: tree.Name) -> str:
    """A product that was written without spaces, such as `4*D`, stays so."""
    is_tight = not operator.span.source.text[operator.span.start - 1].isspace()
    return "*" if is_tight and operator.text == "*" else f" {operator.text} "


def _level(expr: tree.Expr) -> int:
    match expr:
        case tree.Chain(_, _, links):
            return LEVELS[links[0].operator.text]
        case tree.Lambda() | tree.Lets():
            return _OPEN
    return _UNARY if isinstance(expr, tree.Negation | tree.Power) else _POSTFIX


def _within(expr: tree.Expr, level: int) -> str:
    return printed(expr) if _level(expr) >= level else f"({printed(expr)})"


def _listed(nodes: Iterable[tree.Node]) -> str:
    return ", ".join(map(printed, nodes))


def _tuple(items: Sequence[tree.Node], after_one: str) -> str:
    return f"({_listed(items)}{after_one * (len(items) == 1)})"


def _labelled(name: tree.Name | None, text: str) -> str:
    return f"{name.text}: {text}" if name else text


def _after(sign: str, node: tree.Node | None) -> str:
    return sign + printed(node) if node else ""
