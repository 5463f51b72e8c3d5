"""Section 10: the programs that the entry is exported as."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from presk.analysis.explain.document.blocks import Block, Code, Note, Prose, Section, table
from presk.analysis.explain.document.writer import Writer
from presk.analysis.explain.request import Artifact
from presk.backends.cpu.program import Pack, Product, Touch
from presk.diag.quantities import amount
from presk.interop.export.c.model import Model
from presk.interop.export.c.program import CExportOptions, export_c
from presk.interop.export.directory import write_export
from presk.language.notation.markdown import code
from presk.lowering.schedule.ir import Effect, Kernel


def targets(w: Writer) -> Section:
    blocks: list[Block | None] = []
    for target in w.request.targets:
        if target == "native":
            text = "`native` builds the kernels of section 9 at the first call, and caches them."
            blocks.append(Prose(text))
        else:
            blocks += _exported(w, target)
    if "c" in w.request.targets and isinstance(model := w.compilation.c, Model):
        blocks += _contraction(w, model)
    return w.section(10, "Targets", "What each target makes of the entry.", *blocks)


def _contraction(w: Writer, model: Model) -> Iterator[Block]:
    provenance = w.compilation.provenance
    bodies = {name: text for text, name in model.unit.launches.items()}
    for step in w.compilation.steps:
        routine, functions = step.step.routine, provenance.trace(f"launch:{step.key}").stage("c")
        sums = isinstance(routine, Kernel) and routine.effect is Effect.DOT
        is_planned = step.step.layout is not None and step.step.layout.form is not None
        is_product = isinstance(routine, Product) or (is_planned and not isinstance(routine, Pack))
        if functions and (sums or is_product):
            function = functions[0].key
            yield Prose(f"The first contraction, {code(step.site)}, runs in {code(function)}.")
            yield Code(f"void {function}{bodies[function]}", "c")
            if not isinstance(routine, Product | Pack | Touch):
                yield Code(model.unit.kernel_source(routine), "c")
            return


def _exported(w: Writer, target: str) -> Iterator[Block | None]:
    assert w.terminal
    folder = Artifact.named(target)
    yield Prose(f"{code(target)} is exported to {code(f'artifacts/{target}')}.")
    root = w.terminal.folder / "artifacts" / target
    if target == "c" and w.compilation.pipeline.options.opt:
        yield _rewritten_c(w, root)
    else:
        command = w.command(f"export {target}", "-o", folder)
        yield w.run(f"export-{target}.txt", "The export's report", command)
    files = sorted(path for path in root.rglob("*") if path.is_file())
    rows = [
        (code(path.relative_to(root).as_posix()), amount(path.stat().st_size)) for path in files
    ]
    yield table(("File", "Size"), rows, "<>")


def _rewritten_c(w: Writer, root: Path) -> Block:
    asked, call = w.request, w.request.call
    checkpoint = None if call.weights is None else str(call.weights)
    request = CExportOptions(seed=call.seed, checkpoint=checkpoint, exact=asked.exact)
    with asked.stages("Exporting C") as progress:
        made = export_c(
            call.checked, w.compilation.pipeline, call.dims, lambda: call.args, request, progress
        )
    write_export(root, made.files)
    return Note("It is the rewritten program. `presk export` takes no `--opt` for C.")
