"""A model as a folder that `presk serve`, the exports and `presk.pretrained` all take."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from presk.api.folders import write_model
from presk.api.program import Program
from presk.data.compressed import Compressed
from presk.data.container import Header, read_header
from presk.data.files import StrPath
from presk.data.reals import FORMATS, convert
from presk.data.sample_types import ParameterType
from presk.data.sources.tensor import equal_reals
from presk.data.weights import read_weights, weights_bytes, write_weights
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.diag.text import read_bytes
from presk.interop.published.model import MAP, OPTIONAL, PROGRAM, SERVING, WEIGHTS
from presk.language import front
from presk.language.editing import declarations, expression, substituted
from presk.language.front.loading import read_source
from presk.language.front.program import File
from presk.language.printer import printed
from presk.language.syntax import tree
from presk.running.call.dims import Observed, dimensions_of, solve
from presk.running.call.settings import name_of
from presk.running.call.values import writer
from presk.running.call.weights import closed_tree, load_weights, weights_dims
from presk.running.serve.generator import find_generator
from presk.types import TensorType, TreeType, flatten, leaves
from presk.types.formats import Format

# In the folder of a compression, that of its work so far.
UNFINISHED = "unfinished"

_STEM = WEIGHTS.removesuffix(".psk.d")
_IMPORT = re.compile(rf'^\s*import\s+"{re.escape(PROGRAM)}"\s+as\s+(\w+)', re.MULTILINE)
# The entries that published and imported models have, in the order in which one is taken.
_ENTRIES = "logits", "forward", "hidden"


class FolderProgram(Program):
    """`module` names the tree of the folder's weights."""

    def __init__(self, checked: front.Checked, module: str) -> None:
        super().__init__(checked)
        self.module = module


def is_model_folder(path: StrPath) -> bool:
    return any(os.path.lexists(Path(path) / name) for name in (PROGRAM, WEIGHTS, UNFINISHED))


def read_folder(folder: Path) -> tuple[FolderProgram, dict[str, Any]]:
    """The program, with the generation function if it has one, and its parameters."""
    if (folder / UNFINISHED).is_dir() and not (folder / WEIGHTS).exists():
        advice = "the same `presk compress` goes on where it stopped"
        raise PreskError(Code.E9002, f"{folder} holds an unfinished compression", help=advice)
    header = read_header(folder / WEIGHTS)
    if not isinstance(header.type, ParameterType):
        message = f"{header.name} holds samples of type `{header.type_text}`, and no weights"
        raise PreskError(Code.E9005, message)
    checked = front.loads(_whole(folder), base=folder, name=str(folder / PROGRAM), match_data=False)
    module = module_named(checked, header.type.module)
    try:
        own = checked.tree(module)
    except PreskError:
        message = f"{header.name} holds the weights of `{module}`, which {folder / PROGRAM} lacks"
        raise PreskError(Code.E9005, message) from None
    sized = closed_tree(own, _dims(own, header))
    return FolderProgram(checked, module), dict(writer(sized)(read_weights(header.name, sized)))


def _dims(tree: TreeType, header: Header) -> dict[str, int]:
    """Those of the tree that the file's shapes fix."""
    shapes = header.shapes or {}
    observed = [
        Observed(f"`{x.path}` in {header.name}", x.type, shapes[x.path])
        for x in leaves(tree)
        if isinstance(x.type, TensorType) and x.path in shapes and dimensions_of(x.type)
    ]
    return solve(observed, {})


def measured_entry(program: Program, name: str | None) -> str:
    """The one that is named, or else a published model's, the served module's, or the only one."""
    if name is not None:
        return name_of(name, option("entry"))
    serving = program.checked.serving
    for usual in (*_ENTRIES, *([f"{serving.model}.apply"] if serving else [])):
        with suppress(PreskError):
            program.checked.entry(usual)
            return usual
    if len(own := [x for x in program.entries if not x.endswith(".init")]) == 1:
        return own[0]
    message = f"name the function whose result is to be measured, with {option('entry')}"
    raise PreskError(None, message, help=f"{program.checked.source.name} has {', '.join(own)}")


def folder_files(folder: Path) -> dict[str, bytes]:
    """The files of a model's folder, but for the weights."""
    names = dict.fromkeys([PROGRAM, MAP, *OPTIONAL, *sorted(x.name for x in folder.glob("*.psk"))])
    return {name: read_bytes(folder / name) for name in names if (folder / name).is_file()}


def program_files(program: Program, module: str) -> dict[str, bytes]:
    """A program with its constants and imports, as such files. `module` is the weights'."""
    checked = program.checked
    main = checked.program.main
    others = [x for x in checked.program.files if x is not main and not x.is_library]
    names = {id(file): f"imported_{file.stem}.psk" for file in others}
    texts = {names[id(file)]: printed(_moved(file, names, checked.consts)) for file in others}
    texts[PROGRAM] = printed(own := _moved(main, names, checked.consts))
    try:
        generator = find_generator(checked, None)
    except PreskError:
        generator = None
    if generator and generator.tree == checked.tree(module):
        texts[SERVING] = printed(_serving(own, module, generator.entry.name))
    return {name: text.encode() for name, text in texts.items()}


def write_folder(
    folder: StrPath,
    files: Mapping[str, bytes],
    module: TreeType,
    params: Mapping[str, Any],
    *,
    force: bool = False,
) -> list[Path]:
    """All or nothing. A dense parameter gets the narrowest type that holds it exactly."""
    sized, value, encodings = _stored(module, params)
    write = partial(write_weights, tree=sized, value=value, encodings=encodings)
    return write_model(Path(folder), files, write, force=force)


def written_bytes(
    module: TreeType, params: Mapping[str, Any], compressed: Mapping[str, int]
) -> int:
    """The size of that folder's weights file, were these leaves compressed to so many bytes."""
    sized, _, encodings = _stored(module, params)
    own = {path: x.nbytes for path, x in params.items() if isinstance(x, Compressed)}
    return weights_bytes(sized, encodings, own | dict(compressed))


def _stored(module: TreeType, params: Mapping[str, Any]) -> tuple[TreeType, Any, list[Format]]:
    dims = weights_dims(module, params, {}, "params")
    sized = closed_tree(module, dims)
    value = load_weights(module, params, dims, "params", compressed=True)
    return sized, value, [_narrowest(leaf) for leaf in flatten(sized, value)]


def _narrowest(leaf: Any) -> Format:
    if isinstance(leaf, Compressed):
        return Format.F32
    own, start = FORMATS[leaf.dtype], np.reshape(leaf, -1)[:256]
    narrower = (x for x in (Format.BF16, Format.F16, Format.F32) if x.size < own.size)
    exact = (x for x in narrower if all(equal_reals(convert(y, x), y) for y in (start, leaf)))
    return next(exact, own)


def _whole(folder: Path) -> str:
    """The model's text, and then what a `serve.psk` that imports it adds."""
    model = read_source(folder / PROGRAM).text
    serving = read_source(folder / SERVING).text if (folder / SERVING).exists() else ""
    if not (found := _IMPORT.search(serving)):
        return model
    added = re.sub(rf"(?<![\w.]){found[1]}\.", "", serving[found.end() :])
    return model + re.sub(r"^[ \t]*weights\s*=.*\n", "", added, flags=re.MULTILINE)


def module_named(checked: front.Checked, bare: str) -> str:
    """A file names its module without the prefix of an import."""
    main = checked.program.main
    name = bare.partition("{")[0]
    owners = (alias for alias, file in main.imports.items() if file and name in file.definitions)
    alias = None if name in main.definitions else next(owners, None)
    return f"{alias}.{bare}" if alias else bare


def _moved(file: File, names: Mapping[int, str], consts: Mapping[str, float]) -> tree.File:
    syntax = file.syntax
    for node in syntax.declarations:
        if isinstance(node, tree.Import) and (name := names.get(id(file.imports[node.name.text]))):
            syntax = substituted(syntax, node.path, replace(node.path, text=name))
        elif isinstance(node, tree.Const) and node.name.text in consts:
            syntax = substituted(syntax, node.value, expression(repr(consts[node.name.text])))
    return syntax


def _serving(file: tree.File, module: str, generate: str) -> tree.File:
    """With a block that names the folder's weights."""
    text = f'inference serve {{\nmodel = {module}\nweights = "{_STEM}"\ngenerate = {generate}\n}}'
    (block,) = declarations(text)
    assert isinstance(block, tree.Block)
    for old in file.declarations:
        if isinstance(old, tree.Block) and old.kind == "inference":
            kept = tuple(field for field in old.fields if field.name.text != "weights")
            return substituted(file, old, replace(old, fields=(*kept, block.fields[1])))
    return replace(file, declarations=(*file.declarations, block))
