"""Users' text in Markdown, where it must not become markup."""

from __future__ import annotations

import re
from collections.abc import Iterable

from presk.diag.text import printable

CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")

# Brackets that make no link, and an underscore within a word, stay as they are for a terminal.
_MARKUP = re.compile(r"[\\`*<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[#+-]|#$")


def plain(text: object) -> str:
    """Any text as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", printable(str(text)))


def code(text: object) -> str:
    """Any text as a span of code."""
    shown = printable(str(text))
    margin, ticks = " " * ("`" in shown), _fence(shown, 1)
    return f"{ticks}{margin}{shown}{margin}{ticks}" if shown else ""


def prose(text: str) -> str:
    """Plain text, but for code between backticks."""
    text, parts, done = printable(text), [], 0
    for span in CODE_SPAN.finditer(text):
        parts += [plain(text[done : span.start()]), span[0]]
        done = span.end()
    return "".join([*parts, plain(text[done:])])


def fenced(text: str, language: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def row(cells: Iterable[object]) -> str:
    """A line of a table, from cells that are Markdown already."""
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _fence(text: str, least: int) -> str:
    """More backticks than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
