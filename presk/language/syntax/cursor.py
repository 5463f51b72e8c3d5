"""The parser's place in the tokens. Inside brackets it does not see line breaks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, TypeVar

from presk.diag import Code, Diagnostic, Label, Source, Span, limits
from presk.language.syntax.habits import token_advice
from presk.language.syntax.lexer import RESERVED, Token
from presk.language.syntax.tree import Name

T = TypeVar("T")

CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DESCRIPTIONS = {"ID": "a name", "STRING": "a string", "NL": "the end of the line"}


class SyntaxFault(Exception):
    """Abandons a declaration. There is no diagnostic where the lexer has already given one."""

    def __init__(self, diagnostic: Diagnostic | None) -> None:
        self.diagnostic = diagnostic


class Cursor:
    def __init__(self, source: Source, tokens: list[Token]) -> None:
        self.source = source
        self.tokens = tokens
        self.rewind(0)

    def rewind(self, position: int) -> None:
        """Go to a token that lies outside all brackets."""
        self.position = position
        self.token = self.tokens[position]
        self.end = self.token.start
        self.brackets = 0
        self.depth = 0

    def _after(self, position: int) -> int:
        last = len(self.tokens) - 1
        position = min(position + 1, last)
        return position + 1 if self.brackets and self.tokens[position].kind == "NL" else position

    def ahead(self) -> Token:
        return self.tokens[self._after(self.position)]

    def take(self) -> Token:
        token = self.token
        self.end = token.end
        self.position = self._after(self.position)
        self.token = self.tokens[self.position]
        return token

    def at(self, kind: str) -> bool:
        return self.token.kind == kind

    def at_word(self, word: str) -> bool:
        return self.token.kind == "ID" and self.token.text == word

    def accept(self, kind: str) -> bool:
        is_there = self.token.kind == kind
        if is_there:
            self.take()
        return is_there

    def expect(self, kind: str) -> Token:
        if self.token.kind != kind:
            self.expected(_DESCRIPTIONS.get(kind, f"`{kind}`"))
        return self.take()

    def word(self, word: str) -> Name:
        if not self.at_word(word):
            self.expected(f"`{word}`")
        return self.name()

    def name(self) -> Name:
        token = self.expect("ID")
        return Name(self.span_of(token), token.text)

    def separated(self, item: Callable[[], T], separator: str) -> tuple[T, ...]:
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return tuple(items)

    def open(self, bracket: str) -> None:
        self.brackets += 1
        self.expect(bracket)

    def close(self, bracket: str) -> None:
        self.brackets -= 1
        self.expect(bracket)

    def listed(self, bracket: str, item: Callable[[], T]) -> tuple[T, ...]:
        """Items between brackets, separated by commas, with an optional final comma."""
        self.open(bracket)
        return self.rest_of_list(CLOSERS[bracket], item)

    def rest_of_list(self, closer: str, item: Callable[[], T]) -> tuple[T, ...]:
        items = []
        while not self.at(closer):
            items.append(item())
            if not self.accept(",") and not self.at(closer):
                self.expected(f"`,` or `{closer}`")
        self.close(closer)
        return tuple(items)

    def deeper(self) -> None:
        """Count one level of nesting. The caller restores `depth`."""
        self.depth += 1
        if self.depth > limits.NESTING:
            self.fail(
                Code.E0010,
                f"a program may nest {limits.NESTING} deep, and this is level {self.depth}",
                self.span_of(self.token),
                "too deep",
                "name an inner part with `let`",
            )

    def nested(self, part: Callable[[], T]) -> T:
        self.deeper()
        node = part()
        self.depth -= 1
        return node

    def span_of(self, token: Token) -> Span:
        return Span(self.source, token.start, token.end)

    def since(self, start: int) -> Span:
        """From `start` to the end of the last token taken."""
        return Span(self.source, start, self.end)

    def expected(self, wanted: str) -> NoReturn:
        token = self.token
        if token.kind == "ERROR":
            raise SyntaxFault(None)
        span, help = self.span_of(token), token_advice(self.source.text, token.start)
        if token.kind in ("NL", "EOF"):
            actual = f"the end of the {'line' if token.kind == 'NL' else 'file'}"
            span = Span(self.source, self.end, self.end)
        else:
            actual = "a string" if token.kind == "STRING" else f"`{token.text}`"
            if token.text in RESERVED and wanted in ("a name", "an expression"):
                help = help or f"`{token.text}` is a reserved word"
        message = f"expected {wanted}, found {actual}"
        self.fail(Code.E0010, message, span, f"expected {wanted}", help)

    def fail(
        self, code: Code, message: str, span: Span, label: str, help: str | None = None
    ) -> NoReturn:
        raise SyntaxFault(Diagnostic(code, message, (Label(span, label),), help=help))
