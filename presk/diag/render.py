"""Diagnostics as text and as JSON."""

from __future__ import annotations

import os
import unicodedata
from typing import Any, TextIO

from presk.diag.diagnostic import Diagnostic, Label
from presk.diag.text import printable

# A longer source line is cut down to this many characters around its label.
_WINDOW = 160
_RED, _YELLOW, _BLUE = "31", "33", "34"
_BOXES = str.maketrans("|-,`'^", "│─╭╰╯─")


def wants_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def as_text(diagnostic: Diagnostic, *, color: bool = False) -> str:
    """The diagnostic in a frame around its source lines. `color` is for a terminal."""

    def draw(lines: str) -> str:
        return lines.translate(_BOXES) if color else lines

    def paint(text: str, shade: str) -> str:
        return f"\x1b[{shade}m{text}\x1b[0m" if color else text

    severity, shade = ("Error", _RED) if diagnostic.is_error else ("Warning", _YELLOW)
    code = f"[{diagnostic.code}] " if diagnostic.code else ""
    lines = [f"{paint(f'{code}{severity}:', shade)} {printable(diagnostic.message)}"]
    remarks = [f"Help: {printable(diagnostic.help)}"] if diagnostic.help else []
    remarks += [
        f"Note: {printable(line)}" for note in diagnostic.notes for line in note.split("\n")
    ]
    if not diagnostic.labels:
        return "\n".join(lines + [f"  {remark}" for remark in remarks])

    places = [label.span.source.locate(label.span.start) for label in diagnostic.labels]
    digits = max(len(str(line)) for line, _ in places)
    margin = " " * (digits + 2)
    gutter = margin + draw("|")
    shown = None
    for label, (line, _) in zip(diagnostic.labels, places, strict=True):
        if label.span.source is not shown:
            corner = ",-" if shown is None else "|-"
            lines += [f"{margin}{draw(corner)}[ {printable(str(label.span))} ]", gutter]
        shade = _RED if shown is None else _BLUE
        shown = label.span.source
        text, indent, width = _excerpt(label)
        left = width // 2
        underline = draw("^" * left) + ("┬" if color else "|") + draw("^" * (width - left - 1))
        pointer = f"{draw('`---')} {printable(label.text)}"
        lines += [
            f" {line:>{digits}} {draw('|')} {text}".rstrip(),
            f"{gutter} {' ' * indent}{paint(underline, shade)}",
            f"{gutter} {' ' * (indent + left)}{paint(pointer, shade)}",
        ]
    if remarks:
        lines += [gutter, *(f"{gutter} {remark}" for remark in remarks)]
    return "\n".join([*lines, draw("-" * len(margin) + "'")])


def _excerpt(label: Label) -> tuple[str, int, int]:
    """The first line of a label as shown, and the columns before and under its span."""
    source, start = label.span.source, label.span.start
    line, _ = source.locate(start)
    first = source.line_starts[line - 1]
    last = source.line_starts[line] - 1 if line < len(source.line_starts) else len(source.text)
    begin, finish = first, last
    if last - first > _WINDOW:
        begin = max(first, start - _WINDOW // 2)
        finish = min(last, begin + _WINDOW)
    end = max(start, min(label.span.end, finish))
    before = "…" * (begin > first) + _shown(source.text[begin:start])
    under = _shown(source.text[start:end])
    after = _shown(source.text[end:finish]) + "…" * (finish < last)
    return before + under + after, columns(before), max(1, columns(under))


def _shown(text: str) -> str:
    return printable(text.replace("\r", "").replace("\t", "    "))


def columns(text: str) -> int:
    """How wide a terminal draws the text."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
        if not unicodedata.combining(char)
    )


def as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    return {
        "code": diagnostic.code and diagnostic.code.value,
        "severity": "error" if diagnostic.is_error else "warning",
        "message": diagnostic.message,
        "labels": [_label_as_json(label) for label in diagnostic.labels],
        "notes": list(diagnostic.notes),
        "help": diagnostic.help,
    }


def _label_as_json(label: Label) -> dict[str, Any]:
    source = label.span.source
    line, column = source.locate(label.span.start)
    return {
        "file": source.name,
        "line": line,
        "col": column,
        "start": source.byte_offset(label.span.start),
        "end": source.byte_offset(label.span.end),
        "text": label.text,
    }
