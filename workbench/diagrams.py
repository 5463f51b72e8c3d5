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

from presk.analysis.explain.network.cards import scaled
from presk.analysis.explain.network.diagram import MEMORY, Diagram
from presk.analysis.explain.network.model import Node
from presk.analysis.explain.network.opening import ALL, boxes_named, levels, matching, opening
from presk.analysis.explain.network.scene import Scene, compose
from presk.analysis.explain.network.shading import COLUMNS, by_path
from presk.analysis.explain.network.svg import as_svg
from presk.analysis.explain.network.tikz import as_tikz
from presk.api import Function
from presk.diag import Code, PreskError, did_you_mean
from presk.running.call.dims import complete
from presk.running.call.options import describe
from workbench.page import save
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
    if not isinstance(fn, Function):
        raise PreskError(None, "`network` takes the result of `prog.compile(…)`")
    if fn.entry.is_open:
        message = f"`{fn.entry.name}` needs the lengths of its leading axes `...`"
        raise PreskError(Code.E7001, message, help='name them, as in `dims={"batch": 3}`')
    diagram = Diagram(fn.program.checked, fn.pipeline, complete(fn.core, fn.entry, fn.dims))
    return Network(fn, diagram, level, color, box)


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
        state, graph = self.defaults | state, self.diagram.network
        if (layer := state["layer"]) is not None and layer not in range(self._depth):
            message = f"there is no layer {layer!r}: the deepest stack has {self._depth} layers"
            raise PreskError(None, message)
        names = [state["open"]] if isinstance(state["open"], str) else state["open"]
        boxes = [box for name in names for box in boxes_named(graph, name)]
        found = [*matching(graph, str(state["search"])), *self._selected(state["select"])]
        reached = [*found, *(child for box in boxes for child in graph.children(box))]
        layout = self.diagram.layout(opening(graph, state["level"], state["box"], reached))
        if self.series is not None and state["color"] == SERIES:
            shading = by_path(graph, self.series, self.series_name, "", layer)
        else:
            shading = self.diagram.shading(str(state["color"]), layer)
        return compose(graph, layout, shading, {node.id for node in found})

    def _selected(self, select: str | Sequence[str]) -> list[Node]:
        """The nodes of sites, such as `f/%3`, or of elements of the provenance table."""
        named: dict[str, list[Node]] = {}
        for node in self.diagram.network.nodes[1:] if select else ():
            if node.kind not in ("param", "input", "output"):
                for name in {node.element, node.element.partition(":")[2], *node.members}:
                    named.setdefault(name, []).append(node)
        names = [select] if isinstance(select, str) else select
        for name in (name for name in names if name and name not in named):
            hint = did_you_mean(str(name), sorted(named))
            raise PreskError(None, f"no node of this network computes `{name}`", help=hint)
        return [node for name in names for node in named.get(name, ())]

    @property
    def _depth(self) -> int:
        return max(box.stack or 0 for box in self.diagram.network.boxes)

    def choices(self) -> Sequence[Choice]:
        graph = self.diagram.network
        options: dict[str, list[Any]] = {
            "level": [*range(len(levels(graph, graph.root)) + 1), ALL],
            "box": [None, *self.paths],
            "color": [*COLUMNS, MEMORY],
            "layer": [None, *range(self._depth)],
        }
        found = []
        for name, listed in options.items():
            values = list(dict.fromkeys([*listed, self.defaults[name]]))
            start = values.index(self.defaults[name])
            found.append(Choice(name, values, name in ("level", "layer"), start))
        return found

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
        paths = dict.fromkeys(x.path or entry for x in self._selected(state.get("select", ())))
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
