"""A saved page: one HTML file that needs no kernel and no network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader

from presk import __version__
from workbench.highlight import highlighted


def page(title: str, sections: Sequence[str], sources: Mapping[str, str]) -> str:
    """`sections` are HTML already. `sources` are programs' texts by name."""
    templates = Environment(loader=PackageLoader("workbench"), autoescape=True)
    return templates.get_template("page.html").render(
        title=title,
        sections=sections,
        sources={name: highlighted(text) for name, text in sources.items()},
        version=__version__,
    )
