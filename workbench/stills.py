"""The picture that a widget leaves when its kernel is gone.

A notebook saves only a widget's number, and without the kernel shows "model not found". So a panel
is displayed as two outputs, a still picture and the widget, and a style sheet shows one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import ipywidgets
from IPython.display import DisplayHandle, display

from workbench.documents import remark, untypeset

ADVICE = "This is a still picture. Run the cell again for its controls."
# The class of those parts of a panel whose HTML the still repeats.
KEPT = "presk-kept"


def with_still(panel: ipywidgets.DOMWidget, html: Callable[[], str]) -> ipywidgets.DOMWidget:
    """The still follows the panel's children of the class `KEPT`. Without any, it is `html()`."""
    kept = [x for x in getattr(panel, "children", ()) if KEPT in x._dom_classes]
    handles: list[DisplayHandle] = []

    def bundle() -> dict[str, str]:
        look = files("workbench").joinpath("templates/stills.css").read_text(encoding="utf-8")
        shown = "".join(f"<div>{part.value}</div>" for part in kept) or html()
        still = f'<style>{look}</style><div class="presk-still">{shown}{remark(ADVICE)}</div>'
        return {"text/html": untypeset(still), "text/plain": ""}

    def show() -> None:
        handles.append(display(bundle(), raw=True, display_id=True))  # type: ignore[no-untyped-call]
        live = panel._repr_mimebundle_()
        data, metadata = live if isinstance(live, tuple) else (live, None)
        # An untrusted notebook would show the widget's `repr` under the still.
        display(data | {"text/plain": ""}, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]

    def follow(_: Any) -> None:
        for handle in handles:
            handle.update(bundle(), raw=True)  # type: ignore[no-untyped-call]

    for part in kept:
        part.observe(follow, names="value")
    panel._ipython_display_ = show
    return panel.add_class("presk-live")
