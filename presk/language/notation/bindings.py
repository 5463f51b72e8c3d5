"""A function of PSK-Core: one equation for each binding, with what it was generated for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from presk.core import ir
from presk.core.ops import Primitive
from presk.core.passes.rounding_groups import roots
from presk.language.notation import terms
from presk.language.notation.generated import generated
from presk.language.notation.operations import Equation, Names, call, equation, operation, selected
from presk.language.notation.terms import Term, Word
from presk.types import TensorType


def core_equations(fn: ir.Function) -> list[Equation]:
    names = variable_names(fn)
    equations = []
    for let in fn.body:
        left, right = names[let.var], binding_term(let, [names[arg] for arg in let.args])
        equations.append(equation(left.name, left, right, _note(fn, let)))
    left = call(fn.name, [names[param] for param in fn.params])
    return [*equations, equation(fn.name, left, names[fn.result])]


def nest_text(core: ir.Core, site: str) -> str:
    """The equations of a stored value: a line for each member of its rounding group."""
    name, _, number = site.rpartition("/%")
    fn = core[name]
    root_of = roots(core, fn)
    pairs = zip(fn.body, core_equations(fn), strict=False)
    return "\n".join(
        x.text for let, x in pairs if root_of.get(let.var.id, let.var.id) == int(number)
    )


def variable_names(fn: ir.Function) -> dict[ir.Var, Term]:
    names = Names()
    every = (*fn.params, *(let.var for let in fn.body))
    return {var: names.fresh(var.name) if var.name else Word(str(var)) for var in every}


def binding_term(let: ir.Let, args: Sequence[Term]) -> Term:
    match op := let.op:
        case Primitive() if (term := generated(let, args)) is not None:
            return term
        case Primitive():
            first = let.args[0].type if let.args else None
            return operation(op, args, first.axes if isinstance(first, TensorType) else ())
        case ir.Constant(value):
            return terms.Numeral(str(value))
        case ir.MakeTuple():
            return terms.Group(*args)
        case ir.MakeRecord():
            return terms.applied(Word("params"), args)
        case ir.Project(part) | ir.Field(part):
            return selected(args[0], f".{part}")
        case ir.Call(callee):
            return call(callee, args)
        case ir.Closure(callee):
            return call(callee, [*args, Word("·")])
        case ir.Grad(forward):
            return terms.applied(Word("jvp"), args) if forward else terms.Gradient(*args)
        case ir.Apply():
            return terms.applied(args[0], args[1:])
        case ir.Fold(callee, count):
            until = f" until {op.until}" if op.until else ""
            head = Word(f"{op.kind} {count}{until}")
            return terms.Builtin(head, terms.Denotation(Word(callee)), *args)
        case _:
            assert_never(op)


def _note(fn: ir.Function, let: ir.Let) -> str:
    """A named binding shows its number, by which a derivative's notes refer to it."""
    if (derivation := let.derivation) is None:
        return str(let.var) if let.var.name else ""
    site = f"%{derivation.id}" if derivation.function == fn.source else derivation.site
    return f"{derivation.how} of {site}" + (f" ({derivation.rule})" if derivation.rule else "")
