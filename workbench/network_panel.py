"""The live form of a network, whose marked nodes follow the function's selection."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import ipywidgets
import traitlets

from presk.api.diagrams import MEMORY, component, elements_of, lit_nodes
from presk.diag.limits import deep_stack
from workbench.documents import remark
from workbench.panel import Keys, call_html, failure, styled
from workbench.requests import check_size

if TYPE_CHECKING:
    from workbench.diagrams import Network


class DiagramWidget(anywidget.AnyWidget):
    """The browser writes `state`, and the kernel the rest."""

    _esm = component.script() + files("workbench").joinpath("templates/network.js").read_text(
        "utf-8"
    )
    _css = component.style()

    data: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    # More of them than `data` has. One that is `None` is counted when it is picked.
    colorings: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    state: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    # The nodes that are `lit`, and the one that was `clicked` if the selection was made here.
    marks: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)


class NetworkPanel:
    """`box` holds the diagram, the call that draws what it shows, and the caption."""

    def __init__(self, view: Network, *, hidden: bool = False) -> None:
        self.view, self.selection, self.network = view, view.selection, view.diagram.network
        self.diagram: DiagramWidget | None = None
        self.call = ipywidgets.HTML()
        self.box = ipywidgets.VBox().add_class("presk-panel")
        self._clicked: int | None = None
        self.hide(hidden)

    def hide(self, hidden: bool) -> None:
        """The boxes are laid out only once they can be seen."""
        if hidden or self.diagram is not None:
            return
        view, opening = self.view, self.view.opening()
        with deep_stack():
            data = component.as_data(self.network)
        state = {"box": opening.top, "open": sorted(opening.open), "keys": False, "layer": None}
        state |= {"color": view.defaults["color"], "search": "", "selected": None}
        colorings = {MEMORY: None} | view.own_coloring()
        self.diagram = DiagramWidget(data=data, state=state, colorings=colorings)
        self.diagram.observe(lambda _: self._changed(), names="state")
        self.diagram.on_msg(lambda _, message, __: self.answer(message))
        self.selection.listen(self._follow)
        self._follow()
        self._changed()
        self.diagram.add_class("presk-diagram")
        self.box.children = [Keys(), self.diagram, self.call, styled(remark(view.caption))]

    def answer(self, message: dict[str, Any]) -> None:
        """The browser asks for a node's formulas, or says which node is selected."""
        assert self.diagram is not None
        if "typeset" in message:
            node = self.network.nodes[message["typeset"]]
            with deep_stack():
                self.diagram.send({"typeset": node.id, "mathml": component.typeset(node)})
            return
        number = self._clicked = message["select"]
        self.selection.choose(() if number is None else elements_of(self.network.nodes[number]))
        self._follow()

    def _follow(self) -> None:
        assert self.diagram is not None
        chosen, clicked = self.selection.chosen, self._clicked
        if clicked is not None and chosen != elements_of(self.network.nodes[clicked]):
            self._clicked = None
        lit = [node.id for node in lit_nodes(self.network, self.selection.lit)]
        self.diagram.marks = {"lit": lit if chosen else None, "clicked": self._clicked}

    def _changed(self) -> None:
        assert self.diagram is not None
        state = self.diagram.state
        try:
            check_size(state["search"], "`search`")
            keywords = ", ".join(f"{name}={x!r}" for name, x in self._keywords(state).items())
            self.call.value = call_html(f"{self.view.call}.figure({keywords})")
        except Exception as error:
            self.call.value = failure(error)
        if state["color"] == MEMORY and self.diagram.colorings[MEMORY] is None:
            self.diagram.colorings = self.diagram.colorings | {MEMORY: self._memory()}

    def _memory(self) -> dict[str, Any]:
        try:
            shading = self.view.diagram.shading(MEMORY)
        except Exception as error:
            return {"problem": str(error)}
        return component.coloring(self.network, lambda _: shading)

    def _keywords(self, state: dict[str, Any]) -> dict[str, Any]:
        """Those of `figure` for what the diagram shows."""
        network, top = self.network, self.network.nodes[state["box"]]
        shown = self.view.diagram.open_within(top, state["open"])
        parents = {box.parent for box in shown}
        innermost = (box for box in shown if box.id not in parents and box is not top)
        keywords = {
            "level": 0,
            "box": None if top is network.root else top.path,
            "color": state["color"],
            "layer": state["layer"],
            "open": list(dict.fromkeys(box.path for box in innermost)) or (),
            "search": state["search"],
        }
        # The view's `call` has the Series, and none of its other arguments.
        implied = {"color": "dtype" if self.view.series is None else self.view.defaults["color"]}
        is_implied = {name: x in (None, (), "", implied.get(name)) for name, x in keywords.items()}
        return {name: x for name, x in keywords.items() if not is_implied[name]}
