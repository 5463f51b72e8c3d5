"""Type parameters `E : dim < k`, which take the remainder of an argument's length."""

from __future__ import annotations

from collections.abc import Mapping

from presk.diag import Code
from presk.language.front import terms, typed
from presk.language.front.context import Context
from presk.language.front.program import Signature
from presk.language.front.terms import Tensor, Term
from presk.types import Dim, DimVar


def divide_lengths(
    context: Context,
    callee: Signature,
    declared: Term,
    value: typed.Expr,
    unknowns: Mapping[DimVar, Dim],
) -> None:
    """Against the length 7, `2*N + E` gives E = 1. Unification then finds N = 3."""
    solver = context.solver
    context.remainders += [(unknowns[x], k) for x, k in callee.remainders.items() if x in unknowns]
    actual = solver.resolved(value.term)
    for own, given in zip(terms.parts(declared), terms.parts(actual), strict=False):
        if not isinstance(own, Tensor) or not isinstance(given, Tensor):
            continue
        for wanted, axis in zip(own.axes[::-1], given.axes[::-1], strict=False):
            for var in callee.remainders.keys() & wanted.length.variables:
                divisor, excess = callee.remainders[var], axis.length - wanted.length.constant
                if (rest := solver.facts.remainder(excess, divisor)) is None:
                    raise context.refusal(
                        Code.E1006,
                        f"`{callee.title}` steps by {divisor} along `{axis}`, so the length of "
                        "its result is no linear form",
                        value,
                        help=f"declare the length as a multiple of the step, such as `{divisor}*N`",
                    )
                with context.matching(f"the remainders of `{var.name}` do not agree", value):
                    solver.equate(unknowns[var], rest)


def inherit_remainders(context: Context) -> None:
    """A parameter that takes its type from a callee takes that one's remainders too."""
    own = context.signature.own.values()
    for unknown, divisor in context.remainders:
        for var in (var for var in own if context.solver.dim(unknown) == Dim.of(var)):
            context.signature.remainders.setdefault(var, divisor)
            context.solver.facts.add(var, Dim(divisor - 1))


def check_natural(
    context: Context, callee: Signature, value: typed.Expr, unknowns: Mapping[DimVar, Dim]
) -> None:
    """A length that is too short for a window leaves a negative number of steps."""
    for var in callee.own.values():
        found = context.solver.dim(unknowns.get(var, Dim()))
        if found.is_constant and found.constant < 0:
            message = f"this is too short for `{callee.title}`, whose `{var.name}` would be {found}"
            raise context.refusal(Code.E2006, message, value)
