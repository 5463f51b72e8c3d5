"""Presk source as HTML with inline colours, which an untrusted notebook keeps."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

from pygments.token import Comment, Keyword, Number, String

from presk.api.display import PreskLexer
from workbench.documents import SHADE
from workbench.style import GREEN, VERMILION

# These read on a light and on a dark theme, as the palette's green and vermilion do.
BLUE, MUTED = "#1b82c5", "#7a838c"
STYLES = {
    Comment: f"color:{MUTED};font-style:italic",
    Keyword: f"color:{BLUE};font-weight:bold",
    Number: f"color:{VERMILION}",
    String: f"color:{GREEN}",
}


def highlighted(text: str, remarks: Mapping[int, str] | None = None) -> str:
    """The numbered lines of a source. A remark stands beside the line whose number it has."""
    lexer = PreskLexer()
    lines = text.rstrip("\n").split("\n")
    width = len(str(len(lines)))
    shown: list[str] = []
    for number, line in enumerate(lines, start=1):
        if not shown and not line.strip():
            continue
        code = "".join(
            f'<span style="{STYLES[kind]}">{escape(part)}</span>'
            if kind in STYLES
            else escape(part)
            for _, kind, part in lexer.get_tokens_unprocessed(line)
        )
        if remarks and number in remarks:
            code += f'  <span style="color:{GREEN}">{escape(remarks[number])}</span>'
        shown.append(f'<span style="color:{MUTED}">{number:>{width}}</span>  {code}')
    style = f"background:{SHADE};padding:8px;overflow-x:auto;white-space:pre"
    return f'<pre style="{style}">' + "\n".join(shown) + "</pre>"
