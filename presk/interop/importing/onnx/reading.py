"""An ONNX file, opened and found whole."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from presk.data.files import reading, size_of
from presk.data.foreign import looks_like, looks_like_text
from presk.diag import Code, PreskError, limits
from presk.diag.text import printable

# Protobuf's own limit. Larger models have their weights in other files.
FILE_BYTES = 2**31
NODES = 100_000
_SHOWN = 120
# The types that lie several to a byte.
_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


def shown(name: str) -> str:
    """A name from the file, for a message."""
    return printable(name if len(name) <= _SHOWN else f"…{name[1 - _SHOWN :]}")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def reads_of(node: NodeProto) -> list[str]:
    """Its inputs, and every name that its subgraphs read."""
    inner = list(nested([node]))
    results = [x.name for own in inner for graph in subgraphs(own) for x in graph.output]
    return [*(name for own in inner for name in own.input if name), *results]


@dataclass(frozen=True)
class File:
    path: Path
    model: ModelProto

    def damaged(self, fault: str) -> PreskError:
        return PreskError(Code.E9003, f"{self.path} is damaged: {fault}")

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        own = tensor
        if tensor.data_location == TensorProto.EXTERNAL:
            path, offset, length = self._place(tensor)
            own = TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            with reading(path) as file:
                file.seek(offset)
                own.raw_data = file.read(length)
        try:
            return numpy_helper.to_array(own)
        except (ValueError, TypeError):
            fault = f"`{shown(tensor.name)}` does not hold the elements of {list(tensor.dims)}"
            raise self.damaged(fault) from None

    def check_tensor(self, tensor: TensorProto) -> None:
        name, shape = shown(tensor.name), list(tensor.dims[: limits.AXES + 1])
        if tensor.data_type not in helper.get_all_tensor_dtypes():
            raise self.damaged(f"`{name}` has the unknown type {tensor.data_type}")
        if len(shape) > limits.AXES:
            raise self.damaged(
                f"`{name}` has {len(tensor.dims):,} axes; the limit is {limits.AXES}"
            )
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > limits.ELEMENTS:
            raise self.damaged(f"`{name}` has the shape {shape}; the limit is 2⁴⁸ elements")
        if tensor.data_location != TensorProto.EXTERNAL:
            self.array(tensor)
            return
        path, offset, length = self._place(tensor)
        with reading(path) as file:
            if (size := size_of(file)) < offset + length:
                fault = f"it has {size:,} bytes, and `{name}` ends at {offset + length:,}"
                raise PreskError(Code.E9003, f"{path} is cut short: {fault}")

    def _place(self, tensor: TensorProto) -> tuple[Path, int, int]:
        """The file of an external tensor, and the offset and the length there."""
        name, entries = shown(tensor.name), {x.key: x.value for x in tensor.external_data}
        location = PurePath(entries.get("location", ""))
        path = self.path.parent / location
        # In the Hub's cache, both files are links into one other folder.
        homes = os.path.realpath(self.path.parent), os.path.dirname(os.path.realpath(self.path))
        is_plain = location.parts and not location.is_absolute() and "\0" not in str(location)
        if not (is_plain and any(map(Path(os.path.realpath(path)).is_relative_to, homes))):
            message = f"{self.path} has `{name}` in `{shown(str(location))}`"
            raise PreskError(Code.E9002, f"{message}, which is no file in the model's folder")
        if not os.path.exists(path):
            message = f"{self.path} has `{name}` in `{shown(str(location))}`, which is missing"
            raise PreskError(Code.E9002, message, help="copy that file beside the model")
        width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        bits = _BITS.get(TensorProto.DataType.Name(tensor.data_type), 8 * width)
        length, offset = -(-math.prod(tensor.dims) * bits // 8), entries.get("offset", "0")
        if not (offset.isascii() and offset.isdecimal() and len(offset) < 19):
            raise self.damaged(f"`{name}` has the offset `{shown(offset)}`")
        if (given := entries.get("length", str(length))) != str(length):
            raise self.damaged(f"`{name}` needs {length:,} bytes, and has `{shown(given)}`")
        return path, int(offset), length


def open_file(path: Path) -> File:
    file = File(path, _parsed(path))
    model = file.model
    nodes = list(nested([*model.graph.node, *(x for own in model.functions for x in own.node)]))
    if len(nodes) > NODES:
        raise PreskError(Code.E9003, f"{path} has {len(nodes):,} nodes; the limit is {NODES:,}")
    if _has_bad_text(model):
        raise file.damaged("a name in it is not UTF-8")
    for graph in (model.graph, *(x for node in nodes for x in subgraphs(node))):
        for tensor in graph.initializer:
            file.check_tensor(tensor)
    defaults = (x for own in model.functions for x in own.attribute_proto)
    for attribute in (*defaults, *(x for node in nodes for x in node.attribute)):
        if attribute.HasField("t"):
            file.check_tensor(attribute.t)
    _check_order(file)
    return file


def _parsed(path: Path) -> ModelProto:
    with reading(path) as file:
        if (size := size_of(file)) >= FILE_BYTES:
            message = f"{path} has {size:,} bytes; the limit is {FILE_BYTES - 1:,}"
            raise PreskError(Code.E9003, message, help="save its weights as external data")
        data = file.read()
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = ModelProto()
    if model.ir_version > 0 and model.graph.output and model.opset_import:
        return model
    # Every writer starts with the field `ir_version`.
    if data.startswith(b"\x08"):
        raise PreskError(Code.E9003, f"{path} is cut short or damaged: it is no whole ONNX model")
    other = looks_like(data[:64]) or looks_like_text(data[:64])
    what = other.what if other else f"something that starts with {data[:8]!r}" if data else "empty"
    raise PreskError(
        Code.E9002, f"{path} is not an ONNX model: it is {what}", help=other.help if other else None
    )


def _has_bad_text(message: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    fields = message.DESCRIPTOR.fields
    for field in (x for x in fields if x.type in (x.TYPE_STRING, x.TYPE_MESSAGE)):
        own = getattr(message, field.name)
        if not field.is_repeated:
            own = [own] if message.HasField(field.name) else []
        if field.type == field.TYPE_MESSAGE:
            if any(map(_has_bad_text, own)):
                return True
        elif field.name != "doc_string" and any(isinstance(x, bytes) for x in own):
            return True
    return False


def _check_order(file: File) -> None:
    graph = file.model.graph
    made = {x.name for x in (*graph.input, *graph.initializer)}
    made |= {x.values.name for x in graph.sparse_initializer}
    later = {name for node in graph.node for name in node.output}
    for node in graph.node:
        for name in (x for x in node.input if x and x not in made):
            fault = "before it is made: the graph has a cycle, or is out of order"
            fault = fault if name in later else "and nothing makes that"
            raise file.damaged(f"its `{shown(node.op_type)}` reads `{shown(name)}` {fault}")
        for name in filter(None, node.output):
            if name in made:
                raise file.damaged(f"it makes `{shown(name)}` twice")
            made.add(name)
    for name in (x.name for x in graph.output if x.name not in made):
        raise file.damaged(f"nothing makes its output `{shown(name)}`")
