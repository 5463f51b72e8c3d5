"""A text as an editor sees it. Offsets count the code points of the text as it was given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from presk.diag import Diagnostic, PreskError, Source, Span, limits
from presk.diag.text import brief
from presk.language.front.program import File
from presk.language.services.completing import Completion, completions
from presk.language.services.hovering import Meaning, meaning_at
from presk.language.services.survey import Surroundings, Survey
from presk.language.syntax import tree


@dataclass(frozen=True)
class Place:
    """A range in the text itself, or in something that it imports."""

    # As a message calls the text.
    name: str
    # The imported file, if it is one.
    path: str | None
    start: int
    end: int
    # Of `start`, both from 0.
    line: int
    column: int
    # All the text that it lies in.
    text: str = field(repr=False)


@dataclass(frozen=True)
class Problem:
    """An error or a warning. An error inside an import is shown at the line that imports it."""

    start: int
    end: int
    is_error: bool
    code: str | None
    # The diagnostic's sentence, and on further lines its label, its notes and its help.
    message: str
    # The other places that it points at, each with its label.
    related: tuple[tuple[Place, str], ...]


@dataclass(frozen=True)
class Hover:
    start: int
    end: int
    # Lines of Presk, such as `x : ℝ[batch: B, 4]`.
    code: str
    # Plain text, in which backquotes enclose code. It may be empty.
    text: str


class Analysis:
    def __init__(self, text: str, around: Surroundings) -> None:
        self.text = text
        self._survey = Survey(text, around)

    @property
    def reads(self) -> frozenset[str]:
        """The real paths whose change, creation or removal may outdate this."""
        return self._survey.sought

    @cached_property
    def problems(self) -> tuple[Problem, ...]:
        problems = dict.fromkeys(filter(None, map(self._problem, self._survey.diagnostics)))
        return tuple(sorted(problems, key=lambda problem: problem.start))

    def hover(self, offset: int) -> Hover | None:
        """The type of the name at this offset, or just before it."""
        with limits.deep_stack():
            if meaning := self._meaning(offset):
                return Hover(meaning.span.start, meaning.span.end, *meaning.described(self._survey))
        return None

    def definition(self, offset: int) -> Place | None:
        with limits.deep_stack():
            meaning = self._meaning(offset)
        span = meaning.symbol.span if meaning else None
        return self._place(span) if span else None

    def completions(self, offset: int) -> tuple[Completion, ...]:
        """Those that fit what stands before the offset, the nearest first."""
        with limits.deep_stack():
            return tuple(completions(self._survey, offset)) if self._holds(offset) else ()

    def _holds(self, offset: int) -> bool:
        """A text that is too large is not looked at."""
        if (
            isinstance(offset, bool)
            or not isinstance(offset, int)
            or not 0 <= offset <= len(self.text)
        ):
            message = (
                f"an offset lies between 0 and {len(self.text):,}, and this is {brief(offset)}"
            )
            raise PreskError(None, message)
        return len(self._survey.source.text) == len(self.text)

    def _meaning(self, offset: int) -> Meaning | None:
        return meaning_at(self._survey, offset) if self._holds(offset) else None

    def _place(self, span: Span) -> Place:
        source = span.source
        line, column = source.locate(span.start)
        path = self._survey.path_of(source)
        return Place(source.name, path, span.start, span.end, line - 1, column - 1, source.text)

    def _problem(self, diagnostic: Diagnostic) -> Problem | None:
        labels, message = diagnostic.labels, diagnostic.message
        own = next((x for x in labels if x.span.source is self._survey.source), None)
        span = own.span if own else Span(self._survey.source, 0, 0)
        if labels and own is not labels[0]:
            message = f"in {labels[0].span}: {message}"
        if labels and own is None:
            if not diagnostic.is_error:
                return None
            span = next(self._imports_leading_to(labels[0].span.source), span)
        # A label such as "called here" says no more than the mark does.
        is_telling = own and ("`" in own.text or own.text.count(" ") > 2 or own.text[-1:].isdigit())
        lines = [message, own.text] if own and is_telling and own.text not in message else [message]
        lines += [f"Note: {note}" for note in diagnostic.notes]
        lines += [f"Help: {diagnostic.help}"] * bool(diagnostic.help)
        related = tuple((self._place(x.span), x.text) for x in labels if x is not own)
        code = diagnostic.code and diagnostic.code.value
        return Problem(span.start, span.end, diagnostic.is_error, code, "\n".join(lines), related)

    def _imports_leading_to(self, source: Source) -> Iterator[Span]:
        leading: set[File | None] = set()
        for file in self._survey.files:  # Each comes after its imports.
            if file.source is source or not leading.isdisjoint(file.imports.values()):
                leading.add(file)
        main = self._survey.main
        for line in main.syntax.declarations:
            if isinstance(line, tree.Import) and main.imports.get(line.name.text) in leading:
                yield line.path.span
