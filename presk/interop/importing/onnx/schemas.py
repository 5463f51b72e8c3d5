"""What ONNX's own definition of an operator says about a node."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from presk.interop.importing.graph import current
from presk.interop.importing.onnx.reading import File, shown
from presk.interop.importing.onnx.values import Constant, Value, decimal
from presk.interop.importing.refusal import Refusal

Opsets = Mapping[str, int]
# The attributes that may be infinite.
_UNBOUNDED = ("min", "max", "value", "extrapolation_value")
_INVALID = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    IndexError,
    RuntimeError,
)


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if x.domain == "ai.onnx" else x.domain: x.version for x in imports}


@lru_cache(maxsize=1024)
def schema_of(operator: str, domain: str, version: int) -> defs.OpSchema:
    if not domain and version > (newest := defs.onnx_opset_version()):
        raise Refusal(f"the model has opset {version}, and `onnx` knows {newest}", "update `onnx`")
    if domain and not (0 < version < 2**31 and defs.has(operator, version, domain)):
        raise Refusal(f"Presk has no such operator of the domain `{shown(domain)}`")
    if version < 1 or not defs.has(operator, version, domain):
        raise Refusal(f"ONNX's opset {version} has no such operator")
    return defs.get_schema(operator, version, domain)


def defaults_of(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    return {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}


def attribute_value(file: File, attribute: AttributeProto) -> Any:
    def simple(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(simple, value)]
        if isinstance(value, TensorProto):
            return file.array(value)
        if isinstance(value, float):
            if math.isnan(value) or (math.isinf(value) and attribute.name not in _UNBOUNDED):
                raise Refusal(f"its attribute `{shown(attribute.name)}` is {value}")
            return decimal(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return simple(helper.get_attribute_value(attribute))


def type_of(value: Value) -> TypeProto:
    """At the example."""
    if isinstance(value, list):
        elem = value[0].elem if value else TensorProto.FLOAT
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(elem, None))
    if value is None:
        return TypeProto()
    return helper.make_tensor_type_proto(value.elem, [*map(current().example, value.shape)])


def inferred(
    schema: defs.OpSchema, node: NodeProto, inputs: Sequence[Value], version: int
) -> list[tuple[int, list[int | None] | None]]:
    """Each result's type and shape at the example, as far as they are told. It checks the node."""
    named = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
    data = {}
    for name, value in named.items():
        if isinstance(value, Constant):
            array = value.array
            if array.dtype == object:
                dtype = helper.tensor_dtype_to_np_dtype(value.elem)
                array = np.reshape([*map(current().example, array.flat)], array.shape).astype(dtype)
            if node.op_type == "Range" and array.size == 1:
                # ONNX's own definitions give it vectors, which its check does not allow.
                array = array.reshape(())
                named[name] = Constant(value.elem, array)
            data[name] = onnx.numpy_helper.from_array(array)
    types = {name: type_of(value) for name, value in named.items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=[helper.make_opsetid(schema.domain, version)]
        )
    except _INVALID as error:
        fault = shown(str(error).strip().partition("\n")[0].rpartition("Error] ")[2][:119])
        raise Refusal(f"ONNX finds it invalid: {fault}") from None
    results: list[tuple[int, list[int | None] | None]] = []
    for name in node.output:
        own = found.get(name, TypeProto())
        own = (own.sequence_type.elem_type if own.HasField("sequence_type") else own).tensor_type
        shape = [x.dim_value if x.HasField("dim_value") else None for x in own.shape.dim]
        results.append((own.elem_type, shape if own.HasField("shape") else None))
    return results


def has_body(schema: defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body_of(schema: Any, node: NodeProto, inputs: Sequence[Value], version: int) -> FunctionProto:
    """ONNX's definition of the node by other operators."""
    general = schema.function_opset_versions
    versions = sorted(general or schema.context_dependent_function_opset_versions)
    if not versions:
        raise Refusal("Presk lacks this form of it")
    chosen = max((x for x in versions if x <= version), default=versions[0])
    if general:
        data = schema.get_function_with_opset_version(chosen)
    else:
        types = [type_of(x).SerializeToString() for x in inputs]
        given = chosen, node.SerializeToString(), types
        data = schema.get_context_dependent_function_with_opset_version(*given)
    body: FunctionProto = FunctionProto.FromString(data)
    if not body.output:
        raise Refusal("ONNX does not define this form of it by other operators")
    return body
