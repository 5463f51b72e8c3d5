"""What the nodes of a network say: their titles and their equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from presk.analysis.explain.network.model import Kind, Node
from presk.core import ir, ops
from presk.language.front import Checked
from presk.language.notation.bindings import binding_term, variable_names
from presk.language.notation.generated import title_of
from presk.language.notation.listing import lineage
from presk.language.notation.operations import Equation, equation
from presk.language.notation.source import lambda_equations, source_equations
from presk.language.notation.terms import Term

Formulas = tuple[tuple[str, ...], tuple[str, ...]]

BACKWARD = (ir.FunctionRole.BACKWARD, ir.FunctionRole.VJP, ir.FunctionRole.STEP)
NAMED_MEMBERS = 4


class Notation:
    """`of_function` and `of_nest` give equations in Unicode and LaTeX, each worked out once."""

    def __init__(self, checked: Checked, core: ir.Core) -> None:
        self.core = core
        self.written = {signature.name: fn for signature, fn in checked.functions.items()}
        self.of_function = cache(self._of_function)
        self.of_nest = cache(self._of_nest)
        self._lambdas = cache(lambda name: lambda_equations(self.written[name]))
        self._names = cache(lambda name: variable_names(core[name]))
        self._lets = cache(lambda name: {let.var.id: let for let in core[name].body})

    def is_member(self, name: str) -> bool:
        """Whether the function belongs to a module, and so takes its tree first."""
        source = self._source(name)
        return source is not None and self.written[source].signature.module is not None

    def operation_node(
        self, op: ops.Primitive, name: str, numbers: tuple[int, ...], site: str
    ) -> Node:
        """For these bindings of the function `name`, which run as one nest."""
        lets = [self._lets(name)[number] for number in reversed(numbers)]
        steps = [let.op.name for let in lets if isinstance(let.op, ops.Primitive)]
        distinct = list(dict.fromkeys(title_of(step) for step in steps if step != "real")) or steps
        title = " · ".join(distinct[:NAMED_MEMBERS] + ["…"] * (len(distinct) > NAMED_MEMBERS))
        title += f" → {lets[0].var.name}" if lets[0].var.name else ""
        kind: Kind = "host" if op.role is ops.Role.HOST else "group" if len(lets) > 1 else "op"
        text, tex = self.of_nest(name, numbers)
        members = tuple(ir.site_name(name, number) for number in numbers)
        return Node(kind, " · ".join(steps), title, site, text=text, tex=tex, members=members)

    def box_node(self, kind: Kind, label: str, title: str, element: str, callee: str) -> Node:
        text, tex = self.of_function(callee)
        role, source = self.core[callee].role, self.core[callee].source
        title += " (backward)" * (role in BACKWARD and kind != "root")
        node = Node(kind, label, title, element, text=text, tex=tex, callee=callee)
        return replace(node, generated=role and role.value, generated_from=source)

    def _source(self, name: str) -> str | None:
        return next((x for x in lineage(self.core, self.core[name]) if x in self.written), None)

    def _of_function(self, name: str) -> Formulas:
        source = self._source(name)
        if source is None or self.core[name].role in BACKWARD:
            return (), ()
        origins = (self.core[x] for x in lineage(self.core, self.core[name]))
        if span := next((x.span for x in origins if x.role is ir.FunctionRole.LAMBDA), None):
            return _printed(self._lambdas(source).get(span, ()))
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
    return tuple(line.text for line in equations), tuple(line.tex for line in equations)
