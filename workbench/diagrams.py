"""The view of an entry as a diagram of boxes that open and close."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import isnan
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api import Function
from presk.api.diagrams import (
    MAX_DRAWN,
    MAX_LABELLED,
    Diagram,
    Opening,
    Scene,
    as_svg,
    as_tikz,
    by_path,
    component,
    diagram,
    opening,
)
from presk.api.display import describe, scaled
from presk.api.files import save
from presk.api.options import Dims
from presk.api.subjects import with_dims
from presk.diag import PreskError
from workbench.documents import remark
from workbench.requests import at_dims
from workbench.scenes import draw_scene
from workbench.selection import selection_of
from workbench.status import COMPILING, meter
from workbench.style import image_tag, new_figure
from workbench.view import PICTURE_BYTES, View, note

if TYPE_CHECKING:
    import ipywidgets

FIELDS = ["path", "kind", "type", "dtype", "params", "work", "bytes", "runs", "label"]
# The colour that stands for the Series which the view was given.
SERIES = "series"


@meter(COMPILING)
def network(
    fn: Function,
    level: int | str = 1,
    color: str | pd.Series[Any] | Mapping[str, float] = "dtype",
    *,
    box: str | None = None,
    dims: Dims = None,
) -> Network:
    """The entry as boxes and arrows, counted from its types: nothing runs or is allocated.

    `color` is a column, `"memory"`, or numbers by call path. `box` shows one box by itself.
    `dims` adds to the dimensions that the function was compiled with, or replaces them.
    """
    return at_dims(Network(fn, diagram(with_dims(fn, dims)), level, color, box), dims)


class Network(View):
    """`df` has a row for each node, and a box's numbers cover its inside."""

    def __init__(
        self,
        fn: Function,
        diagram: Diagram,
        level: int | str = 1,
        color: object = "dtype",
        box: str | None = None,
    ) -> None:
        self.diagram, self.selection = diagram, selection_of(fn)
        options = describe(diagram.pipeline.options, diagram.network.dims)
        self.series = None if isinstance(color, str) else _numbers(color)
        self.series_name = str(getattr(color, "name", None) or "value")
        self.defaults: dict[str, Any] = {
            "level": level,
            "box": box,
            "color": color if self.series is None else SERIES,
            "layer": None,
            "open": (),
            "search": "",
            "select": (),
            "formulas": False,
        }
        nodes, root = self.diagram.network.nodes, self.diagram.network.root
        super().__init__(
            pd.DataFrame([[getattr(node, x) for x in FIELDS] for node in nodes], columns=FIELDS),
            title=f"The network of {fn.entry.name}",
            caption=(
                f"{fn.entry.name}; {options}. {root.params:,} parameters in "
                f"{scaled(root.param_bytes, 'B')}. Work and bytes are counted from the types, "
                "before launches are merged, with no weights and no inputs."
            ),
            call="wb.network(fn)" if self.series is None else "wb.network(fn, color=series)",
            sources={Path(fn.program.checked.source.name).name: fn.program.source},
        )
        self.opening()
        if self.series is None:
            diagram.shading(str(color))
        else:
            by_path(diagram.network, self.series, self.series_name, "")

    def opening(self) -> Opening:
        """The boxes that are open at first."""
        return opening(self.diagram.network, self.defaults["level"], self.defaults["box"])

    def own_coloring(self) -> dict[str, Any]:
        """The Series for the live diagram, if the view has one."""
        if self.series is None:
            return {}
        shade = partial(by_path, self.diagram.network, self.series, self.series_name, "")
        made = component.coloring(self.diagram.network, shade)
        return {SERIES: made | {"name": made["title"]}}

    def scene(self, **state: Any) -> Scene:
        """The shapes of the picture. The keywords are those of `figure`."""
        if unknown := state.keys() - self.defaults.keys():
            message = f"this view has no control named `{min(unknown)}`"
            raise PreskError(None, message, notes=[f"its controls are {', '.join(self.defaults)}"])
        state = self.defaults | state
        if self.series is not None and state["color"] == SERIES:
            state |= {"color": self.series, "legend": self.series_name}
        return self.diagram.scene(**state)

    @property
    def paths(self) -> list[str]:
        """Those of the boxes, which `box`, `open` and a Series name."""
        return list(dict.fromkeys(box.path for box in self.diagram.network.boxes[1:]))

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        draw_scene(figure, self.scene(**state))

    def figure(self, **state: Any) -> Figure:
        """Takes `level`, `box`, `color`, `layer`, `open`, `search`, `select` and `formulas`."""
        figure = new_figure(*self.size)
        self.draw(figure, state)
        return figure

    def panel(self) -> ipywidgets.DOMWidget:
        from workbench.network_panel import NetworkPanel

        return NetworkPanel(self).box

    def picture_html(self, **state: Any) -> str:
        """SVG that follows the notebook's theme. A crowded one gives way to a lower level."""
        top, asked = self.opening().top, (self.defaults | state)["level"]
        for level in dict.fromkeys([asked, 1, 0] if asked else [0]):
            wanted = opening(self.diagram.network, level, self.defaults["box"])
            if len(wanted.shown(self.diagram.network)) > MAX_LABELLED:
                continue
            data = as_svg(self.scene(**state | {"level": level}), themed=True).encode()
            if len(data) <= PICTURE_BYTES:
                cut = f"This is level {level}, since the one asked for is too large for a notebook."
                picture = image_tag(data, self.title, "image/svg+xml")
                return picture if level == asked else picture + note(cut)
        count = len(self.diagram.network.nodes[top].children)
        return note(f"With {count:,} nodes it is too large for a picture here; widget() shows it.")

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        bundle = super()._repr_mimebundle_()
        bundle["text/html"] += remark("In `.widget()`, a click opens a box or shows its formulas.")
        return bundle

    def saved_html(self) -> str:
        """The SVG stands in the page itself, where its nodes and arrows have tooltips."""
        if len(self.opening().shown(self.diagram.network)) > MAX_DRAWN:
            return self.html()
        inline = as_svg(self.scene()).replace(
            "<svg ", '<svg style="max-width:100%;height:auto" ', 1
        )
        return self.html().replace(self.picture_html(), inline)

    def save(self, path: str | PathLike[str]) -> None:
        """As any view, and also as a TikZ picture in a `.tex` file."""
        match Path(path).suffix.lower():
            case ".svg":
                save(path, as_svg(self.scene()))
            case ".tex":
                save(path, as_tikz(self.scene(formulas=True)))
            case _:
                super().save(path)


def _numbers(color: object) -> dict[str, float]:
    """The sum for each path. Missing values count as zero."""
    if not isinstance(color, pd.Series | Mapping):
        message = f"`color` is a column's name or a Series by path, not a `{type(color).__name__}`"
        raise PreskError(None, message)
    totals: dict[str, float] = {}
    for path, value in color.items():
        if not isinstance(path, str) or not (isinstance(value, Real) or value is pd.NA):
            message = f"`color` needs a number for each path, and has {value!r} for {path!r}"
            raise PreskError(None, message, help='use `df.groupby("path")[column].sum()`')
        number = float(value) if isinstance(value, Real) else 0
        totals[path] = totals.get(path, 0) + (0 if isnan(number) else number)
    return totals
