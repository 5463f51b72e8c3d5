"""The editor services, for a file or a cell. As a program, it answers the lines of its input."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, assert_never

import msgspec

from presk.api.cells import MAGIC, cell_constants, cell_file
from presk.api.editor import SYMBOLS, Place, Problem, analyze, formatted, lexicon
from presk.diag import PreskError
from presk.jupyter.questions import PATIENCE_SECONDS, Question

# IPython fills in `$depth` and `{depth}`, whose values only the kernel knows.
_VARIABLE = re.compile(r"[${]")


def _split(cell: str) -> tuple[re.Match[str], str]:
    """The magic's line, and the text with spaces in its place."""
    if not (magic := MAGIC.search(cell)):
        raise PreskError(None, "the cell has no `%%presk` line")
    return magic, re.sub(".", " ", cell[: magic.end()]) + cell[magic.end() :]


class Document:
    def __init__(self, root: Path, path: str, text: str, above: tuple[str, ...] | None) -> None:
        self.root, self.text, self.name = root, text, str(root / path)
        # Where the magic's line lies, what is wrong with it, and the cell behind each import.
        self.magic = (0, 0)
        self.faults: list[str] = []
        self.cells: dict[str, int] = {}
        if above is None:
            # As in `presk check`, a link stands for the file that it leads to.
            self.analysis = analyze(text, name=self.name, base=(root / path).resolve().parent)
            return
        magic, blanked = _split(text)
        self.magic, self.name, constants = magic.span(), "<cell>", {}
        try:
            self.name = cell_file(magic[1])
            constants = cell_constants(magic[1])
        except PreskError as error:
            self.faults = [] if _VARIABLE.search(magic[1]) else [error.found[0].message]
        for number, cell in enumerate(above):
            with suppress(PreskError):
                self.cells[cell_file(_split(cell)[0][1])] = number
        self.cells.pop(self.name, None)
        imports = {name: _split(above[number])[1] for name, number in self.cells.items()}
        base = (root / path).parent
        self.analysis = analyze(
            blanked, name=self.name, base=base, imports=imports, consts=constants
        )

    def problems(self) -> list[dict[str, Any]]:
        own = [Problem(*self.magic, True, None, message, ()) for message in self.faults]
        return [self._problem(problem) for problem in (*own, *self.analysis.problems)]

    def _problem(self, problem: Problem) -> dict[str, Any]:
        """One that has no place in a cell's text comes from the constants of its magic."""
        start, end = self.magic if problem.end == 0 else (problem.start, problem.end)
        related = [f"{self._named(place)}: {label}" for place, label in problem.related if label]
        message = "\n".join([problem.message, *related])
        return {
            "start": start,
            "end": end,
            "isError": problem.is_error,
            "code": problem.code,
            "message": message,
        }

    def _named(self, place: Place) -> str:
        is_own = place.path is None and place.name == self.name
        return f"{'Line ' if is_own else f'{Path(place.name).name}:'}{place.line + 1}"

    def definition(self, offset: int) -> dict[str, Any] | None:
        """In this text, in a `cell` above, at a `path` of the server, or else in a `text`."""
        if (place := self.analysis.definition(offset)) is None:
            return None
        where: dict[str, Any] = {"line": place.line, "column": place.column}
        if place.path is None and place.name == self.name:
            return where
        if place.path is None and place.name in self.cells:
            return where | {"cell": self.cells[place.name]}
        if place.path and Path(place.path).is_relative_to(root := self.root.resolve()):
            # The server hands out no hidden file, such as one of a `.venv` inside its folder.
            inside = Path(place.path).relative_to(root)
            if not any(part.startswith(".") for part in inside.parts):
                return where | {"path": str(inside)}
        return where | {"name": place.name, "text": place.text}

    def formatted(self) -> str:
        _, end = self.magic
        if not end:
            return formatted(self.text, Path(self.name).name)
        lines_above = "\n" * self.text.count("\n", 0, end)
        body = formatted(lines_above + self.text[end:], self.name)
        return f"{self.text[:end]}\n{body}".rstrip("\n")


_document = lru_cache(maxsize=4)(Document)


def answer(root: Path, question: Question) -> object:
    if question.ask == "lexicon":
        return asdict(lexicon()) | {"symbols": SYMBOLS}
    if question.ask == "problems":
        _document.cache_clear()  # The page also asks when an imported file may have changed.
    with suppress(OSError):
        os.chdir((root / question.path).parent)  # As a notebook's kernel does.
    document = _document(root, question.path, question.text, question.above)
    match question.ask:
        case "problems":
            return document.problems()
        case "hover":
            hover = document.analysis.hover(question.offset)
            return hover and asdict(hover)
        case "definition":
            return document.definition(question.offset)
        case "completions":
            return [asdict(each) for each in document.analysis.completions(question.offset)]
        case "formatted":
            return document.formatted()
        case _:
            assert_never(question.ask)


def main(root: Path) -> None:
    for line in sys.stdin.buffer:
        signal.alarm(PATIENCE_SECONDS)
        try:
            reply = {"answer": answer(root, msgspec.json.decode(line, type=Question))}
        except PreskError as error:
            reply = {"refusal": error.found[0].message}
        signal.alarm(0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
