"""All the files of `presk export --target c`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from presk.backends.cpu.program import launch_count
from presk.core.defined import check_defined
from presk.data.container import is_container, read_header
from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.diag import counted
from presk.interop.export.c.conformance import conformance_files
from presk.interop.export.c.decoder import decoder_of, engine_of
from presk.interop.export.c.hosts import Form
from presk.interop.export.c.interface import check_exportable
from presk.interop.export.c.model import model_of
from presk.interop.export.c.project import makefile, runtime_files
from presk.interop.export.c.readme import readme
from presk.interop.export.directory import Content, Export
from presk.language.front import Checked
from presk.running.pipeline import Pipeline
from presk.running.serve.generator import Generator, greedy_copy


@dataclass(frozen=True, kw_only=True)
class CExportOptions:
    """`checkpoint` is the file that the first argument comes from."""

    seed: int = 0
    checkpoint: StrPath | None = None
    exact: bool = True
    form: Form = Form.STRUCTURED
    generator: Generator | None = None


def export_c(
    checked: Checked,
    pipeline: Pipeline,
    dims: Mapping[str, int],
    arguments: Callable[[], Sequence[Any]],
    request: CExportOptions,
    progress: Progress = ignore,
) -> Export:
    """`arguments` makes those of the conformance run, once nothing has been refused."""
    generator, entry = request.generator, pipeline.entry
    check_defined(pipeline.differentiated, entry, dims)
    check_exportable(pipeline, dims)
    greedy = Pipeline(*greedy_copy(pipeline.core, entry), pipeline.options) if generator else None
    engines = [engine_of(x, generator) for x in (pipeline, greedy) if x and generator]
    values = arguments()
    # Weights of another format are written into the export, as those of a mapping are.
    source = request.checkpoint
    checkpoint = Path(os.path.abspath(source)) if source and is_container(source) else None
    weights_type = read_header(checkpoint).type_text if checkpoint else None
    model = model_of(pipeline, dims, request.form, greedy, weights_type)
    decoder = decoder_of(model, generator, engines, request.seed) if generator else None

    programs = {"model": ["main.c", "model.c"]} | ({"generate": ["generate.c"]} if decoder else {})
    includes = {"main.c": ["model.h"], "model.c": ["model.h", "kernels.c"]}
    includes |= {"generate.c": ["decoder.c"]} if decoder else {}
    openmp = model.unit.threaded or bool(decoder and decoder.threaded)
    files: dict[str, Content] = {
        **model.files(),
        "main.c": model.main(request.seed),
        **(decoder.files if decoder else {}),
        **runtime_files(in_place=bool(pipeline.realization.compressed)),
        "Makefile": makefile(programs, openmp=openmp, check=True, includes=includes),
        "README.md": readme(checked, model, decoder, request.seed, checkpoint),
        **conformance_files(model, values, checkpoint, exact=request.exact, progress=progress),
    }
    calls = launch_count(model.program, dims)
    summary = (
        f"`{entry.name}` as {model.name}: {counted(calls, 'launch', 'launches')}, "
        f"{counted(len(model.unit.kernels), 'kernel')}, an arena of {model.arena} bytes "
        f"({model.unreleased} if nothing were released)"
    )
    return Export(files, summary)
