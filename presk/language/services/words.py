"""The tokens of one line. No token spans two, so they are those of the whole text."""

from __future__ import annotations

from presk.diag import Source
from presk.language.syntax.lexer import RESERVED, Token, tokenize


def line_tokens(source: Source, offset: int) -> list[Token]:
    line, _ = source.locate(offset)
    start, end = [*source.line_starts[line - 1 : line + 1], len(source.text)][:2]
    tokens, _ = tokenize(Source(source.name, source.text[start:end]))
    moved = (x._replace(start=x.start + start, end=x.end + start) for x in tokens)
    return [token for token in moved if token.kind not in ("NL", "EOF")]


def is_word(token: Token) -> bool:
    return token.kind == "ID" or (token.kind != "STRING" and token.text in RESERVED)


def token_at(source: Source, offset: int) -> Token | None:
    """A word that ends here comes before a sign that starts here."""
    touching = [x for x in line_tokens(source, offset) if x.start <= offset <= x.end]
    words = [x for x in touching if is_word(x) or x.kind in ("ℝ", "λ", "STRING")]
    return words[-1] if words else None
