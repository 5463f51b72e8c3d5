"""The files that a request asks for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal

from presk.data.listeners import Progress
from presk.diag import Code, PreskError, counted
from presk.diag.limits import deep_stack
from presk.diag.spelling import option
from presk.interop.export.directory import Content, Export
from presk.interop.export.pytorch import cases, conformance
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.serving import serving_files
from presk.interop.export.pytorch.sources import helpers, print_sources, template
from presk.interop.export.pytorch.training import training_files
from presk.interop.export.pytorch.weights import FILE, LOADER, GivenWeights, weights_files
from presk.language.front import Checked
from presk.language.notation.markdown import code, plain, row
from presk.lowering.realize.realization import Realization
from presk.running.call.dims import check_known
from presk.running.call.numbers import natural
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.generator import find_generator
from presk.running.train.entries import OptimizerEntry
from presk.running.train.plan import Settings, make_plan

Files = dict[str, Content]

_RUN = "train:"
_PURPOSES = {
    "presk_ops.py": "The few operations that PyTorch lacks, or defines in another way.",
    "train.py": "The training run: `python train.py --help`.",
    "data.psk.d": "A copy of its samples.",
    "serve.py": "Generation: `python serve.py --help`.",
    "pskd.py": "A reader of Presk's data and weights files.",
    FILE: "The weights that were given.",
    LOADER: "Reads them: `state_dict()`, or `load_model()` for a module that holds them.",
    "export.py": "Saves model.pt2 and model.onnx. It needs `onnx` and `onnxscript`.",
    conformance.TEST: "A comparison with Presk's results. Run it by `pytest` or as a script.",
    "conformance_data.py": "A reader of those results, which are in conformance/.",
}


@dataclass(frozen=True, kw_only=True)
class TorchExportOptions:
    """`entry` is that of the conformance test, and `options` are for the reference that runs it.

    `generator` is the function to serve, if it is not that of the `inference serve`.
    """

    mode: Literal["readable", "graph"] = "readable"
    shapes: bool = False
    unroll: bool = False
    entry: str | None = None
    train: bool = False
    serve: bool = False
    generator: str | None = None
    weights: GivenWeights | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    options: Options = field(default_factory=Options)


def export_pytorch(
    checked: Checked, request: TorchExportOptions, progress: Progress | None = None
) -> Export:
    options = replace(
        request.options, backend="interp", realization=Realization(), mode="inference"
    )
    request = replace(request, options=options)
    steps = _steps(request.entry)
    trains = request.train or steps is not None
    _check(checked, request, trains)
    with deep_stack():
        printer = Printer(checked, request.shapes, request.unroll)
        files: Files = dict(print_sources(printer))
        if request.serve:
            generator = find_generator(checked, request.generator)
            generator.require_exportable()
            if not (trains or request.entry):
                check_known(request.dims, generator.entry.dims, f"`{generator.entry.name}`")
            beside = FILE if request.weights else "ckpt/final.pt" if trains else None
            files |= serving_files(printer, generator, request.dims, request.seed, beside)
        if request.weights:
            files |= weights_files(printer, request.weights)
        if trains:
            files |= _training(printer, request, steps, progress)
        if request.entry and steps is None:
            files |= _conformance(printer, request, request.entry, progress)
    files |= helpers(str(text) for name, text in files.items() if name.endswith(".py"))
    if request.entry:
        files["conformance_data.py"] = template("conformance_data.py")
    files |= {"README.md": _readme(printer, files), "ruff.toml": template("ruff.toml")}
    modules = counted(len(list(checked.program.modules())), "module")
    contents = f"{modules} and {counted(len(checked.functions), 'function')}"
    return Export(files, f"{contents} in {', '.join(x for x in files if x.endswith('.py'))}")


def _steps(entry: str | None) -> int | None:
    if entry is None or not entry.startswith(_RUN):
        return None
    if not re.fullmatch("[0-9]{1,18}", count := entry.removeprefix(_RUN)):
        raise PreskError(None, f"`{entry}` does not give a number of steps, as `{_RUN}20` does")
    return natural(int(count), f"the K of `{_RUN}K`", 1)


def _check(checked: Checked, request: TorchExportOptions, trains: bool) -> None:
    if request.mode == "graph":
        name = request.entry or ""
        if not name.strip().endswith(".apply"):
            advice = f"as in {option('conformance_entry', 'GPT.apply')}"
            raise PreskError(None, "a graph is made of a module's `apply`: name one", help=advice)
    if request.options.opt and request.entry is None:
        message = f"{option('opt')} changes only the conformance data"
        raise PreskError(None, f"{message}, so it needs {option('conformance_entry')}")
    if request.dims and not (request.entry or trains or request.serve):
        message = "the exported code reads its dimensions from its arguments"
        users = f"{option('conformance_entry')}, {option('train')} and {option('serve')}"
        raise PreskError(None, f"{message}: {option('dims')} is for {users}")
    if trains and checked.training is None:
        raise PreskError(Code.E7001, "the program has no `training run` to export")
    if trains and checked.training and checked.training.data is None:
        raise PreskError(Code.E7001, "the `training run` has no `data` to export with it")


def _training(
    printer: Printer, request: TorchExportOptions, steps: int | None, progress: Progress | None
) -> Files:
    checked = printer.checked
    if steps is not None:
        settings = Settings(dims=request.dims, seed=request.seed, steps=steps)
        plan, values = cases.training_cases(checked, settings, request.options, progress)
        test = conformance.training_test(printer, plan)
        return {**training_files(printer, plan), **values, conformance.TEST: test}
    assert checked.training
    dims = dict(request.dims)
    if request.entry or request.serve:
        # Those that the data or the batch size fix are then given for the other part.
        own = set(checked.entry(checked.training.objective).dims) - set(dict(checked.training.dims))
        dims = {name: value for name, value in dims.items() if name in own}
    plan = make_plan(checked, Settings(dims=dims, seed=request.seed), request.options)
    return training_files(printer, plan)


def _conformance(
    printer: Printer, request: TorchExportOptions, name: str, progress: Progress | None
) -> Files:
    checked, is_graph = printer.checked, request.mode == "graph"
    core, entry, dims = cases.closed_entry(checked, name, request.dims, request.options)
    pipeline = Pipeline(core, entry, request.options)
    values = cases.function_cases(pipeline, dims, request.seed, progress)
    if checked.training and isinstance(entry, OptimizerEntry):
        objective = checked.entry(checked.training.objective)
        test = conformance.optimizer_test(printer, objective, checked.training.optimizer)
    else:
        drawn = any(cases.DRAWN in path for path in values)
        test = conformance.function_test(printer, entry, dims, drawn=drawn, graph=is_graph)
    files: Files = {**values, conformance.TEST: test}
    if is_graph:
        files["export.py"] = conformance.graph_script(printer, entry, dims)
    return files


def _readme(printer: Printer, files: Files) -> str:
    stems = printer.names.stems
    purposes = {
        f"{stem}.py": f"The program {plain(PurePath(file.source.name).name)}."
        for file, stem in stems.items()
    }
    rows = [row((code(x), text)) for x, text in (purposes | _PURPOSES).items() if x in files]
    title = plain(PurePath(printer.checked.source.name).name)
    return template("README.md", title=title, rows="\n".join(rows))
