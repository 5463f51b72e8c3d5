"""A program as mathematics."""

from __future__ import annotations

from presk.api.program import Program
from presk.diag import PreskError
from presk.diag.limits import deep_stack
from presk.language.notation.documents import as_unicode
from presk.language.notation.listing import Section, core_listing, source_listing
from presk.running.call.numbers import one_of
from presk.running.pipeline import Options, derived

__all__ = ["Section", "as_unicode", "equations"]

STAGES = ("elab", "core-after-ad")


def equations(prog: Program, function: str | None = None, stage: str = "elab") -> list[Section]:
    """In source order and never simplified. `core-after-ad` has one for each binding."""
    if not isinstance(prog, Program):
        raise PreskError(None, "`equations` takes a program", help="use `fn.program`")
    checked = prog.checked
    with deep_stack():
        if one_of(stage, "the stage", STAGES) == "elab":
            return source_listing(checked, function=function)
        return core_listing(checked, derived(checked.core, Options()), function=function)
