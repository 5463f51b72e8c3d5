"""The live form of an explanation: pick a line or a site, and read its trace beside the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets

from presk.api.documents import Element, Trace
from presk.diag.limits import deep_stack
from workbench.documents import block_html, inline, remark, section_html
from workbench.network_panel import NetworkPanel
from workbench.panel import Keys, call_html, failure, styled
from workbench.requests import check_size
from workbench.traces import trace_html

if TYPE_CHECKING:
    from workbench.explanations import Explain

# The document's titles are too long for a row of tabs.
TABS = {
    "1": "Source",
    "5": "Rewriting",
    "8": "Layouts",
    "9": "Kernels",
    "12": "Sites",
}
SOURCE_ROWS = 24
LABEL_CHARACTERS = 80
UNBROKEN_SPACE = "\N{NO-BREAK SPACE}"


class ExplainPanel:
    """`box` holds the tabs. The controls follow the function's selection, whoever sets it."""

    def __init__(self, view: Explain) -> None:
        self.view, self.report, self.selection = view, view.report, view.selection
        self._following = False
        self._shown: tuple[str, ...] | None = None
        self._file = self.report.compilation.request.call.checked.source.name
        self._sites = _sites(view)

        named = {"style": {"description_width": "initial"}}
        self.file = ipywidgets.Dropdown(
            options=_files(view), value=self._file, description="file", **named
        )
        labels = [(_label(site), key) for key, site in self._sites.items()]
        self.site = ipywidgets.Dropdown(options=[("", None), *labels], description="site", **named)
        self.find = ipywidgets.Text(
            description="find", placeholder="function/name", continuous_update=False, **named
        )
        self.line = ipywidgets.Select(options=self._lines(self._file), value=None, rows=SOURCE_ROWS)
        self.trace, self.call = ipywidgets.HTML(), ipywidgets.HTML()
        self.tabs = self._tabs()
        parts = [
            styled(f"<b>{inline(view.title)}</b>"),
            self.tabs,
            ipywidgets.HTML(remark(view.caption)),
            Keys(),
        ]
        self.box = ipywidgets.VBox(parts).add_class("presk-panel")

        self._on(self.file, self._open)
        self._on(self.site, lambda key: view.select(self._sites[key].name))
        self._on(self.find, self._find)
        self._on(self.line, self._pick_line)
        self.selection.listen(self._follow)
        self._follow()

    def _tabs(self) -> ipywidgets.Tab:
        pickers = [self.file] * (len(self.view.sources) > 1) + [
            self.site,
            self.find,
        ]
        columns = [self.line.add_class("presk-source"), self.trace.add_class("presk-trace")]
        tracing = [
            ipywidgets.HBox(pickers).add_class("presk-pickers"),
            ipywidgets.HBox(columns).add_class("presk-columns"),
            self.call,
        ]
        network = NetworkPanel(self.view.network, hidden=True)
        pages = {"Trace": ipywidgets.VBox(tracing), "Network": network.box}
        document, listings = self.report.document, self.report.listings
        for section in document.sections:
            html = section_html(section, listings)
            if section is document.sections[0]:
                html += "".join(block_html(block, listings) for block in document.header)
            title = f"{section.number} {TABS.get(section.number, section.title)}"
            pages[title] = ipywidgets.HTML(html).add_class("presk-section")
        tabs, place = (
            ipywidgets.Tab(list(pages.values()), titles=list(pages)),
            list(pages).index("Network"),
        )
        tabs.observe(lambda _: network.hide(tabs.selected_index != place), names="selected_index")
        return tabs

    def _lines(self, file: str) -> list[tuple[str, int]]:
        lines = self.view.sources[file].split("\n")
        width = len(str(len(lines)))
        return [
            (f"{number:>{width}}  {text}".replace(" ", UNBROKEN_SPACE), number)
            for number, text in enumerate(lines, 1)
            if text.strip()
        ]

    def _on(self, control: ipywidgets.ValueWidget, act: Callable[[Any], None]) -> None:
        def changed(_: object) -> None:
            if self._following:
                return
            try:
                if control.value:
                    act(control.value)
                else:
                    self.selection.choose(())
                self._follow()
            except Exception as error:
                self.selection.choose(())
                self.trace.value, self._shown = failure(error), None

        control.observe(changed, names="value")

    def _pick_line(self, number: int) -> None:
        """A click on a declaration is no mistake, so it gets a remark and no alert."""
        if self.report.trace_line(number, self._file).selected:
            return self.view.select(line=number, file=self._file)
        self.selection.choose(())
        self._follow()
        self.trace.value = remark(f"Line {number} holds no operation. Click a line of a function.")

    def _find(self, text: str) -> None:
        check_size(text, "`find`")
        self.view.select(text.strip())

    def _quietly(self, change: Callable[[], None]) -> None:
        before, self._following = self._following, True
        try:
            change()
        finally:
            self._following = before

    def _open(self, file: str) -> None:
        def change() -> None:
            self._file = self.file.value = file
            self.line.options = self._lines(file)
            self.line.value = None

        if file != self._file:
            self._quietly(change)

    def _follow(self) -> None:
        found = self.report.provenance
        chosen = tuple(name for name in self.selection.chosen if name in found.elements)
        trace = found.trace(*chosen)
        if chosen != self._shown:
            self._shown = chosen
            self._quietly(lambda: self._show(trace))
        if chosen:
            self.selection.choose(self.selection.chosen, [x.name for x in trace.elements])

    def _show(self, trace: Trace) -> None:
        if not trace.selected:
            self.site.value, self.call.value = None, ""
            self.trace.value = remark("Click a line of the source, or pick a site.")
            return
        first, spans = trace.selected[0], trace.stage("source")
        is_line = first.stage == "source"
        self.site.value = first.key if first.key in self._sites and not is_line else None
        span = next(iter(spans), None)
        if span:
            self._open(span.facts["file"])
            low, high = span.facts["lines"]
            if not (is_line and low <= (self.line.value or 0) <= high):
                self.line.value = low
        asked = f"line={self.line.value}, file={self._file!r}" if is_line else repr(first.name)
        self.call.value = call_html(f"{self.view.call}.trace({asked})")
        with deep_stack():
            self.trace.value = trace_html(trace, self.view.sources)


def _files(view: Explain) -> list[tuple[str, str]]:
    """Each without its folders, unless another has the same name."""
    names = Counter(Path(file).name for file in view.sources)
    return [(Path(x).name if names[Path(x).name] == 1 else x, x) for x in view.sources]


def _sites(view: Explain) -> dict[str, Element]:
    """Each as it was written if it was, and else as it was generated."""
    found, sites = view.report.provenance, dict[str, Element]()
    for site in (*found.stage("core"), *found.stage("ad")):
        typed = found.elements.get(f"precision:{site.key}")
        if not site.facts.get("minor") or (typed and not typed.facts.get("minor")):
            sites.setdefault(site.key, site)
    for key in view.df["site"]:
        sites.setdefault(
            key, found.elements.get(f"core:{key}") or found.elements[f"precision:{key}"]
        )
    return sites


def _label(site: Element) -> str:
    return f"{site.group}/{site.label}"[:LABEL_CHARACTERS]
