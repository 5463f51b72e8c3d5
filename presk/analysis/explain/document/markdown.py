"""A document as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import assert_never

from presk.analysis.explain.document import blocks
from presk.analysis.explain.document.blocks import Block, Document, Section
from presk.language.notation.markdown import fenced, prose, row


def as_markdown(document: Document) -> str:
    parts = [f"# {prose(document.title)}", prose(document.subtitle), "## The parameters"]
    parts += map(_block, document.header)
    for section in document.sections:
        parts += _section(section, 2)
    every = (inner for section in document.sections for inner in section.walk())
    if commands := [command for section in every for command in section.commands]:
        parts += ["## Appendix: every command", "`$DOC` is the folder that holds this document."]
        parts.append(fenced("\n".join(dict.fromkeys(commands)), "sh"))
    return "\n\n".join(parts) + "\n"


def _section(section: Section, depth: int) -> Iterator[str]:
    yield f"{'#' * depth} {section.number} {prose(section.title)}"
    if section.purpose:
        yield prose(section.purpose)
    yield from map(_block, section.blocks)
    for inner in section.sections:
        yield from _section(inner, depth + 1)
    if section.commands:
        yield from ("To print this:", fenced("\n".join(section.commands), "sh"))


def _block(block: Block) -> str:
    match block:
        case blocks.Prose(text):
            return prose(text)
        case blocks.Note(text):
            return f"> {prose(text)}"
        case blocks.Code(text, language):
            return fenced(text.removesuffix("\n"), language)
        case blocks.Attach(path, what):
            return f"{prose(what)}: [{path}]({path})"
        case blocks.Table(head, rows, align):
            rule = "|" + "".join("---:|" if side == ">" else "---|" for side in align)
            return "\n".join([_row(head), rule, *map(_row, rows)])
        case _:
            assert_never(block)


def _row(cells: tuple[str, ...]) -> str:
    return row(map(prose, cells))
