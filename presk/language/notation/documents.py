"""A listing as text for a terminal, and as LaTeX."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from presk.diag.limits import deep_stack
from presk.diag.text import printable
from presk.language.notation import tex
from presk.language.notation.listing import Section
from presk.language.notation.terms import as_tex

LINE = 100

_PREAMBLE = rf"""\documentclass[fleqn]{{article}}
\usepackage[a4paper,landscape,margin=15mm]{{geometry}}
\usepackage{{amsmath,amssymb}}
{tex.MACROS}\allowdisplaybreaks
\setlength{{\parindent}}{{0pt}}
\raggedright
\begin{{document}}
"""


def as_unicode(sections: Sequence[Section]) -> str:
    with deep_stack():
        blocks = [
            "".join(f"{printable(line)}\n" for line in _lines(section)) for section in sections
        ]
    return "\n".join(blocks)


def _lines(section: Section) -> Iterator[str]:
    if section.kind != "function":
        yield f"{section.kind} {section.title}"
        for label, items in section.facts:
            margin = f"  {label}  "
            together = ", ".join(items)
            first, *rest = [together] if len(margin + together) <= LINE else items
            yield margin + first
            yield from (" " * len(margin) + item for item in rest)
        return
    margin = "  " * section.in_module
    arguments = (f", {label} {', '.join(items)}" for label, items in section.facts)
    yield margin + section.title + "".join(arguments)
    for equation in section.equations:
        yield f"{margin}    {equation.text}" + (f"    -- {equation.note}" if equation.note else "")


def as_latex(sections: Sequence[Section], *, standalone: bool = False) -> str:
    r"""A fragment that needs amsmath, amssymb, `\code` and `\den`, or a whole document."""
    with deep_stack():
        body = "\n".join("".join(f"{line}\n" for line in _latex(section)) for section in sections)
    return f"{_PREAMBLE}{body}\\mbox{{}}\n\\end{{document}}\n" if standalone else body


def _latex(section: Section) -> Iterator[str]:
    title = f"${tex.code(section.title)}$"
    facts = [
        (label, ", ".join(f"${tex.code(item)}$" for item in items))
        for label, items in section.facts
    ]
    if section.kind == "function":
        arguments = "".join(f", {label} {items}" for label, items in facts)
        yield rf"\medskip\noindent {title}{arguments}"
        yield from (r"\begin{alignat*}{2}", _aligned_rows(section), r"\end{alignat*}")
    else:
        level = "section" if section.kind == "file" else "subsection"
        yield rf"\{level}*{{{section.kind.capitalize()} {title}}}"
        yield from (rf"\noindent\emph{{{label}}}\quad {items}\par" for label, items in facts)


def _aligned_rows(section: Section) -> str:
    """A function's equations, as the rows of an alignment."""
    rows = (
        f"{{{as_tex(equation.left)}}} &= {as_tex(equation.right)}"
        + (rf" &\qquad& {tex.code(equation.note)}" if equation.note else "")
        for equation in section.equations
    )
    return " \\\\\n".join(rows)
