"""The colours of the nodes: by a column, or by a number for each call path."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from presk.analysis.explain import palette
from presk.analysis.explain.network.model import Network, Node
from presk.analysis.explain.network.paths import Paths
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
    """What colours the nodes: a category for each, or a number for some."""

    title: str
    categories: Mapping[int, str] = field(default_factory=dict)
    # A box's number covers its inside.
    values: Mapping[int, float] = field(default_factory=dict)
    unit: str = ""
    # The part of a box's number that no node inside it has, where there is any.
    own: Mapping[int, float] = field(default_factory=dict)
    # For a stack whose layers differ, the number of each layer.
    bars: Mapping[int, tuple[float, ...]] = field(default_factory=dict)

    def shown(self, value: float) -> str:
        return scaled(value, self.unit) if math.isfinite(value) else str(value)

    def painted(self, number: int, is_open: bool) -> float | None:
        """What a node's colour stands for. The painted numbers of an opening add up to its top."""
        return (self.own if is_open else self.values).get(number)

    def badge(self, number: int, is_open: bool) -> str:
        """The figure that is written on a node."""
        if number not in self.values:
            return ""
        whole = self.shown(self.values[number])
        own = self.shown(self.own[number]) if is_open and number in self.own else whole
        return whole if own == whole else f"{whole}, own {own}"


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


def by_node(network: Network, values: Sequence[float], title: str, unit: str) -> Shading:
    """From a number for each node, in which a box's covers its inside."""
    rest = {box.id: values[box.id] - sum(values[k] for k in box.children) for box in network.boxes}
    shown = {node.id: values[node.id] for node in network.nodes if node.is_box or values[node.id]}
    return Shading(title, values=shown, unit=unit, own={k: x for k, x in rest.items() if x})


def by_path(
    network: Network, values: Mapping[str, float], title: str, unit: str, layer: int | None = None
) -> Shading:
    """Each number counts once, for the innermost box on its path, and a box sums its inside.

    Of the boxes that have one path, such as a call's forward and backward ones, it goes to the
    first. A number for all layers, at `[*]`, is shared among them.
    """
    paths = Paths(network)
    totals = dict.fromkeys((box.id for box in paths.boxes.values()), 0.0)
    own: dict[int, float] = defaultdict(float)
    bars: dict[int, list[float]] = {}
    uneven, is_known = set(), not values
    for path, value in values.items():
        home, number = paths.find(path)
        is_known = is_known or home.parent is not None or not path
        stack = outermost_stack(network, home)
        parts = _spread(value, stack.stack or 0, number) if stack else []
        if stack and parts:
            before = bars.get(stack.id, [0.0] * len(parts))
            bars[stack.id] = [a + b for a, b in zip(before, parts, strict=True)]
            uneven |= set() if number is None else {stack.id}
        part = value if layer is None or not parts else sum(parts[layer : layer + 1])
        own[home.id] += part
        for box in (home, *network.around(home)):
            totals[box.id] = totals.get(box.id, 0.0) + part
            part = value if box is stack else part
    if not is_known:
        known, path = list(paths.boxes)[1:], next(iter(values))
        message = f"no path of the colours, such as `{path}`, is a call of `{network.entry}`"
        notes = [f"its paths are {', '.join(known) or 'none'}"]
        raise PreskError(None, message, notes=notes, help=did_you_mean(path, known))
    return Shading(
        _titled(title, layer),
        values=totals,
        unit=unit,
        own={number: value for number, value in own.items() if value},
        bars={number: tuple(bars[number]) for number in sorted(uneven)},
    )


def _spread(value: float, count: int, layer: int | None) -> list[float]:
    """The value's part in each of `count` layers."""
    if layer is None:
        return [value / count for _ in range(count)]
    return [value if k == layer else 0.0 for k in range(count)]


def outermost_stack(network: Network, node: Node) -> Node | None:
    """The stack of layers that is the node or holds it. The steps of a scan are no layers."""
    stacks = [x for x in (node, *network.around(node)) if x.stack and network.has_path(x)]
    return stacks[-1] if stacks else None


def _layers(network: Network, node: Node, layer: int | None) -> int:
    """Among how many layers the node's numbers are shared, once a layer is picked."""
    stack = None if layer is None else outermost_stack(network, node)
    return (stack and stack.stack) or 1


def _titled(title: str, layer: int | None) -> str:
    return title if layer is None else f"{title}, in layer {layer}"


def tint(color: str, amount: float) -> str:
    """The colour mixed with white."""
    channels = (int(color[k : k + 2], 16) for k in (1, 3, 5))
    return "#" + "".join(f"{round(255 + (channel - 255) * amount):02x}" for channel in channels)


def arrow_width(size: int) -> float:
    """In points, for this many bytes."""
    return round(max(0.6, min(0.3 * math.log10(size + 1) - 0.2, 3)), 1)


def strength(value: float, largest: float) -> float:
    """From 0 to 1. What is not finite is the strongest."""
    return min(abs(value) / largest, 1) if largest and math.isfinite(value) else float(value != 0)


def heat(value: float, largest: float) -> str:
    """From white to purple, or to blue below zero. Dark text reads on all of it."""
    return tint(palette.SKY if value < 0 else palette.PURPLE, 0.8 * strength(value, largest))
