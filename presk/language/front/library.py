"""The standard library: its files, and the parts of them that a program uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from presk.diag import Source
from presk.language.front.program import File
from presk.language.syntax import parse, tree

FOLDER = Path(__file__).parents[1] / "std"
_Defined = tree.Module | tree.Variant | tree.Function


def library_names() -> list[str]:
    """As an `import` spells them."""
    return [f"{FOLDER.name}/{path.name}" for path in sorted(FOLDER.glob("*.psk"))]


@cache
def library_syntax(name: str) -> tree.File:
    return parse(Source(name, (FOLDER.parent / name).read_text("utf-8")))


def drop_unused(files: Sequence[File]) -> None:
    """Leaves the library's files only the modules and functions that something names.

    So a layer that a program does not use costs no time, and is in no listing or export.
    `files` has each import before its importers.
    """
    named: dict[File, set[str]] = defaultdict(set)
    for file in reversed(files):
        if file.is_library:
            file.syntax = _reached(file.syntax, named[file])
        if any(imported and imported.is_library for imported in file.imports.values()):
            for alias, *rest in _paths(file.syntax):
                if rest and (imported := file.imports.get(alias)):
                    named[imported].add(rest[0])


def offered_names(file: File) -> list[str]:
    """The modules and functions of a library's file, whether or not they were dropped."""
    declarations = library_syntax(file.source.name).declarations if file.is_library else ()
    return [x.name.text for x in declarations if isinstance(x, _Defined)]


def library_advice(name: str) -> str | None:
    """For a name that the program lacks and the library has."""
    for file in library_names():
        if any(
            isinstance(x, _Defined) and x.name.text == name
            for x in library_syntax(file).declarations
        ):
            alias = Path(file).stem
            return f'with `import "{file}" as {alias}`, write `{alias}.{name}`'
    return None


def used_text(file: File) -> str:
    """The file's text. In the library's, spaces stand for what was dropped, so spans hold."""
    if not file.is_library:
        return file.source.text
    lines, used = file.source.text.split("\n"), set[int]()
    for span in (declaration.span for declaration in file.syntax.declarations):
        first, last = (file.source.locate(end)[0] - 1 for end in (span.start, span.end))
        while first and lines[first - 1].startswith("--"):
            first -= 1
        used.update(range(first, last + 1))
    return "\n".join(x if k in used else " " * len(x) for k, x in enumerate(lines)).rstrip() + "\n"


def _reached(syntax: tree.File, roots: set[str]) -> tree.File:
    definitions = [x for x in syntax.declarations if isinstance(x, _Defined)]
    unused, names = dict.fromkeys(definitions), set(roots)
    while reached := [x for x in unused if x.name.text in names]:
        for definition in reached:
            del unused[definition]
            names.update(_defined_elsewhere(definition))
    return replace(syntax, declarations=tuple(x for x in syntax.declarations if x not in unused))


def _defined_elsewhere(definition: tree.Node) -> list[str]:
    """The first name of each callee and module. A variable may have a function's name."""
    paths = (
        part.callee if isinstance(part, tree.Call) else part.path
        for part in tree.parts(definition)
        if isinstance(part, tree.Call | tree.Named | tree.ParamsType)
    )
    return [path.names[0].text for path in paths if isinstance(path, tree.Path)]


def _paths(node: tree.Node) -> list[list[str]]:
    paths = (part for part in tree.parts(node) if isinstance(part, tree.Path))
    return [[name.text for name in path.names] for path in paths]
