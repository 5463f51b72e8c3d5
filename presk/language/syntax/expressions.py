"""The Pratt parser for expressions, and the types that they contain."""

from __future__ import annotations

from presk.diag import Code, Span, limits
from presk.language.syntax import tree
from presk.language.syntax.cursor import Cursor

LEVELS = {
    "|>": 1,
    "|": 2,
    **dict.fromkeys(["⊗", "∘"], 3),
    **dict.fromkeys(["==", "<=", ">=", "<", ">"], 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "%", "·"], 6),
}

DECLARATION_WORDS = frozenset({
    "import", "const", "dim", "type", "static", "effect", "module", "fn", "optimizer", "training",
    "inference",
})  # fmt: skip
_NO_BODY = DECLARATION_WORDS | {"param", "use", "}", ")", "EOF"}


class ExpressionParser(Cursor):
    def expression(self, loosest: int = 1) -> tree.Expr:
        start = self.token.start
        left = self._unary()
        while (level := self._operator_level()) >= loosest:
            links = []
            while self._operator_level() == level:
                self.accept("NL")
                sign = self.take()
                self.accept("NL")
                operand = self.expression(level + 1)
                operator = tree.Name(self.span_of(sign), sign.kind)
                links.append(tree.Link(self.since(start), operator, operand))
                self._limit_chain(len(links), "operators", operator.span)
            left = tree.Chain(self.since(start), left, tuple(links))
        return left

    def inner(self) -> tree.Expr:
        return self.nested(self.expression)

    def _operator_level(self) -> int:
        """The level of the operator that continues the expression, or 0."""
        if not self.at("NL"):
            return LEVELS.get(self.token.kind, 0)
        kind = self.ahead().kind
        return 0 if kind == "-" else LEVELS.get(kind, 0)

    def _limit_chain(self, count: int, what: str, span: Span) -> None:
        if count > limits.CHAIN:
            message = f"a chain may have {limits.CHAIN:,} {what}, and this is number {count:,}"
            self.fail(Code.E0010, message, span, "one too many", "move a part into a function")

    def _unary(self) -> tree.Expr:
        start = self.token.start
        if self.accept("-"):
            operand = self.nested(self._unary)
            return tree.Negation(self.since(start), operand)
        base = self._postfix()
        if self.accept("^"):
            exponent = self.nested(self._unary)
            return tree.Power(self.since(start), base, exponent)
        return base

    def _postfix(self) -> tree.Expr:
        start, depth = self.token.start, self.depth
        operand = self._primary()
        while self.token.kind in ("(", "[", "."):
            self.deeper()
            if self.at("("):
                arguments = self.listed("(", self._argument)
                operand = tree.Call(self.since(start), operand, arguments)
            elif self.at("["):
                selectors = self.listed("[", self._selector)
                operand = tree.Selection(self.since(start), operand, selectors)
            else:
                self.take()
                name = self.name()
                operand = tree.Member(self.since(start), operand, name)
        self.depth = depth
        return operand

    def _primary(self) -> tree.Expr:
        token = self.token
        match token.kind:
            case "NAT" | "FLOAT" | "QUANTITY" | "STRING" as kind:
                return tree.Atom(self.span_of(self.take()), kind, token.text)
            case "ID" if token.text == "stream" and self.ahead().kind == "STRING":
                callee = self.path()
                path = self._primary()
                argument = tree.Argument(path.span, "positional", None, path)
                return tree.Call(self.since(token.start), callee, (argument,))
            case "ID":
                named = self.named()
                return named.path if named.arguments is None else named
            case "static" | "training" if self.ahead().kind in ("(", ","):
                # `static(batch = N)` and `where(training, a, b)` have a reserved word for a name.
                span = self.span_of(self.take())
                return tree.Path(span, (tree.Name(span, token.text),))
            case "let":
                # A function's own `let`s are flat. One that starts inside an expression nests.
                return self.nested(self.lets)
            case "λ":
                self.take()
                pattern = self._pattern()
                self.expect(".")
                self.accept("NL")
                body = self.nested(self._lambda_lets if self.at_statement() else self.expression)
                return tree.Lambda(self.since(token.start), pattern, body)
            case "ein":
                self.take()
                self.open("[")
                if (is_open := self.accept("...")) and not self.at("]"):
                    self.expect(",")
                output = self.rest_of_list("]", self.name)
                self.open("(")
                body = self.inner()
                self.close(")")
                return tree.Ein(self.since(token.start), output, body, is_open)
            case "[":
                self.open("[")
                axis = self._axis_name()
                if self.at("]"):
                    self.expected("an expression")
                items = self.rest_of_list("]", self.inner)
                self._limit_chain(len(items), "items", items[-1].span)
                return tree.Listed(self.since(token.start), axis, items)
            case "(":
                return self._parenthesized()
        self.expected("an expression")

    def _parenthesized(self) -> tree.Expr:
        start = self.token.start
        self.open("(")
        items: tuple[tree.Expr, ...] = ()
        if not self.at(")"):
            first = self.inner()
            if self.accept(":"):
                ascribed = self.type()
                self.close(")")
                return tree.Ascription(self.since(start), first, ascribed)
            if not self.accept(","):
                self.close(")")
                return first
            items = (first,)
        items += self.rest_of_list(")", self.inner)
        return tree.Tuple(self.since(start), items)

    def at_statement(self) -> bool:
        """`update` is a name, unless another follows it."""
        return self.at("let") or (self.at_word("update") and self.ahead().kind == "ID")

    def _lambda_lets(self) -> tree.Lets:
        """Line breaks count between a lambda's `let`s, whatever brackets are open."""
        brackets, self.brackets = self.brackets, 0
        body = self.lets()
        self.brackets = brackets
        if brackets and self.at("NL"):
            end = self.end
            self.take()
            self.end = end
        return body

    def lets(self) -> tree.Lets:
        first = self.token.start
        bindings = []
        while self.at_statement():
            keyword = self.span_of(self.token)
            bindings.append(binding := self.statement())
            self._limit_chain(len(bindings), "`let`s", keyword)
            if not self.at("}") and not self.at(")"):
                self.expect("NL")
            if self.token.kind in _NO_BODY:
                help = "write the result on the next line"
                message = f"this `{keyword.text}` has no body"
                self.fail(Code.E0011, message, binding.span, "bound here", help)
        body = self.expression()
        return tree.Lets(self.since(first), tuple(bindings), body)

    def statement(self) -> tree.Let:
        is_update = not self.at("let")
        keyword = self.span_of(self.take())
        if self.brackets:
            help = "bind the name on a line before the brackets, or at the start of a lambda"
            message = "a `let` cannot stand inside brackets"
            self.fail(Code.E0011, message, keyword, "line breaks do not count here", help)
        pattern = self._pattern()
        self.expect("=")
        value = self.expression()
        if is_update and isinstance(pattern, tree.Name):
            value = tree.Update(self.since(keyword.start), pattern, value)
            pattern = tree.Name(keyword, "_")
        return tree.Let(self.since(keyword.start), pattern, value)

    def _pattern(self) -> tree.Pattern:
        start = self.token.start
        if not self.at("("):
            return self.name()
        items = self.listed("(", lambda: self.nested(self._pattern))
        return tree.TuplePattern(self.since(start), items)

    def _argument(self) -> tree.Argument:
        start = self.token.start
        if self.accept("axis"):
            if self.at("("):
                first = self.token.start
                self.open("(")
                names = self.separated(self._bare_path, ",")
                self.close(")")
                axes = tree.Tuple(self.since(first), names)
                return tree.Argument(self.since(start), "axes", None, axes)
            axis = self._bare_path()
            return tree.Argument(self.since(start), "axis", None, axis)
        sign = self.ahead().kind if self.at("ID") else None
        if sign not in ("=", ":"):
            value = self._ascribable()
            return tree.Argument(self.since(start), "positional", None, value)
        label = self._bare_path()
        self.take()
        if sign == ":" and self._at_ascribed_type():
            ascribed = self.type()
            span = self.since(start)
            return tree.Argument(span, "positional", None, tree.Ascription(span, label, ascribed))
        if sign == "=":
            value = self._ascribable()
            return tree.Argument(self.since(start), "keyword", label.names[0], value)
        value = self.expression()
        return tree.Argument(self.since(start), "new axis", label.names[0], value)

    def _ascribable(self) -> tree.Expr:
        """An argument's value, whose ascription needs no parentheses of its own."""
        start = self.token.start
        value = self.expression()
        if not self.accept(":"):
            return value
        ascribed = self.type()
        return tree.Ascription(self.since(start), value, ascribed)

    def _bare_path(self) -> tree.Path:
        name = self.name()
        return tree.Path(name.span, (name,))

    def _at_ascribed_type(self) -> bool:
        return self.token.kind in ("ℝ", "idx", "param", "params") or self._at_mask_type()

    def _at_mask_type(self) -> bool:
        return self.at_word("bool") and self.ahead().kind == "["

    def _axis_name(self) -> tree.Name | None:
        if self.ahead().kind != ":" or not (self.at("ID") or self.token.text.isalpha()):
            return None
        name = self.name()
        self.take()
        return name

    def _selector(self) -> tree.Selector:
        first = self.token.start
        axis = self._axis_name()
        start = self.expression()
        stop = self.expression() if self.accept("..") else None
        step = None
        if stop and self.at_word("by"):
            self.take()
            step = self.expression()
        return tree.Selector(self.since(first), axis, start, stop, step)

    def path(self) -> tree.Path:
        start = self.token.start
        names = self.separated(self.name, ".")
        return tree.Path(self.since(start), names)

    def named(self) -> tree.Named:
        path = self.path()
        if not self.at("{"):
            return tree.Named(path.span, path)
        keywords: list[tree.Argument] = []
        arguments: list[tree.Expr] = []

        def argument() -> None:
            if not keywords and not (self.at("ID") and self.ahead().kind == "="):
                arguments.append(self.inner())
                return
            name = self.name()
            self.expect("=")
            value = self.inner()
            keywords.append(tree.Argument(self.since(name.span.start), "keyword", name, value))

        self.listed("{", argument)
        span = self.since(path.span.start)
        return tree.Named(span, path, tuple(arguments), keywords=tuple(keywords))

    def type(self) -> tree.Type:
        while self.accept("param"):
            pass
        start = self.token.start
        if self.accept("ℝ"):
            axes = self._axes()
            return tree.TensorType(self.since(start), "ℝ", None, axes)
        if self.accept("idx"):
            self.open("[")
            bound = self.inner()
            self.close("]")
            axes = self._axes()
            return tree.TensorType(self.since(start), "idx", bound, axes)
        if self._at_mask_type():
            self.take()
            axes = self._axes()
            return tree.TensorType(self.since(start), "bool", None, axes)
        if self.accept("params"):
            path = self.path()
            return tree.ParamsType(self.since(start), path)
        if self.at("("):
            items = self.listed("(", lambda: self.nested(self.type))
            return tree.TupleType(self.since(start), items)
        if not self.at("ID"):
            self.expected("a type")
        return self.named()

    def _axes(self) -> tuple[tree.Axis, ...]:
        return self.listed("[", self._axis) if self.at("[") else ()

    def _axis(self) -> tree.Axis:
        start = self.token.start
        if self.accept("..."):
            return tree.Axis(self.since(start), None, None)
        name = self._axis_name()
        length = self.inner()
        return tree.Axis(self.since(start), name, length)
