"""`wb.explain`: what each stage of the compiler decided about a function, and why."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from presk.api import Function
from presk.api.display import StrPath
from presk.api.documents import Table, Trace, trace_table
from presk.api.explanation import Explanation, explain_call, offline_page
from presk.api.files import save
from presk.api.options import Dims
from presk.api.subjects import with_dims
from presk.diag import PreskError
from workbench.diagrams import Network
from workbench.documents import folded, remark, section_html
from workbench.requests import at_dims, check_flags, inputs_named
from workbench.selection import selection_of
from workbench.statements import Statements, as_frame
from workbench.status import COMPILING, meter

if TYPE_CHECKING:
    import ipywidgets

FLAGS = ("budget", "menu", "profile", "exact", "no_exact", "bits", "measure", "site", "seed")
FACTS = (
    *("name", "span", "kind", "type", "why", "rounded_in", "parameter"),
    *("magnitude", "elements", "condition", "sensitivity", "term", "bound", "share"),
)


@meter(COMPILING)
def explain(fn: Function, /, *args: Any, dims: Dims = None, **flags: Any) -> Explain:
    """Follow a function through every stage, as `presk explain` does, and write no file.

    The flags are that command's `budget`, `menu`, `profile`, `exact`, `bits`, `measure`, `site`
    and `seed`. With `no_exact=True`, or `exact=False`, and no budget nothing runs, which suits a
    large model.
    """
    check_flags("explain", flags, FLAGS)
    named = {"sites" if name == "site" else name: value for name, value in flags.items()}
    if "no_exact" in named:
        if "exact" in named:
            raise PreskError(None, "give `exact` or `no_exact`, not both")
        named["exact"] = not named.pop("no_exact")
    notes: list[str] = []
    report = explain_call(with_dims(fn, dims), *args, stages=meter, note=notes.append, **named)
    shown = (f"{x}={os.fspath(y) if isinstance(y, Path) else y!r}" for x, y in flags.items())
    call = f"wb.explain({', '.join(['fn', *['*args'] * bool(args), *shown])})"
    inputs = inputs_named(args)
    return at_dims(Explain(fn, report, call, inputs, notes), dims)


class Explain(Statements):
    """`df` has a row for each site and parameter, and `report` is the whole explanation."""

    def __init__(
        self, fn: Function, report: Explanation, call: str, inputs: str, notes: list[str]
    ) -> None:
        self.report, self.selection, self._fn = report, selection_of(fn), fn
        provenance, compilation = report.provenance, report.compilation
        rows = []
        for site in provenance.stage("precision"):
            binding = provenance.elements.get(f"ad:{site.key}")
            rows.append({"site": site.key, **(binding.facts if binding else {}), **site.facts})
        if compilation.studied or compilation.measurement:
            basis = f"Measurements are on {inputs}, and facts are counted."
        else:
            basis = "Nothing was run: all is counted from the types, with no weights or inputs."
        summary = report.document.sections[0].blocks[0]
        assert isinstance(summary, Table)
        super().__init__(
            summary,
            pd.DataFrame(rows, columns=["site", *FACTS]),
            title=f"How {fn.entry.name} is compiled",
            caption=" ".join([f"`{fn.entry.name}` at {report.document.subtitle}.", basis, *notes]),
            call=call,
            sources=report.sources,
        )

    @property
    def summary(self) -> pd.DataFrame:
        """Each line of the summary, and whether it is a fact, a decision or a measurement."""
        return as_frame(self.table)

    def trace(
        self, site: str | None = None, *, line: int | None = None, file: str | None = None
    ) -> Statements:
        """What each stage made of a site, as `f/%3` or `f/name`, or of a line of source."""
        return Statements(
            trace_table(self.traced(site, line, file)),
            title=f"{site or f'Line {line}'} through every stage",
            caption=self.caption,
            call=f"{self.call}.trace({site!r}, line={line!r}, file={file!r})",
            sources=self.sources,
        )

    def select(
        self, site: str | None = None, *, line: int | None = None, file: str | None = None
    ) -> None:
        """Show a site or a line in every live panel of `explain` and `network` on this function."""
        trace = self.traced(site, line, file)
        self.selection.choose([x.name for x in trace.selected], [x.name for x in trace.elements])

    def traced(self, site: str | None, line: int | None, file: str | None) -> Trace:
        if isinstance(site, str) and line is None and file is None:
            return self.report.trace(site)
        if site is not None or not hasattr(line, "__index__") or line is None:
            raise PreskError(
                None, 'a trace is of a site, as in "f/%3" or "f/name", or of a `line=`'
            )
        trace = self.report.trace_line(line, file)
        if not trace.selected:
            raise PreskError(None, f"line {line} holds no operation")
        return trace

    @cached_property
    def network(self) -> Network:
        """The diagram, with the types that a budget chose."""
        view = Network(self._fn, self.report.compilation.diagram)
        view.call = f"{self.call}.network"
        return view

    def panel(self) -> ipywidgets.DOMWidget:
        """A tab that traces a site or a line, one for the network, and one for each section."""
        from workbench.explain_panel import ExplainPanel

        return ExplainPanel(self).box

    def html(self) -> str:
        more = remark("`.widget()` traces any line, and has a tab for each stage.")
        return super().html() + more

    def saved_html(self) -> str:
        sections = (
            folded(f"{each.number} {each.title}", section_html(each, self.report.listings))
            for each in self.report.document.sections[1:]
        )
        return super().html() + "".join(sections)

    def save(self, path: StrPath) -> None:
        """As any view, but `.html` is the offline page of `presk explain`, with its traces."""
        if Path(path).suffix.lower() != ".html":
            return super().save(path)
        save(path, offline_page(self.report))
