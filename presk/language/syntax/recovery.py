"""The tree of a text that is being typed, with a hole for each part that is not there yet.

A declaration that parses is taken as it is. Any other is cut into members and statements by its
indentation, and so an open bracket or a trailing operator cannot swallow the lines after it.
A hole is a name with no letters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import TypeVar

from presk.diag import Code, Diagnostic, Label, Source, Span, limits
from presk.language.syntax import tree
from presk.language.syntax.cursor import CLOSERS, SyntaxFault
from presk.language.syntax.declarations import FileParser, starts_declaration
from presk.language.syntax.expressions import LEVELS
from presk.language.syntax.lexer import Token, tokenize

T = TypeVar("T")
N = TypeVar("N", bound=tree.Node)

_OPERANDS = frozenset({"NAT", "FLOAT", "QUANTITY", "STRING", "ID", "λ", "ein", "[", "("})
_TYPES = frozenset({"param", "ℝ", "idx", "params", "(", "ID"})
_CONTINUATIONS = frozenset({*LEVELS, *CLOSERS.values(), "->", "uses", "="}) - {"-"}
_ENDS_OF_LISTS = frozenset({*CLOSERS.values(), ",", "NL", "EOF", "let", "->"})


@dataclass
class Damage:
    """The syntax errors, and what they leave in doubt. An error found there may be no error."""

    errors: list[Diagnostic] = field(default_factory=list)
    places: list[Span] = field(default_factory=list)
    # What a broken declaration or member may have been meant to declare.
    names: set[str] = field(default_factory=set)


def parse_leniently(source: Source) -> tuple[tree.File, Damage]:
    """There are errors exactly if `parse` refuses the text. If not, the tree is the same."""
    tokens, errors = tokenize(source)
    damage, parser = Damage(errors), FileParser(source, tokens)
    declarations = []
    parser.accept("NL")
    with limits.deep_stack():
        while not parser.at("EOF") and len(errors) < limits.DIAGNOSTICS:
            first, known = parser.position, len(errors)
            try:
                declarations.append(_whole_declaration(parser))
            except SyntaxFault as fault:
                last = _end_of_declaration(source, tokens, first)
                mended = _mended(source, tokens[first:last], lambda x: x.declaration(), damage)
                declarations += [mended] if mended else []
                is_explained = any(token.kind == "ERROR" for token in tokens[first:last])
                if fault.diagnostic and len(errors) == known and not is_explained:
                    errors.append(fault.diagnostic)
                parser.rewind(last)
    if not parser.at("EOF"):
        damage.names.update(x.text for x in tokens[parser.position :] if x.kind == "ID")
    errors[:] = sorted(errors, key=lambda x: x.labels[0].span.start)[: limits.DIAGNOSTICS]
    return tree.File(Span(source, 0, len(source.text)), tuple(declarations)), damage


def _whole_declaration(parser: FileParser) -> tree.Declaration:
    """Further statements after a function's result belong to it, and make it a broken one."""
    first = parser.token
    declaration = parser.declaration()
    parser.expect("NL")
    is_deeper = _column(parser.source, parser.token) > _column(parser.source, first)
    is_stray = not parser.at("EOF") and not starts_declaration(parser.token)
    if isinstance(declaration, tree.Function) and is_stray and is_deeper:
        parser.expected("a declaration")
    return declaration


def _column(source: Source, token: Token) -> int:
    return source.locate(token.start)[1]


def _end_of_declaration(source: Source, tokens: Sequence[Token], first: int) -> int:
    margin = _column(source, tokens[first])
    for position in range(first + 1, len(tokens) - 1):
        token = tokens[position]
        if tokens[position - 1].kind == "NL" and _column(source, token) <= margin:
            is_field = tokens[position + 1].kind in ("=", ":")
            if starts_declaration(token) and not is_field:
                return position
            if token.kind == "}" and tokens[position + 1].kind == "NL":
                return position + 2
    return len(tokens) - 1


def _items(source: Source, tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Each starts on a line that is indented no further than the one before."""
    if not tokens:
        return []
    starts, margin = [0], _column(source, tokens[0])
    for position, (before, token) in enumerate(pairwise(tokens), start=1):
        if before.kind == "NL" and token.kind not in _CONTINUATIONS:
            column = _column(source, token)
            if column <= margin or token.kind in ("fn", "param", "use"):
                starts.append(position)
                margin = column
    return [tokens[start:end] for start, end in pairwise([*starts, len(tokens)])]


def _closed(tokens: Sequence[Token]) -> list[Token]:
    """With two line ends, since a parser inside brackets passes over one."""
    body = list(tokens[:-1] if tokens[-1].kind == "NL" else tokens)
    end = body[-1].end
    return [*body, Token("NL", "", end, end), Token("NL", "", end, end), Token("EOF", "", end, end)]


def _mended(
    source: Source, tokens: Sequence[Token], parse: Callable[[FileParser], N], damage: Damage
) -> N | None:
    """One declaration, member, field or statement, unless nothing can be made of it."""
    tokens = _closed(tokens)
    whole, strict = Span(source, tokens[0].start, tokens[-1].end), FileParser(source, tokens)
    try:
        node = parse(strict)
        strict.expect("NL")
        if not strict.at("NL"):
            strict.expected("the end of the line")
        return node
    except SyntaxFault as fault:
        diagnostic = fault.diagnostic

    filler, known, mended = _Filler(source, tokens, damage), len(damage.errors), None
    try:
        if known < limits.DIAGNOSTICS:
            mended = parse(filler)
    except SyntaxFault:
        pass
    if mended and filler.has_parts and not filler.gaps:
        # Its header is sound, and its parts have told of their own errors.
        if isinstance(mended, tree.Function) and mended.result is None:
            damage.names.add(mended.name.text)
        if len(damage.errors) > known:
            return mended
    damage.errors += [diagnostic] if diagnostic else []
    damage.places.append(whole)
    if not mended or not isinstance(mended, tree.Let | tree.Expr):
        head = takewhile(lambda token: token.kind not in ("=", ":", "(", "{", "NL"), tokens)
        damage.names.update(token.text for token in head if token.kind == "ID")
    return mended


class _Filler(FileParser):
    """Supplies what is missing, and passes over what it cannot use. It counts the `gaps`."""

    def __init__(self, source: Source, tokens: list[Token], damage: Damage) -> None:
        super().__init__(source, tokens)
        self.damage = damage
        self.gaps = 0
        self.has_parts = False

    def _hole(self) -> tree.Path:
        self.gaps += 1
        span = Span(self.source, self.end, self.end)
        self.damage.places.append(span)
        return tree.Path(span, (tree.Name(span, ""),))

    def _starts_line(self) -> bool:
        return self.tokens[self.position - 1].kind == "NL"

    def expect(self, kind: str) -> Token:
        if kind == "NL":
            while not (self.at("NL") or self.at("EOF") or self._starts_line()):
                self.gaps += 1
                self.take()
        if self.at(kind):
            return self.take()
        self.gaps += 1
        return Token(kind, "", self.end, self.end)

    def rest_of_list(self, closer: str, item: Callable[[], T]) -> tuple[T, ...]:
        items = []
        while not self.at(closer):
            items.append(item())
            depth = 0
            while not self.at("EOF") and (depth or self.token.kind not in _ENDS_OF_LISTS):
                self.gaps += 1
                kind = self.take().kind
                depth += (kind in CLOSERS) - (kind in CLOSERS.values())
            if not self.accept(","):
                break
        self.close(closer)
        return tuple(items)

    def _primary(self) -> tree.Expr:
        is_word = self.token.kind in ("static", "training") and self.ahead().kind in ("(", ",")
        return super()._primary() if is_word or self.token.kind in _OPERANDS else self._hole()

    def type(self) -> tree.Type:
        if self.token.kind in _TYPES:
            return super().type()
        hole = self._hole()
        return tree.Named(hole.span, hole)

    def _rest(self) -> list[Token]:
        """Takes all the tokens that are left."""
        self.has_parts = True
        self.accept("NL")
        rest, end = self.tokens[self.position : -3], self.tokens[-1].end
        self.rewind(len(self.tokens) - 1)
        self.end = end
        return rest

    def _lines(self, item: Callable[[], T]) -> tuple[T, ...]:
        self.expect("{")
        rest, is_member = self._rest(), item == self._member
        if rest and rest[-1].kind == "}":
            rest.pop()
        else:
            self._refuse("expected `}`, found the end of the declaration", self.end, self.end)

        def parse(parser: FileParser) -> tree.Node:
            return parser._member() if is_member else parser._field()

        parts = (_mended(self.source, x, parse, self.damage) for x in _items(self.source, rest))
        return tuple(part for part in parts if part)  # type: ignore[misc]

    def _refuse(self, message: str, start: int, end: int, help: str | None = None) -> None:
        label = Label(Span(self.source, start, end), "here")
        self.damage.errors.append(Diagnostic(Code.E0010, message, (label,), help=help))

    def _body(self) -> tree.Expr:
        while not (self._accept_on_any_line("=") or self.at("EOF")):
            self.gaps += 1
            if self._starts_line() or self.take().kind == "NL":
                break
        lines: list[tree.Let | tree.Expr] = []
        # The names whose values come from a broken line.
        doubted: set[str] = set()
        for tokens in _items(self.source, self._rest()):
            marked = len(self.damage.places)
            line = _mended(self.source, tokens, _statement, self.damage)
            reads = {token.text for token in tokens if token.kind == "ID"}
            if len(self.damage.places) > marked or not doubted.isdisjoint(reads):
                self.damage.places.append(Span(self.source, tokens[0].start, tokens[-1].end))
                bound = tree.names_of(line.pattern) if isinstance(line, tree.Let) else ()
                doubted.update([name.text for name in bound] or reads)
            lines += [line] if line else []
        if not lines or isinstance(lines[-1], tree.Let):
            gaps, hole = self.gaps, self._hole()
            self.gaps = gaps
            lines.append(hole)
        *before, result = lines
        assert not isinstance(result, tree.Let)
        if not before:
            return result
        return tree.Lets(self.since(before[0].span.start), tuple(map(self._bound, before)), result)

    def _bound(self, line: tree.Let | tree.Expr) -> tree.Let:
        if isinstance(line, tree.Let):
            return line
        span = line.span
        if not any(x.labels[0].span.start >= span.start for x in self.damage.errors[-1:]):
            help = "only a function's last line is its result"
            self._refuse("expected `let`, found an expression", span.start, span.end, help)
        self.damage.places.append(span)
        return tree.Let(span, tree.Name(Span(self.source, span.start, span.start), ""), line)


def _statement(parser: FileParser) -> tree.Let | tree.Expr:
    return parser.statement() if parser.at_statement() else parser.expression()
