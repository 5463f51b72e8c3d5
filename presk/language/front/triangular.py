"""The typing rules of `cholesky` and `solve_triangular`."""

from __future__ import annotations

from presk.core import ops
from presk.diag import Code
from presk.language.front import typed
from presk.language.front.site import Builtin, Site
from presk.language.front.terms import Tensor


def _square(at: Site, matrix: typed.Expr) -> Tensor:
    tensor = at.tensor(matrix)
    if len(tensor.axes) < 2:
        raise at.context.refusal(Code.E2003, f"`{at.name}` needs two last axes here", matrix)
    with at.context.matching(f"`{at.name}` needs a square matrix", matrix):
        at.context.solver.equate(tensor.axes[-2].length, tensor.axes[-1].length)
    return tensor


def _cholesky(at: Site, a: typed.Expr) -> typed.Expr:
    return at.result(ops.Cholesky(), _square(at, a), a)


def _solve(at: Site, *operands: typed.Expr, **side: typed.Expr) -> typed.Expr:
    """As for `·`, only the lengths of the rows must agree."""
    t, b = *side.values(), *operands
    matrix, sides = _square(at, t), at.tensor(b)
    own = len(sides.axes) - len(matrix.axes) + 2
    if own not in (1, 2):
        message = "`solve_triangular` needs a vector or a matrix for each triangular matrix"
        help = "`transpose` and `merge` make further axes of the right side its columns"
        raise at.context.refusal(Code.E2003, message, b, t, help=help)
    with at.context.matching("the right side does not fit the matrix", b, t):
        at.context.solver.unify_shapes(matrix.spliced(-2, 2), sides.spliced(-own, own))
        at.context.solver.equate(matrix.axes[-1].length, sides.axes[-own].length)
    return at.result(ops.SolveTriangular("upper" in side, own == 1), sides, t, b)


TRIANGULAR = {
    "cholesky": Builtin(["a"], _cholesky),
    "solve_triangular": Builtin(["l, b", "lower = l, b", "upper = u, b"], _solve, by_name=True),
}
