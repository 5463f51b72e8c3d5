"""The live form of a network, whose marked nodes follow the function's selection."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ipywidgets

from workbench.panel import Panel

if TYPE_CHECKING:
    from workbench.diagrams import Network

UNLISTED = ("root", "param", "input", "output")


class NetworkPanel(Panel):
    def __init__(self, view: Network) -> None:
        self.selection, nodes = view.selection, view.diagram.network.nodes
        self._following, self._hidden = False, False
        self._labels: dict[str, str] = {}
        for node in nodes:
            if node.kind not in UNLISTED and not node.key:
                self._labels.setdefault(
                    node.element, f"{node.element.partition(':')[2]}  {node.title}"
                )
        named = {"style": {"description_width": "initial"}}
        options = [("", None), *((label, name) for name, label in self._labels.items())]
        self.picker = ipywidgets.Dropdown(options=options, description="select", **named)
        self.picker.value = self._picked()
        self.picker.observe(lambda _: self._pick(), names="value")
        more = {
            "select": self.picker.add_class("presk-wide"),
            "search": ipywidgets.Text(description="search", continuous_update=False, **named),
            "open": ipywidgets.SelectMultiple(
                options=view.paths, description="open", rows=3, **named
            ),
        }
        super().__init__(view, more)
        self.picture.add_class("presk-diagram")
        self.selection.listen(self._follow)

    def state(self) -> dict[str, Any]:
        return super().state() | {"select": self._lit()}

    def _lit(self) -> tuple[str, ...]:
        return tuple(name for name in self._labels if name in self.selection.lit)

    def _picked(self) -> str | None:
        chosen = (name for name in self.selection.chosen if name in self._labels)
        return next(chosen, next(iter(self._lit()), None))

    def _pick(self) -> None:
        if not self._following:
            self.selection.choose([self.picker.value] if self.picker.value else [])

    def _follow(self) -> None:
        self._following = True
        try:
            self.picker.value = self._picked()
        finally:
            self._following = False
        self.hide(self._hidden)

    def hide(self, hidden: bool) -> None:
        """Laying out the boxes around a selection is slow, so it waits until they can be seen."""
        self._hidden = hidden
        if not hidden:
            self.redraw()
