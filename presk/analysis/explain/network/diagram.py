"""An entry's network with what has been worked out for it, shared by the command and the view."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from presk.analysis.explain.network.build import build_network
from presk.analysis.explain.network.layout import MAX_DRAWN, MAX_LABELLED, Layout, lay_out
from presk.analysis.explain.network.model import Node
from presk.analysis.explain.network.opening import (
    Opening,
    boxes_named,
    matching,
    opening,
)
from presk.analysis.explain.network.scene import Scene, compose
from presk.analysis.explain.network.shading import COLUMNS, Shading, by_column, by_node, by_path
from presk.diag import PreskError, did_you_mean
from presk.language.front import Checked
from presk.running.pipeline import Pipeline

MEMORY = "memory"
COLORS = (*COLUMNS, MEMORY)


class Diagram:
    def __init__(self, checked: Checked, pipeline: Pipeline, dims: Mapping[str, int]) -> None:
        self.pipeline = pipeline
        self.network = build_network(checked, pipeline, dims)
        self._layouts: dict[Opening, Layout] = {}

    @property
    def layers(self) -> range:
        """Those of the deepest stack."""
        return range(max(box.stack or 0 for box in self.network.boxes))

    @property
    def default_layout(self) -> Layout:
        """The first level, or less of it if Graphviz would be given too many nodes."""
        choices = ((opening(self.network, 1), MAX_LABELLED), (opening(self.network, 0), MAX_DRAWN))
        fitting = (choice for choice, most in choices if len(choice.shown(self.network)) <= most)
        return self.layout(next(fitting, Opening(0, frozenset())))

    def scene(
        self,
        level: int | str = 1,
        color: str | Mapping[str, float] = "dtype",
        *,
        box: str | None = None,
        layer: int | None = None,
        open: str | Sequence[str] = (),
        search: str = "",
        select: str | Sequence[str] = (),
        formulas: bool = False,
        legend: str = "value",
    ) -> Scene:
        """The shapes of a picture. `color` is in `COLORS`, or numbers by path, named `legend`."""
        network, depth = self.network, len(self.layers)
        if layer is not None and layer not in self.layers:
            message = f"there is no layer {layer!r}: the deepest stack has {depth} layers"
            raise PreskError(None, message)
        names = [open] if isinstance(open, str) else open
        opened = [box for name in names for box in boxes_named(network, name)]
        matches = matching(network, str(search))
        outlined = [*matches, *self.selected(select)]
        reached = [*outlined, *(child for box in opened for child in network.children(box))]
        if isinstance(color, Mapping):
            shading = by_path(network, color, legend, "", layer)
        else:
            shading = self.shading(str(color), layer)
        wanted = opening(network, level, box, reached)
        layout = self.layout(replace(wanted, formulas=formulas, charted=frozenset(shading.bars)))
        missed = f"Nothing matches “{search}”." if str(search).strip() and not matches else ""
        return compose(network, layout, shading, {node.id for node in outlined}, missed)

    def open_within(self, top: Node, opened: Collection[int]) -> list[Node]:
        """The box, and those of the open boxes that show in it."""
        wanted = Opening(top.id, frozenset({top.id, *opened}))
        return [node for node in wanted.shown(self.network) if node.id in wanted.open]

    def selected(self, select: str | Sequence[str]) -> list[Node]:
        """The nodes of sites, such as `f/%3`, or of elements of the provenance table."""
        named: dict[str, list[Node]] = {}
        for node in self.network.nodes[1:] if select else ():
            if node.kind not in ("param", "input", "output"):
                for name in {node.element, node.element.partition(":")[2], *node.members}:
                    named.setdefault(name, []).append(node)
        names = [select] if isinstance(select, str) else select
        for name in (name for name in names if name and name not in named):
            hint = did_you_mean(str(name), sorted(named))
            raise PreskError(None, f"no node of this network computes `{name}`", help=hint)
        return [node for name in names for node in named.get(name, ())]

    def layout(self, opening: Opening) -> Layout:
        if opening not in self._layouts:
            self._layouts[opening] = lay_out(self.network, opening)
        return self._layouts[opening]

    def shading(self, color: str, layer: int | None = None) -> Shading:
        """By a column, or by each node's share of the peak of live bytes.

        The peak falls within one layer of a stack, so it has no part for each layer.
        """
        if color == MEMORY:
            return by_node(self.network, self._held, "live at the peak of memory", "B")
        return by_column(self.network, color, layer)

    @cached_property
    def _held(self) -> list[int]:
        from presk.analysis.explain.memory.owners import held_by_nodes

        return held_by_nodes(self.network, self.pipeline)
