"""The view of an entry as a diagram of boxes that open and close."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import isnan
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api import Function
from presk.api.diagrams import COLORS, Diagram, Scene, as_svg, as_tikz, diagram
from presk.api.display import describe, scaled
from presk.api.files import save
from presk.diag import PreskError
from workbench.scenes import draw_scene
from workbench.selection import selection_of
from workbench.style import image_tag, new_figure
from workbench.view import PICTURE_BYTES, Choice, View, note

if TYPE_CHECKING:
    import ipywidgets

FIELDS = ["path", "kind", "type", "dtype", "params", "work", "bytes", "runs", "label"]
# The colour that stands for the Series which the view was given.
SERIES = "series"


def network(
    fn: Function,
    level: int | str = 1,
    color: str | pd.Series[Any] | Mapping[str, float] = "dtype",
    *,
    box: str | None = None,
) -> Network:
    """The entry as boxes and arrows, counted from its types: nothing runs or is allocated.

    `color` is a column, `"memory"`, or numbers by call path. `box` shows one box by itself.
    """
    return Network(fn, diagram(fn), level, color, box)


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
        self.scene()

    def scene(self, **state: Any) -> Scene:
        """The shapes of the picture. The keywords are those of `figure`."""
        if unknown := state.keys() - self.defaults.keys():
            message = f"this view has no control named `{min(unknown)}`"
            raise PreskError(None, message, notes=[f"its controls are {', '.join(self.defaults)}"])
        state = self.defaults | state
        if self.series is not None and state["color"] == SERIES:
            state |= {"color": self.series, "legend": self.series_name}
        return self.diagram.scene(**state)

    def choices(self) -> Sequence[Choice]:
        options: dict[str, Sequence[Any]] = {
            "level": self.diagram.levels,
            "box": [None, *self.paths],
            "color": COLORS,
            "layer": [None, *self.diagram.layers],
        }
        choices = []
        for name, listed in options.items():
            values = list(dict.fromkeys([*listed, self.defaults[name]]))
            start = values.index(self.defaults[name])
            choices.append(Choice(name, values, name in ("level", "layer"), start))
        return choices

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(box.path for box in self.diagram.network.boxes[1:]))

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        draw_scene(figure, self.scene(**state))

    def figure(self, **state: Any) -> Figure:
        """The keywords are `level`, `box`, `color`, `layer`, `open`, `search` and `select`."""
        figure = new_figure(*self.size)
        self.draw(figure, state)
        return figure

    def widget(self) -> ipywidgets.Widget:
        from workbench.network_panel import NetworkPanel

        return NetworkPanel(self).box

    def picture_html(self, **state: Any) -> str:
        """SVG, which needs no rasterising and so follows a slider at once."""
        data = as_svg(self.scene(**state)).encode()
        if len(data) > PICTURE_BYTES and not state:
            return note("The picture is too large for a notebook; save() and widget() give it.")
        # The outlined nodes may lie far down in a tall picture.
        entry = self.diagram.network.entry
        paths = dict.fromkeys(
            x.path or entry for x in self.diagram.selected(state.get("select", ()))
        )
        where = note(f"The selection is outlined in {', '.join(paths)}.") * bool(paths)
        return where + image_tag(data, self.title, "image/svg+xml")

    def saved_html(self) -> str:
        """The SVG stands in the page itself, where its nodes and arrows have tooltips."""
        inline = as_svg(self.scene()).replace(
            "<svg ", '<svg style="max-width:100%;height:auto" ', 1
        )
        return self.html().replace(self.picture_html(), inline)

    def save(self, path: str | PathLike[str]) -> None:
        """As any view, and also as a TikZ picture in a `.tex` file."""
        writer = {".svg": as_svg, ".tex": as_tikz}.get(Path(path).suffix.lower())
        if writer is None:
            return super().save(path)
        save(path, writer(self.scene()))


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
