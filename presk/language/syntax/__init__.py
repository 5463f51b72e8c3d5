"""The lexer, the parser and the syntax tree."""

from presk.language.syntax.declarations import parse, parse_type

__all__ = ["parse", "parse_type"]
