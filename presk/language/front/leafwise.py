"""The typing of elementwise operations on trees and tuples, which work leaf by leaf."""

from __future__ import annotations

from presk.core.ops import Align
from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.broadcast import line_up
from presk.language.front.context import Context, conversion_hint
from presk.language.front.solver import kind_of
from presk.language.front.terms import Tensor, Term
from presk.types import Element


def elementwise_type(
    context: Context, user: str, *operands: typed.Expr
) -> tuple[Term, tuple[Align, ...]]:
    """The type of an elementwise result on reals, and the `align` of its primitive."""
    wholes = [x for x in operands if terms.has_leaves(context.type_of(x))]
    if not wholes:
        return line_up(context, {x: context.tensor(x, user) for x in operands}, user)
    for node in operands:
        term = context.type_of(node)
        if node in wholes:
            with context.matching(f"the operands of `{user}` differ", wholes[0], node):
                context.solver.unify(wholes[0].term, term)
        elif term != terms.REAL:
            message = f"beside {kind_of(context.type_of(wholes[0]))}, `{user}` needs "
            message += f"one of its type or a real scalar, not `{term}`"
            raise context.refusal(Code.E2002, message, node, help=conversion_hint(node, term))
    return of_reals(context, user, wholes[0]), ()


def of_reals(context: Context, user: str, node: typed.Expr) -> Term:
    """The type of a real tensor, a tree, or a tuple of those."""
    term = context.type_of(node)
    if not terms.has_leaves(term):
        return context.tensor(node, user)
    for _, part in terms.components(term):
        is_real = isinstance(part, Tensor) and part.element is Element.REAL
        if not is_real and not isinstance(part, terms.Tree):
            message = f"`{user}` needs a tuple of reals, and this one holds {kind_of(part)}"
            raise context.refusal(Code.E2002, message, node)
    return term
