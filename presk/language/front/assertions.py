"""`static assert`, which must hold for all values of the dimensions."""

from __future__ import annotations

from presk.diag import Code
from presk.language.front.report import fault
from presk.language.front.scope import Scope
from presk.language.syntax import tree
from presk.types import Dim
from presk.types.facts import Facts, Verdict


def check_assertion(claim: tree.Expr, scope: Scope) -> None:
    match claim:
        case tree.Chain(
            first=tree.Chain(links=[*_, tree.Link(operator=tree.Name(text="%"))]) as remainder,
            links=[tree.Link(operator=tree.Name(text="=="), operand=zero)],
        ) if scope.dim(zero) == 0:
            dividend = scope.dim(tree.without_last(remainder))
            divisor = scope.dim(remainder.links[-1].operand)
            if not (divisor.is_constant and isinstance(divisor.constant, int) and int(divisor) > 0):
                span = remainder.links[-1].operand.span
                message = "the divisor of `%` must be a positive whole constant"
                raise fault(Code.E1007, message, span, f"this is `{divisor}`")
            verdict = scope.facts.divides(int(divisor), dividend)
            stated = f"({dividend}) % {divisor} == 0" if dividend.terms else None
            stated = stated or f"{dividend} % {divisor} == 0"
        case tree.Chain(
            links=[tree.Link(operator=tree.Name(text="==" | "<=" | ">=" | "<" | ">" as sign))]
        ):
            left, right = scope.dim(claim.first), scope.dim(claim.links[0].operand)
            verdict = _compare(sign, left, right, scope.facts)
            stated = f"{left} {sign} {right}"
        case _:
            message = "an assertion compares two dimensions, or has the form `e % k == 0`"
            raise fault(Code.E1007, message, claim.span, "this has another form")
    if not verdict:
        message = f"the assertion `{stated}` {verdict.reason}"
        help = "an assertion constrains nothing; bound a dimension with `dim T <= N`"
        raise fault(
            Code.E1004,
            message,
            claim.span,
            "asserted here",
            help=None if verdict.counterexample == () else help,
        )


def _compare(sign: str, left: Dim, right: Dim, facts: Facts) -> Verdict:
    if sign == "==":
        return facts.equal(left, right)
    low, high = (left, right) if sign.startswith("<") else (right, left)
    return facts.at_most(low, high) if sign.endswith("=") else facts.below(low, high)
