"""Comments and docstrings in lines of limited width. ruff lays out the code around them."""

from __future__ import annotations

import re
import subprocess
import textwrap
from collections.abc import Iterable, Sequence

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from presk.diag import Span
from presk.diag.text import printable
from presk.interop.export.pytorch.code import string

WIDTH = 100
INDENT = "    "

# Only from inside the folder can a linter tell the export's own imports from PyTorch's.
SPLIT = "# isort: split"
_RUFF = ("--isolated", "--no-cache", f"--line-length={WIDTH}", "--target-version=py311", "-")


def formatted(text: str) -> str:
    """A Python file with its long lines broken, and with only the imports that it uses."""
    text = _ruff(text, "check", "--select=F401,I", "--fix-only", "--ignore-noqa")
    text = re.sub(rf"(?m)^{SPLIT}\n(?!import )", "", text, count=1)
    return _ruff(_ruff(text, "check", "--select=I", "--fix-only"), "format")


def _ruff(text: str, *step: str) -> str:
    command = [find_ruff_bin(), *step, *_RUFF]
    return subprocess.check_output(command, input=text, encoding="utf-8", stderr=subprocess.DEVNULL)


def statement(depth: int, text: str, note: str = "") -> list[str]:
    """A note that does not fit behind the statement goes above it."""
    line = INDENT * depth + text
    if note and len(noted := f"{line}  # {printable(note)}") <= WIDTH:
        return [noted]
    return [*comment(depth, [note] if note else []), line]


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
    lines = [""]
    for part in re.split(r"(?<=,) (?=\w+ : )| (?=-> )", header):
        if lines[-1] and len(lines[-1]) + len(part) >= room:
            lines.append("   ")
        lines[-1] += f" {part}" if lines[-1] else part
    return lines


def remarks_above(span: Span) -> list[str]:
    """The comment that stands directly above the line of a span."""
    source, remarks = span.source, []
    line = source.locate(span.start)[0] - 1
    while line > 0:
        line -= 1
        text = source.text[source.line_starts[line] : source.line_starts[line + 1]].strip()
        if not text.startswith("--"):
            break
        remarks.append(text[2:].removeprefix(" "))
    return remarks[::-1]


def remark_behind(span: Span) -> str:
    """The comment that follows a span on its last line."""
    remark = re.compile(r"[ \t)]*--(.*)").match(span.source.text, span.end)
    return remark[1].strip() if remark else ""


def _in_docstring(text: str) -> str:
    escaped = string(text.expandtabs(4))[1:-1]
    return escaped if '""' in text or text.endswith('"') else escaped.replace('\\"', '"')


def _filled(lines: Iterable[str], taken: int) -> list[str]:
    # A word is never cut, so that neither is an escape.
    filler = textwrap.TextWrapper(WIDTH - taken, break_long_words=False, break_on_hyphens=False)
    wrapped: list[str] = []
    for line in lines:
        filler.subsequent_indent = INDENT * line.startswith(" ")
        wrapped += filler.wrap(line) or [""]
    return wrapped
