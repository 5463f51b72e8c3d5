"""The tokens and the syntax tree as text, with byte offsets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields

from presk.diag import PreskError, Source, limits
from presk.language.syntax import tree
from presk.language.syntax.declarations import parse
from presk.language.syntax.lexer import tokenize

_WITH_TEXT = ("ID", "NAT", "FLOAT", "QUANTITY", "STRING")


def dump_tokens(source: Source) -> str:
    """One token to a line, as `kind @ start..end`."""
    tokens, errors = tokenize(source)
    if errors:
        raise PreskError.of(errors)
    return "".join(
        f"{kind}{f'({text!r})' if kind in _WITH_TEXT else ''} @ {_place(source, start, end)}\n"
        for kind, text, start, end in tokens[:-1]
    )


def dump_ast(source: Source) -> str:
    """One node to a line, indented under its parent."""

    def lines(node: tree.Node, role: str, indent: str) -> Iterator[str]:
        parts = [(field.name, getattr(node, field.name)) for field in fields(node)[1:]]
        words = [repr(value) for _, value in parts if isinstance(value, str)]
        words += [name for name, value in parts if value is True]
        if isinstance(node, tree.Path):
            words, parts = [repr(str(node))], []
        title = " ".join([type(node).__name__, *words])
        yield f"{indent}{role}{title} @ {_place(source, node.span.start, node.span.end)}\n"
        for name, value in parts:
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, tree.Node):
                    yield from lines(child, f"{name}: ", indent + "  ")

    with limits.deep_stack():
        return "".join(lines(parse(source), "", ""))


def _place(source: Source, start: int, end: int) -> str:
    return f"{source.byte_offset(start)}..{source.byte_offset(end)}"
