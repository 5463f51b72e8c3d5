"""One pass forwards and backwards that gives the inputs and the cotangents of every matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from presk.analysis.compress.model import Example, Model, Params, Reals
from presk.analysis.compress.readings import Positions, Reading, read_otherwise, readings
from presk.analysis.compress.watching import watched
from presk.backends.device import Executable
from presk.core.algebra import Tensor
from presk.lowering.graph.algebra import MachineAlgebra
from presk.lowering.graph.graph import Graph, Loop, Node, needed
from presk.lowering.graph.trace import Trace
from presk.types import REAL, Binding, TensorType, TupleType, leaves
from presk.types.matrices import Axes


@dataclass(frozen=True)
class Layout:
    """How a leaf is a stack of matrices [outputs, inputs]."""

    shape: tuple[int, ...]
    axes: Axes

    @property
    def layers(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.shape[: self.axes.stacks]))

    @property
    def outputs(self) -> int:
        return self.axes.sizes(self.shape)[1]

    @property
    def inputs(self) -> int:
        return self.axes.sizes(self.shape)[2]

    def matrix(self, leaf: Any, layer: tuple[int, ...]) -> Reals:
        flat = self._view(leaf, layer).reshape(self.outputs, self.inputs)
        return np.ascontiguousarray(flat, np.float32)

    def store(self, leaf: Reals, layer: tuple[int, ...], matrix: Reals) -> None:
        view = self._view(leaf, layer)
        view[...] = matrix.reshape(view.shape)

    def _view(self, leaf: Any, layer: tuple[int, ...]) -> Any:
        return leaf.transpose(self.axes.order(len(self.shape)))[layer]


class Place(NamedTuple):
    """One matrix: a leaf, and its position in the stacks around it."""

    path: str
    layer: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.path + "".join(f"[{k}]" for k in self.layer)


class Multiplied(NamedTuple):
    """What met a matrix, [rows, inputs], and the cotangents [rows, outputs] of the results."""

    inputs: Reals
    cotangents: Reals


class LookedUp(NamedTuple):
    """The rows that were looked up, and their cotangents [rows, inputs]."""

    rows: Positions
    cotangents: Reals


@dataclass(frozen=True)
class _Pass:
    """`run` gives the value of each of the `nodes`."""

    graph: Trace
    readings: list[Reading]
    nodes: list[Node]
    run: Executable


class Observer:
    """`layouts` has the leaves that the program reads as matrices on the `first` example."""

    def __init__(
        self,
        model: Model,
        params: Params,
        first: Example,
        is_wanted: Callable[[Layout], bool] = bool,
    ) -> None:
        self._model, self._params, self._first, self._is_wanted = model, params, first, is_wanted
        self._heard: list[tuple[Graph, tuple[Loop, ...], Node, Node]] = []
        self._pipeline = model.whitened(lambda core: watched(core, self._hear))
        self._found: list[tuple[Trace, list[tuple[int, Reading | None]]]] = []
        self._pass: _Pass | None = None

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        ways: dict[int, set[Axes | None]] = {}
        for number, x in self._readings(self._first.dims)[1]:
            ways.setdefault(number, set()).add(Axes(x.stacks, x.contracted) if x else None)
        layouts, excluded = {}, read_otherwise(self._model.forward.traced(self._first.dims))
        for number, leaf in enumerate(self._model.leaves):
            if len(ways.get(number, ())) == 1 and number not in excluded:
                shape, (axes,) = np.shape(self._params[leaf.path]), ways[number]
                if axes and math.prod(shape) and self._is_wanted(layout := Layout(shape, axes)):
                    layouts[leaf.path] = layout
        return layouts

    def rows(self, example: Example) -> int:
        """Over which the measure of one example is a mean."""
        return math.prod(self._result_shapes(example)[0][:-1]) if self._model.logits else 1

    def observe(self, example: Example, seed: int) -> Iterator[tuple[Place, Multiplied | LookedUp]]:
        """The cotangents are those of random signs, which the seed draws."""
        current, random = self._built(example.dims), np.random.default_rng(seed)
        signs = tuple(_signs(random, shape) for shape in self._result_shapes(example))
        args = [*self._model.arguments(self._params, example), signs]
        values = dict(zip(current.nodes, current.run(args, example.dims), strict=True))
        for reading in current.readings:
            path = self._model.leaves[reading.leaf].path
            layout = self.layouts[path]
            for part in reading.parts(example.dims):
                x, dy = (values[k][part.iteration] for k in (reading.operand, reading.cotangent))
                place = Place(path, part.layer)
                if reading.is_lookup:
                    rows = part.outputs[np.ravel(x)]
                    yield place, LookedUp(rows, _spread(dy, part.inputs, layout.inputs))
                    continue
                x = _spread(x, part.inputs, layout.inputs)
                dy = _spread(dy, part.outputs, layout.outputs)
                if reading.experts is None:
                    yield place, Multiplied(x, dy)
                    continue
                experts = np.ravel(values[reading.experts][part.iteration])
                for expert in np.unique(experts).tolist():
                    own = experts == expert
                    yield Place(path, (*part.layer[:-1], expert)), Multiplied(x[own], dy[own])

    def _result_shapes(self, example: Example) -> list[tuple[int, ...]]:
        results = leaves(Binding.numbers(example.dims).type(self._model.forward.entry.result))
        return [tuple(x.type.extents) for x in results if isinstance(x.type, TensorType)]

    def _hear(self, result: Tensor, cotangent: Tensor) -> None:
        assert isinstance(result.algebra, MachineAlgebra)
        graph = result.algebra.graph
        self._heard.append((graph, tuple(graph.loops), result.data, cotangent.data))

    def _readings(self, dims: Mapping[str, int]) -> tuple[Trace, list[tuple[int, Reading | None]]]:
        trace = self._pipeline.traced(dims)
        if not any(trace is known for known, _ in self._found):
            # A fold is traced again when its state turns out wider, and only the last one counts.
            live = {x.loop for x in needed(x for x in trace.outputs if isinstance(x, Node))}
            heard = (x for x in self._heard if live.issuperset(x[1]))
            found = [pair for x in heard for pair in readings(*x, self._model.leaves).items()]
            self._found.append((trace, found))
            self._heard.clear()
        return next(pair for pair in self._found if pair[0] is trace)

    def _built(self, dims: Mapping[str, int]) -> _Pass:
        trace, found = self._readings(dims)
        if self._pass is None or self._pass.graph is not trace:
            paths = [leaf.path for leaf in self._model.leaves]
            wanted = [x for leaf, x in found if x and paths[leaf] in self.layouts]
            every = (node for x in wanted for node in (x.operand, x.cotangent, x.experts) if node)
            nodes = list(dict.fromkeys(every))
            # Only the number of the result's leaves matters, since the graph has their shapes.
            result = TupleType((REAL,) * len(nodes))
            run = self._pipeline.inspecting(
                replace(trace, outputs=tuple(nodes)), result, merge=True
            )
            self._pass = _Pass(trace, wanted, nodes, run)
        return self._pass


def _signs(random: np.random.Generator, shape: tuple[int, ...]) -> Reals:
    count = math.prod(shape)
    bits = np.unpackbits(np.frombuffer(random.bytes(-(-count // 8)), np.uint8), count=count)
    return (1 - 2 * bits.view(np.int8)).astype(np.float32).reshape(shape)


def _spread(values: Reals, positions: Positions, count: int) -> Reals:
    """Rows of `count` elements, with the values at these positions and zeros elsewhere."""
    rows = np.reshape(values, (-1, len(positions)))
    if np.array_equal(positions, np.arange(count)):
        return rows
    whole = np.zeros((len(rows), count), np.float32)
    np.add.at(whole.T, positions, rows.T)
    return whole
