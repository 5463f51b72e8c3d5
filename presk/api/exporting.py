"""From a program or a compiled function to a directory that runs without Presk."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from presk.api.evaluation import reference_seconds, warn_if_slow
from presk.api.function import Function
from presk.api.options import Dims, compiler_options
from presk.api.program import Program, checked_of
from presk.backends.arguments import Forms
from presk.data.compressed import Compressed
from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.diag import Code, PreskError
from presk.diag.reads import task
from presk.diag.spelling import option, spelled
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.interop.export.directory import Export, write_export
from presk.running.call.compressed import compressions
from presk.running.call.dims import complete, dimensions_read, given_dims
from presk.running.call.numbers import one_of, seed_of
from presk.running.call.settings import check_keywords, name_of, switch
from presk.running.call.weights import Weights, load_weights, weights_dims
from presk.running.invocation import Invocation, open_prefix, weights_type
from presk.running.pipeline import Options
from presk.running.serve.generator import Generator, find_generator
from presk.types import TreeType, flatten, unflatten

MODES = {"c": ("structured", "straight-line", "placed", "scop"), "pytorch": ("readable", "graph")}
# A function's export has the exact result too, unless the reference would take longer than this.
PATIENCE_SECONDS = 30


def export(program: Program, out: StrPath, target: str = "c", **keywords: Any) -> str:
    """Write what `make_export` makes into the folder `out`, and give its summary."""
    _check_folder(out)
    with task():
        made = make_export(program, target, **keywords)
        write_export(out, made.files, weights_given=keywords.get("params") is not None)
    return made.summary


def make_export(
    program: Program,
    target: str = "c",
    *,
    mode: str | None = None,
    dims: Dims = None,
    seed: int = 0,
    progress: Progress = ignore,
    **keywords: Any,
) -> Export:
    """The keywords are the flags of `presk export`. One that does not apply is refused."""
    checked_of(program)
    kind = kind_of(target, mode, keywords)
    job = _Job(program, _mode(target, mode), given_dims(dims), seed_of(seed), progress)
    return kind.make(job, **_stated(keywords))


def kind_of(target: str, mode: str | None, keywords: Mapping[str, Any]) -> _Kind:
    """Which export the options ask for, if they go together. It takes no program to tell."""
    check_keywords("export", keywords, sorted(_ALWAYS.union(*(kind.takes for kind in _KINDS))))
    stated = _stated(keywords)
    if _target(target) == "pytorch":
        kind = _PYTORCH
    else:
        kind = _SCOP if mode == "scop" else _TRAINER if "train" in stated else _C
    modes = MODES[target][:1] if kind is _TRAINER else MODES[target]
    if mode not in (None, *modes):
        refused = _words({"mode": mode})
        raise PreskError(None, f"{refused} does not go with {kind}")
    for name, value in stated.items():
        if name not in _ALWAYS | kind.takes:
            homes = " and with ".join(str(home) for home in _KINDS if name in home.takes)
            refused = option(name, value if isinstance(value, bool) else None)
            raise PreskError(
                None, f"{refused} does not go with {kind}", help=f"it goes with {homes}"
            )
    if "entry" in kind.takes and "entry" not in stated and "serve" not in stated:
        raise PreskError(None, f"{kind} needs {option('entry')}, the function to export")
    return kind


def _stated(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in keywords.items()
        if (switch(value, option(name)) if name in ("train", "serve") else value is not None)
    }


def _words(options: Mapping[str, object]) -> str:
    words = (option(name, value).strip("`") for name, value in options.items())
    return spelled(shell=" ", python=", ").join(words)


@task()
def export_function(
    fn: Function,
    out: StrPath,
    target: str,
    params: Weights | None,
    *,
    mode: str | None,
    serve: bool,
    seed: int,
    exact: bool | None,
) -> None:
    _check_folder(out)
    if exact not in (None, True, False):
        raise PreskError(None, f"`exact` is True, False or None, not {brief(exact)}")
    mode, seed = _mode(target, mode), seed_of(seed)
    make = _function_as_pytorch if target == "pytorch" else _function_as_c
    made = make(fn, params, mode, serve, seed, exact)
    is_given = params is not None or (fn.held is not None and _tree_of(fn) is not None)
    write_export(out, made.files, weights_given=is_given)


def _check_folder(out: object) -> None:
    if not isinstance(out, str | os.PathLike):
        raise PreskError(None, f"an export goes to a folder's path, not to {brief(out)}")


def _target(target: str) -> str:
    if isinstance(target, str) and target == "gguf":
        advice = "use `presk.export_gguf(name_or_folder, out, params=θ)`"
        raise PreskError(None, "a GGUF file is made from a published model", help=advice)
    return one_of(target, "the target", tuple(MODES))


def _mode(target: str, mode: str | None) -> str:
    modes = MODES[_target(target)]
    return one_of(modes[0] if mode is None else mode, f"the mode of the target `{target}`", modes)


class _Job(NamedTuple):
    """What every kind of export is given."""

    program: Program
    mode: str
    dims: dict[str, int]
    seed: int
    progress: Progress


def _entry_as_c(
    job: _Job,
    *,
    entry: str | None = None,
    params: Weights | None = None,
    serve: bool = False,
    exact: bool = True,
    **options: Any,
) -> Export:
    exact = switch(exact, "`exact`")
    name = find_generator(job.program.checked, None).entry.name if entry is None else entry
    fn = job.program.compile(name, job.dims, **options)
    return _function_as_c(fn, params, job.mode, serve, job.seed, exact, job.progress)


def _trainer_as_c(job: _Job, *, train: bool, **keywords: Any) -> Export:
    from presk.api.training import set_up
    from presk.interop.export.trainer.project import export_trainer

    checked = job.program.checked
    settings, options = set_up(checked, keywords | {"dims": job.dims, "seed": job.seed})
    _note_idle_log(job.program)
    return export_trainer(checked, settings, options, warn)


def _note_idle_log(program: Program) -> None:
    if (run := program.checked.training) and run.log:
        warn("the exported trainer prints its steps, and does not write the run's `log`")


def _program_as_pytorch(
    job: _Job,
    *,
    conformance_entry: str | None = None,
    train: bool = False,
    serve: bool = False,
    shapes: str = "none",
    stack: str = "loop",
    **options: Any,
) -> Export:
    from presk.interop.export.pytorch.project import TorchExportOptions, export_pytorch

    if job.seed and not (conformance_entry or train or serve):
        users = f"{option('conformance_entry')}, {option('train')} and {option('serve')}"
        raise PreskError(None, f"{option('seed')} is for {users}")
    wanted = TorchExportOptions(
        mode="graph" if job.mode == "graph" else "readable",
        shapes=one_of(shapes, "`shapes`", ("none", "check")) == "check",
        unroll=one_of(stack, "`stack`", ("loop", "unroll")) == "unroll",
        entry=conformance_entry and name_of(conformance_entry, "`conformance_entry`"),
        train=train,
        serve=serve,
        dims=job.dims,
        seed=job.seed,
        options=compiler_options(options | {"backend": "interp"}, job.dims),
    )
    if train:
        _note_idle_log(job.program)
    return export_pytorch(job.program.checked, wanted, job.progress)


class _Kind(NamedTuple):
    # The options that ask for it.
    asked_by: Mapping[str, object]
    # The keywords that it takes, beside those that all do.
    takes: set[str]
    make: Callable[..., Export]

    def __str__(self) -> str:
        return _words(self.asked_by)


_ALWAYS = {"dims", "seed"}
_COMPILING = {"realize", "remat", "device"}
_RUNNING = _COMPILING | {"plan", "threads", "merge", "params"}
_C = _Kind({"target": "c"}, _RUNNING | {"entry", "serve", "exact"}, _entry_as_c)
_TRAINER = _Kind(
    {"target": "c", "train": True},
    _RUNNING
    | {"train", "data", "steps", "epochs", "optimizer", "groups", "ema", "adamw", "replicas"}
    | {"loss_scale", "loss_scale_every"},
    _trainer_as_c,
)
_SCOP = _Kind({"target": "c", "mode": "scop"}, _COMPILING | {"entry"}, _entry_as_c)
_PYTORCH = _Kind(
    {"target": "pytorch"},
    {"train", "serve", "shapes", "stack", "conformance_entry", "opt", "profile"},
    _program_as_pytorch,
)
_KINDS = (_C, _TRAINER, _SCOP, _PYTORCH)


def _function_as_c(
    fn: Function,
    params: Weights | None,
    mode: str,
    serve: bool,
    seed: int,
    exact: bool | None,
    progress: Progress = ignore,
) -> Export:
    from presk.interop.export.c.hosts import Form
    from presk.interop.export.c.program import CExportOptions, export_c
    from presk.interop.export.scop.project import export_scop

    if not fn.options.device.is_cpu:
        message = f"only a trainer is exported for a GPU, with {option('train')}"
        raise PreskError(None, message, help=f"leave out {option('device')}")
    checked, dims = fn.program.checked, _dims_with(fn, params)
    if mode == "scop" and (serve or params is not None):
        raise PreskError(None, "the mode `scop` writes nests alone, without `params` or `serve`")
    generator = find_generator(checked, fn.entry.name) if serve else None
    dims = _every_dim(fn, _serving_dims(generator, dims) if generator else dims)
    native = replace(fn, options=replace(fn.options, backend="native"))
    if mode == "scop":
        return export_scop(checked, native.reading({}).pipeline, dims, seed, progress)
    params = _compressed_of_block(fn) if params is None and fn.held is None else params
    native = native if params is None else native.reading(params)
    compiled = native.compiled(fn.entry)
    if exact is None:
        exact = reference_seconds(fn.pipeline, dims) < PATIENCE_SECONDS
    elif exact:
        warn_if_slow(
            reference_seconds(fn.pipeline, dims), f"{option('exact', False)} leaves it out"
        )
    file = params if isinstance(params, str | os.PathLike) else None
    call = Invocation(checked, compiled, dims, seed, file)

    def arguments() -> list[Any]:
        first = None if file is not None else _first_argument(native, params, dims)
        return replace(call, given={} if first is None else {0: first}).arguments()

    wanted = CExportOptions(
        seed=seed, checkpoint=file, exact=exact, form=Form(mode), generator=generator
    )
    return export_c(checked, compiled.pipeline, dims, arguments, wanted, progress)


def _function_as_pytorch(
    fn: Function, params: Weights | None, mode: str, serve: bool, seed: int, exact: bool | None
) -> Export:
    """The conformance test is the function's, if `exact`. A graph needs one."""
    from presk.interop.export.pytorch.project import TorchExportOptions, export_pytorch
    from presk.interop.export.pytorch.weights import GivenWeights

    entry, dims = fn.entry, _dims_with(fn, params)
    if exact is None:
        is_closed = not entry.is_open and set(dimensions_read(fn.core, entry)) <= set(dims)
        exact = is_closed and (
            reference_seconds(fn.pipeline, complete(fn.core, entry, dims)) < PATIENCE_SECONDS
        )
    is_tested = exact or mode == "graph"
    first = _first_argument(fn.reading({}), params, dims)
    wanted = TorchExportOptions(
        mode="graph" if mode == "graph" else "readable",
        entry=entry.name if is_tested else None,
        serve=serve,
        generator=entry.name if serve else None,
        weights=GivenWeights(entry, dims, first) if first is not None and _tree_of(fn) else None,
        dims=dims if is_tested or serve else {},
        seed=seed,
        options=Options(bits=fn.options.bits),
    )
    return export_pytorch(fn.program.checked, wanted)


def _compressed_of_block(fn: Function) -> Weights | None:
    """The block's weights if they are compressed, since the export is then compiled for them."""
    block = fn.program.checked.serving
    if not (block and block.weights and block.tree == _tree_of(fn)):
        return None
    return block.weights if os.path.isfile(block.weights) and compressions(block.weights) else None


def _tree_of(fn: Function) -> TreeType | None:
    first = fn.entry.parameters[0].type if fn.entry.parameters else None
    return first if isinstance(first, TreeType) else None


def _dims_with(fn: Function, params: Weights | None) -> dict[str, int]:
    """The function's, and those that the shapes of the weights fix."""
    if params is None:
        return dict(fn.dims)
    return weights_dims(weights_type(fn.entry), params, fn.dims, "params")


def _every_dim(fn: Function, dims: Mapping[str, int]) -> dict[str, int]:
    """A dimension without a value is E8003."""
    entry = fn.entry
    try:
        if entry.is_open:
            raise open_prefix(entry)
        return complete(fn.core, entry, dims)
    except PreskError as error:
        if not entry.is_open and set(entry.dims) <= set(dims):
            raise
        fault, why = error.found[0], "a C export is for one value of each dimension"
        raise PreskError.of([replace(fault, code=Code.E8003, notes=(*fault.notes, why))]) from None


def _serving_dims(generator: Generator, dims: Mapping[str, int]) -> dict[str, int]:
    """Those given, for one sequence."""
    generator.require_exportable()
    if (batch := dims.get(generator.batch, 1)) != 1:
        message = f"`generate` answers one prompt at a time, so `{generator.batch}` is 1"
        raise PreskError(None, f"{message}, not {batch}")
    if not dims.get(generator.length):
        what = "the model's window" if generator.windowed else "the longest context"
        advice = f"give {what}, as in {option('dims', {generator.length: 256})}"
        raise PreskError(Code.E8009, "a C export needs the length of the context", help=advice)
    return {**dims, generator.batch: 1}


def _first_argument(fn: Function, params: Weights | None, dims: Mapping[str, int]) -> Any:
    """The weights that are given, or else what the function is bound to, or `None`."""
    first = fn.entry.parameters[0].type if fn.entry.parameters else None
    stay = bool(fn.options.realization.compressed)
    if params is not None and isinstance(first, TreeType):
        return load_weights(first, params, dims, "params", compressed=stay)
    if fn.held is None or first is None:
        return None

    def plain(leaf: Any) -> Any:
        if stay and isinstance(leaf, Forms) and isinstance(source := leaf.source(), Compressed):
            return source
        return np.asarray(leaf) if isinstance(leaf, np.ndarray | Forms) else leaf

    return unflatten(first, map(plain, flatten(first, fn.held.value)))
