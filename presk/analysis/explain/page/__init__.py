"""`explain.html`: the record, a script and styles in one file that fetches nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from html import escape
from importlib.resources import files
from itertools import groupby
from string import Template
from typing import Any

from pygments.token import Comment, Keyword, Number, String

from presk.analysis.explain.document.program import shown_line
from presk.analysis.explain.lexer import PreskLexer
from presk.analysis.explain.mathml import TYPESET_LENGTH, as_mathml
from presk.analysis.explain.network import component
from presk.analysis.explain.network.model import Network
from presk.diag.text import printable
from presk.language.notation.records import embedded

# They share one scope with the diagram's script, and each needs only those before it as it loads.
SCRIPTS = "dom place table state source trace columns memory network report main"
CLASSES = {Comment: "comment", Keyword: "keyword", Number: "number", String: "string"}
LISTING_LENGTH = 60_000


def as_page(record: Mapping[str, Any], network: Network, listings: Mapping[str, str]) -> str:
    """`record` is that of `explain.json`. The page adds what displays it."""
    formulas = dict.fromkeys(tex for tex in _formulas(record) if len(tex) <= TYPESET_LENGTH)
    display = {
        "formulas": {tex: as_mathml(tex) for tex in formulas},
        "lines": [_coloured(source["text"]) for source in record["sources"]],
        "listings": {
            path: (text[:LISTING_LENGTH], len(text) <= LISTING_LENGTH)
            for path, text in listings.items()
        },
        "diagram": component.as_data(network),
    }
    program = record["program"]
    return Template(_read("page.html")).substitute(
        title=escape(printable(f"{program['entry']} in {program['file']}")),
        style=_read("page.css") + _read("memory.css") + component.style(),
        script=component.script() + "\n".join(_read(f"{name}.js") for name in SCRIPTS.split()),
        record=embedded(record),
        display=embedded(display),
    )


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _formulas(record: Mapping[str, Any]) -> Iterator[str]:
    for facts in (element["facts"] for stage in record["stages"] for element in stage["elements"]):
        yield from facts.get("derivative_tex", ())
        yield from [facts["tex"]] if "tex" in facts else ()
    sections = list(record["document"]["sections"])
    for section in sections:
        sections += section["sections"]
        yield from (tex for block in section["blocks"] for _, tex in block.get("formulas", ()))
    for node in record["network"]["nodes"]:
        yield from node["tex"] if node["callee"] else ()


def _coloured(text: str) -> list[list[tuple[str, str]]]:
    """Each line as runs of text, with their classes."""
    lexer = PreskLexer()
    lines = map(shown_line, text.removesuffix("\n").split("\n"))
    return [
        [
            (name, "".join(token[2] for token in run))
            for name, run in groupby(tokens, lambda token: CLASSES.get(token[1], ""))
        ]
        for tokens in map(lexer.get_tokens_unprocessed, lines)
    ]
