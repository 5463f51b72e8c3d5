"""Formulas as MathML, which a browser typesets with no script and no font to fetch."""

from __future__ import annotations

import re
from html import escape

from latex2mathml.converter import convert

from presk.language.notation import tex

# A longer formula would not fit any panel, and is shown as text that can wrap.
TYPESET_LENGTH = 900


def as_mathml(latex: str) -> str:
    """Browsers ignore MathML's own typewriter type, so such text is put in after converting."""
    words: list[str] = []

    def set_aside(word: str) -> str:
        words.append(word)
        return rf"\text{{{len(words) - 1}}}"

    def put_back(mark: re.Match[str]) -> str:
        word = escape(words[int(mark[1])]).replace(" ", "&#160;")
        return f'<mtext style="font-family:monospace,monospace;font-size:82%">{word}</mtext>'

    formula = tex.expanded(latex, ("⟦", "⟧"), set_aside)
    mathml = re.sub("<mtext>([0-9]+)</mtext>", put_back, convert(formula))
    # As a plain operator, the sign of a cotangent would stand apart from its letter.
    mathml = mathml.replace("<mo>&#x02202;</mo>", '<mo lspace="0" rspace="0">∂</mo>')
    # A minus after `(`, `,` or `=` is a prefix, which a browser knows only at a row's start.
    prefix = r"(&#x000(?:28|2C|3D);</mo>(?:<mrow>)?<mo)(>&#x02212;)"
    mathml = re.sub(prefix, r'\1 form="prefix"\2', mathml)
    return mathml.replace("<math ", '<math displaystyle="true" style="font-size:115%" ', 1)
