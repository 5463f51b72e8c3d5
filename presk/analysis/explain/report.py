"""The explanation of one compilation, as a frozen report that nothing has to write out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from presk.analysis.explain.compilation import Compilation, compile_request, resolve_site
from presk.analysis.explain.document.blocks import Document
from presk.analysis.explain.document.overview import write
from presk.analysis.explain.document.precision import by_error
from presk.analysis.explain.document.writer import Writer
from presk.analysis.explain.provenance.table import Provenance, Trace
from presk.analysis.explain.request import ENVELOPE, ExplainRequest
from presk.analysis.precision.envelope import Envelope, write_envelope
from presk.backends.cpu.layout.plan_file import write_plan
from presk.diag import PreskError, did_you_mean
from presk.diag.limits import deep_stack
from presk.interop.export.directory import Content, Files, write_directory
from presk.language.front.library import used_text
from presk.lowering.realize.file import write_realization

TRACED = 3


@dataclass(frozen=True, eq=False)
class Explanation:
    """`traces` are those of section 12, and `listings` the files that the document attaches."""

    compilation: Compilation
    document: Document
    traces: Mapping[str, Trace]
    listings: Mapping[str, str]

    @property
    def provenance(self) -> Provenance:
        return self.compilation.provenance

    @property
    def sources(self) -> dict[str, str]:
        """The text of each file by its name, and last what is used of the library."""
        files = self.compilation.request.call.checked.program.files
        return {x.source.name: used_text(x) for x in sorted(files, key=lambda x: x.is_library)}

    def trace(self, site: str) -> Trace:
        """Of `f/%3`, of `f/name`, or of any element by its name."""
        return _trace(self.compilation, site)

    def trace_line(self, line: int, file: str | None = None) -> Trace:
        """Of the operations that start on a line, of the main file unless another is named."""
        name = file or self.compilation.request.call.checked.source.name
        if name not in self.sources:
            hint = did_you_mean(name, self.sources)
            raise PreskError(None, f"the program loads no file `{name}`", help=hint)
        return self.provenance.trace(*self.provenance.lines.get((name, line), ()))


def explain(request: ExplainRequest) -> Explanation:
    with deep_stack():
        compilation = compile_request(request)
        if request.terminal:
            write_directory(request.terminal.folder, _artifacts(compilation))
        traces, writer = _traces(compilation), Writer(compilation)
        return Explanation(compilation, write(writer, traces), traces, writer.listings)


def _trace(compilation: Compilation, site: str) -> Trace:
    provenance = compilation.provenance
    names = [site] if site in provenance.elements else resolve_site(compilation.pipeline, site)
    return provenance.trace(*names)


def _traces(compilation: Compilation) -> dict[str, Trace]:
    if sites := compilation.request.sites:
        return {site: _trace(compilation, site) for site in sites}
    provenance = compilation.provenance
    chosen = [site for size, site in by_error(compilation)[:TRACED] if size > 0]
    planning = compilation.planning
    times = {x.site: x.seconds for x in planning.nests} if planning else compilation.costliest
    names = (f"fusion:{site}" for site in sorted(times, key=times.__getitem__, reverse=True))
    chosen += [provenance.elements[name] for name in names if name in provenance.elements][:TRACED]
    traces: dict[str, Trace] = {}
    for element in chosen:
        traces.setdefault(element.key, provenance.trace(element.name))
    return traces


def _artifacts(compilation: Compilation) -> Files:
    """The envelope loses its date, so that equal options give equal bytes."""
    accuracy, options = compilation.studied, compilation.pipeline.options
    realization = options.realization
    files: dict[str, Content] = {}
    if accuracy and isinstance(accuracy.figures, Envelope):
        undated = structs.replace(accuracy.figures, measured="")
        files["artifacts/envelope.json"] = partial(write_envelope, undated)
    if accuracy and accuracy.solution:
        realization = replace(realization, envelope=str(ENVELOPE))
    files["artifacts/realization.json"] = partial(write_realization, realization)
    if options.plan:
        files["artifacts/plan.json"] = partial(write_plan, options.plan)
    return files
