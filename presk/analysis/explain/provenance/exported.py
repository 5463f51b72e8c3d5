"""The C function that runs each launch of an exported entry."""

from __future__ import annotations

from collections.abc import Sequence

from presk.analysis.explain.provenance.launches import Launched
from presk.analysis.explain.provenance.table import Element, Table
from presk.backends.cpu.program import launches
from presk.interop.export.c.model import Model


def add_c(table: Table, model: Model, steps: Sequence[Launched]) -> None:
    names = [model.host.functions.get(launch) for launch, _ in launches(model.program.body)]
    ends = "It is compiled with the export."
    for step in steps:
        function = names[step.number]
        if function is None:
            continue  # The export leaves out a launch that never runs.
        summary = "It runs the steps of a launch, in `kernels.c`."
        name = table.add(Element("c", function, function, "kernels.c", summary, {}, ends))
        routine = model.unit.routine(step.step.routine)
        table.link(name, [f"launch:{step.key}"], "export", routine=routine)
