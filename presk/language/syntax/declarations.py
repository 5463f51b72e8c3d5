"""The parser for files, which recovers at the next declaration after an error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeVar

from presk.diag import Diagnostic, PreskError, Source, Span, limits
from presk.language.syntax import tree
from presk.language.syntax.cursor import SyntaxFault
from presk.language.syntax.expressions import DECLARATION_WORDS, ExpressionParser
from presk.language.syntax.lexer import RESERVED, Token, tokenize

T = TypeVar("T")

KINDS = ("dim", "axis", "nat", "f64", "init")


def parse(source: Source) -> tree.File:
    """The syntax tree of a file, or a `PreskError` with all its syntax errors."""
    tokens, errors = tokenize(source)
    with limits.deep_stack():
        file = FileParser(source, tokens).file(errors)
    if errors:
        raise PreskError.of(sorted(errors, key=lambda error: error.labels[0].span.start))
    return file


def starts_declaration(token: Token) -> bool:
    return token.kind in DECLARATION_WORDS or (token.kind, token.text) == ("ID", "model")


class FileParser(ExpressionParser):
    def file(self, errors: list[Diagnostic]) -> tree.File:
        declarations = []
        self.accept("NL")
        while not self.at("EOF") and len(errors) < limits.DIAGNOSTICS:
            first = self.position
            try:
                declarations.append(self.declaration())
                self.expect("NL")
            except SyntaxFault as fault:
                if fault.diagnostic:
                    errors.append(fault.diagnostic)
                self._recover(max(self.position, first + 1))
        return tree.File(Span(self.source, 0, len(self.source.text)), tuple(declarations))

    def _recover(self, position: int) -> None:
        while (token := self.tokens[position]).kind != "EOF":
            if starts_declaration(token) and self.source.text[token.start - 1] == "\n":
                break
            position += 1
        self.rewind(position)

    def declaration(self) -> tree.Declaration:
        start = self.token.start
        if self.at("fn"):
            return self._function()
        if not starts_declaration(self.token):
            self.expected("a declaration")
        match self.take().text:
            case "import":
                path = self._string()
                self.expect("as")
                name = self.name()
                return tree.Import(self.since(start), name, path)
            case "const":
                name = self.name()
                declared = self.type() if self.accept(":") else None
                value = self._defined_as(self.expression)
                return tree.Const(self.since(start), name, declared, value)
            case "dim":
                name = self.name()
                least = self.expression() if self.accept(">=") else None
                is_bounded = self.accept("<=") if least is None else self._and_at_most()
                bound = self.expression() if is_bounded else None
                return tree.Dimension(self.since(start), name, bound, least)
            case "type":
                name = self.name()
                definition = self._defined_as(self.type)
                return tree.Alias(self.since(start), name, definition)
            case "static":
                self.expect("assert")
                claim = self.expression()
                return tree.Assertion(self.since(start), claim)
            case "effect":
                name = self.name()
                return tree.Effect(self.since(start), name)
            case "model":
                name = self.name()
                module = self._defined_as(self._module_expression)
                return tree.Model(self.since(start), name, module)
            case "module":
                name = self.name()
                parameters = self._type_parameters()
                modules = self.listed("(", self.name) if self.at("(") else ()
                if self.accept("="):
                    target = self._module_application()
                    return tree.Variant(self.since(start), name, parameters, target, modules)
                members = self._lines(self._member)
                return tree.Module(self.since(start), name, parameters, members, modules)
            case "optimizer":
                return self._block(start, "optimizer", self.name())
            case "training":
                return self._block(start, "training", self.word("run"))
            case _:
                return self._block(start, "inference", self.word("serve"))

    def _and_at_most(self) -> bool:
        return self.accept(",") and bool(self.expect("<="))

    def _defined_as(self, value: Callable[[], T]) -> T:
        self.expect("=")
        return value()

    def _string(self) -> tree.Atom:
        token = self.expect("STRING")
        return tree.Atom(self.span_of(token), "STRING", token.text)

    def _lines(self, item: Callable[[], T]) -> tuple[T, ...]:
        """The items between the braces of a module or a block, one to a line."""
        self.expect("{")
        self.accept("NL")
        items = []
        while not self.accept("}"):
            items.append(item())
            if not self.at("}"):
                self.expect("NL")
        return tuple(items)

    def _member(self) -> tree.Param | tree.Use | tree.Function:
        start = self.token.start
        if self.at("fn"):
            return self._function()
        if self.token.kind not in ("param", "use") and not self.at_word("buffer"):
            self.expected("`param`, `buffer`, `use`, `fn` or `}`")
        keyword = self.take().kind
        names = self.separated(self.name, ",")
        self.expect(":")
        if keyword == "use":
            module = self._module_expression()
            return tree.Use(self.since(start), names, module)
        declared = self.type()
        init = self._defined_as(self.expression) if self.accept("init") else None
        return tree.Param(self.since(start), names, declared, init, is_buffer=keyword != "param")

    def _module_expression(self) -> tree.ModuleExpr:
        start = self.token.start
        parts = self.separated(self._module_application, "∘")
        return parts[0] if len(parts) == 1 else tree.Composition(self.since(start), parts)

    def _module_application(self) -> tree.Named:
        named = self.named()
        if not self.at("("):
            return named
        modules = self.listed("(", lambda: self.nested(self._module_expression))
        return replace(named, span=self.since(named.span.start), modules=modules)

    def _type_parameters(self) -> tuple[tree.TypeParameters, ...]:
        if self.at("{") and self._opens_type_parameters():
            return self.listed("{", self._type_parameter_group)
        return ()

    def _opens_type_parameters(self) -> bool:
        """They start with a name. So does the member `buffer`, whose type is no kind."""
        position = self.position + 1 + (self.ahead().kind == "NL")
        first = self.tokens[position]
        while self.tokens[position].kind in ("ID", ","):
            position += 1
        has_kind = self.tokens[position].kind == ":" and self.tokens[position + 1].text in KINDS
        is_near = self.ahead() is first and first.text != "buffer"
        return first.kind == "ID" and (is_near or has_kind)

    def _type_parameter_group(self) -> tree.TypeParameters:
        names = [self.name()]
        while self.at("ID"):
            names.append(self.name())
        self.expect(":")
        kind = self._any_word() if self.token.kind in KINDS else self.name()
        below = self.expression() if self.accept("<") else None
        default = self.expression() if self.accept("=") else None
        span = self.since(names[0].span.start)
        return tree.TypeParameters(span, tuple(names), kind, below, default)

    def _any_word(self) -> tree.Name:
        token = self.take()
        return tree.Name(self.span_of(token), token.text)

    def _function(self) -> tree.Function:
        start = self.take().start
        name = self.name()
        type_parameters = self._type_parameters()
        parameters = self.listed("(", self._parameter)
        result = self.type() if self._accept_on_any_line("->") else None
        effects = self.separated(self.name, ",") if self._accept_on_any_line("uses") else ()
        body = self._body()
        span = self.since(start)
        return tree.Function(span, name, type_parameters, parameters, result, effects, body)

    def _body(self) -> tree.Expr:
        if not self._accept_on_any_line("="):
            self.expected("`=`")
        self.accept("NL")
        return self.lets() if self.at_statement() else self.expression()

    def _accept_on_any_line(self, kind: str) -> bool:
        if self.at("NL") and self.ahead().kind == kind:
            self.take()
        return self.accept(kind)

    def _parameter(self) -> tree.Parameter:
        start = self.token.start
        is_axis = self.accept("axis")
        name = self.name()
        declared = self.type() if self.accept(":") else None
        default = self.expression() if self.accept("=") else None
        return tree.Parameter(self.since(start), name, declared, default, is_axis)

    def _block(
        self, start: int, kind: Literal["optimizer", "training", "inference"], name: tree.Name
    ) -> tree.Block:
        fields = self._lines(self._field)
        return tree.Block(self.since(start), kind, name, fields)

    def _field(self) -> tree.Field:
        if not self.at("ID") and (self.at("STRING") or self.token.text not in RESERVED):
            self.expected("a field or `}`")
        name = self._any_word()
        start = name.span.start
        if name.text == "checkpoint" and self.at_word("every"):
            self.take()
            every = self.expression()
            self.word("steps")
            self.word("to")
            folder = self._string()
            clause = tree.Tuple(self.since(start), (every, folder))
            return tree.Field(clause.span, name, None, clause, is_clause=True)
        declared = None
        if self.accept(":"):
            declared = self._type_before_equals()
        else:
            self.expect("=")
        value = self.expression()
        return tree.Field(self.since(start), name, declared, value)

    def _type_before_equals(self) -> tree.Type | None:
        position = self.position
        try:
            declared = self.type()
            self.expect("=")
        except SyntaxFault:
            self.rewind(position)
            return None
        return declared
