"""A graph's nodes, without the dead ones, and with what exporters take apart put together."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from presk.interop.importing.onnx.reading import File, reads_of
from presk.interop.importing.onnx.scopes import is_dotted
from presk.interop.importing.onnx.values import decimal, is_real

# An operator and the patterns of its inputs; a name for any value; a number; or a vector of one.
Pattern = tuple[Any, ...] | str | float | list[float]
Found = dict[str, str]

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_STANDARDISED = ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", ("Pow", _CENTRED, 2.0)), "eps")))
_PHI = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_GELUS = (
    ("Mul", ("Mul", "x", _PHI), 0.5),
    ("Mul", ("Mul", "x", 0.5), _PHI),
    ("Mul", "x", ("Mul", 0.5, _PHI)),
)
_SILU = ("Mul", "x", ("Sigmoid", "x"))
_SCORES = ("MatMul", ("Mul", "q", "q_scale"), ("Mul", "k", "k_scale"))
_ZEROS: tuple[Pattern, ...] = (0.0, [0.0])
_MASKED = [("Add", _SCORES, ("Where", "mask", zero, "low")) for zero in _ZEROS]
_SHARES = [("Softmax", x) for x in (*_MASKED, _SCORES)]
_ATTENDED = "q q_scale k k_scale v mask low"
_PLACES = ("Add", "columns", ("Mul", "rows", ("Gather", ("Shape", "x"), [1.0])))
# A pattern, the operator for it, that one's inputs and its attributes.
_FUSIONS: list[tuple[Pattern, str, str, dict[str, int]]] = [
    *((x, "Gelu", "x", {}) for x in _GELUS),
    (_SILU, "Silu", "x", {}),
    (("Gather", ("Flatten", "x"), _PLACES), "GatherPairs", "x rows columns", {}),
    *(
        (("MatMul", own, "v"), "Attention", _ATTENDED, {"is_guarded": int(own is not x)})
        for x in _SHARES
        for own in (x, *(("Where", ("IsNaN", x), zero, x) for zero in _ZEROS))
    ),
]
# The attributes that a node in a pattern may have.
_ATTRIBUTES: dict[str, Sequence[Mapping[str, Any]]] = {
    "Softmax": [{"axis": -1}],
    "Flatten": [{"axis": 2}],
    "Gather": [{}, {"axis": 0}],
    "Shape": [{}, {"start": 0}],
}


def simplified(file: File) -> tuple[list[NodeProto], dict[str, TensorProto]]:
    """The nodes, and the initializers by the names that those read."""
    graph = file.model.graph
    tensors, nodes = {x.name: x for x in graph.initializer}, []
    results = [x.name for x in graph.output]
    for node in graph.node:
        # PyTorch stores equal weights once, and gives them their other names thus.
        if node.op_type == "Identity" and len(node.input) == len(node.output) == 1:
            (old,), (new,) = node.input, node.output
            if old in tensors and (is_dotted(new) or new.startswith("onnx::")):
                tensors[new] = tensors[old]
                continue
        nodes.append(node)
    matcher = _Matcher(file, nodes, tensors)
    return live([matcher.fused(node) or node for node in nodes], results), tensors


def live(nodes: Sequence[NodeProto], results: Sequence[str]) -> list[NodeProto]:
    needed, kept = set(results), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(reads_of(node))
            kept.append(node)
    return kept[::-1]


class _Matcher:
    def __init__(
        self, file: File, nodes: Sequence[NodeProto], tensors: Mapping[str, TensorProto]
    ) -> None:
        self._file = file
        self._makers = {x.output[0]: x for x in nodes if len(x.output) == 1 and not x.domain}
        self._tensors = {name: x for name, x in tensors.items() if not is_dotted(name)}
        for name, node in self._makers.items():
            if node.op_type == "Constant" and len(node.attribute) == 1:
                self._tensors[name] = node.attribute[0].t

    def fused(self, node: NodeProto) -> NodeProto | None:
        if len(node.output) != 1 or node.domain:
            return None
        name = node.output[0]
        if (found := self._match(_STANDARDISED, name, {})) and (
            eps := self._number(found["eps"])
        ) is not None:
            return _like(node, "presk.LayerNormalization", [found["x"]], axis=-1, epsilon=eps)
        for pattern, operator, operands, attributes in _FUSIONS:
            if found := self._match(pattern, name, {}):
                inputs = [found[x] for x in operands.split() if x in found]
                return _like(node, f"presk.{operator}", inputs, **attributes)
        if node.op_type == "GatherND" and len(node.input) == 2:
            # Joined, the coordinates would be reals with every axis.
            maker = self._makers.get(node.input[1])
            if maker and maker.op_type == "Concat" and _attributes(maker) == {"axis": -1}:
                inputs = [node.input[0], *maker.input]
                return _like(node, "presk.GatherND", inputs, **_attributes(node))
        return None

    def _number(self, name: str, rank: int = 0) -> float | None:
        tensor = self._tensors.get(name)
        if tensor is None or not tensor.data_type or list(tensor.dims) != [1] * rank:
            return None
        value = self._file.array(tensor).reshape(-1)[0]
        if value.dtype == np.float32:
            return decimal(float(value))
        return (
            float(value)
            if is_real(tensor.data_type) or np.issubdtype(value.dtype, np.integer)
            else None
        )

    def _match(self, pattern: Pattern, name: str, found: Found) -> Found | None:
        if isinstance(pattern, str):
            return found | {pattern: name} if found.get(pattern, name) == name else None
        if isinstance(pattern, float | list):
            number = self._number(name, np.ndim(pattern))
            return found if number is not None and np.allclose(number, pattern, 1e-7, 0) else None
        operator, *operands = pattern
        node = self._makers.get(name)
        if node is None or node.op_type != operator:
            return None
        inputs = list(node.input)
        if operator == "ReduceMean":
            given = _attributes(node)
            axes = [self._number(inputs.pop(), 1)] if len(inputs) == 2 else given.get("axes")
            if axes != [-1] or given.get("keepdims", 1) != 1:
                return None
        elif _attributes(node) not in _ATTRIBUTES.get(operator, [{}]):
            return None
        if len(inputs) != len(operands):
            return None
        for order in [inputs, inputs[::-1]][: 1 + (operator in ("Add", "Mul"))]:
            own: Found | None = found
            for operand, input_ in zip(operands, order, strict=True):
                own = None if own is None else self._match(operand, input_, own)
            if own is not None:
                return own
        return None


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {x.name: [*x.ints] if x.type == x.INTS else x.i for x in node.attribute}


def _like(node: NodeProto, operator: str, inputs: Sequence[str], **attributes: Any) -> NodeProto:
    own = helper.make_node(operator, inputs, node.output, node.name, **attributes)
    own.metadata_props.extend(node.metadata_props)
    return own
