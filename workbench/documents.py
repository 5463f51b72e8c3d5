"""The blocks of an explanation as HTML that an untrusted notebook keeps, in the theme's colours."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import assert_never

from presk.api.display import CODE_SPAN
from presk.api.documents import Attach, Block, Code, Note, Prose, Section, Table

SHOWN_CHARACTERS = 40_000
SENTENCE_CHARACTERS = 32
# A half-transparent grey reads on a light and on a dark theme.
LINE = "1px solid rgba(128,128,128,0.3)"
SHADE = "rgba(128,128,128,0.1)"
FAINT = "opacity:0.75"
CODE = "background:none;color:inherit;padding:0;font-size:92%"
CELL = f"padding:3px 14px 3px 0;vertical-align:top;max-width:none;border-bottom:{LINE}"
LISTING = (
    f"background:{SHADE};margin:6px 0;padding:8px;max-height:32em;overflow:auto;"
    "white-space:pre;font-size:92%;line-height:1.35"
)
WRAPPED = f"background:{SHADE};margin:6px 0;padding:8px;white-space:pre-wrap;word-break:normal"


def inline(text: str) -> str:
    """Plain text, with code between backticks."""
    parts = CODE_SPAN.split(text)
    codes = (f'<code style="{CODE}">{escape(each.strip())}</code>' for each in parts[2::3])
    pairs = zip(codes, parts[3::3], strict=True)
    return escape(parts[0]) + "".join(code + escape(after) for code, after in pairs)


def untypeset(html: str) -> str:
    """A notebook would read the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def heading(title: str) -> str:
    return f'<div style="margin-bottom:4px"><b>{inline(title)}</b></div>'


def remark(text: str) -> str:
    return f'<div style="{FAINT};margin:6px 0;white-space:pre-wrap">{inline(text)}</div>'


def listing(text: str, whole: str) -> str:
    """`whole` is the Python that gives all of a text that is cut."""
    shown = f'<pre style="{LISTING}">{escape(text[:SHOWN_CHARACTERS])}</pre>'
    return shown + (len(text) > SHOWN_CHARACTERS) * remark(f"It is cut here; `{whole}` has it all.")


def folded(title: str, html: str) -> str:
    summary = f'<summary style="cursor:pointer">{inline(title)}</summary>'
    return f'<details style="margin:4px 0">{summary}{html}</details>'


def _room(cell: str) -> str:
    """In a narrow notebook the table scrolls, and a sentence is not set one word to a line."""
    return ";min-width:14em" * (len(cell) > SENTENCE_CHARACTERS)


def table_html(table: Table) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        sides = ("right" if side == ">" else "left" for side in table.align)
        shown = (
            f'<{tag} style="{CELL};text-align:{side}{_room(cell)}">{inline(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f'<tr style="background:none">{"".join(shown)}</tr>'

    look = "border-collapse:collapse;table-layout:auto;margin:6px 0;font-size:inherit;color:inherit"
    rows = row("th", table.head) + "".join(row("td", cells) for cells in table.rows)
    return f'<div style="overflow-x:auto"><table style="{look}">{rows}</table></div>'


def block_html(block: Block, listings: Mapping[str, str]) -> str:
    match block:
        case Prose(text):
            return f'<div style="margin:6px 0">{inline(text)}</div>'
        case Note(text):
            return remark(text)
        case Table():
            return table_html(block)
        case Code(text):
            return listing(text, ".report.document")
        case Attach(path, what):
            return folded(what, listing(listings[path], f".report.listings[{path!r}]"))
        case _:
            assert_never(block)


def section_html(section: Section, listings: Mapping[str, str]) -> str:
    is_inner = "." in section.number
    look = "margin-top:16px" if is_inner else "font-size:120%"
    parts = [f'<div style="{look}"><b>{inline(f"{section.number} {section.title}")}</b></div>']
    parts += [remark(section.purpose)] * bool(section.purpose)
    parts += (block_html(block, listings) for block in section.blocks)
    parts += (section_html(inner, listings) for inner in section.sections)
    return "".join(parts)
