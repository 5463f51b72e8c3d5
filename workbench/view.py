"""The base of all views: a DataFrame, a picture of it, and controls that redraw the picture.

A view displays statically, with only the HTML that an untrusted notebook keeps: tables,
`<details>`, inline styles and `<img>`. Its pictures and its text have the theme's
colours. It creates no widget until `widget()` is called.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from presk.api.files import save
from presk.diag import PreskError, did_you_mean
from workbench import tables
from workbench.documents import heading, remark, untypeset
from workbench.page import page
from workbench.pictures import PICTURE_BYTES, themed
from workbench.style import DOTS_PER_INCH, LOOK, image_tag, new_figure, picture, printable_lines

if TYPE_CHECKING:
    import ipywidgets

__all__ = ["PICTURE_BYTES", "Choice", "View", "note"]


@dataclass(frozen=True)
class Choice:
    """A control: a keyword of `figure` and its values. The one at `start` is the default."""

    name: str
    options: Sequence[Any]
    slider: bool = False
    start: int = 0
    # What the control lists for each option, if not the option itself.
    labels: Sequence[str] | None = None


class View(ABC):
    """What a workbench function returns.

    A subclass implements `draw`, and may override `choices`, `size` and `panel`. `call` is the
    Python that made the view, and `sources` maps the names of the programs shown to their texts.
    """

    size = (8.0, 4.0)

    def __init__(
        self,
        df: pd.DataFrame,
        *,
        title: str,
        caption: str,
        call: str,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        self.df = df
        self.title = title
        self.caption = caption
        self.call = call
        self.sources = dict(sources or {})

    @abstractmethod
    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        """Draw computed data on an empty figure. `state` has a value for each of the choices."""

    def choices(self) -> Sequence[Choice]:
        return ()

    def check_choices(self, **state: Any) -> None:
        options = {choice.name: choice.options for choice in self.choices()}
        for name, value in state.items():
            if name not in options:
                message = f"this view has no control named `{name}`"
                raise PreskError(None, message, help=did_you_mean(name, options))
            if value not in options[name]:
                known = ", ".join(map(repr, options[name]))
                raise PreskError(None, f"`{name}` is one of {known}, not {value!r}")

    def figure(self, **state: Any) -> Figure:
        """The picture as a matplotlib figure. The keywords are the widget's controls."""
        self.check_choices(**state)
        figure = new_figure(*self.size)
        with rc_context(LOOK):
            self.draw(figure, {x.name: x.options[x.start] for x in self.choices()} | state)
        return figure

    def widget(self) -> ipywidgets.Widget:
        """The live controls, above the picture and the Python call that draws it.

        Without its kernel, as after a restart, the cell shows a still picture.
        """
        from workbench.stills import with_still

        return with_still(self.panel(), self.html)

    def panel(self) -> ipywidgets.DOMWidget:
        from workbench.panel import Panel

        return Panel(self).box

    def save(self, path: str | PathLike[str]) -> None:
        """Write the view as `.html`, the picture as `.svg` or `.png`, or the data as `.csv`."""
        match Path(path).suffix.lower():
            case ".html":
                save(path, page(self.title, [self.saved_html()], self.sources))
            case ".svg":
                save(path, picture(self.figure(), "svg"))
            case ".png":
                save(path, picture(self.figure(), dpi=2 * DOTS_PER_INCH))
            case ".csv":
                save(path, tables.as_csv(self.df))
            case _:
                message = f"cannot save `{path}`: a view is saved as .html, .svg, .png or .csv"
                raise PreskError(None, message)

    def picture_html(self, **state: Any) -> str:
        """The picture, at a lower resolution if it would bloat the notebook."""
        svg, is_cut = themed(self.figure(**state))
        cut = note("The resolution was cut; figure() and save() give all of it.") * is_cut
        return image_tag(svg, self.title, "image/svg+xml") + cut

    def html(self) -> str:
        """The static display."""
        rows = f"{len(self.df):,} {'row' if len(self.df) == 1 else 'rows'}"
        return (
            f"{heading(self.title)}<div>{self.picture_html()}</div>{remark(self.caption)}"
            f"<details><summary>Data: {rows}</summary>{tables.as_html(self.df)}</details>"
        )

    def saved_html(self) -> str:
        """The view in a saved page, where more than the static display's HTML may be used."""
        return self.html()

    def text(self) -> str:
        """The display where there is no HTML."""
        return f"{self.title}\n{self.caption}\n{tables.as_text(self.df)}"

    def __repr__(self) -> str:
        return printable_lines(self.text())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/html": untypeset(self.html()), "text/plain": repr(self)}


def note(text: str, color: str = "inherit") -> str:
    """Plain text as small print."""
    return f'<div style="color:{color};font-size:90%;white-space:pre-wrap">{escape(text)}</div>'
