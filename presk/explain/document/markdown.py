"""A document as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import assert_never

from presk.diag.text import printable
from presk.explain.document import blocks
from presk.explain.document.blocks import CODE_SPAN, Block, Document, Section, fence

_MARKUP = re.compile(r"[\\`*\[\]<>&$~]|(?<!\w)_|_(?!\w)|^[#+-]")


def as_markdown(document: Document) -> str:
    parts = [f"# {_inline(document.title)}", _inline(document.subtitle), "## The parameters"]
    parts += map(_block, document.header)
    for section in document.sections:
        parts += _section(section, 2)
    every = (each for section in document.sections for each in section.walk())
    if commands := [command for section in every for command in section.commands]:
        parts += ["## Appendix: every command", "`$DOC` is the folder that holds this document."]
        parts.append(_fenced("\n".join(dict.fromkeys(commands)), "sh"))
    return "\n\n".join(parts) + "\n"


def _section(section: Section, depth: int) -> Iterator[str]:
    yield f"{'#' * depth} {section.number} {_inline(section.title)}"
    if section.purpose:
        yield _inline(section.purpose)
    yield from map(_block, section.blocks)
    for inner in section.sections:
        yield from _section(inner, depth + 1)
    if section.commands:
        yield from ("To print this:", _fenced("\n".join(section.commands), "sh"))


def _block(block: Block) -> str:
    match block:
        case blocks.Prose(text):
            return _inline(text)
        case blocks.Note(text):
            return f"> {_inline(text)}"
        case blocks.Code(text, language):
            return _fenced(text.removesuffix("\n"), language)
        case blocks.Attach(path, what):
            return f"{_inline(what)}: [{path}]({path})"
        case blocks.Table(head, rows, align):
            rule = "|" + "".join("---:|" if side == ">" else "---|" for side in align)
            return "\n".join([_row(head), rule, *map(_row, rows)])
        case _:
            assert_never(block)


def _row(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(_inline(cell).replace("|", r"\|") for cell in cells) + " |"


def _fenced(text: str, language: str) -> str:
    return f"{fence(text, 3)}{language}\n{text}\n{fence(text, 3)}"


def _inline(text: str) -> str:
    text, parts, done = printable(text), [], 0
    for span in CODE_SPAN.finditer(text):
        parts += [_MARKUP.sub(r"\\\g<0>", text[done : span.start()]), span[0]]
        done = span.end()
    return "".join([*parts, _MARKUP.sub(r"\\\g<0>", text[done:])])
