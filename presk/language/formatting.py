"""The layout of source: its spaces, indentation and blank lines.

It works on tokens, and asks the tree only what each one is for. So comments, brackets and line
breaks stay where they are. The author also decides what lines up: a column that is padded anywhere
is aligned throughout its run of lines, and a continued line that stands under its first item stays
there.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from presk.diag import Source, limits
from presk.diag.collector import rare_collections
from presk.diag.render import columns
from presk.language.syntax import parse, tree
from presk.language.syntax.cursor import CLOSERS
from presk.language.syntax.lexer import SPELLINGS, Token, tokenize

_STEP = 2
# Before `init` and before a comment.
_WIDE_GAP = 2
# What is wider than this pads none of its neighbours.
_WIDEST_CELL = 80
_OPERAND_ENDS = frozenset({*CLOSERS.values(), "NAT", "FLOAT", "QUANTITY", "STRING"})
_TAKES_BRACKETS = frozenset({"ℝ", "idx", "ein"})


class _Frame(NamedTuple):
    """What can hold several lines, by its first and last token. A bracket has no node."""

    first: int
    last: int
    node: tree.Node | None


@dataclass
class _Line:
    """`tokens` are numbers, and there are none on a line that is blank or only a comment."""

    tokens: range
    comment: str
    # The spaces that the author put before the comment.
    gap: int = 0
    indent: int = 0
    text: str = ""


@dataclass
class _Roles:
    """What tokens are for, by their numbers."""

    names: set[int] = field(default_factory=set)
    tight_before: set[int] = field(default_factory=set)
    tight_after: set[int] = field(default_factory=set)
    loose_before: set[int] = field(default_factory=set)
    # For each statement's or member's first token, the kind of its run and its sign.
    cells: dict[int, tuple[Hashable, int]] = field(default_factory=dict)
    # The first token of each `let` that unpacks a tuple.
    patterns: set[int] = field(default_factory=set)
    # The `init` of each member that has one, by the member's first token.
    inits: dict[int, int] = field(default_factory=dict)
    # The brace that opens each module or block, with the declaration's first token.
    bodies: dict[int, int] = field(default_factory=dict)
    frames: list[_Frame] = field(default_factory=list)


def formatted(source: Source) -> str:
    """A `PreskError` if it has a syntax error. Lines end as the first one does."""
    with limits.deep_stack(), rare_collections():
        lines = _Layout(source, parse(source)).lines()
    ending = "\r\n" if source.text.partition("\n")[0].endswith("\r") else "\n"
    return "".join(line + ending for line in lines)


class _Layout:
    def __init__(self, source: Source, file: tree.File) -> None:
        self.source = source
        self.tokens = [x for x in tokenize(source)[0] if x.kind not in ("NL", "EOF")]
        self.starts = [token.start for token in self.tokens]
        self.spelled = [self._spelling(token) for token in self.tokens]
        self.roles, self.openers = _Roles(), dict(self._brackets())
        self.roles.frames += (_Frame(first, last, None) for last, first in self.openers.items())
        for declaration in file.declarations:
            self._note_roles(declaration)
        self.rows = list(self._rows())
        self.row_of = [row for row in self.rows for _ in row.tokens]
        # The spaces before each token, and the column in which each stood and now stands.
        self.gaps = [self._gap(number) for number in range(len(self.tokens))]
        self.old, self.new = list(self._old_columns()), [0] * len(self.tokens)

    def lines(self) -> list[str]:
        self._align()
        self._indent()
        self._add_comments()
        lines: list[str] = []
        is_open = True
        for row in self.rows:
            if row.tokens and self.tokens[row.tokens[0]].kind in CLOSERS.values() and not lines[-1]:
                lines.pop()
            if row.text or not is_open:
                lines.append(row.text)
            last = self.tokens[row.tokens[-1]].kind if row.tokens else None
            is_open = not row.text or last in CLOSERS
        return lines[:-1] if lines and not lines[-1] else lines

    # What is there

    def _spelling(self, token: Token) -> str:
        if token.kind in ("ID", "STRING"):
            return self.source.text[token.start : token.end]
        return SPELLINGS.get(token.text, token.text)

    def _brackets(self) -> Iterator[tuple[int, int]]:
        opened = []
        for number, token in enumerate(self.tokens):
            if token.kind in CLOSERS:
                opened.append(number)
            elif token.kind in CLOSERS.values():
                yield number, opened.pop()

    def _at(self, offset: int) -> int:
        """The first token from here on."""
        return bisect_left(self.starts, offset)

    def _rows(self) -> Iterator[_Line]:
        text = self.source.text
        for start, end in pairwise([*self.source.line_starts, len(text)]):
            tokens = range(self._at(start), self._at(end))
            rest = text[self.tokens[tokens[-1]].end if tokens else start : end]
            gap = max(rest.replace("−", "-").find("--"), 0)
            comment = rest[gap:].rstrip(" \t\r\n") if rest.strip() else ""
            yield _Line(tokens, comment and "--" + comment[2:], gap)

    def _old_columns(self) -> Iterator[int]:
        for row in filter(lambda row: row.tokens, self.rows):
            offset = self.source.text.rfind("\n", 0, self.starts[row.tokens[0]]) + 1
            column = 0
            for number in row.tokens:
                column += columns(self.source.text[offset : self.starts[number]])
                offset = self.starts[number]
                yield column

    def _written_gap(self, number: int) -> int:
        return self.starts[number] - self.tokens[number - 1].end

    def _note_roles(self, declaration: tree.Declaration) -> None:
        roles, nodes = self.roles, list(tree.parts(declaration))
        values = {name.text for node in nodes for name in _values_bound_by(node)}
        for node in nodes:
            first, last = self._at(node.span.start), self._at(node.span.end) - 1
            if isinstance(node, tree.Chain | tree.Lambda | tree.Lets | tree.Function):
                roles.frames.append(_Frame(first, last, node))
            match node:
                case tree.Name():
                    roles.names.add(first)
                case tree.Negation():
                    roles.tight_after.add(first)
                case tree.TensorType(element="bool"):
                    roles.tight_after.add(first)
                case tree.Lambda(pattern=pattern):
                    roles.loose_before.add(self._at(pattern.span.end) + 1)
                case (
                    tree.Axis(name=tree.Name() as axis)
                    | tree.Selector(axis=tree.Name() as axis)
                    | tree.Listed(axis=tree.Name() as axis)
                    | tree.Argument(form="new axis", name=tree.Name() as axis)
                ):
                    roles.tight_before.add(self._at(axis.span.end))
                case tree.Chain():
                    self._note_signs(node, values)
                case tree.Module() | tree.Block():
                    roles.bodies[self.openers[last]] = first
                    roles.loose_before |= {self.openers[last], self.openers[last] + 1, last}
                case tree.Lets():
                    self._note_bindings(node)
                case tree.Const() | tree.Alias() | tree.Model() | tree.Variant():
                    roles.cells[first] = self.spelled[first], self._equals(first)
                case tree.Field(is_clause=False):
                    roles.cells[first] = "field", first + 1
                case tree.Use(names=names):
                    roles.cells[first] = "use", self._at(names[-1].span.end)
                case tree.Param(names=names):
                    roles.cells[first] = "param", self._at(names[-1].span.end)
                    if node.init:
                        roles.inits[first] = self._at(node.type.span.end)

    def _note_bindings(self, lets: tree.Lets) -> None:
        for let in lets.bindings:
            first = self._at(let.span.start)
            self.roles.cells[first] = (self.spelled[first], lets), self._equals(first)
            if isinstance(let.pattern, tree.TuplePattern):
                self.roles.patterns.add(first)

    def _equals(self, number: int) -> int:
        """The first `=` outside brackets."""
        depth = 0
        while (kind := self.tokens[number].kind) != "=" or depth:
            depth += (kind in CLOSERS) - (kind in CLOSERS.values())
            number += 1
        return number

    def _note_signs(self, chain: tree.Chain, values: set[str]) -> None:
        """In a length, `3*D` and `3 * D` are both in use."""
        signs = [self._at(link.operator.span.start) for link in chain.links]
        self.roles.loose_before.update(sign + 1 for sign in signs)
        tight = [
            sign
            for sign in signs
            if self.spelled[sign] == "*"
            and not self._written_gap(sign) + self._written_gap(sign + 1)
        ]
        if tight and _is_length(chain, values):
            self.roles.loose_before.difference_update(sign + 1 for sign in tight)
            self.roles.tight_before.update(tight)
            self.roles.tight_after.update(tight)

    # Spaces

    def _gap(self, number: int) -> int:
        if number == self.row_of[number].tokens[0]:
            return 0
        roles, before, kind = self.roles, self.tokens[number - 1], self.tokens[number].kind
        # Two minus signs in a row would start a comment.
        if number in roles.loose_before or before.kind == kind == "-":
            return 1
        if number in roles.tight_before or number - 1 in roles.tight_after:
            return 0
        if kind in (*CLOSERS.values(), ",", ".", "..", "^"):
            return 0
        if before.kind in (*CLOSERS, ".", "..", "^"):
            return 0
        is_operand = before.kind in _OPERAND_ENDS or number - 1 in roles.names
        return int(kind not in CLOSERS or not (is_operand or before.kind in _TAKES_BRACKETS))

    def _width_before(self, number: int) -> int:
        """Without the indentation, and without the token's own gap."""
        before = range(self.row_of[number].tokens[0], number)
        return sum(self.gaps[x] + columns(self.spelled[x]) for x in before)

    def _align(self) -> None:
        roles = self.roles
        for init in roles.inits.values():
            self.gaps[init] = _WIDE_GAP

        def run(row: _Line) -> Hashable:
            cell = roles.cells.get(row.tokens[0]) if row.tokens else None
            return cell[0] if cell and cell[1] in row.tokens else None

        for own, rows in groupby(self.rows, run):
            if own is None:
                continue
            signs = {row.tokens[0]: roles.cells[row.tokens[0]][1] for row in rows}
            plain = [sign for first, sign in signs.items() if first not in roles.patterns]
            widest = max(map(self._width_before, plain), default=0)
            stood = {self.old[sign] for sign in plain or signs.values()}
            # A long pattern pads its neighbours only if they all stood in its column.
            fitting = (
                x
                for x in signs.values()
                if self._width_before(x) <= widest or stood == {self.old[x]}
            )
            self._pad(list(fitting), 1)
            inits = [roles.inits[first] for first in signs if first in roles.inits]
            self._pad([x for x in inits if self.row_of[x].tokens[0] in signs], _WIDE_GAP)

    def _pad(self, signs: Sequence[int], least: int) -> None:
        widths = {x: width for x in signs if (width := self._width_before(x)) <= _WIDEST_CELL}
        if any(self._written_gap(sign) > least for sign in widths):
            widest = max(widths.values())
            for sign, width in widths.items():
                self.gaps[sign] = least + widest - width

    # Indentation

    def _indent(self) -> None:
        waiting = sorted(self.roles.frames, key=lambda frame: (-frame.first, frame.last))
        around: list[_Frame] = []
        for row in filter(lambda row: row.tokens, self.rows):
            first = row.tokens[0]
            while waiting and waiting[-1].first < first:
                if (frame := waiting.pop()).last >= first:
                    around.append(frame)
            around = [frame for frame in around if frame.last >= first]
            row.indent = column = self._margin(first, around) if around else 0
            for number in row.tokens:
                self.new[number] = column = column + self.gaps[number]
                column += columns(self.spelled[number])
            pieces = (" " * self.gaps[number] + self.spelled[number] for number in row.tokens)
            row.text = " " * row.indent + "".join(pieces)

    def _margin(self, number: int, around: Sequence[_Frame]) -> int:
        """For a line that starts with this token."""
        first, last, node = around[-1]
        row = self.row_of[self.roles.bodies.get(first, first)]
        if node is None and number == last:
            return row.indent
        if isinstance(node, tree.Function):
            return row.indent + _STEP * (1 + (self.tokens[number].kind in ("->", "uses", "=")))
        if isinstance(node, tree.Lets) and row.tokens[0] == first:
            return row.indent
        if first in self.roles.bodies or isinstance(node, tree.Lambda):
            return row.indent + _STEP
        for frame in reversed(around):
            if not isinstance(frame.node, tree.Chain | tree.Lets | None):
                break
            item = frame.first + (frame.node is None)
            is_beside = (
                frame.first not in self.roles.bodies and item in self.row_of[frame.first].tokens
            )
            if is_beside and self.old[item] == self.old[number]:
                return self.new[item]
            if not isinstance(frame.node, tree.Chain):
                break
        return row.indent + _STEP

    def _add_comments(self) -> None:
        """One that has its own line is indented as what follows it."""
        margin = 0
        for row in reversed(self.rows):
            if row.tokens:
                margin = row.indent + _STEP * (self.tokens[row.tokens[0]].kind in CLOSERS.values())
            elif row.comment:
                row.text = " " * margin + row.comment
        for is_remarked, group in groupby(self.rows, lambda row: bool(row.tokens and row.comment)):
            rows = list(group) if is_remarked else []
            gap = max(_WIDE_GAP, min((row.gap for row in rows), default=0))
            widths = [columns(row.text) for row in rows]
            widest = max((width for width in widths if width <= _WIDEST_CELL), default=0)
            for row, width in zip(rows, widths, strict=True):
                row.text += " " * (gap + max(widest - width, 0)) + row.comment


def _values_bound_by(node: tree.Node) -> Sequence[tree.Name]:
    match node:
        case tree.Let(pattern=pattern) | tree.Lambda(pattern=pattern):
            return tree.names_of(pattern)
        case tree.Parameter(name=name):
            return [name]
        case tree.Param(names=names):
            return names
    return []


def _is_length(expr: tree.Expr, values: set[str]) -> bool:
    match expr:
        case tree.Chain(_, first, links):
            return all(_is_length(x, values) for x in (first, *(link.operand for link in links)))
        case tree.Path():
            return str(expr) not in values
    return isinstance(expr, tree.Atom) and expr.kind == "NAT"
