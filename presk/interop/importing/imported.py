"""An imported model: its checked program and its weights, and how near it is to the original."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Layout
from presk.data.files import StrPath
from presk.data.listeners import Progress, ignore
from presk.data.weights import write_leaves
from presk.diag import Code, PreskError
from presk.interop.importing import layout
from presk.interop.importing.graph import Graph, Kind
from presk.interop.importing.source import Source, source_of
from presk.interop.importing.tensor import DType, Tensor, as_mask, as_reals
from presk.language import front
from presk.types.formats import Format

FILE = "model.psk"


@dataclass(frozen=True)
class Imported:
    source: Source
    checked: front.Checked

    def shapes(self) -> dict[str, tuple[int, ...]]:
        columns = Layout.of(self.checked.tree(self.source.module)).columns
        return {column.path: column.type.extents for column in columns}

    def params(self) -> dict[str, NDArray[Any]]:
        """Copies, so that the original and the import change apart."""
        params = {}
        for path, shape in self.shapes().items():
            layers = self.source.leaves[path]
            for k, leaf in enumerate(layers):
                own = leaf.read()
                if not k:
                    params[path] = np.empty(shape, np.result_type(own.dtype, np.float32))
                params[path].reshape(len(layers), *own.shape)[k] = own
        return params

    def write_weights(self, path: StrPath, progress: Progress = ignore) -> None:
        """With one of the original's tensors in memory at a time, but for nested stacks."""
        shapes, leaves = self.shapes(), self.source.leaves
        wide = (leaves[name][0].read().dtype == np.float64 for name in shapes)
        encodings = [Format.F64 if is_wide else Format.F32 for is_wide in wide]

        def parts(name: str, encoding: Format) -> Iterator[NDArray[Any]]:
            layers, shape = leaves[name], shapes[name]
            count = shape[0] if len(layers) > 1 else 1
            each = len(layers) // count
            for k in range(count):
                own = [np.asarray(x.read(), encoding.numpy) for x in layers[k * each :][:each]]
                yield (np.stack(own) if each > 1 else own[0]).reshape(shape[count > 1 :])

        tree = self.checked.tree(self.source.module)
        write_leaves(path, tree, map(parts, shapes, encodings), encodings, progress)

    def tensors(self, params: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
        """The original's tensors by their names, flat."""
        for path, layers in self.source.leaves.items():
            whole = np.asarray(params[path])
            parts = whole.reshape(len(layers), whole.size // len(layers))
            for leaf, part in zip(layers, parts, strict=True):
                yield from ((name, part) for name in leaf.sources)


def finished(graph: Graph, outputs: Sequence[Tensor]) -> Imported:
    """Call it while the graph is being built."""
    graph.enter([])
    source = source_of(graph, [_result(x).node for x in outputs])
    try:
        return Imported(source, front.loads(source.text, name=FILE))
    except PreskError as error:
        message = "the model's translation is no valid program"
        advice = "if lengths vary, narrow their ranges or fix them"
        refusal = PreskError(Code.E9006, message, help=advice)
        raise PreskError.of([*refusal.found, *error.found[:3]]) from None


def _result(x: Tensor) -> Tensor:
    x = layout.arranged(x)
    if x.dtype is DType.BOOL:
        return as_mask(x)
    return x if x.dtype is DType.INT and x.node.kind is Kind.INDEX else as_reals(x)


def gap(ours: Sequence[Any], theirs: Sequence[Any]) -> float:
    """The largest difference, relative to the largest finite element of the output that has it."""
    worst = 0.0
    for pair in zip(ours, theirs, strict=True):
        a, b = (np.asarray(x) + np.float32(0) for x in pair)
        if a.shape != b.shape:
            return math.inf
        finite = np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return math.inf
        with np.errstate(invalid="ignore"):
            difference = float(np.max(np.abs(a - b), initial=0, where=finite))
        size = float(np.max(np.abs(b), initial=0, where=finite))
        worst = max(worst, math.inf if math.isnan(difference) else difference / (size or 1))
    return worst
