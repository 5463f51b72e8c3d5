"""The classes of text that a listing of Presk source colours."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Number, String, Text

from presk.language.syntax.lexer import RESERVED


class PreskLexer(RegexLexer):
    """Colours any text, valid or not. No token spans two lines."""

    name = "Presk"
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"--.*", Comment),
            (r'"(\\.|[^"\\\n])*"', String),
            (r"[ℝλ]", Keyword),
            (words(sorted(RESERVED), suffix=r"\b"), Keyword),
            (r"(buffer|update)(?= +[^\W\d])", Keyword),
            (r"\d+(\.\d+)?([eE][+-]?\d+)?", Number),
            (r"\w+|\s|.", Text),
        ]
    }
