"""The nests of the program that runs, and why each group ends where it does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from presk.analysis.explain.network.cost import type_name
from presk.analysis.explain.network.formulas import Notation
from presk.analysis.explain.provenance.table import Element, Table, grouped, stated
from presk.analysis.explain.provenance.written import LABEL_LENGTH, shortened
from presk.core import ops
from presk.core.ir import Core, Function, Let, Var, site_name
from presk.core.passes.rounding_groups import MAX_NODES, is_copy, roots
from presk.language.front import Checked
from presk.lowering.realize.sites import nests
from presk.running.pipeline import Pipeline
from presk.types import TensorType


@dataclass(frozen=True)
class Grouped:
    """A group, or with no `stop` a primitive that is not element-wise. Sites are the final ones."""

    site: str
    # The members' numbers in their function, and their sites.
    numbers: tuple[int, ...]
    members: tuple[str, ...]
    steps: tuple[str, ...]
    dtype: str
    stop: str | None


def add_rounding_groups(table: Table, checked: Checked, pipeline: Pipeline) -> list[Grouped]:
    core, groups = pipeline.final, []
    notation, stage = Notation(checked, core), "opt" if pipeline.options.opt else "precision"
    for fn in core.reachable([pipeline.entry.function]):
        for nest in _nests(core, fn, pipeline):
            groups.append(nest)
            count = len(nest.members)
            (text,), (tex,) = notation.of_nest(fn.name, nest.numbers)
            if nest.stop is None:
                summary = "It is not element-wise, so it is a nest of its own."
            elif count == 1:
                summary = f"It is a group of one, which ends because {nest.stop}."
            else:
                summary = f"{count} operations round once. It ends because {nest.stop}."
            facts = stated(
                members=list(nest.members),
                dtype=nest.dtype,
                stop=nest.stop,
                tex=tex if len(text) < 4 * LABEL_LENGTH else None,
                minor=(nest.steps == ("real",)) or None,
            )
            label = shortened(text, 4 * LABEL_LENGTH)
            name = table.add(Element("fusion", nest.site, label, fn.name, summary, facts))
            parents = [f"{stage}:{member}" for member in nest.members]
            table.link(name, parents, "fusion", **stated(members=count, stop=nest.stop))
    return groups


def _nests(core: Core, fn: Function, pipeline: Pipeline) -> Iterator[Grouped]:
    nest_of = nests(core, fn, pipeline.options.realization)
    groups = grouped((nest_of[let.var.id].root, let) for let in fn.body if let.var.id in nest_of)
    own = _Stops(core, fn)
    # A derivative's copy of a body keeps that body's groups, and so their reasons.
    copied = _Stops(core, core[fn.source]) if fn.source and any(map(is_copy, fn.body)) else own
    for root, lets in groups.items():
        stops = copied if is_copy(lets[-1]) and root in copied.variables else own
        yield Grouped(
            site_name(fn.name, root),
            tuple(let.var.id for let in lets),
            tuple(site_name(fn.name, let.var.id) for let in lets),
            tuple(let.op.name for let in lets if isinstance(let.op, ops.Primitive)),
            type_name(lets[-1].var.type, str(nest_of[lets[0].var.id].format)),
            stops.of(root) if _is_elementwise(lets[-1]) else None,
        )


def _is_elementwise(let: Let) -> bool:
    return isinstance(let.op, ops.Primitive) and let.op.role is ops.Role.ELEMENTWISE


class _Stops:
    def __init__(self, core: Core, fn: Function) -> None:
        self.fn, self.roots = fn, roots(core, fn)
        self.variables = {let.var.id: let.var for let in fn.body}
        self.readers = grouped((arg.id, let) for let in fn.body for arg in let.args)

    def of(self, root: int) -> str:
        readers = self.readers.get(root, ())
        if root == self.fn.result.id:
            return "it is the function's result"
        if not readers:
            return "nothing reads it"
        if other := next((let for let in readers if not _is_elementwise(let)), None):
            return f"its reader `{other.var}` ({_kind_of(other)}) is not element-wise"
        groups = list(dict.fromkeys(self.roots.get(x.var.id, x.var.id) for x in readers))
        if len(groups) > 1:
            listed = ", ".join(f"`%{number}`" for number in groups[:4])
            return f"its readers are in different groups ({listed}{', …' * (len(groups) > 4)})"
        if _shape(readers[0].var) != _shape(self.variables[root]):
            return f"its reader `{readers[0].var}` has another shape"
        return f"its reader's group would pass the limit of {MAX_NODES} nodes"


def _kind_of(let: Let) -> str:
    if isinstance(let.op, ops.Primitive):
        return let.op.name
    return type(let.op).__name__.lower().removeprefix("make")


def _shape(var: Var) -> object:
    return (var.type.shape.open, var.type.lengths) if isinstance(var.type, TensorType) else var.type
