"""The files of `conformance/`: one call's arguments, and what two backends make of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.dataset import write_dataset
from presk.data.listeners import Progress
from presk.data.weights import write_weights
from presk.interop.export.c.interface import weights_tree
from presk.interop.export.c.model import Model
from presk.interop.export.c.stored import Contents
from presk.interop.export.c.text import SOURCES
from presk.interop.export.directory import Content
from presk.interop.export.templates import filled
from presk.language.notation.shell import quoted
from presk.running.pipeline import Pipeline
from presk.types import TupleType, flatten

WEIGHTS, INPUTS = "conformance/weights.psk.d", "conformance/inputs.psk.d"


def argument_paths(model: Model, checkpoint: Path | None) -> list[str]:
    """What `model` reads, from the export's directory."""
    weights = [str(checkpoint or WEIGHTS)] if model.weights.type else []
    return weights + [INPUTS] * bool(model.inputs.type)


def conformance_files(
    model: Model,
    arguments: Sequence[Any],
    checkpoint: Path | None,
    *,
    exact: bool,
    progress: Progress,
) -> dict[str, Content]:
    """`checkpoint` is a file that holds the first argument, and stays where it is."""
    pipeline, entry = model.pipeline, model.pipeline.entry
    files: dict[str, Content] = {}
    if (tree := weights_tree(entry, model.dims)) and checkpoint is None:
        files[WEIGHTS] = partial(write_weights, tree=tree, value=arguments[0])
    values = flatten(TupleType(tuple(x.type for x in entry.parameters)), tuple(arguments))
    tensors = [x for x, field in zip(values, model.arguments, strict=True) if field.stored]
    if model.inputs.type:
        files[INPUTS] = _writer(model.inputs, tensors[len(model.weights.leaves) :])
    backends = {"native": pipeline}
    if exact:
        options = replace(pipeline.options, backend="interp")
        backends["exact"] = Pipeline(pipeline.core, entry, options)
    for name, backend in backends.items():
        result = backend.executable(progress=progress)(arguments, model.dims)
        files[f"conformance/{name}.psk.d"] = _writer(model.result, flatten(entry.result, result))
    paths = "".join(f"{quoted(x)} " for x in argument_paths(model, checkpoint))
    script = filled(SOURCES / "check.sh", files=paths, has_exact=str(exact).lower())
    return files | {"conformance/check.sh": script}


def _writer(contents: Contents, leaves: Sequence[Any]) -> Callable[[Path], None]:
    assert contents.type is not None
    sample = [_with_plain_nans(np.asarray(leaf))[None] for leaf in leaves]
    return partial(write_dataset, type_text=contents.type, count=1, blocks=[sample])


def _with_plain_nans(leaf: NDArray[Any]) -> NDArray[Any]:
    """Without a sign or a payload, as `model` writes them."""
    is_nan = np.not_equal(leaf, leaf)
    return np.where(is_nan, np.array(np.nan, leaf.dtype), leaf) if is_nan.any() else leaf
