"""The `%%presk` magic: a cell that is a program."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from weakref import WeakSet

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class

from presk.api import Program, loads
from presk.api.cells import MAGIC, cell_constants, cell_file, cell_name
from presk.diag.render import as_text
from workbench.highlight import highlighted
from workbench.requests import check_size
from workbench.style import VERMILION
from workbench.view import note

SHOWN_BYTES = 450_000
# The programs that cells have made. It outlasts `%reload_ext`.
_MADE: WeakSet[Program] = WeakSet()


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
        self.lines_above = 0
        shell.events.register("pre_run_cell", self._count_lines_above)

    def _count_lines_above(self, info: ExecutionInfo) -> None:
        """IPython drops blank lines and outer magics before it calls this one."""
        typed = info.raw_cell or ""
        magic = MAGIC.search(typed) if typed.lstrip().startswith("%%") else None
        self.lines_above = typed.count("\n", 0, magic.start()) if magic else 0

    @cell_magic
    def presk(self, line: str, cell: str) -> Listing:
        """Check the cell and bind its `Program` to a name: `%%presk net D=64 L=$depth`.

        Each `NAME=N` overrides a constant. Later cells may `import "net.psk"`.
        """
        name, file = cell_name(line), cell_file(line)
        # If the cell fails, the model of its last run must not be there to run instead.
        old = self.variables.get(name)
        if isinstance(old, Program) and old in _MADE and old.checked.source.name == file:
            del self.variables[name]
        self.cells.pop(file, None)
        check_size(cell, "this cell", "save it as a file, and use `presk.load(path)`")
        # Lines are numbered as in the editor, where the magic has one too.
        text = "\n" * (self.lines_above + 1) + cell
        program = loads(text, cell_constants(line), name=file, imports=self.cells)
        _MADE.add(program)
        self.variables[name] = program
        self.cells[file] = text
        return Listing(name, program)
