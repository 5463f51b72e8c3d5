"""The colours of the nodes: by a column, or by a number for each call path."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from presk.analysis.explain import palette
from presk.analysis.explain.network.model import Network, Node
from presk.analysis.explain.network.opening import unnumbered
from presk.diag import PreskError, did_you_mean
from presk.diag.quantities import scaled
from presk.types.formats import ELEMENTS, format_named
from presk.types.scaled import FLOATING

CATEGORIES = {
    "dtype": {
        "f64": palette.GREEN,
        "f32": palette.BLUE,
        **{format.value: palette.ORANGE for format in ELEMENTS if format.is_narrow},
        "int8": palette.PURPLE,
        "int4": palette.VERMILION,
        **dict.fromkeys(FLOATING, palette.ORANGE),
    },
    "kind": {
        "stack": palette.PURPLE,
        "call": palette.BLUE,
        "group": palette.VERMILION,
        "op": palette.ORANGE,
        "param": palette.GREEN,
        "host": palette.SKY,
    },
}
QUANTITIES = {
    "params": ("parameters", ""),
    "work": ("operations W, over all runs", ""),
    "bytes": ("traffic Q, over all runs", "B"),
    "runs": ("runs in one call", ""),
}
COLUMNS = (*CATEGORIES, *QUANTITIES)


def colors_of(column: str, present: Collection[str]) -> dict[str, str]:
    """Of those categories that have one, in the legend's order. Any `eXmY` is a narrow type."""
    unlisted = sorted(filter(format_named, present)) if column == "dtype" else []
    listed = CATEGORIES.get(column, {})
    colors = listed | {name: palette.ORANGE for name in unlisted if name not in listed}
    return {name: color for name, color in colors.items() if name in present}


@dataclass(frozen=True)
class Shading:
    """A category or a number for each node that has one."""

    title: str
    categories: Mapping[int, str] = field(default_factory=dict)
    values: Mapping[int, float] = field(default_factory=dict)
    unit: str = ""

    def shown(self, value: float) -> str:
        return scaled(value, self.unit) if math.isfinite(value) else str(value)


def by_column(network: Network, column: str, layer: int | None = None) -> Shading:
    """With a layer, a stack shows one layer's part."""
    if column in CATEGORIES:
        return Shading(column, {node.id: getattr(node, column) for node in network.nodes})
    if column not in QUANTITIES:
        message = f"the columns that colour a network are {', '.join(COLUMNS)}, not {column!r}"
        raise PreskError(None, message, help=did_you_mean(column, [*COLUMNS, "memory"]))
    title, unit = QUANTITIES[column]
    values = {
        node.id: getattr(node, column) / _layers(network, node, layer)
        for node in network.nodes
        if node.kind not in ("input", "output")
    }
    return Shading(_titled(title, layer), values=values, unit=unit)


def by_path(
    network: Network, values: Mapping[str, float], title: str, unit: str, layer: int | None = None
) -> Shading:
    """A box sums the paths inside it. A number for all layers, at `[*]`, is shared among them."""
    boxes = list(filter(network.has_path, network.boxes))
    totals = dict.fromkeys((box.id for box in boxes), 0.0)
    known = not values
    for path, value in values.items():
        inside = _holding(boxes, path)
        known = known or len(inside) > 1 or not path
        number = re.search(r"\[([0-9]+)\]", path)
        for box in inside:
            if layer is None or number is None:
                totals[box.id] += value / _layers(network, box, layer)
            elif int(number[1]) == layer or not box.path.count("[*]"):
                totals[box.id] += value
    if not known:
        paths = [box.path for box in boxes[1:]]
        path = next(iter(values))
        message = f"no path of the colours, such as `{path}`, is a call of `{network.entry}`"
        notes = [f"its paths are {', '.join(dict.fromkeys(paths)) or 'none'}"]
        raise PreskError(None, message, notes=notes, help=did_you_mean(path, paths))
    return Shading(_titled(title, layer), values=totals, unit=unit)


def _holding(boxes: list[Node], path: str) -> list[Node]:
    """A path may leave out the plain function calls at its start."""
    plain = (box.path for box in boxes if box.callee and box.path.endswith(box.callee))
    for start in ("", *plain) if path else ():
        inside = [box for box in boxes if _holds(box, f"{start}.{path}".lstrip("."))]
        if any(len(box.path) > len(start) for box in inside):
            return inside
    return [box for box in boxes if not box.path]


def _holds(box: Node, path: str) -> bool:
    inside = f"{box.path}."
    forms = (path, unnumbered(path), f"{unnumbered(path)}[*]")
    return not box.path or any(f"{form}.".startswith(inside) for form in forms)


def _layers(network: Network, node: Node, layer: int | None) -> int:
    """Among how many layers the node's numbers are shared, once a layer is picked."""
    counts = [box.stack for box in (node, *network.around(node)) if box.stack]
    return counts[-1] if counts and layer is not None else 1


def _titled(title: str, layer: int | None) -> str:
    return title if layer is None else f"{title}, in layer {layer}"


def tint(color: str, strength: float) -> str:
    """The colour mixed with white."""
    channels = (int(color[k : k + 2], 16) for k in (1, 3, 5))
    return "#" + "".join(f"{round(255 + (channel - 255) * strength):02x}" for channel in channels)


def heat(value: float, largest: float) -> str:
    """From white to purple, or to blue below zero. Dark text reads on all of it."""
    strength = (
        min(abs(value) / largest, 1) if largest and math.isfinite(value) else float(value != 0)
    )
    return tint(palette.SKY if value < 0 else palette.PURPLE, 0.8 * strength)
