"""The layout of each nest that a plan states or the planner has priced."""

from __future__ import annotations

from presk.analysis.explain.provenance.table import Element, Table, stated
from presk.analysis.lab.tune.planner import NestPlan, Planning
from presk.diag.quantities import duration
from presk.running.pipeline import Pipeline


def add_layouts(table: Table, pipeline: Pipeline, planning: Planning | None) -> None:
    planned = {site: entry.layout for site, entry in pipeline.layouts.sites.items()}
    priced = {nest.site: nest for nest in planning.nests} if planning else {}
    for nest in [element for element in table.elements.values() if element.stage == "fusion"]:
        layout, price = planned.get(nest.key), priced.get(nest.key)
        if layout is None and price is None:
            continue
        key = layout.key if layout else "default"
        facts = stated(point=key, order=layout and layout.as_json().get("order"))
        summary = "The plan states it." if layout else "The plan leaves it to the default."
        if price:
            facts |= _predictions(price)
            best = f"Its best layout is predicted to take {duration(price.seconds)} a call."
            summary = f"{summary} To the planner, {price.reason}. {best}"
        name = table.add(Element("layout", nest.key, key, nest.group, summary, facts))
        table.link(name, [nest.name], "layout", point=key)


def _predictions(nest: NestPlan) -> dict[str, object]:
    shape = max(nest.shapes, key=lambda shape: shape.launches * shape.choice.seconds)
    second = shape.runners_up[0] if shape.runners_up else None
    return stated(
        shape=shape.shape,
        predicted_us=1e6 * shape.choice.seconds,
        predicted_call_us=1e6 * nest.seconds,
        runner_up=second and second.key,
        runner_up_us=second and 1e6 * second.seconds,
    )
