"""The lexer, the parser and the syntax tree."""

from presk.language.syntax.declarations import parse

__all__ = ["parse"]
