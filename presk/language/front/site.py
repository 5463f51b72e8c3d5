"""One call of a builtin, as its typing rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from presk.core import ops
from presk.diag import Code, Span
from presk.language.front import typed
from presk.language.front.context import Context
from presk.language.front.report import fault
from presk.language.front.scope import natural
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor, Term
from presk.language.syntax import tree
from presk.types import KEY, Element

Along = tree.Name | Sequence[tree.Name]


@dataclass(frozen=True)
class Builtin:
    """The ways to write the arguments, of which a final `…` repeats the last, and the rule.

    The rule gets an axis as its name, a new axis as an `Axis`, and anything else typed, but for
    the `untyped` arguments of a usage, which it gets as syntax. Several axes are a tuple of names.
    With `by_name`, it gets the arguments that are written `name = value` as keywords.
    """

    usages: Sequence[str]
    rule: Callable[..., typed.Expr]
    untyped: Sequence[str] = ()
    by_name: bool = False


@dataclass(frozen=True)
class Site:
    context: Context
    name: str
    span: Span

    def tensor(self, node: typed.Expr, element: Element = Element.REAL) -> Tensor:
        return self.context.tensor(node, self.name, element)

    def any_tensor(self, node: typed.Expr) -> Tensor:
        """Of reals, of indices or of a mask."""
        term = self.context.type_of(node)
        return self.tensor(node, term.element if isinstance(term, Tensor) else Element.REAL)

    def axes(self, tensor: Tensor, along: Along) -> tuple[int, ...]:
        """The places of distinct axes, counted from the end, in increasing order."""
        places: list[int] = []
        for name in [along] if isinstance(along, tree.Name) else along:
            if (place := self.context.axis(tensor, name)) in places:
                message = f"`{self.name}` is given the axis `{name.text}` twice"
                raise fault(Code.E2003, message, name.span, "again here")
            places.append(place)
        return tuple(sorted(places))

    def title(self, expr: tree.Expr) -> str:
        """An argument that is the name for an axis."""
        if (name := tree.bare_name(expr)) is None:
            message = f"`{self.name}` needs the new name of the axis here"
            raise fault(Code.E2004, message, expr.span, "this is no name")
        return name.text

    def unused(self, title: str | None, others: Tensor, x: typed.Expr) -> str:
        """The name for a new axis. `ein` would read the diagonal of two axes of one name."""
        assert title
        if title in others.names:
            message = f"the tensor has an axis `{title}` already"
            help = f"choose another name, or first free this one: `rename(axis {title}, other, x)`"
            raise self.context.refusal(Code.E2003, message, x, help=help)
        return title

    def step(self, expr: tree.Expr | None, what: str) -> int:
        """A positive constant, which is 1 if it is left out."""
        if expr is None:
            return 1
        if step := self.constant(expr, what):
            return step
        raise fault(Code.E1005, f"{what} of `{self.name}` must be positive", expr.span, "this is 0")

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
