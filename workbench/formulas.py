"""The view of a program as equations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from presk.api import Program
from presk.api import equations as api
from presk.api.display import as_mathml, tex
from presk.api.equations import Section, as_unicode
from presk.diag.limits import deep_stack
from workbench import style
from workbench.view import Choice, View, note

EVERY = "all functions"
# A browser takes about a second to typeset this many characters.
TYPESET_CHARACTERS = 40_000
DRAWN_LINES, DRAWN_COLUMNS = 400, 180


def equations(prog: Program, function: str | None = None, stage: str = "elab") -> Equations:
    """The program as mathematics, in source order and never simplified.

    `stage="core-after-ad"` gives one equation for each binding, with the derivatives.
    """
    sections = api.equations(prog, function, stage)
    with deep_stack():
        return Equations(prog, sections, function, stage)


class Equations(View):
    def __init__(
        self, prog: Program, sections: Sequence[Section], function: str | None, stage: str
    ) -> None:
        self.sections = sections
        rows = [
            (section.title, each.name, tex.expanded(each.tex), each.text)
            for section in sections
            for each in section.equations
        ]
        name = Path(prog.checked.source.name).name
        when = "as written" if stage == "elab" else "after differentiation, in inference mode"
        super().__init__(
            pd.DataFrame(rows, columns=["function", "name", "tex", "text"]),
            title=f"Equations of {function or name}",
            caption=f"{name} {when}. Nothing is simplified or reordered.",
            call=f"wb.equations(prog, function={function!r}, stage={stage!r})",
            sources={name: prog.source},
        )

    def choices(self) -> Sequence[Choice]:
        return [Choice("function", [EVERY, *dict.fromkeys(self.df["function"])])]

    def _chosen(self, function: str) -> Sequence[Section]:
        if function == EVERY:
            return self.sections
        return [each for each in self.sections if each.equations and each.title == function]

    def draw(self, figure: Figure, state: Mapping[str, Any]) -> None:
        """The Unicode form, since matplotlib cannot align formulas."""
        lines = as_unicode(self._chosen(state["function"])).splitlines() or [""]
        if len(lines) > DRAWN_LINES:
            lines[DRAWN_LINES:] = [f"{len(lines) - DRAWN_LINES:,} more lines: pick a function"]
        lines = [x if len(x) <= DRAWN_COLUMNS else f"{x[:DRAWN_COLUMNS]}…" for x in lines]
        style.write_lines(figure, lines)

    def picture_html(self, **state: Any) -> str:
        """MathML, which a widget and a saved page can both hold."""
        with deep_stack():
            body = "".join(map(_as_html, self._chosen(state.get("function", EVERY))))
        return f'<div style="padding:4px;overflow-x:auto;line-height:1.5">{body}</div>'

    def text(self) -> str:
        text = as_unicode(self.sections)
        cut = "…\nThe rest is in `.df`.\n" * (len(text) > TYPESET_CHARACTERS)
        return f"{text[:TYPESET_CHARACTERS]}{cut}\n{self.caption}"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        """No HTML, which JupyterLab would prefer, and from which it strips MathML."""
        blocks, room = [], TYPESET_CHARACTERS
        with deep_stack():
            for number, section in enumerate(self.sections):
                block = _as_tex(section)
                if (room := room - len(block)) < 0:
                    left = len(self.sections) - number
                    blocks.append(rf"\text{{{left} more are not shown: pick a function.}}")
                    break
                blocks.append(block)
        # An inline formula starts at the left, and JupyterLab would centre a displayed one.
        body = " \\\\[2ex]\n".join(blocks)
        return {
            "text/latex": rf"$\begin{{array}}{{l}}{body}\end{{array}}$",
            "text/plain": repr(self),
        }


def _as_tex(section: Section) -> str:
    kind = "" if section.kind == "function" else rf"\textbf{{{section.kind}}}\ "
    rows = [kind + tex.code(section.title)]
    for label, items in section.facts:
        lines = _packed(items)
        rows.append(rf"\quad\text{{{label}}}\ {tex.code(lines[0])}")
        rows += (rf"\quad\phantom{{\text{{{label}}}}}\ {tex.code(line)}" for line in lines[1:])
    # Aligning the signs would push the right sides out of a narrow notebook.
    for each in section.equations:
        origin = rf" \qquad {tex.code(each.note)}" if each.note else ""
        rows.append(rf"\qquad\displaystyle {each.tex}{origin}")
    return tex.expanded(" \\\\\n".join(rows))


def _packed(items: Sequence[str], columns: int = 90) -> list[str]:
    lines = [items[0]]
    for item in items[1:]:
        if len(lines[-1] + item) < columns:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines


def _as_html(section: Section) -> str:
    kind = "" if section.kind == "function" else f"{section.kind} "
    facts = (note(f"{label} {', '.join(items)}") for label, items in section.facts)
    rows = (
        f'<div style="margin:8px 0 8px 24px;white-space:nowrap">{as_mathml(each.tex)}'
        f'<small style="margin-left:2em">{escape(each.note)}</small></div>'
        for each in section.equations
    )
    heading = f'<div style="margin-top:12px"><b>{escape(kind + section.title)}</b></div>'
    return "".join([heading, *facts, *rows])
