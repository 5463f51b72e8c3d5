"""An entry's network with what has been worked out for it, shared by the command and the view."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from presk.analysis.explain.network.build import build_network
from presk.analysis.explain.network.layout import Layout, lay_out
from presk.analysis.explain.network.opening import Opening
from presk.analysis.explain.network.shading import Shading, by_column, by_path
from presk.language.front import Checked
from presk.running.pipeline import Pipeline

MEMORY = "memory"


class Diagram:
    def __init__(self, checked: Checked, pipeline: Pipeline, dims: Mapping[str, int]) -> None:
        self.pipeline = pipeline
        self.network = build_network(checked, pipeline, dims)
        self._layouts: dict[Opening, Layout] = {}

    def layout(self, opening: Opening) -> Layout:
        if opening not in self._layouts:
            self._layouts[opening] = lay_out(self.network, opening)
        return self._layouts[opening]

    def shading(self, color: str, layer: int | None = None) -> Shading:
        """By a column, or by each call's share of the peak of live bytes.

        The peak falls within one layer of a stack, so it has no part for each layer.
        """
        if color == MEMORY:
            return by_path(self.network, self._peak_shares, "live at the peak of memory", "B")
        return by_column(self.network, color, layer)

    @cached_property
    def _peak_shares(self) -> dict[str, float]:
        from presk.analysis.explain.memory import call_memory

        calls = call_memory(self.pipeline, self.network.dims).calls
        return {call.path: call.own_share for call in calls}
