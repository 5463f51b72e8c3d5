"""A published model with what another runtime must know of it, from any of its folders."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from presk.api.model_folders import folder_files, is_model_folder
from presk.api.published import Pretrained, pretrained, pretrained_of
from presk.data.files import StrPath
from presk.data.json_input import parse_json, validate
from presk.data.weight_maps import LeafSource, origins
from presk.diag import Code, PreskError
from presk.diag.text import decode
from presk.interop.published.hub import CONFIG
from presk.interop.published.model import MAP, PROGRAM, SERVING, open_published
from presk.interop.published.origin import ORIGIN, Origin, digest_of
from presk.types import TreeType


@dataclass(frozen=True)
class Traced:
    model: Pretrained
    tree: TreeType
    config: Mapping[str, Any]
    # The published tensors that make up each parameter.
    origins: list[LeafSource]
    # Its folder's files but for the weights, by name.
    files: Mapping[str, bytes]


def folder_meant(model: StrPath) -> StrPath:
    """A program of a model's folder stands for that folder."""
    path = Path(model)
    is_part = path.name in (PROGRAM, SERVING) and path.is_file() and is_model_folder(path.parent)
    return path.parent if is_part else model


def traced(model: StrPath, vet: Callable[[Mapping[str, Any]], object]) -> Traced:
    """`vet` may refuse the configuration, before the weights are read."""
    folder = Path(model := folder_meant(model))
    if is_model_folder(folder) and not (folder / CONFIG).exists():
        files = folder_files(folder)
        vet(config := _config(files, folder))
        loaded = pretrained(folder)
        module: str = loaded.program.module  # type: ignore[attr-defined]
    elif folder.suffix == ".psk":
        message = f"llama.cpp runs only the architectures that it has, and {model} is a program"
        raise PreskError(None, message, help="give a published model's name or folder")
    else:
        published = open_published(model)
        vet(config := _config(files := published.texts(), folder))
        loaded, module = pretrained_of(published, check=False), published.blueprint.module
    tree = loaded.program.checked.tree(module)
    return Traced(loaded, tree, config, origins(tree, json_of(files, MAP, folder)), files)


def json_of(files: Mapping[str, bytes], name: str, folder: Path) -> dict[str, Any]:
    """The members of one of a model's files. One that it lacks has none."""
    what = str(folder / name)
    value = parse_json(decode(files.get(name, b"{}"), what), what, Code.E9005)
    return validate(value, dict[str, Any], what, Code.E9005)


def _config(files: Mapping[str, bytes], folder: Path) -> dict[str, Any]:
    advice = "`presk pull` writes it, and `presk.save_pretrained` gives a model other weights"
    for name in (ORIGIN, MAP, PROGRAM):
        if name not in files:
            raise PreskError(Code.E9002, f"{folder} has no {name}", help=advice)
    origin = validate(json_of(files, ORIGIN, folder), Origin, str(folder / ORIGIN), Code.E9005)
    if origin.program != digest_of(decode(files[PROGRAM], str(folder / PROGRAM))):
        message = f"{folder / PROGRAM} has been edited, and llama.cpp would run it as published"
        raise PreskError(Code.E9005, message, help=advice)
    return origin.config
