"""What a document is made of. Text is plain, but for code between backticks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

# The lines of a listing, or the code in a table, that are mathematics: each text with its LaTeX.
Formulas = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Prose:
    text: str
    kind: str = field(default="prose", init=False)


@dataclass(frozen=True)
class Note:
    text: str
    kind: str = field(default="note", init=False)


@dataclass(frozen=True)
class Table:
    """`align` has `<` or `>` for each column."""

    head: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    align: str
    formulas: Formulas = ()
    kind: str = field(default="table", init=False)


@dataclass(frozen=True)
class Code:
    """With a `command`, the text is all that it prints."""

    text: str
    language: str = "text"
    command: str | None = None
    formulas: Formulas = ()
    kind: str = field(default="code", init=False)


@dataclass(frozen=True)
class Attach:
    """A file beside the document. With a `command`, it holds what that prints."""

    path: str
    what: str
    command: str | None = None
    kind: str = field(default="attach", init=False)


Block = Prose | Note | Table | Code | Attach


@dataclass(frozen=True)
class Section:
    number: str
    title: str
    purpose: str
    blocks: tuple[Block, ...] = ()
    commands: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()

    def walk(self) -> Iterable[Section]:
        return [self, *(inner for section in self.sections for inner in section.walk())]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    header: tuple[Block, ...]
    sections: tuple[Section, ...]


def table(head: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> Table:
    cells = tuple(tuple(map(str, row)) for row in rows)
    return Table(tuple(head), cells, align.ljust(len(head), "<"))
