"""Laying statements, comments and docstrings out in lines of limited width."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

from presk.diag import Span
from presk.diag.text import printable
from presk.interop.export.pytorch.code import SIGNS, STRING, string

WIDTH = 100
INDENT = "    "

_TOKEN = re.compile(STRING + r"|[(\[{]|[)\]}]|, | (?:for|[-+*/@%&|<>]|//|[<>=]=)(?= )")
_COMMA, _FOR = -2, -1


def statement(depth: int, head: str, value: str, tail: str = "", note: str = "") -> list[str]:
    """`head`, the expression `value` and `tail`. A note that does not fit behind goes above."""
    lines = _broken(INDENT * depth, head, value, tail, enclosed=False)
    if not note:
        return lines
    if len(first := f"{lines[0]}  # {printable(note)}") <= WIDTH:
        return [first, *lines[1:]]
    return [*comment(depth, [note]), *lines]


def comment(depth: int, lines: Iterable[str]) -> list[str]:
    start = INDENT * depth + "# "
    return [(start + line).rstrip() for line in _filled(map(printable, lines), len(start))]


def docstring(depth: int, title: str, lines: Sequence[str] = ()) -> list[str]:
    indent = INDENT * depth
    texts = [title, "", *lines] if lines else [title]
    first, *rest = _filled((_in_docstring(text) for text in texts), len(indent) + 3)
    if not rest and len(line := f'{indent}"""{first}"""') <= WIDTH:
        return [line]
    return [f'{indent}"""{first}', *((indent + x).rstrip() for x in rest), f'{indent}"""']


def signature(depth: int, header: str) -> list[str]:
    """A Presk function's header, in lines that fit a docstring."""
    room = WIDTH - len(INDENT * depth) - 3
    found = [""]
    for part in re.split(r"(?<=,) (?=\w+ : )| (?=-> )", header):
        if found[-1] and len(found[-1]) + len(part) >= room:
            found.append("   ")
        found[-1] += f" {part}" if found[-1] else part
    return found


def remarks_above(span: Span) -> list[str]:
    """The comment that stands directly above the line of a span."""
    source, found = span.source, []
    line = source.locate(span.start)[0] - 1
    while line > 0:
        line -= 1
        text = source.text[source.line_starts[line] : source.line_starts[line + 1]].strip()
        if not text.startswith("--"):
            break
        found.append(text[2:].removeprefix(" "))
    return found[::-1]


def remark_behind(span: Span) -> str:
    """The comment that follows a span on its last line."""
    found = re.compile(r"[ \t)]*--(.*)").match(span.source.text, span.end)
    return found[1].strip() if found else ""


def _in_docstring(text: str) -> str:
    escaped = string(text.expandtabs(4))[1:-1]
    return escaped if '""' in text or text.endswith('"') else escaped.replace('\\"', '"')


def _filled(lines: Iterable[str], taken: int) -> list[str]:
    # A word is never cut, so that neither is an escape.
    filler = textwrap.TextWrapper(WIDTH - taken, break_long_words=False, break_on_hyphens=False)
    found: list[str] = []
    for line in lines:
        filler.subsequent_indent = INDENT * line.startswith(" ")
        found += filler.wrap(line) or [""]
    return found


def _scan(text: str) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Outside all brackets: the level and place of each possible break, and each pair's places."""
    breaks, pairs, depth, opened = [], [], 0, 0
    for token in _TOKEN.finditer(text):
        sign = token[0].strip()
        if sign in ("(", "[", "{"):
            opened = opened if depth else token.start()
            depth += 1
        elif sign in (")", "]", "}"):
            depth -= 1
            pairs += [] if depth else [(opened, token.start())]
        elif depth == 0 and sign == ",":
            breaks.append((_COMMA, token.start() + 1))
        elif depth == 0 and not sign.startswith('"'):
            breaks.append((SIGNS.get(sign, _FOR), token.start()))
    return breaks, pairs


def _broken(indent: str, head: str, value: str, tail: str, *, enclosed: bool) -> list[str]:
    if len(line := indent + head + value + tail) <= WIDTH:
        return [line]
    breaks, pairs = _scan(value)
    if breaks and not enclosed:
        return [f"{indent}{head}(", *_inside(indent + INDENT, value), f"{indent}){tail}"]
    if breaks:
        loosest = min(level for level, _ in breaks)
        places = [place for level, place in breaks if level == loosest]
        parts = [value[i + 1 : j] for i, j in zip([-1, *places], [*places, None], strict=True)]
        parts[-1] += "," * (loosest == _COMMA) + tail
        return [line for part in parts for line in _item(indent, part)]
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if end - start < 2:
        return [line]
    inside = _inside(indent + INDENT, value[start + 1 : end])
    return [indent + head + value[: start + 1], *inside, indent + value[end:] + tail]


def _inside(indent: str, text: str) -> list[str]:
    return _broken(indent, "", text, "", enclosed=True)


def _item(indent: str, text: str) -> list[str]:
    value = text.removesuffix(",")
    return _broken(indent, "", value, text[len(value) :], enclosed=True)
