"""Which of a graph's initializers are parameters, which buffers and which constants."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from presk.interop.importing.onnx.operators import ROWS
from presk.interop.importing.onnx.reading import File, nested, subgraphs
from presk.interop.importing.onnx.scopes import NAME, is_dotted
from presk.interop.importing.onnx.values import SMALL, Constant, Stored, is_real, plain

_AFFINE = ("", "weight", "bias")
_RECURRENT = ("", "weight_ih", "weight_hh", "bias")
# What an operator's inputs are called, where the file has no name of the user's for them.
_ROLES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("Gemm", "Conv", "ConvTranspose", "PRelu"), _AFFINE),
    **{f"{x}Normalization": _AFFINE for x in ("Layer", "presk.Layer", "Group", "Instance", "RMS")},
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _RECURRENT),
    "BatchNormalization": (*_AFFINE, "running_mean", "running_var"),
    "MatMul": ("weight", "weight"),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), ("", "weight")),
    **dict.fromkeys(("Gather", "DequantizeLinear"), ("weight",)),
    "Add": ("bias", "bias"),
    "Mul": ("scale", "scale"),
}
# An operand of these may as well be a mask or a table.
_UNTELLING = frozenset({"Add", "Mul", "Gather", "MatMul"})
_MADE_UP = re.compile(r".*[:/].*|(val_|_v_|const_fold_opt__)?[0-9]*", re.DOTALL)
_LISTED = re.compile(r"^\w+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'", re.MULTILINE)


@dataclass(frozen=True)
class Weight:
    tensor: TensorProto
    role: str
    is_buffer: bool


def weights_of(
    file: File, nodes: Sequence[NodeProto], tensors: dict[str, TensorProto]
) -> dict[str, Weight]:
    """Of the graph's `tensors` and its subgraphs' and `Constant` nodes', those that are leaves."""
    graph, every = file.model.graph, list(nested(nodes))
    tensors = tensors | {x.name: x for n in every for g in subgraphs(n) for x in g.initializer}
    written = {x.output[0]: x.attribute[0].t for x in every if _is_constant(x)}
    facts = {x.key: x.value for x in graph.metadata_props}
    signature = facts.get("pkg.torch.export.ExportedProgram.graph_signature", "")
    kinds = {name: kind for kind, name in _LISTED.findall(signature)}
    roles, certain, fixed = dict[str, str](), set[str](), _fixed(every)
    for node in every:
        for name, role in zip(node.input, _ROLES.get(node.op_type, ()), strict=False):
            if role and roles.setdefault(name, role) == role and node.op_type not in _UNTELLING:
                certain.add(name)

    weights = {}
    for name, tensor in (written | tensors).items():
        count, is_own = math.prod(tensor.dims), name in tensors and not _MADE_UP.fullmatch(name)
        role = name[:NAME] if is_own else roles.get(name, "constant")
        is_weight = name in kinds or (role in _AFFINE[1:] and is_own) or name in certain
        is_weight = is_weight or (name in tensors and (count > 1 or is_dotted(name)))
        if is_real(tensor.data_type) and count and is_weight and name not in fixed:
            is_statistic = roles.get(name, "").startswith("running_") or ".running_" in name
            is_unknown = not is_own and name not in roles
            is_buffer = kinds.get(name, "PARAMETER") != "PARAMETER" or is_statistic or is_unknown
            weights[name] = Weight(tensor, role, is_buffer)
        elif count > SMALL:
            weights[name] = Weight(tensor, role, True)
    return weights


def _is_constant(node: NodeProto) -> bool:
    is_whole = len(node.output) == len(node.attribute) == 1
    return node.op_type == "Constant" and is_whole and node.attribute[0].HasField("t")


def _fixed(nodes: Sequence[NodeProto]) -> set[str]:
    """The names whose values a shape or an axis depends on."""
    names: set[str] = set()
    for node in reversed(nodes):
        if node.op_type not in ("Shape", "Size") and not names.isdisjoint(node.output):
            names.update(filter(None, node.input[: 1 if node.op_type == "CastLike" else None]))
        elif row := ROWS.get(node.op_type):
            names.update(x for k, x in enumerate(node.input) if x and row.is_fixed(k))
    return names


def value_of(file: File, name: str, tensor: TensorProto, is_leaf: bool) -> Constant | Stored:
    if is_leaf or math.prod(tensor.dims) > SMALL:
        return Stored(
            tensor.data_type,
            [*tensor.dims],
            name,
            lambda: plain(file.array(tensor), tensor.data_type),
        )
    return Constant(tensor.data_type, file.array(tensor))
