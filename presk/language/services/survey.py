"""A check that goes on after errors, and keeps the type of whatever it could type."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from presk.diag import Code, Diagnostic, PreskError, Source, Span, limits
from presk.diag.collector import rare_collections
from presk.diag.reads import task
from presk.language.front import typed
from presk.language.front.checked import check_typed
from presk.language.front.context import Context
from presk.language.front.elaborate import elaborate
from presk.language.front.infer import infer_program
from presk.language.front.library import FOLDER, library_names, library_syntax
from presk.language.front.loading import Reader, load_files, text_source
from presk.language.front.program import File, Module, Program, Signature
from presk.language.front.report import CheckFailed, Report
from presk.language.front.solver import Solver
from presk.language.front.terms import BROKEN, Term
from presk.language.services.doubts import declared_at, depending_on, touches
from presk.language.syntax import tree
from presk.language.syntax.recovery import Damage, parse_leniently


@dataclass(frozen=True)
class Surroundings:
    """All but the text itself that decides what it means."""

    name: str
    base: Path
    # The texts of imports that are no files.
    imports: Mapping[str, str] = field(default_factory=dict)
    consts: Mapping[str, float] = field(default_factory=dict)
    # The texts that take the place of files, by their real paths.
    unsaved: Mapping[str, str] = field(default_factory=dict)


def _as_typed(text: str, name: str) -> Source:
    """A space stands for a byte-order mark, so that the editor's offsets hold."""
    return text_source(" " + text[1:] if text.startswith("\ufeff") else text, name)


class _Reader(Reader):
    def __init__(self, unsaved: Mapping[str, str]) -> None:
        self.unsaved = unsaved
        self.damage: dict[Source, Damage] = {}
        self.paths: dict[Source, str] = {}
        self.sought: set[str] = set()

    def has(self, path: Path) -> bool:
        if "\0" in str(path) or not _is_encodable(path):
            return False
        self.sought.add(real := os.path.realpath(path))
        return real in self.unsaved or super().has(path)

    def source(self, path: Path) -> Source:
        real = os.path.realpath(path)
        is_open = real in self.unsaved
        source = _as_typed(self.unsaved[real], str(path)) if is_open else super().source(path)
        self.paths[source] = real
        return source

    def syntax(self, source: Source) -> tree.File:
        file, self.damage[source] = parse_leniently(source)
        return file


def _is_encodable(path: Path) -> bool:
    with suppress(UnicodeError):
        return bool(os.fsencode(path))
    return False


class Survey:
    """Without `is_whole` it stops after the typing, which is all that names need."""

    def __init__(self, text: str, around: Surroundings, *, is_whole: bool = True) -> None:
        self.around = around
        self.files: tuple[File, ...] = ()
        self.program: Program | None = None
        self._reader, self._report = _Reader(around.unsaved), Report()
        # A template's text has a type in each of its instances.
        self._types: dict[tree.Node, dict[Signature, tuple[Solver, Term]]] = defaultdict(dict)
        # The errors of declarations, which cannot follow from those of bodies.
        self._early = 0
        try:
            self.source = _as_typed(text, around.name)
        except PreskError as error:
            self.source = Source(around.name, "")
            self._report.add(error)
        with suppress(CheckFailed), task(), limits.deep_stack(), rare_collections():
            self._check(is_whole)

    def _check(self, is_whole: bool) -> None:
        around, report = self.around, self._report
        try:
            self.files = load_files(self.source, around.base, around.imports, report, self._reader)
            self.program = elaborate(self.files, around.consts, report)
        finally:
            self._early = len(report.found)
        # Typing would not end in a module that includes itself.
        if any(diagnostic.code is Code.E2016 for diagnostic in report.found):
            return
        is_sound = not report.errors and not any(x.errors for x in self._reader.damage.values())
        functions = infer_program(self.program, report, self._watch)
        if is_whole and is_sound:
            check_typed(self.program, functions, report, around.consts)

    def _watch(self, context: Context, syntax: tree.Node, node: typed.Node) -> None:
        if syntax.span.source is self.source and node.term is not BROKEN:
            self._types[syntax][context.signature] = context.solver, node.term

    @cached_property
    def main(self) -> File:
        empty = tree.File(Span(self.source, 0, 0), ())
        return self.files[-1] if self.files else File(self.source, empty, self.around.base, "")

    @property
    def sought(self) -> frozenset[str]:
        """The real paths of the imports, and of those that were looked for in vain."""
        return frozenset(self._reader.sought)

    def path_of(self, source: Source) -> str | None:
        if source.name in library_names() and library_syntax(source.name).span.source is source:
            return str(FOLDER.parent / source.name)
        return self._reader.paths.get(source)

    def types(self, syntax: tree.Node) -> list[tuple[str, Term]]:
        """Of an expression or a bound name, each with the title of the function that it is in."""
        typings = self._types.get(syntax, {}).items()
        return [(owner.title, solver.resolved(term)) for owner, (solver, term) in typings]

    @cached_property
    def modules(self) -> Mapping[tree.Node, list[Module]]:
        """The modules that were made of each declaration."""
        made = defaultdict(list)
        for module in (module for file in self.files for module in file.modules.values()):
            for syntax in {module.declaration, getattr(module, "syntax", module.declaration)}:
                made[syntax].append(module)
        return dict(made)

    @cached_property
    def signatures(self) -> Mapping[tree.Node, list[Signature]]:
        made: dict[tree.Node, list[Signature]] = defaultdict(list)
        for signature in (signature for file in self.files for signature in file.signatures()):
            made[signature.syntax].append(signature)
        return dict(made)

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """Of all the files, without those that may only follow from another."""
        damage, found = self._reader.damage.values(), self._report.found
        syntactic = [error for own in damage for error in own.errors]
        early, late = found[: self._early], found[self._early :]
        lost = {name for own in damage for name in own.names}
        places = [place for own in damage for place in own.places]
        if early and syntactic:
            doubted = [*places, *depending_on(self.files, lost)]
            early = tuple(x for x in early if x.labels and not touches(x, doubted))
        if late:
            errors = (x for x in found[: self._early] if x.is_error)
            refused = declared_at(self.files, [x.labels[0].span for x in errors if x.labels])
            doubted = [*places, *depending_on(self.files, lost | refused)]
            late = tuple(x for x in late if not touches(x, doubted))
        return [*syntactic, *early, *late][: limits.DIAGNOSTICS]
