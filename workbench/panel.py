"""The live form of a view: controls that redraw data which is already computed."""

from __future__ import annotations

from html import escape
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets

from presk.diag import PreskError
from workbench.documents import CODE, heading, remark
from workbench.requests import check_size
from workbench.stills import KEPT
from workbench.style import VERMILION
from workbench.view import Choice, View, note


class Keys(anywidget.AnyWidget):
    """Unseen. It keeps the keys that are pressed in its panel from moving to another cell."""

    _esm = files("workbench").joinpath("templates/keys.js").read_text(encoding="utf-8")


class Panel:
    """`box` holds the controls, the picture, the call that draws it, and the caption."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._drawn: dict[str, Any] | None = None
        self.controls = {choice.name: _control(choice) for choice in view.choices()}
        self.picture = ipywidgets.HTML().add_class(KEPT)
        self.call = ipywidgets.HTML().add_class(KEPT)
        row = ipywidgets.HBox([*self.controls.values(), Keys()]).add_class("presk-pickers")
        caption = styled(remark(view.caption)).add_class(KEPT)
        self.box = ipywidgets.VBox([row, self.picture, self.call, caption]).add_class("presk-panel")
        for control in self.controls.values():
            control.observe(lambda _: self.redraw(), names="value")
        self.redraw()

    def state(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def redraw(self) -> None:
        if (state := self.state()) == self._drawn:
            return
        self._drawn = state
        keywords = ", ".join(f"{name}={value!r}" for name, value in state.items())
        try:
            for name, value in state.items():
                check_size(value if isinstance(value, str) else "", f"`{name}`")
            self.picture.value = heading(self.view.title) + self.view.picture_html(**state)
            self.call.value = call_html(f"{self.view.call}.figure({keywords})")
        except Exception as error:
            self.picture.value, self.call.value = failure(error), ""


def styled(html: str) -> ipywidgets.HTML:
    """A widget that also brings the panels' style sheet into the page."""
    look = files("workbench").joinpath("templates/panel.css").read_text(encoding="utf-8")
    return ipywidgets.HTML(f"<style>{look}</style>{html}")


def call_html(call: str) -> str:
    return f'<code style="{CODE};overflow-wrap:anywhere">{escape(call)}</code>'


def failure(error: Exception) -> str:
    """What a callback raises goes to a log that nobody reads, so the panel shows it."""
    text = str(error) if isinstance(error, PreskError) else f"{type(error).__name__}: {error}"
    return f'<div role="alert">{note(text, VERMILION)}</div>'


def _control(choice: Choice) -> ipywidgets.ValueWidget:
    settings = {
        "options": list(
            zip(choice.labels or map(str, choice.options), choice.options, strict=True)
        ),
        "index": choice.start,
        "description": choice.name,
        "style": {"description_width": "initial"},
    }
    if choice.slider:
        return ipywidgets.SelectionSlider(continuous_update=False, **settings)
    return ipywidgets.Dropdown(**settings)
