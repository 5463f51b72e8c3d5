"""The C function that runs each launch of an exported entry."""

from __future__ import annotations

from collections.abc import Sequence

from presk.explain.provenance.launches import Launched
from presk.explain.provenance.table import Element, Table
from presk.export.c.model import Model
from presk.host.program import launches


def add_c(table: Table, model: Model, steps: Sequence[Launched]) -> None:
    """The model's host program has the same launches, in the same order."""
    functions = dict(zip(dict.fromkeys(x.launch for x in steps), _names(model), strict=True))
    ends = "It is compiled with the export."
    for each in steps:
        function = functions[each.launch]
        summary = "It runs the steps of a launch, in `kernels.c`."
        name = table.add(Element("c", function, function, "kernels.c", summary, {}, ends))
        routine = model.unit.routine(each.step.routine)
        table.link(name, [f"launch:{each.key}"], "export", routine=routine)


def _names(model: Model) -> list[str]:
    return [model.host.functions.get(x, "no function") for x, _ in launches(model.program.body)]
