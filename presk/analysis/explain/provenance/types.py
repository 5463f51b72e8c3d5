"""The type of each site and parameter, and the reason for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from presk.analysis.explain.accuracy import Accuracy
from presk.analysis.explain.figures import brief
from presk.analysis.explain.network.cost import type_name
from presk.analysis.explain.network.model import Network
from presk.analysis.explain.provenance.table import Element, Table, stated
from presk.analysis.precision.solver.problem import rung_name
from presk.core.ir import Function, Let, site_name
from presk.diag.quantities import amount, duration
from presk.lowering.realize.parameters import holds_parameters, leaf_formats
from presk.lowering.realize.realization import Quant, Realization
from presk.lowering.realize.sites import Nest, nests
from presk.running.pipeline import Pipeline
from presk.types import leaves
from presk.types.formats import format_named

MOVED = {"narrow": "narrowed by measurement", "undo": "undone", "quant": "quantised"}


def add_types(
    table: Table, pipeline: Pipeline, network: Network, accuracy: Accuracy | None
) -> None:
    core, realization = pipeline.differentiated, pipeline.options.realization
    varies = realization.paths or realization.default is not realization.default.arithmetic
    by_path = _types_by_path(network) if varies else {}
    for fn in core.reachable([pipeline.entry.function]):
        nest_of = nests(core, fn, realization)
        for let in fn.body:
            site, nest = site_name(fn.name, let.var.id), nest_of.get(let.var.id)
            if nest:
                facts = _computed(fn, let, nest, realization, accuracy)
                if others := sorted(by_path.get(site, set()) - {facts["type"]}):
                    facts["why"] += f" Under some call paths it is {' or '.join(others)}."
            elif accuracy and site in accuracy.figures.sites:
                facts = {"kind": "carried", "why": "It carries another site's value, in its type."}
            else:
                continue
            title = f"{let.var} {let.var.name}" if let.var.name else str(let.var)
            before = table.elements[f"ad:{site}"]
            facts |= _figures(site, accuracy)
            facts |= stated(minor=before.facts.get("minor") or not nest or None)
            name = table.add(_element(site, title, fn.name, facts, before.ends))
            table.link(name, [before.name], facts["kind"])
    _add_parameters(table, pipeline, accuracy)


def _element(
    key: str, title: str, group: str, facts: Mapping[str, Any], ends: str | None
) -> Element:
    label = f"{title} : {facts['type']}" if "type" in facts else f"{title}, carried"
    sizes = [
        f"{name} {brief(facts[name])}" for name in ("magnitude", "sensitivity") if name in facts
    ]
    summary = facts["why"] + (f" It has {' and '.join(sizes)}." if sizes else "")
    return Element("precision", key, label, group, summary, facts, ends)


def _types_by_path(network: Network) -> dict[str, set[str]]:
    types: dict[str, set[str]] = {}
    for operation in network.operations if network.stage == "ad" else ():
        types.setdefault(operation.site, set()).update(filter(format_named, operation.dtypes))
    return types


def _computed(
    fn: Function, let: Let, nest: Nest, realization: Realization, accuracy: Accuracy | None
) -> dict[str, Any]:
    site, root = site_name(fn.name, let.var.id), site_name(fn.name, nest.root)
    if (exact := type_name(let.var.type, "")) != "":
        why = "It is exact, so no realization chooses its type."
        return {"kind": "exact", "type": exact, "why": why}
    if root != site:
        why = f"It is computed in {nest.format.arithmetic}, and rounded only in `{root}`."
        return {"kind": "follows", "type": str(nest.format), "rounded_in": root, "why": why}
    if accuracy and accuracy.solution:
        why = _solved(site, accuracy)
    elif nest.widened:
        why = "No default narrows a scalar, a running sum, or what is computed without data."
    elif nest.format != realization.default or site in realization.storage:
        why = "The realization names it, or its function."
    else:
        why = "It has the realization's default type."
    return {"kind": "decision", "type": str(nest.format), "why": why}


def _solved(name: str, accuracy: Accuracy) -> str:
    assert accuracy.solution
    kept = f"Kept in {accuracy.solution.realization.default}"
    if aside := next((entry for entry in accuracy.solution.aside if entry.name == name), None):
        reasons = {
            1: "it has one element",
            2: f"the next type saves only {amount(aside.gain)}",
            3: "it reads a matrix that may become integers",
        }
        return f"{kept}: {reasons[aside.rule]}."
    if name not in accuracy.choices:
        return f"{kept}: it is empty or zero, or the result does not depend on it."
    said = "; ".join(_moves(name, accuracy)) or "kept: no narrower type on the menu saves anything"
    return f"{said[0].upper()}{said[1:]}."


def _moves(name: str, accuracy: Accuracy) -> Iterator[str]:
    for move, turn in accuracy.moves.get(name, ()):
        old, new = rung_name(move.old), rung_name(move.new)
        saving = duration if accuracy.solution and accuracy.solution.timed else amount
        trade = f"saves {saving(move.saving)} and adds {brief(move.added)}"
        if move.stage == "verify":
            yield f"widened from {old} to {new} in round {turn}, as the measured gap was too large"
        elif not move.taken:
            yield f"kept from {new}, which {trade}, past the budget"
        else:
            yield f"{MOVED.get(move.stage, 'narrowed')} from {old} to {new}, which {trade}"


def _figures(site: str, accuracy: Accuracy | None, path: str | None = None) -> dict[str, Any]:
    if accuracy is None:
        return {}
    figures, sensitivities = accuracy.figures, accuracy.sensitivities
    return stated(
        magnitude=figures.sites.get(site),
        elements=figures.elems.get(site),
        condition=figures.condition(site),
        sensitivity=sensitivities.parameters.get(path) if path else sensitivities.sites.get(site),
        term=accuracy.terms.get(path or site),
        bound=accuracy.verdicts[0].sites.get(site),
        share=accuracy.shares.get(site),
    )


def _add_parameters(table: Table, pipeline: Pipeline, accuracy: Accuracy | None) -> None:
    entry, realization = pipeline.entry, pipeline.options.realization
    if not entry.parameters or not holds_parameters(entry.parameters[0].type):
        return
    tree = site_name(entry.function, pipeline.differentiated[entry.function].params[0].id)
    stored = leaf_formats(realization, entry)[0]
    for leaf, how in zip(leaves(entry.parameters[0].type), stored, strict=True):
        if how is None:
            continue
        if accuracy and accuracy.solution:
            why = _solved(leaf.path, accuracy)
        elif how == realization.default:
            why = "It has the realization's default type."
        else:
            why = "The realization names it."
        if isinstance(how, Quant):
            choice = accuracy.choices.get(leaf.path) if accuracy else None
            size = f" It takes {amount(choice.bytes)}." if choice else ""
            run = f"each {how.group} elements" if how.group else "all elements"
            why += f"{size} A scale covers {run} along axis {how.over}."
        key = f"{tree}.{leaf.path}"
        facts = {"kind": "decision", "type": rung_name(how), "why": why, "parameter": leaf.path}
        facts |= _figures(key, accuracy, leaf.path)
        ends = "A parameter is stored in this type, and read by the nests that use it."
        name = table.add(_element(key, f"θ.{leaf.path}", "parameters", facts, ends))
        table.link(name, [f"ad:{tree}"], "decision")
