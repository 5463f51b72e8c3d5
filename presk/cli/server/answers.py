"""The editor services' results in the protocol's terms."""

from __future__ import annotations

import operator
import re
from itertools import takewhile

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Item

from presk.api.editor import Place, formatted
from presk.cli.server.documents import Document, Documents
from presk.cli.server.positions import Lines

_ITEMS = {
    "variable": Item.Variable,
    "function": Item.Function,
    "module": Item.Class,
    "type": Item.Struct,
    "constant": Item.Constant,
    "dimension": Item.TypeParameter,
    "axis": Item.EnumMember,
    "field": Item.Field,
    "keyword": Item.Keyword,
    "symbol": Item.Operator,
    "file": Item.File,
}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# A span of code, or else a sign that Markdown might read.
_MARKUP = re.compile(r"(?<!`)(`[^`\n]+`)(?!`)|([!-/:-@\[-`{-~])")


class Answers:
    """About one document, as it is now."""

    def __init__(self, documents: Documents, document: Document) -> None:
        self._documents, self._document, self._lines = documents, document, document.lines
        self._analysis = documents.analysis(document)
        self._imported: dict[str, Lines] = {}

    def _location(self, place: Place) -> types.Location:
        if place.path is None:
            return types.Location(self._document.uri, self._lines.range(place.start, place.end))
        lines = self._imported.setdefault(place.path, Lines(place.text, self._documents.encoding))
        uri = self._documents.uri_of(place.path)
        return types.Location(uri, lines.range(place.start, place.end))

    def diagnostics(self) -> list[types.Diagnostic]:
        severity = types.DiagnosticSeverity
        return [
            types.Diagnostic(
                self._lines.range(problem.start, problem.end),
                problem.message,
                severity=severity.Error if problem.is_error else severity.Warning,
                code=problem.code,
                source="presk",
                related_information=[
                    types.DiagnosticRelatedInformation(self._location(place), label)
                    for place, label in problem.related
                ]
                or None,
            )
            for problem in self._analysis.problems
        ]

    def hover(self, position: types.Position, *, as_markdown: bool) -> types.Hover | None:
        if (hover := self._analysis.hover(self._lines.offset(position))) is None:
            return None
        kind, parts = types.MarkupKind.PlainText, [hover.code, hover.text]
        if as_markdown:
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", hover.code))))
            text = _MARKUP.sub(lambda match: match[1] or f"\\{match[2]}", hover.text)
            kind, parts = types.MarkupKind.Markdown, [f"{fence}presk\n{hover.code}\n{fence}", text]
        content = types.MarkupContent(kind, "\n\n".join(filter(None, parts)))
        return types.Hover(content, self._lines.range(hover.start, hover.end))

    def definition(self, position: types.Position) -> types.Location | None:
        place = self._analysis.definition(self._lines.offset(position))
        return self._location(place) if place else None

    def completions(self, position: types.Position) -> types.CompletionList:
        """They fit what has been typed, so the editor is told to ask again after each key."""
        items = [
            types.CompletionItem(
                x.label,
                kind=_ITEMS[x.kind],
                detail=x.detail or None,
                sort_text=f"{rank:04}",
                filter_text=x.typed,
                text_edit=types.TextEdit(self._lines.range(x.start, x.end), x.insert),
            )
            for rank, x in enumerate(self._analysis.completions(self._lines.offset(position)))
        ]
        return types.CompletionList(is_incomplete=True, items=items)


def layout_edits(document: Document) -> list[types.TextEdit]:
    """One edit, of the lines from the first that changes to the last."""
    text = document.lines.text
    old, new = _LINE.findall(text), _LINE.findall(formatted(text, document.name))
    if new == old:
        return []
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start, end = (sum(map(len, old[:count])) for count in (head, len(old) - tail))
    return [types.TextEdit(document.lines.range(start, end), "".join(new[head : len(new) - tail]))]


def _shared(old: list[str], new: list[str]) -> int:
    """How many lines both start with."""
    return sum(takewhile(bool, map(operator.eq, old, new)))
