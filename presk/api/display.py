"""How Presk writes numbers, formulas and source, so that a view looks like its reports."""

from __future__ import annotations

from presk.analysis.explain import palette
from presk.analysis.explain.figures import brief
from presk.analysis.explain.lexer import PreskLexer
from presk.analysis.explain.mathml import as_mathml
from presk.data.files import StrPath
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
    "scaled",
    "tex",
    "unit_of",
]
