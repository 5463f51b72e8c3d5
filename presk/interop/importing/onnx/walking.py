"""An ONNX graph, node by node."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

from presk.diag import Code, PreskError, limits
from presk.interop.importing import layout, stored
from presk.interop.importing.graph import Call, Graph, Leaf
from presk.interop.importing.onnx import schemas
from presk.interop.importing.onnx.control import Control
from presk.interop.importing.onnx.folding import FOLDED, folded
from presk.interop.importing.onnx.fusing import live
from presk.interop.importing.onnx.operators import ROWS
from presk.interop.importing.onnx.operators.table import Row
from presk.interop.importing.onnx.reading import File, shown
from presk.interop.importing.onnx.scopes import Scopes
from presk.interop.importing.onnx.values import (
    SMALL,
    Computed,
    Constant,
    Stored,
    Value,
    constant_tensor,
    dtype_of,
    plain,
)
from presk.interop.importing.onnx.weights import Weight, value_of
from presk.interop.importing.ops import arithmetic
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor

# With functions and loops written out.
OPERATIONS = 100_000
CALLS = 32
# How the operators fail on operands that ONNX's own checks let through.
_MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_INDEXING = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_LITERALS = {"float": TensorProto.FLOAT, "int": TensorProto.INT64}


@dataclass(frozen=True)
class _Body:
    """The graph or the function that a node stands in."""

    values: MutableMapping[str, Value]
    opsets: schemas.Opsets
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0
    is_function: bool = False


class Unknown(Exception):
    """An operand was refused."""


class Walk:
    def __init__(self, file: File, scopes: Scopes, weights: Mapping[str, Weight]) -> None:
        self.graph, self.values = Graph(scopes.root), dict[str, Value]()
        # The elements of the largest tensor, at the example.
        self.largest = 0
        self._file, self._scopes, self._weights = file, scopes, weights
        self._body = _Body(self.values, schemas.opsets_of(file.model.opset_import))
        self._functions = {(x.domain, x.name, x.overload): x for x in file.model.functions}
        self._control, self._count = Control(self), 0
        self._tidied: dict[tuple[Computed, Call], Tensor] = {}
        self._constants: dict[tuple[Constant, object], Tensor] = {}
        self._current: int | None = None
        self._placed, self._refused = ExitStack(), set[str]()

    def run(self, k: int, node: NodeProto) -> None:
        """One node of the main graph."""
        self._current = k
        with self._placed:
            try:
                self._step(node)
            except (Refusal, Unknown):
                self._refused.update(node.output)
                raise
            finally:
                self._current = None

    def stored(self, name: str, tensor: TensorProto) -> Value:
        return value_of(
            self._file, name, tensor, name in self._weights and not self._body.is_function
        )

    def tensor(self, value: Value) -> Tensor:
        if value is None or isinstance(value, list):
            raise Refusal("it needs a tensor, and gets a sequence or nothing")
        self._enter()
        if isinstance(value, Stored):
            value.tensor = value.tensor or self._leaf(value)
            return value.tensor
        if isinstance(value, Constant):
            if (key := (value, self.graph.call)) not in self._constants:
                array = plain(value.array, value.elem)
                self._constants[key] = constant_tensor(array, dtype_of(value.elem))
            return self._constants[key]
        if not (value.maker and (place := self.graph.border(value.maker))):
            return value.tensor
        if (value, place) not in self._tidied:
            with self.graph.within(place):
                self._tidied[value, place] = layout.tidied(value.tensor)
        return self._tidied[value, place]

    def result(self, value: Value) -> Tensor:
        if isinstance(value, list):
            raise Refusal("an output must be a tensor")
        return layout.arranged(self.tensor(value))

    def known(self, value: Value, what: str) -> Any:
        """As a number, a length or a list of those."""
        if isinstance(value, Constant):
            return plain(value.array, value.elem).tolist()
        if isinstance(value, Computed) and value.tensor.value is not None and not value.shape:
            return (float if value.tensor.dtype is DType.FLOAT else int)(value.tensor.value)
        raise Refusal(f"{what} depends on a tensor's values")

    def graph_results(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        own = {x.name: self.stored(x.name, x) for x in graph.initializer}
        own |= zip((x.name for x in graph.input), inputs, strict=True)
        body = replace(self._body, values=ChainMap(own, self._body.values))
        return self._results(body, graph.node, [x.name for x in graph.output])

    def _enter(self) -> None:
        """Only a node that computes calls its module."""
        if self._current is not None:
            self._placed.enter_context(self._scopes.placed(self.graph, self._current))
            self._current = None

    def _leaf(self, value: Stored) -> Tensor:
        dtype, weight = dtype_of(value.elem), self._weights.get(value.name)
        is_constant = weight is None or (weight.is_buffer and weight.role == "constant")
        is_table = is_constant or dtype is not DType.FLOAT
        if is_table and (simple := stored.written_out(value.read(), dtype)):
            return simple
        if weight is None:
            leaf = Leaf("constant", self.graph.call.instance, True, value.read)
        else:
            home, name = self._scopes.home(value.name, weight.role)
            leaf = Leaf(name, home, weight.is_buffer, value.read, (value.name,))
        return stored.stored(leaf, value.shape, dtype)

    @contextmanager
    def _inside(self, body: _Body) -> Iterator[None]:
        if self._body.depth >= CALLS:
            raise Refusal(f"functions and subgraphs lie more than {CALLS} deep, or call themselves")
        before, self._body = self._body, replace(body, depth=self._body.depth + 1)
        try:
            yield
        finally:
            self._body = before

    def _results(
        self, body: _Body, nodes: Sequence[NodeProto], names: Sequence[str]
    ) -> list[Value]:
        with self._inside(body):
            self._spend(len(nodes) + 1)
            for node in live(nodes, names):
                try:
                    self._step(node)
                except Refusal as refusal:
                    if not refusal.reason.startswith("in its `"):
                        refusal.reason = f"in its `{shown(node.op_type)}`, {refusal.reason}"
                    raise
            return [self._read(name) for name in names]

    def _spend(self, count: int) -> None:
        self._count += count
        if self._count > OPERATIONS:
            message = f"written out, the model's functions and loops pass {OPERATIONS:,} operations"
            raise PreskError(Code.E9006, message)

    def _read(self, name: str) -> Value:
        if name and name not in self._body.values:
            if name in self._refused:
                raise Unknown
            raise Refusal(f"it reads `{shown(name)}`, which nothing before it makes")
        return self._body.values[name] if name else None

    def _step(self, node: NodeProto) -> None:
        try:
            results = self._values(self._resolved(node))
        except _MISFITS as error:
            reason = f"its inputs and attributes do not fit together ({shown(str(error))})"
            raise Refusal(reason) from error
        if any(node.output[len(results) :]):
            raise Refusal(f"Presk computes only {len(results)} of its results")
        for name, value in zip(node.output, results, strict=False):
            if isinstance(value, Computed):
                value.maker = value.maker or self.graph.call
            if name:
                self._check_size(value)
                self._body.values[name] = value

    def _check_size(self, value: Value) -> None:
        if value is not None and not isinstance(value, list):
            self.measure(value.shape)

    def measure(self, shape: Sequence[Any]) -> None:
        lengths = [self.graph.example(n) for n in shape]
        count = math.prod(filter(None, lengths))
        if len(shape) > limits.AXES or count > limits.ELEMENTS or min(lengths, default=0) < 0:
            limit = f"the limits are {limits.AXES} axes and 2⁴⁸ elements"
            raise Refusal(f"a tensor has the shape {shown(str(list(shape)))}; {limit}")
        self.largest = max(self.largest, count)

    def _resolved(self, node: NodeProto) -> NodeProto:
        """With the caller's attributes in place of references to them."""
        if not any(x.ref_attr_name for x in node.attribute):
            return node
        own = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        own.overload = node.overload
        for x in node.attribute:
            if given := self._body.attributes.get(x.ref_attr_name) if x.ref_attr_name else x:
                own.attribute.append(given)
                own.attribute[-1].name = x.name
        return own

    def _values(self, node: NodeProto) -> Sequence[Value]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        name = f"{domain}:{node.op_type}" if domain else node.op_type
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {x.name: x for x in function.attribute_proto}
            return self._called(function, node, [*map(self._read, node.input)], defaults)
        if name.startswith("presk.") and name in ROWS:
            inputs = [*map(self._read, node.input)]
            return self._by_row(ROWS[name], node, inputs, {}, [(inputs[0].elem, None)])  # type: ignore[union-attr]
        version, control = self._body.opsets.get(domain, 0), self._control.function(name)
        schema = schemas.schema_of(node.op_type, domain, version)
        if name == "Constant":
            return [self._constant(node)]
        if not (control or name in ROWS or name in FOLDED or schemas.has_body(schema)):
            raise Refusal(_WITHOUT.get(name, "Presk has no such operator"))
        inputs = [*map(self._read, node.input)]
        if name == "Scan" and version < 9:
            raise Refusal("Presk lacks its form of opset 8, with a batch")
        if control:
            return control(*inputs, **self._attributes(node.attribute))
        defaults = schemas.defaults_of(schema)
        try:
            types = schemas.inferred(schema, node, inputs, version)
        except Refusal:
            self._find_misfit(node, inputs, defaults)
            raise
        if name in _INDEXING and isinstance(inputs[1], Constant):
            self._check_indices(node, inputs[0], inputs[1])
        if name in FOLDED and all(x is None or isinstance(x, Constant) for x in inputs):
            is_small = all(_is_small(shape) for _, shape in types)
            results = folded(node, version, inputs, types[0][0]) if is_small else None  # type: ignore[arg-type]
            # ONNX's evaluator slices as NumPy does, which its specification does not always.
            if results and [[*x.shape] for x in results] == [shape for _, shape in types]:
                return results
        if name in ROWS and (own := self._by_row(ROWS[name], node, inputs, defaults, types)):
            return own
        if not schemas.has_body(schema):
            raise Refusal(_WITHOUT.get(name, "Presk has it only on small constants"))
        return self._called(schemas.body_of(schema, node, inputs, version), node, inputs, defaults)

    def _check_indices(self, node: NodeProto, x: Any, at: Constant) -> None:
        """The program would clamp them."""
        if at.array.size and at.array.dtype != object:
            length = x.shape[self._attributes(node.attribute).get("axis", 0)]
            reach = max(int(at.array.max()) + 1, -int(at.array.min()))
            if reach > self.graph.example(length):
                raise Refusal(f"it has an index outside the length {length}")
            self.graph.require(reach, length)

    def _find_misfit(
        self, node: NodeProto, inputs: Sequence[Value], defaults: Mapping[str, AttributeProto]
    ) -> None:
        """A node may be invalid only at the example, whose lengths then have something to learn."""
        if node.op_type in ROWS and self.graph.dims:
            try:
                self._by_row(
                    ROWS[node.op_type], node, inputs, defaults, [(TensorProto.FLOAT, None)]
                )
            except Refusal as refusal:
                if type(refusal) is not Refusal:
                    raise
            except _MISFITS:
                return

    def _constant(self, node: NodeProto) -> Value:
        (attribute,) = node.attribute
        if attribute.HasField("t"):
            return self.stored(node.output[0], attribute.t)
        if (elem := _LITERALS.get(attribute.name.removeprefix("value_").rstrip("s"))) is None:
            raise Refusal("Presk has no sparse tensors and no text")
        dtype = helper.tensor_dtype_to_np_dtype(elem)
        array = np.array(helper.get_attribute_value(attribute), dtype)
        return self.stored(
            node.output[0], helper.make_tensor("", elem, array.shape, array.flatten())
        )

    def _called(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value],
        defaults: Mapping[str, AttributeProto],
    ) -> list[Value]:
        values: dict[str, Value] = dict.fromkeys(function.input)
        values |= zip(function.input, inputs, strict=False)
        opsets = {**self._body.opsets, **schemas.opsets_of(function.opset_import)}
        attributes = {**defaults, **{x.name: x for x in node.attribute}}
        wanted = [x if name else "" for x, name in zip(function.output, node.output, strict=False)]
        return self._results(
            _Body(values, opsets, attributes, is_function=True), function.node, wanted
        )

    def _attributes(self, given: Sequence[AttributeProto]) -> dict[str, Any]:
        return {x.name: schemas.attribute_value(self._file, x) for x in given}

    def _by_row(
        self,
        row: Row,
        node: NodeProto,
        inputs: Sequence[Value],
        defaults: Mapping[str, AttributeProto],
        types: Sequence[tuple[int, Sequence[int | None] | None]],
    ) -> list[Value]:
        """Nothing, if the row leaves the node to ONNX's definition."""
        self._enter()
        usual = {name: schemas.attribute_value(self._file, x) for name, x in defaults.items()}
        context = {
            "version": self._body.opsets.get("", 0),
            "outputs": max((k + 1 for k, name in enumerate(node.output) if name), default=1),
            "source": getattr(inputs[0], "elem", 0),
            "elem": types[0][0],
        }
        given = self._attributes(node.attribute)
        named = {name: x for name, x in (usual | context).items() if name in row.parameters}
        named |= {name: x for name, x in given.items() if name not in usual or x != usual[name]}
        if unknown := [name for name in named if not row.takes(name)]:
            raise Refusal(f"Presk lacks its attribute `{shown(unknown[0])}`")
        result = row.function(*(self._argument(row, k, x) for k, x in enumerate(inputs)), **named)
        if result is NotImplemented:
            return []
        results = [result] if isinstance(result, Tensor) else result
        return [self._as_told(x, *told) for x, told in zip(results, types, strict=False)]

    def _argument(self, row: Row, position: int, value: Value) -> Any:
        if isinstance(value, list):
            return [*map(self.tensor, value)]
        if value is not None and row.is_fixed(position):
            return self.known(value, f"its input `{row.parameters[position]}`")
        return None if value is None else self.tensor(value)

    def _as_told(
        self, result: Tensor | list[Tensor], elem: int, shape: Sequence[int | None] | None
    ) -> Value:
        if isinstance(result, list):
            return [Computed(elem, x) for x in result]
        own = [self.graph.example(n) for n in result.shape]
        if shape is not None and (len(own) != len(shape) or any(map(_differs, own, shape))):
            raise Refusal(f"its result would have the shape {own}, and not {list(shape)}")
        if not elem:
            return Computed(_USUAL[result.dtype], result)
        return Computed(elem, arithmetic.cast(result, dtype_of(elem)))


_USUAL = {
    DType.FLOAT: TensorProto.FLOAT,
    DType.INT: TensorProto.INT64,
    DType.BOOL: TensorProto.BOOL,
}
_WITHOUT = {
    **dict.fromkeys(
        ("NonZero", "Unique", "Compress", "NonMaxSuppression"),
        "the shape of its result depends on a tensor's values",
    ),
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial"),
        "it draws at random",
    ),
    **dict.fromkeys(
        ("BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
        "Presk has no operations on bits",
    ),
}


def _differs(own: int, told: int | None) -> bool:
    return told is not None and own != told


def _is_small(shape: Sequence[int | None] | None) -> bool:
    return shape is not None and None not in shape and math.prod(filter(None, shape)) <= SMALL
