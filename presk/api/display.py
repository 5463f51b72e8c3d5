"""How Presk writes numbers, formulas, source and files, so that a view looks like its reports."""

from __future__ import annotations

from presk.analysis.explain import palette
from presk.analysis.explain.figures import brief
from presk.analysis.explain.lexer import PreskLexer
from presk.analysis.explain.mathml import as_mathml
from presk.data.files import StrPath, atomic_write
from presk.diag.quantities import SECONDS, amount, duration, scaled, unit_of
from presk.language.notation import tex
from presk.language.notation.delimited import defused
from presk.language.notation.markdown import CODE_SPAN, code
from presk.running.call.options import describe

__all__ = [
    "CODE_SPAN",
    "SECONDS",
    "PreskLexer",
    "StrPath",
    "amount",
    "as_mathml",
    "brief",
    "code",
    "defused",
    "describe",
    "duration",
    "palette",
    "save",
    "scaled",
    "tex",
    "unit_of",
]


def save(path: StrPath, content: str | bytes) -> None:
    """Writes a file whole. Text is UTF-8, with escapes for the bytes of a name that are not."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with atomic_write(path) as file:
        file.write(data)
