"""What differentiation and rewriting make of each binding."""

from __future__ import annotations

from collections.abc import Iterator

from presk.compile import Pipeline
from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Apply, Core, Function, Let, Origin, Project, Var, functions_of, site_name
from presk.core.varying import NOTHING, cotangent_type
from presk.explain.provenance.table import Table
from presk.explain.provenance.written import binding_element, function_element
from presk.notation import terms
from presk.notation.bindings import binding_term
from presk.notation.operations import Equation
from presk.notation.terms import Term

FUNCTION = "A function is inlined into its callers, so its bindings have the kernels."
ARGUMENT = "An argument is read where it lies."


def ending(let: Let) -> str:
    """Why a binding of the program that runs has no nest."""
    if callees := functions_of(let.op):
        return f"It is inlined: its kernels are those of `{callees[0]}`."
    if isinstance(let.op, Apply):
        return "It is inlined: its kernels are those of the function that it applies."
    if isinstance(let.op, ops.Primitive) and let.op.role is ops.Role.HOST:
        return "The host computes it, outside any kernel."
    if isinstance(let.op, ops.Primitive):
        return "It moves no data: its readers take it as strides or as a literal."
    return "It only passes a value on."


def add_differentiated(table: Table, pipeline: Pipeline) -> None:
    core = pipeline.differentiated
    removed = "The rewriter removed it: it is unread, equal to another, or replaced by a rule."
    rules: dict[str, Origin] = {}
    for fn in core.reachable([pipeline.entry.function]):
        source = table.first(f"fn {fn.name}", "core") or _source(table, core, fn)
        is_written = source == f"core:fn {fn.name}"
        name = table.add(function_element("ad", fn, FUNCTION))
        table.link(name, [source], "same" if is_written else "generated")
        for param in fn.params:
            name = table.add(binding_element("ad", fn, param, None, ARGUMENT))
            same = table.first(site_name(fn.name, param.id), "core")
            table.link(name, [same or source], "same" if same else "generated")
        for let in fn.body:
            ends = removed if pipeline.options.opt else ending(let)
            name = table.add(binding_element("ad", fn, let.var, let, ends))
            if is_written:
                table.link(name, [f"core:{site_name(fn.name, let.var.id)}"], "same")
                continue
            _link(table, name, fn, let, source)
            if let.origin and let.origin.how == "adjoint":
                rules[let.origin.site] = let.origin
    _add_rules(table, pipeline.core, list(rules.values()))


def _source(table: Table, core: Core, fn: Function) -> str:
    while not (name := table.first(f"fn {fn.name}", "core")):
        assert fn.source
        fn = core[fn.source]
    return name


def _link(table: Table, name: str, fn: Function, let: Let, source: str) -> None:
    origin = let.origin
    parent = origin and table.first(origin.site, "core")
    if origin is None or parent is None:
        table.link(name, [source], "generated")
    elif origin.how == "adjoint":
        table.link(name, [parent], "adjoint", rule=origin.rule)
        table.amend(name, facts={"role": "adjoint", "rule": origin.rule})
    else:
        is_kept = isinstance(let.op, Project) and let.args[0] in fn.params[-2:-1]
        role = "residual" if is_kept and fn.name.endswith(".bwd") else "copy"
        table.link(name, [parent], "copy", role=role)
        table.amend(name, facts={"role": role})


def _add_rules(table: Table, core: Core, origins: list[Origin]) -> None:
    wanted = {origin.site for origin in origins}
    for name in dict.fromkeys(origin.function for origin in origins):
        for let in core[name].body if name in core.functions else ():
            if (site := site_name(name, let.var.id)) in wanted and (found := list(_rule(let))):
                assert isinstance(let.op, ops.Primitive)
                facts = {"rule": let.op.name, "derivative": [x.text for x in found]}
                table.amend(
                    f"core:{site}", facts=facts | {"derivative_tex": [x.tex for x in found]}
                )


def _rule(let: Let) -> Iterator[Equation]:
    """The operation in letters, and what its own `vjp` adds to each operand's cotangent."""
    op = let.op
    if not isinstance(op, ops.Primitive) or isinstance(op, ops.Layer):
        return
    b = Builder()
    operands = [b.param(arg.type) for arg in let.args]
    y, dy = b.param(let.var.type), b.param(cotangent_type(let.var.type))
    letters = ["x"] if len(operands) == 1 else [*"abc"] if len(operands) <= 3 else []
    letters = letters or [f"x{k + 1}" for k in range(len(operands))]
    known: dict[Var, Term] = {x.var: terms.Name(n) for x, n in zip(operands, letters, strict=False)}
    yield Equation("y", terms.Name("y"), binding_term(let, list(known.values())))
    known |= {y.var: terms.Name("y"), dy.var: terms.Name("∂y")}
    contributions = op.vjp(dy, y, *operands)
    for each in b.body:
        known[each.var] = binding_term(each, [known[arg] for arg in each.args])
    for letter, operand, part in zip(letters, operands, contributions, strict=False):
        if part is not None and cotangent_type(operand.type) != NOTHING:
            yield Equation(letter, terms.Name(f"∂{letter}"), known[part.var])


def add_rewritten(table: Table, pipeline: Pipeline) -> None:
    core, report = pipeline.rewritten
    for row in report.functions:
        fn, before = core[row.name], pipeline.differentiated[row.name]
        name = table.add(function_element("opt", fn, FUNCTION))
        cost = f"cost {row.cost_before:.2f} → {row.cost_after:.2f}"
        table.amend(name, summary=f"{row.lets_before} → {row.lets_after} bindings, {cost}")
        table.link(name, [f"ad:fn {fn.name}"], "rewrite", stop=str(row.stop))
        for param, old in zip(fn.params, before.params, strict=True):
            name = table.add(binding_element("opt", fn, param, None, ARGUMENT))
            table.link(name, [f"ad:{site_name(fn.name, old.id)}"], "same")
        for let in fn.body:
            assert let.origin
            name = table.add(binding_element("opt", fn, let.var, let, ending(let)))
            parent = table.first(let.origin.site, "precision", "ad") or f"ad:fn {fn.name}"
            if rule := let.origin.rule:
                table.amend(name, summary=f"Made by the rule `{rule}`.", facts={"rule": rule})
                table.link(name, [parent], "rewrite", rule=rule)
            else:
                table.link(name, [parent], "same")
