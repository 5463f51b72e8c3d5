"""Models in ONNX files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from presk.api.folders import write_model
from presk.api.importing import ImportedProgram
from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.diag.extras import import_extra
from presk.diag.reads import task
from presk.diag.text import brief
from presk.diag.warning import warn
from presk.interop.importing.imported import FILE, Imported
from presk.running.call.arrays import Array, as_numpy
from presk.running.call.settings import name_of, path_of, switch

if TYPE_CHECKING:
    from presk.interop.importing.onnx.model import Example
    from presk.interop.importing.onnx.reading import File

Dims = Mapping[str, int | str] | None


def from_onnx(
    path: StrPath, example: Any = None, *, dims: Dims = None, check: bool = True
) -> tuple[ImportedProgram, dict[str, Array]]:
    """An ONNX model as a program with the entry `forward(θ, *inputs)`, and its θ.

    `example` has the inputs, by name or in a tuple. `dims` gives lengths that the file lets vary a
    number, or a sum such as `"past + 1"`. With `check`, the program and ONNX Runtime run on the
    example or on drawn inputs, and the program's `gap` says how far apart they are.
    """
    imported, program, params = _imported(path, example, dims, check)
    return program, imported.params() if params is None else params


@task()
def import_onnx(
    path: StrPath,
    folder: StrPath,
    *,
    dims: Dims = None,
    check: bool = True,
    force: bool = False,
    progress: Progress = ignore,
) -> tuple[list[Path], float | None]:
    """Write an ONNX model as a program and its weights, and give their paths and the gap.

    Only `force` replaces or removes the files of an earlier model.
    """
    target, force = Path(path_of(folder, "`folder`")), switch(force, "`force`")
    imported, program, _ = _imported(path, None, dims, check)
    write_weights = partial(imported.write_weights, progress=progress)
    files = {FILE: imported.source.text.encode()}
    return write_model(target, files, write_weights, force=force), program.gap


def _imported(
    path: StrPath, example: Any, dims: Dims, check: bool
) -> tuple[Imported, ImportedProgram, dict[str, Array] | None]:
    """With the parameters, if checking needed them."""
    path, dims, check = Path(path_of(path, "`path`")), _lengths(dims), switch(check, "`check`")
    import_extra("onnx", "onnx", "importing an ONNX model")
    from presk.interop.importing.onnx import example as examples
    from presk.interop.importing.onnx.model import import_model
    from presk.interop.importing.onnx.reading import open_file

    file = open_file(path)
    inputs = None if example is None else _example(file, example)
    translation = import_model(file, dims, inputs)
    imported = translation.imported
    program = ImportedProgram(imported)
    if not check:
        return imported, program, None
    examples.check_size(translation)
    inputs = examples.drawn(translation.inputs) if inputs is None else inputs
    try:
        outputs = examples.outputs_of(file, inputs)
    except examples.Unrunnable as error:
        warn(f"the import is not checked, since ONNX Runtime cannot run the original: {error}")
        return imported, program, None
    params = imported.params()
    program.compare(params, examples.widened(inputs), outputs, examples.width(file, outputs))
    return imported, program, params


def _lengths(dims: Dims) -> dict[str, int | str]:
    if not isinstance(dims, Mapping | None):
        raise PreskError(None, f"`dims` must map names to lengths, not be {brief(dims)}")
    own: dict[str, int | str] = {}
    for name, length in (dims or {}).items():
        is_number = isinstance(length, Integral) and not isinstance(length, bool) and length >= 0
        if not (is_number or isinstance(length, str)):
            raise PreskError(None, f"the length `{name}` cannot be {brief(length)}")
        own[name_of(name, "a key of `dims`")] = int(length) if is_number else length
    return own


def _example(file: File, example: Any) -> Example:
    from presk.interop.importing.onnx.example import given
    from presk.interop.importing.onnx.model import inputs_of

    inputs = inputs_of(file)
    if not isinstance(example, Mapping):
        each: Sequence[Any] = example if isinstance(example, tuple) else [example]
        if len(each) != len(inputs):
            message = f"the model has {len(inputs)} inputs, and the example {len(each)}"
            raise PreskError(None, message, help="give them in a tuple, or by name")
        example = dict(zip((x.name for x in inputs), each, strict=True))
    arrays = {name_of(name, "an input"): as_numpy(x, f"`{name}`") for name, x in example.items()}
    return given(inputs, arrays)
