"""Several views, tables, figures and paragraphs as one saved page."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

import pandas as pd
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from presk.api.files import save
from presk.diag import PreskError
from workbench import tables
from workbench.page import page
from workbench.style import image_tag, picture
from workbench.view import View

SAVED_ROWS = 1000


def report(path: str | PathLike[str], *items: View | pd.DataFrame | Figure | str) -> None:
    """Write views, DataFrames, figures and Markdown as one self-contained HTML file.

    The page has each view's options and program, and no weights.
    """
    sources: dict[str, str] = {}
    for item in items:
        if isinstance(item, View):
            for name, text in item.sources.items():
                add_source(sources, name, text)
    save(path, page(Path(path).stem, [_section(item) for item in items], sources))


def add_source(sources: dict[str, str], name: str, text: str) -> None:
    """Keep each distinct text once, numbering a name that is taken."""
    if text not in sources.values():
        sources[f"{name} ({len(sources) + 1})" if name in sources else name] = text


def _section(item: object) -> str:
    match item:
        case View():
            return item.saved_html()
        case pd.DataFrame():
            return tables.as_html(item, SAVED_ROWS)
        case Figure():
            return image_tag(picture(item), "a figure")
        case str():
            # Raw HTML stays text, and an image would be fetched from outside the page.
            markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
            return str(markdown.render(item))
    kinds = "views, DataFrames, matplotlib figures and Markdown strings"
    raise PreskError(None, f"a report holds {kinds}, not a `{type(item).__name__}`")
