"""One call of a builtin, as its typing rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from presk.core import ops
from presk.diag import Code, Span
from presk.language.front import typed
from presk.language.front.context import Context
from presk.language.front.scope import natural
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor, Term
from presk.language.syntax import tree
from presk.types import KEY, Element


@dataclass(frozen=True)
class Builtin:
    """The ways to write the arguments, of which a final `…` repeats the last, and the rule.

    The rule gets an axis as its name, a new axis as an `Axis`, and anything else typed, but for
    the `untyped` arguments of a usage, which it gets as syntax.
    """

    usages: Sequence[str]
    rule: Callable[..., typed.Expr]
    untyped: Sequence[str] = ()


@dataclass(frozen=True)
class Site:
    context: Context
    name: str
    span: Span

    def tensor(self, node: typed.Expr, element: Element = Element.REAL) -> Tensor:
        return self.context.tensor(node, self.name, element)

    def result(self, primitive: ops.Primitive, term: Term, *operands: typed.Expr) -> typed.Expr:
        return self.context.operation(primitive, term, self.span, *operands)

    def real(self, node: typed.Expr) -> typed.Expr:
        """The operand, as a real if it is a plain number."""
        return self.context.as_real(node) if self.context.is_plain(node) else node

    def constant(self, expr: tree.Expr, what: str) -> int:
        """A natural number that is written with literals and constants."""
        subject = f"{what} of `{self.name}`"
        return natural(self.context.dim(expr, Code.E1007, subject), expr.span, subject)

    def matrix(self, node: typed.Expr) -> Tensor:
        tensor = self.tensor(node)
        if len(tensor.axes) != 2 or tensor.prefix is not None:
            message = f"`{self.name}` needs a closed shape of two axes here"
            raise self.context.refusal(Code.E2003, message, node)
        return tensor

    def scores(self, node: typed.Expr) -> Tensor:
        tensor = self.tensor(node)
        if not tensor.axes:
            message = f"`{self.name}` needs a last axis of classes"
            raise self.context.refusal(Code.E2003, message, node)
        return tensor

    def draws(self, key: typed.Expr) -> None:
        self.context.draws.append(self.span)
        if (term := self.context.type_of(key)) != KEY:
            message = f"`{self.name}` needs a `key` here, not {kind_of(term)}"
            raise self.context.refusal(Code.E2002, message, key)
