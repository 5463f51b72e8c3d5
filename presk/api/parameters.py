"""A module's parameters as a dict of arrays: made, read and written."""

from __future__ import annotations

import os
from collections.abc import Mapping

from presk.data.container import is_container
from presk.data.exporting import write_safetensors
from presk.data.files import StrPath
from presk.data.importing import Missing, import_tree
from presk.data.keys import seed_key
from presk.data.listeners import Note
from presk.data.room import require_bytes
from presk.data.synthesize import initialize
from presk.data.weight_maps import Names
from presk.data.weights import read_weights, write_weights
from presk.diag import PreskError
from presk.running.call.arrays import Array
from presk.running.call.dims import given_dims
from presk.running.call.inputs import check_room
from presk.running.call.numbers import one_of, seed_of
from presk.running.call.settings import path_of
from presk.running.call.values import by_path, writer
from presk.running.call.weights import Weights, closed_tree, load_weights, weights_dims
from presk.types import TreeType


def initial(module: TreeType, dims: object, seed: object) -> dict[str, Array]:
    tree = closed_tree(module, given_dims(dims))
    check_room([tree], f"the parameters `{tree}`")
    return by_path(initialize(tree, seed_key(seed_of(seed))))


def read(
    module: TreeType, source: Weights, dims: object, names: Names, missing: Missing, note: Note
) -> dict[str, Array]:
    check_names(names)
    missing, sizes = one_of(missing, "`missing`", ("error", "init")), given_dims(dims)
    tree = closed_tree(module, sizes)
    is_plain = names is None and missing == "error"
    if is_plain and isinstance(source, str | os.PathLike) and is_container(source):
        size = os.path.getsize(source) if os.path.isfile(source) else 0
        require_bytes(size, f"the weights in {source}", "`prog.generate` reads a leaf at a time")
        return dict(writer(tree)(read_weights(source, tree, sizes, note)))
    value, leftovers = import_tree(tree, source, names, missing)
    for remark in leftovers.remarks:
        note(remark)
    return dict(writer(tree)(value))


def write(
    module: TreeType, params: object, path: StrPath, dims: object, names: Names, note: Note
) -> None:
    if not isinstance(params, Mapping):
        raise PreskError(None, f"`params` is a dict of arrays, not a `{type(params).__name__}`")
    check_names(names)
    path = path_of(path, "`path`")
    sizes = weights_dims(module, params, given_dims(dims), "params")
    tree, is_foreign = closed_tree(module, sizes), path.endswith(".safetensors")
    value = load_weights(module, params, sizes, "params", compressed=not is_foreign)
    if is_foreign:
        write_safetensors(path, tree, value, names, note=note)
    elif names is not None:
        raise PreskError(None, "a .psk.d file has the paths, so only .safetensors takes `names`")
    else:
        write_weights(path, tree, value)


def check_names(names: object) -> None:
    if not isinstance(names, str | os.PathLike | Mapping | None):
        raise PreskError(None, f"`names` is a dict or a path, not a `{type(names).__name__}`")
