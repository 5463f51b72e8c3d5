"""The equations that the nodes of a network show."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from presk.core import ir, ops
from presk.language.front import Checked
from presk.language.notation.bindings import binding_term, variable_names
from presk.language.notation.listing import lineage
from presk.language.notation.operations import Equation, equation
from presk.language.notation.source import source_equations
from presk.language.notation.terms import Term

Formulas = tuple[tuple[str, ...], tuple[str, ...]]

BACKWARD = (ir.FunctionRole.BACKWARD, ir.FunctionRole.VJP, ir.FunctionRole.STEP)


class Notation:
    """Each answer is the Unicode and the LaTeX of some equations, and is worked out once."""

    def __init__(self, checked: Checked, core: ir.Core) -> None:
        self.core = core
        self.written = {signature.name: fn for signature, fn in checked.functions.items()}
        self.of_function = cache(self._of_function)
        self.of_nest = cache(self._of_nest)
        self._names = cache(lambda name: variable_names(core[name]))
        self._lets = cache(lambda name: {let.var.id: let for let in core[name].body})

    def is_member(self, name: str) -> bool:
        """Whether the function belongs to a module, and so takes its tree first."""
        source = self._source(name)
        return source is not None and self.written[source].signature.module is not None

    def members(self, name: str, numbers: Sequence[int]) -> list[ir.Let]:
        return [self._lets(name)[number] for number in numbers]

    def _source(self, name: str) -> str | None:
        return next((x for x in lineage(self.core, self.core[name]) if x in self.written), None)

    def _of_function(self, name: str) -> Formulas:
        source = self._source(name)
        if source is None or self.core[name].role in BACKWARD:
            return (), ()
        return _printed(source_equations(self.written[source]))

    def _of_nest(self, name: str, members: tuple[int, ...]) -> Formulas:
        """One equation for the root, with the other members, fields and numbers written out."""
        names, lets = self._names(name), self._lets(name)

        def value(let: ir.Let) -> Term:
            return binding_term(let, [operand(arg) for arg in let.args])

        def operand(var: ir.Var) -> Term:
            let = lets.get(var.id)
            if let and (var.id in members or (is_trivial(let.op) and not var.name)):
                return value(let)
            return names[var]

        root = lets[members[-1]]
        return _printed([equation("", names[root.var], value(root))])


def is_trivial(op: ir.Op) -> bool:
    return isinstance(op, ir.Constant | ir.Field | ir.Project) or op == ops.Real()


def _printed(equations: Sequence[Equation]) -> Formulas:
    return tuple(each.text for each in equations), tuple(each.tex for each in equations)
