"""The whole static check of a file. It loads neither NumPy nor a compiler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from presk.diag import Diagnostic, PreskError, render
from presk.language.front import Checked, load
from presk.running.call.numbers import constants_by_name
from presk.running.call.settings import path_of

if TYPE_CHECKING:
    from presk.data.files import StrPath


@dataclass(frozen=True)
class Verdict:
    file: str
    # Every error of the first phase that has one, and the warnings.
    diagnostics: tuple[Diagnostic, ...]
    # The program, unless it was refused.
    checked: Checked | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return not any(diagnostic.is_error for diagnostic in self.diagnostics)

    @property
    def record(self) -> dict[str, Any]:
        """The object of `presk check --json`."""
        diagnostics = list(map(render.as_json, self.diagnostics))
        return {"file": self.file, "ok": self.ok, "diagnostics": diagnostics}

    @property
    def summary(self) -> str:
        """The types, regularity, effects and blocks. A program with errors has none."""
        from presk.language.front import listing

        return listing.summary(self.checked) if self.checked else ""


def check(path: StrPath, consts: Mapping[str, float] | None = None) -> Verdict:
    """Check a program and its imports. Its faults are in the verdict, and are not raised."""
    file = path_of(path, "`path`")
    try:
        checked = load(file, constants_by_name(consts))
    except PreskError as error:
        if error.code is None:
            raise
        return Verdict(file, error.found)
    return Verdict(file, checked.warnings, checked)
