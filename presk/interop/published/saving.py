"""A published model with other weights, as a folder that transformers loads."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from presk.data.exporting import tree_tensors
from presk.data.files import atomic_write, reading
from presk.data.sources import INDEX, SINGLE, Tensor, open_source
from presk.data.sources.safetensors import shard_homes, write_file
from presk.interop.export.directory import Content, write_directory
from presk.interop.published import hub
from presk.interop.published.model import Published

# What was saved, by which the next save tells its own files from the user's.
_SUMS = ".presk-saved"
# The names under which libraries keep a model's weights. A copy would hold the old ones.
_WEIGHTS = re.compile(
    r"(model|pytorch_model|tf_model|flax_model|rust_model|consolidated)\b.*"
    r"\.(safetensors|bin|h5|msgpack|ot|pth|index\.json)"
    r"|.*\.(onnx|onnx_data|gguf|tflite|mlmodel|mlpackage)|openvino_model.*"
)
# sentence-transformers keeps the layers that follow the model in folders such as `2_Dense`.
_LATER_LAYER = re.compile(r"[0-9]+_.*")


def save(model: Published, value: Any, folder: Path) -> None:
    """Every tensor and file that is no parameter of the program is kept as it is."""
    original = open_source(model.folder)
    changed = tree_tensors(model.tree, value, model.names, like=model.source)
    if model.original:
        with model.original.checkpoint(original, changed) as tensors:
            return _write(model, tensors, folder)
    tensors = original | changed
    for copy, leaf in model.blueprint.copies.items():
        if copy in original:
            tensors[copy] = tensors[model.names[leaf]]
    return _write(model, tensors, folder)


def _write(model: Published, tensors: Mapping[str, Tensor], folder: Path) -> None:
    # transformers rounds the weights to the type that the configuration names.
    config = {key: x for key, x in model.config.items() if key != "torch_dtype"}
    index = model.folder / INDEX
    shards = shard_homes(index).values() if index.exists() else ()
    skipped = {model.folder / name for name in (hub.CONFIG, *shards)}
    files: dict[str, Content] = {
        SINGLE: partial(write_file, tensors=tensors),
        hub.CONFIG: json.dumps(config | {"dtype": "float32"}, indent=2),
    }
    for path in _other_files(model.folder, folder):
        if path not in skipped:
            files[path.relative_to(model.folder).as_posix()] = partial(_copy, path)
    write_directory(folder, files, _SUMS, weights_given=True)


def _copy(source: Path, target: Path) -> None:
    with reading(source) as old, atomic_write(target) as new:
        shutil.copyfileobj(old, new)


def _other_files(source: Path, target: Path) -> Iterator[Path]:
    """All but hidden files, the weights in any format, and folders that hold such weights."""
    for place, folders, names in os.walk(source):
        here = Path(place)
        is_layer = bool(_LATER_LAYER.fullmatch(here.relative_to(source).as_posix()))
        weights = set() if is_layer else set(filter(_WEIGHTS.fullmatch, (*names, *folders)))
        if here != source and (weights or os.path.realpath(here) == os.path.realpath(target)):
            folders.clear()
            continue
        folders[:] = sorted(x for x in folders if x not in weights and not x.startswith("."))
        yield from (here / x for x in sorted(names) if x not in weights and not x.startswith("."))
