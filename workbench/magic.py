"""The `%%presk` magic: a cell that is a program."""

from __future__ import annotations

import keyword
import re
from dataclasses import dataclass
from html import escape

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class

from presk.api import Program, loads
from presk.diag import PreskError
from presk.diag.render import as_text
from presk.diag.spelling import CONSTANT, constant_of
from workbench.highlight import highlighted
from workbench.requests import check_size
from workbench.style import VERMILION
from workbench.view import note

USAGE = "the first line is `%%presk NAME`, then any constants, as in `%%presk net D=64 L=$depth`"
SHOWN_BYTES = 450_000


class CellError(PreskError):
    """A refusal that IPython prints as it is, with no Python traceback."""

    def _render_traceback_(self) -> list[str]:
        return "\n".join(as_text(each, color=True) for each in self.found).splitlines()


@dataclass(frozen=True)
class Listing:
    """The output of a cell: its source, folded, with the type of each `let` beside it."""

    name: str
    program: Program

    def __repr__(self) -> str:
        return "\n".join([self._summary(), *self._warnings()])

    def _repr_html_(self) -> str:
        source = highlighted(self.program.source, self._types_by_line())
        if len(source.encode()) > SHOWN_BYTES:
            source = note(f"The source is too long to show; `{self.name}.source` has it.")
        warnings = "".join(f"<pre>{note(text, VERMILION)}</pre>" for text in self._warnings())
        return f"<details><summary>{escape(self._summary())}</summary>{source}</details>{warnings}"

    def _summary(self) -> str:
        return f"{self.name}: {', '.join(self.program.entries) or 'no entries'}"

    def _warnings(self) -> list[str]:
        return [as_text(each) for each in self.program.checked.warnings]

    def _types_by_line(self) -> dict[int, str]:
        checked = self.program.checked
        lines: dict[int, list[str]] = {}
        for span, name, ty in checked.let_types():
            if span.source is checked.source:
                line, _ = span.source.locate(span.start)
                lines.setdefault(line, []).append(f"{name} : {ty}")
        return {line: ", ".join(types) for line, types in lines.items()}


@magics_class
class PreskMagics(Magics):
    """Keeps the cells that checked, for later cells to import."""

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.variables = shell.user_ns
        self.cells: dict[str, str] = {}

    @cell_magic
    def presk(self, line: str, cell: str) -> Listing:
        """Check the cell and bind its `Program` to a name: `%%presk net D=64 L=$depth`.

        Each `NAME=N` overrides a constant. Later cells may `import "net.psk"`.
        """
        try:
            return self._define(line.split(), cell)
        except PreskError as error:
            raise CellError.of(error.found) from None

    def _define(self, words: list[str], cell: str) -> Listing:
        if not words or not words[0].isidentifier() or keyword.iskeyword(words[0]):
            raise PreskError(None, USAGE)
        name, *settings = words
        file = f"{name}.psk"
        # If the cell fails, the model of its last run must not be there to run instead.
        self.variables.pop(name, None)
        self.cells.pop(file, None)
        check_size(cell, "this cell", "save it as a file, and use `presk.load(path)`")
        # The magic's own line is line 1 in the editor.
        text = "\n" + cell
        program = loads(text, _constants(settings), name=file, imports=self.cells)
        self.variables[name] = program
        self.cells[file] = text
        return Listing(name, program)


def _constants(settings: list[str]) -> dict[str, float]:
    constants = {}
    for setting in settings:
        if not (match := re.fullmatch(rf"(\w+)=({CONSTANT})", setting)):
            message = f"`{setting}` does not give a constant a natural number or a decimal"
            raise PreskError(None, message, help=USAGE)
        constants[match[1]] = constant_of(match[2])
    return constants
