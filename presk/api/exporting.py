"""What `presk export` and `fn.export` share: from an entry's name, or a function, to the files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from presk.backends.arguments import Integers
from presk.data.files import StrPath
from presk.diag import Code, PreskError
from presk.diag.reads import task
from presk.diag.text import brief
from presk.interop.export.directory import Files, write_export
from presk.language.front import Checked
from presk.running.call.compiler import Compiled
from presk.running.call.dims import complete, dimensions_read, with_given_prefix
from presk.running.call.numbers import one_of, seed_of
from presk.running.call.weights import Weights, load_weights, weights_dims
from presk.running.invocation import Invocation, invocation
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.generator import Generator, find_generator
from presk.running.train import entries
from presk.types import TreeType, flatten, unflatten

if TYPE_CHECKING:
    from presk.api.function import Function

MODES = {"c": ("structured", "straight-line", "scop"), "pytorch": ("readable", "graph")}
# An export from Python has the exact result too, unless the reference would take longer than this.
PATIENCE_SECONDS = 30


def bound_call(
    checked: Checked,
    name: str,
    options: Options,
    dims: Mapping[str, int],
    seed: int = 0,
    weights: StrPath | None = None,
) -> Invocation:
    """As `invocation`, but a dimension without a value is E8003."""
    entry = with_given_prefix(entries.find_entry(checked, name, options)[1], dims)
    try:
        return invocation(checked, name, options, dims, seed, weights)
    except PreskError as error:
        if not entry.is_open and set(entry.dims) <= set(dims):
            raise
        raise _unbound(error) from None


def _unbound(error: PreskError) -> PreskError:
    why = "a C export is for one value of each dimension"
    first = error.found[0]
    return PreskError.of([replace(first, code=Code.E8003, notes=(*first.notes, why))])


def serving_dims(generator: Generator, dims: Mapping[str, int]) -> dict[str, int]:
    """Those given, for one sequence."""
    if (batch := dims.get(generator.batch, 1)) != 1:
        message = f"`generate` answers one prompt at a time, so `{generator.batch}` is 1"
        raise PreskError(None, f"{message}, not {batch}")
    if not dims.get(generator.length):
        what = "the model's window" if generator.windowed else "the longest context"
        advice = f"give {what}, as in `--dim {generator.length}=256`"
        raise PreskError(Code.E8009, "a C export needs the length of the context", help=advice)
    return {**dims, generator.batch: 1}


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
    if not isinstance(out, str | os.PathLike):
        raise PreskError(None, f"an export goes to a folder's path, not to {brief(out)}")
    if exact not in (None, True, False):
        raise PreskError(None, f"`exact` is True, False or None, not {brief(exact)}")
    modes = MODES[one_of(target, "the target", tuple(MODES))]
    mode = one_of(modes[0] if mode is None else mode, f"the mode of the target `{target}`", modes)
    seed, first = seed_of(seed), fn.entry.parameters[0].type if fn.entry.parameters else None
    tree = first if isinstance(first, TreeType) else None
    if params is not None and tree is None:
        message = f"the first argument of `{fn.entry.name}` is not a module's `params`"
        raise PreskError(Code.E7001, f"{message}, so it takes none")
    dims = weights_dims(tree, params, fn.dims, "params") if tree else dict(fn.dims)
    if target == "pytorch":
        files = _pytorch_files(fn, dims, params, mode, serve, seed, exact)
    else:
        files = _c_files(fn, dims, params, mode, serve, seed, exact)
    is_given = tree is not None and (params is not None or fn.held is not None)
    write_export(out, files, weights_given=is_given)


def _first_argument(fn: Function, params: Weights | None, dims: Mapping[str, int]) -> Any:
    """The weights that are given, or else what the function is bound to, or `None`."""
    first = fn.entry.parameters[0].type if fn.entry.parameters else None
    if params is not None and isinstance(first, TreeType):
        return load_weights(first, params, dims, "params")
    if fn.held is None or first is None:
        return None
    held = flatten(first, fn.held.value)
    return unflatten(
        first, [np.asarray(x) if isinstance(x, np.ndarray | Integers) else x for x in held]
    )


def _c_files(
    fn: Function,
    dims: Mapping[str, int],
    params: Weights | None,
    mode: str,
    serve: bool,
    seed: int,
    exact: bool | None,
) -> Files:
    from presk.interop.export.c.program import CExportOptions, export_c
    from presk.interop.export.c.unit import Form
    from presk.interop.export.scop import export_scop

    checked, entry = fn.program.checked, fn.entry
    if mode == "scop" and (serve or params is not None):
        raise PreskError(None, "the mode `scop` writes nests alone, without `params` or `serve`")
    generator = find_generator(checked, entry.name) if serve else None
    dims = serving_dims(generator, dims) if generator else dims
    try:
        if entry.is_open:
            message = f"`{entry.name}` needs the lengths of its leading axes `...`"
            raise PreskError(Code.E7001, message, help='name them, as in `dims={"batch": 3}`')
        dims = complete(fn.core, entry, dims)
    except PreskError as error:
        raise _unbound(error) if entry.is_open or set(entry.dims) - set(dims) else error from None
    pipeline = Pipeline(fn.core, entry, replace(fn.options, backend="native"))
    if mode == "scop":
        return export_scop(checked, pipeline, dims, seed).files
    if exact is None:
        exact = _is_quick(fn, dims)
    checkpoint = Path(params) if isinstance(params, str | os.PathLike) else None
    request = CExportOptions(
        seed=seed, checkpoint=checkpoint, exact=exact, form=Form(mode), generator=generator
    )
    call = Invocation(checked, Compiled(pipeline), dims, seed)

    def arguments() -> list[Any]:
        first = _first_argument(fn, params, dims)
        return replace(call, given={} if first is None else {0: first}).arguments()

    return export_c(checked, pipeline, dims, arguments, request).files


def _pytorch_files(
    fn: Function,
    dims: Mapping[str, int],
    params: Weights | None,
    mode: str,
    serve: bool,
    seed: int,
    exact: bool | None,
) -> Files:
    """The conformance test is the function's, if `exact`. A graph needs one."""
    from presk.interop.export.pytorch import TorchExportOptions, export_pytorch
    from presk.interop.export.pytorch.weights import GivenWeights

    entry = fn.entry
    if exact is None:
        is_closed = not entry.is_open and set(dimensions_read(fn.core, entry)) <= set(dims)
        exact = is_closed and _is_quick(fn, complete(fn.core, entry, dims))
    is_tested = exact or mode == "graph"
    first = _first_argument(fn, params, dims)
    has_weights = first is not None and isinstance(entry.parameters[0].type, TreeType)
    request = TorchExportOptions(
        mode="graph" if mode == "graph" else "readable",
        entry=entry.name if is_tested else None,
        serve=serve,
        generator=entry.name if serve else None,
        weights=GivenWeights(entry, dims, first) if has_weights else None,
        dims=dims if is_tested or serve else {},
        consts=fn.program.checked.consts,
        seed=seed,
        options=Options(bits=fn.options.bits),
    )
    return export_pytorch(fn.program.checked, request).files


def _is_quick(fn: Function, dims: Mapping[str, int]) -> bool:
    from presk.backends.exact import estimate_seconds

    core = fn.pipeline.differentiated
    return estimate_seconds(core, fn.entry, dims, fn.options.bits) < PATIENCE_SECONDS
