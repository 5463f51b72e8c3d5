"""The live form of a view: controls that redraw data which is already computed."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

import ipywidgets

from workbench.style import VERMILION
from workbench.view import Choice, View, note


class Panel:
    """`box` holds the controls, the picture, the call that draws it, and the caption."""

    def __init__(self, view: View, more: Mapping[str, ipywidgets.Widget] | None = None) -> None:
        """`more` are the controls of keywords that have no list of choices."""
        self.view = view
        self.controls = {choice.name: _control(choice) for choice in view.choices()}
        self.controls.update(more or {})
        self.picture = ipywidgets.HTML()
        self.call = ipywidgets.HTML()
        row = ipywidgets.HBox(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        caption = ipywidgets.HTML(note(view.caption, color="inherit"))
        self.box = ipywidgets.VBox([row, self.picture, self.call, caption])
        for control in self.controls.values():
            control.observe(lambda _: self.redraw(), names="value")
        self.redraw()

    def redraw(self) -> None:
        state = {name: control.value for name, control in self.controls.items()}
        keywords = ", ".join(f"{name}={value!r}" for name, value in state.items())
        self.call.value = f"<code>{escape(f'{self.view.call}.figure({keywords})')}</code>"
        try:
            self.picture.value = self.view.picture_html(**state)
        except Exception as error:
            # What a callback raises goes to a log that nobody reads.
            self.picture.value = note(f"{type(error).__name__}: {error}", VERMILION)


def _control(choice: Choice) -> ipywidgets.ValueWidget:
    settings = {
        "options": [(str(option), option) for option in choice.options],
        "index": choice.start,
        "description": choice.name,
        "style": {"description_width": "initial"},
    }
    if choice.slider:
        return ipywidgets.SelectionSlider(continuous_update=False, **settings)
    return ipywidgets.Dropdown(**settings)
