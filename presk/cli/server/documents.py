"""The texts that the editor has open, and which of their analyses are out of date."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from lsprotocol import types

from presk.api.editor import Analysis, analyze
from presk.cli.server.positions import Lines


def path_of(uri: str) -> str | None:
    """The real path of a file on this machine. Any other document has none."""
    try:
        parts = urlsplit(uri)
        if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not parts.path:
            return None
        return os.path.realpath(os.fsdecode(unquote_to_bytes(parts.path)))
    except ValueError:
        return None


@dataclass
class Document:
    uri: str
    path: str | None
    lines: Lines
    version: int
    analysis: Analysis | None = None
    # The files that its last analysis looked for.
    reads: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.path or "<untitled>"


@dataclass
class Documents:
    encoding: str = "utf-16"
    # Where the imports of a document start that is no file.
    root: str = "."
    open: dict[str, Document] = field(default_factory=dict)
    # Those whose diagnostics are to be sent. The last is the most urgent.
    due: dict[str, None] = field(default_factory=dict)

    def opened(self, item: types.TextDocumentItem) -> None:
        lines = Lines(item.text, self.encoding)
        self.open[item.uri] = document = Document(item.uri, path_of(item.uri), lines, item.version)
        self._edited(document)

    def changed(
        self,
        document: Document,
        version: int,
        changes: Iterable[types.TextDocumentContentChangeEvent],
    ) -> None:
        """Each change counts in the text that those before it have left."""
        for change in changes:
            text, lines = change.text, document.lines
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = sorted(map(lines.offset, (change.range.start, change.range.end)))
                text = lines.text[:start] + text + lines.text[end:]
            document.lines = Lines(text, self.encoding)
        document.version = version
        self._edited(document)

    def closed(self, uri: str) -> None:
        self.open.pop(uri, None)
        self.due.pop(uri, None)
        self.outdate_importers(path_of(uri))

    def outdate_importers(self, path: str | None) -> None:
        for document in self.open.values():
            if path in document.reads:
                self.outdate(document)

    def outdate(self, document: Document) -> None:
        document.analysis = None
        self.due.pop(document.uri, None)
        self.due[document.uri] = None

    def _edited(self, document: Document) -> None:
        self.outdate_importers(document.path)
        self.outdate(document)

    def analysis(self, document: Document) -> Analysis:
        if document.analysis is None:
            unsaved = {x.path: x.lines.text for x in self.open.values() if x.path}
            base = os.path.dirname(document.path) if document.path else self.root
            text = document.lines.text
            document.analysis = analyze(text, name=document.name, base=base, unsaved=unsaved)
            document.reads = document.analysis.reads
        return document.analysis

    def uri_of(self, path: str) -> str:
        """As the editor spells it, if it has the file open."""
        real = os.path.realpath(path)
        return next((x.uri for x in self.open.values() if x.path == real), Path(path).as_uri())
