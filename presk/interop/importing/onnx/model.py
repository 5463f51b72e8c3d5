"""An ONNX model as a program."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from onnx import ValueInfoProto

from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.interop.importing import stored
from presk.interop.importing.imported import Imported, finished
from presk.interop.importing.onnx.fusing import simplified
from presk.interop.importing.onnx.lengths import Lengths
from presk.interop.importing.onnx.reading import File, shown
from presk.interop.importing.onnx.scopes import NAME, Scopes
from presk.interop.importing.onnx.values import Computed, dtype_of
from presk.interop.importing.onnx.walking import Unknown, Walk
from presk.interop.importing.onnx.weights import weights_of
from presk.interop.importing.refusal import Refusal, Refusals
from presk.interop.importing.tensor import DType
from presk.types.polynomial import evaluate

Example = Mapping[str, NDArray[Any]]
# How often the lengths may be narrowed, after each of which the import starts again.
_LESSONS = 64


@dataclass(frozen=True)
class Input:
    name: str
    elem: int
    # At the example.
    shape: Sequence[int]
    # Of integers that index something, its length.
    bound: int | None


@dataclass(frozen=True)
class Translation:
    imported: Imported
    inputs: Sequence[Input]
    # The elements of the largest tensor, at the example.
    largest: int


class _Narrowed(Exception):
    """The lengths have learnt from a refusal."""


def inputs_of(file: File) -> list[ValueInfoProto]:
    """An input that has an initializer is that initializer."""
    graph = file.model.graph
    given = {x.name for x in graph.initializer}
    inputs, refusals = [x for x in graph.input if x.name not in given], Refusals()
    for own in inputs:
        try:
            if not own.type.HasField("tensor_type"):
                raise Refusal("an input must be a tensor")
            dtype_of(own.type.tensor_type.elem_type)
        except Refusal as refusal:
            refusals.add(shown(own.name), "", "", refusal)
    for sparse in graph.sparse_initializer:
        refusals.add(shown(sparse.values.name), "", "", Refusal("Presk has no sparse tensors"))
    refusals.check()
    if len({x.name for x in inputs}) < len(inputs):
        raise file.damaged("two of its inputs have one name")
    return inputs


def import_model(file: File, dims: Mapping[str, int | str], example: Example | None) -> Translation:
    shapes = None if example is None else {name: x.shape for name, x in example.items()}
    model = _Model(file, Lengths(inputs_of(file), dims, shapes), example or {})
    for _ in range(_LESSONS):
        try:
            return model.translated()
        except _Narrowed:
            continue
    message = f"the model's lengths were narrowed {_LESSONS} times, and still do not fit"
    raise PreskError(Code.E9006, message, help=f"fix them with {option('dims')}")


class _Model:
    def __init__(self, file: File, lengths: Lengths, example: Example) -> None:
        self._file, self._lengths, self._example = file, lengths, example
        self._nodes, self._tensors = simplified(file)
        self._weights = weights_of(file, self._nodes, self._tensors)

    def translated(self) -> Translation:
        scopes, refusals = Scopes(self._nodes, self._weights), Refusals()
        walk, inputs, results = Walk(self._file, scopes, self._weights), {}, []
        self._lengths.declare(walk.graph)
        with walk.graph.building():
            walk.values |= {name: walk.stored(name, x) for name, x in self._tensors.items()}
            for own in inputs_of(self._file):
                try:
                    inputs[own.name] = walk.values[own.name] = self._input(walk, own)
                except Refusal as refusal:
                    refusals.add(shown(own.name), "", "", refusal)
            # Of the nodes that are refused for one reason, a message names the first.
            places: dict[tuple[str, str], str] = {}
            for k in scopes.order:
                try:
                    walk.run(k, node := self._nodes[k])
                except Refusal as refusal:
                    if self._lengths.learn(refusal):
                        raise _Narrowed from None
                    if self._is_about_lengths(refusal):
                        refusal.cure = f"fix the lengths that vary with {option('dims')}"
                    place = f"the node `{shown(node.name or node.output[0])}`"
                    place = places.setdefault((node.op_type, refusal.reason), place)
                    refusals.add(shown(node.op_type), shown(scopes.name(k)), place, refusal)
                except Unknown:
                    pass
            walk.graph.enter([])
            for name in (x.name for x in self._file.model.graph.output if x.name in walk.values):
                try:
                    results.append(walk.result(walk.values[name]))
                except Refusal as refusal:
                    refusals.add(shown(name), "", "", refusal)
            refusals.check()
            imported = finished(walk.graph, results)
        return Translation(imported, [self._described(*x) for x in inputs.items()], walk.largest)

    def _is_about_lengths(self, refusal: Refusal) -> bool:
        words, dims = set(re.findall(r"\w+", refusal.reason)), self._lengths.examples
        return bool(dims and words & {*dims, "dimension", "invalid"})

    def _input(self, walk: Walk, own: ValueInfoProto) -> Computed:
        elem, shape = own.type.tensor_type.elem_type, self._lengths.shapes[own.name]
        walk.measure(shape)
        dtype, example = dtype_of(elem), self._example.get(own.name)
        is_signed = dtype is DType.INT and example is not None and bool((example < 0).any())
        return Computed(elem, stored.given(own.name[:NAME], shape, dtype, is_signed=is_signed))

    def _described(self, name: str, value: Computed) -> Input:
        at, bound = self._lengths.examples, value.tensor.node.bound
        size = None if bound is None or bound.size is None else evaluate(bound.size, at)
        return Input(name, value.elem, [evaluate(n, at) for n in value.shape], size)
