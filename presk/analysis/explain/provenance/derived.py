"""What differentiation and rewriting make of each binding."""

from __future__ import annotations

from functools import cache

from presk.analysis.explain.provenance.table import Table
from presk.analysis.explain.provenance.written import binding_element, function_element
from presk.core import ops
from presk.core.ir import Apply, Function, FunctionRole, Let, Project, functions_of, site_name
from presk.language.notation.listing import lineage
from presk.running.pipeline import Pipeline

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
    bindings = cache(lambda name: {let.var.id: let for let in core[name].body})

    def written(let: Let | None) -> str | None:
        """The binding as it was written, from which one transformation or several made this."""
        while let and let.derivation:
            if site := table.first(let.derivation.site, "core"):
                return site
            let = bindings(let.derivation.function).get(let.derivation.id)
        return None

    for fn in core.reachable([pipeline.entry.function]):
        source = next(filter(None, (table.first(f"fn {x}", "core") for x in lineage(core, fn))))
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
            if is_written and table.first(site_name(fn.name, let.var.id), "core"):
                table.link(name, [f"core:{site_name(fn.name, let.var.id)}"], "same")
            else:
                _link(table, name, fn, let, source, written(let))


def _link(table: Table, name: str, fn: Function, let: Let, source: str, parent: str | None) -> None:
    derivation = let.derivation
    if derivation is None or parent is None:
        table.link(name, [source], "generated")
    elif derivation.how == "adjoint":
        table.link(name, [parent], "adjoint", rule=derivation.rule)
        table.amend(name, facts={"role": "adjoint", "rule": derivation.rule})
    else:
        is_kept = isinstance(let.op, Project) and let.args[0] in fn.params[-2:-1]
        role = "residual" if is_kept and fn.role is FunctionRole.BACKWARD else "copy"
        table.link(name, [parent], "copy", role=role)
        table.amend(name, facts={"role": role})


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
            assert let.derivation
            name = table.add(binding_element("opt", fn, let.var, let, ending(let)))
            parent = table.first(let.derivation.site, "precision", "ad") or f"ad:fn {fn.name}"
            if rule := let.derivation.rule:
                table.amend(name, summary=f"Made by the rule `{rule}`.", facts={"rule": rule})
                table.link(name, [parent], "rewrite", rule=rule)
            else:
                table.link(name, [parent], "same")
