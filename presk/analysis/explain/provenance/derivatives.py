"""The derivative of each written operation, as its primitive's own rule gives it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from presk.analysis.explain.provenance.table import Table
from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Core, Let, Var, site_name
from presk.core.varying import NOTHING, cotangent_type
from presk.language.notation import terms
from presk.language.notation.bindings import binding_term
from presk.language.notation.operations import Equation, equation
from presk.language.notation.terms import Term
from presk.types import is_real


def add_derivatives(table: Table, core: Core, entry: str) -> None:
    """Whether or not the entry takes a gradient."""
    known: dict[Hashable, Mapping[str, object]] = {}
    for fn in core.reachable([entry]):
        for let in fn.body:
            if not isinstance(op := let.op, ops.Primitive) or not _has_rule(let, op):
                continue
            if (key := (op, *(arg.type for arg in let.args))) not in known:
                equations = list(_rule(let, op))
                texts, formulas = [x.text for x in equations], [x.tex for x in equations]
                facts = {"rule": op.name, "derivative": texts, "derivative_tex": formulas}
                known[key] = facts if len(equations) > 1 else {}
            table.amend(f"core:{site_name(fn.name, let.var.id)}", facts=known[key])


def _has_rule(let: Let, op: ops.Primitive) -> bool:
    """An operation on whole trees, as in an optimizer, has none."""
    is_tensor = is_real(let.var.type) and any(is_real(arg.type) for arg in let.args)
    return is_tensor and not isinstance(op, ops.Adjoint)


def _rule(let: Let, op: ops.Primitive) -> Iterator[Equation]:
    """The operation in letters, and what its own `vjp` adds to each operand's cotangent."""
    b = Builder()
    operands = [b.param(arg.type) for arg in let.args]
    y, dy = b.param(let.var.type), b.param(cotangent_type(let.var.type))
    letters = ["x"] if len(operands) == 1 else [*"abc"] if len(operands) <= 3 else []
    letters = letters or [f"x{k + 1}" for k in range(len(operands))]
    known: dict[Var, Term] = {x.var: terms.Name(n) for x, n in zip(operands, letters, strict=False)}
    yield equation("y", terms.Name("y"), binding_term(let, list(known.values())))
    known |= {y.var: terms.Name("y"), dy.var: terms.Name("∂y")}
    contributions = op.vjp(dy, y, *operands)
    results = {part.var for part in contributions if part is not None}
    for step in b.body:
        # Neither the guard against 0 × ∞ nor a broadcast on the way is part of the mathematics.
        is_spread = isinstance(step.op, ops.Broadcast) and step.var not in results
        if is_spread or isinstance(step.op, ops.UnlessZero) or step.op == ops.Pow(1):
            known[step.var] = known[step.args[-1]]
        else:
            known[step.var] = binding_term(step, [known[arg] for arg in step.args])
    for letter, operand, part in zip(letters, operands, contributions, strict=False):
        if part is not None and cotangent_type(operand.type) != NOTHING:
            yield equation(letter, terms.Name(f"∂{letter}"), known[part.var])
