"""Arithmetic on shapes and small constants, done during the import."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, ValueInfoProto, helper
from onnx.reference import ReferenceEvaluator

from presk.interop.importing.graph import current
from presk.interop.importing.onnx.values import Constant, dtype_of
from presk.interop.importing.sizes import floor_divided, is_linear, quotient
from presk.interop.importing.tensor import DType
from presk.types.polynomial import Polynomial, Size, product, terms_of, variables

# The operators that only move elements, and the inputs that have those.
_OF_ONE = "Gather Slice Squeeze Unsqueeze Reshape Flatten Transpose Split Expand Tile"
_MOVES = dict.fromkeys(_OF_ONE.split(), slice(1)) | {"Concat": slice(None), "Where": slice(1, 3)}
_ON_NUMBERS = (
    "And Or Xor Not Sqrt Reciprocal Pow Round Sign Range ConstantOfShape CumSum Pad Clip ReduceMax "
    "ReduceMin ReduceSum ReduceProd ScatterND ScatterElements BitShift BitwiseAnd BitwiseOr "
    "BitwiseXor BitwiseNot"
)


class _Varies(Exception):
    """The result is no length."""


def _at_most(a: Size, b: Size) -> bool:
    """What holds on the example, with the dimension narrowed to where it does."""
    graph = current()
    holds = graph.example(b - a) >= 0
    spare = b - a if holds else a - b - 1
    if len(variables(spare)) <= 1 and is_linear(spare):
        graph.require(0, spare)
        return holds
    terms = terms_of(spare)
    if any(k < 0 for names, k in terms if names) or sum(k for _, k in terms) < 0:
        raise _Varies
    return holds


def _equal(a: Size, b: Size) -> bool:
    if current().example(a) > current().example(b):
        return _at_most(a, b)
    return _at_most(b, a) and _at_most(a, b)


def _exactly(a: Size, b: Size) -> Size:
    if (ratio := quotient(a, b)) is None:
        raise _Varies
    return ratio


def _divided(a: Size, b: Size) -> Size:
    """Toward zero."""
    if not isinstance(b, int) or b <= 0:
        return _exactly(a, b)
    return floor_divided(a, b) if _at_most(0, a) else floor_divided(a * -1, b) * -1


def _remainder(a: Size, b: Size) -> Size:
    if not _at_most(0, a):
        raise _Varies
    return a - b * _divided(a, b)


_ON_LENGTHS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divided,
    "Mod": _remainder,
    "Neg": partial(operator.mul, -1),
    "Abs": lambda a: a if _at_most(0, a) else a * -1,
    "Min": lambda *own: reduce(lambda a, b: a if _at_most(a, b) else b, own),
    "Max": lambda *own: reduce(lambda a, b: b if _at_most(a, b) else a, own),
    "Equal": _equal,
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
    "Less": lambda a, b: not _at_most(b, a),
    "Greater": lambda a, b: not _at_most(a, b),
    **dict.fromkeys(("Cast", "Floor", "Ceil"), lambda a: a),
}
FOLDED = frozenset({*_MOVES, *_ON_NUMBERS.split(), *_ON_LENGTHS})


def lengths(given: Any, elem: int) -> Constant:
    """With numbers, if none of them varies."""
    array = np.array(given, object)
    varies = any(isinstance(n, Polynomial) for n in array.flat)
    return Constant(elem, array if varies else array.astype(helper.tensor_dtype_to_np_dtype(elem)))


def folded(
    node: NodeProto, version: int, inputs: Sequence[Constant | None], elem: int
) -> list[Constant] | None:
    """The node's results, of the type `elem`, unless they must be computed as tensors."""
    arrays = [x.array if x else None for x in inputs]
    varying = [k for k, x in enumerate(arrays) if x is not None and x.dtype == object]
    try:
        if not varying:
            return [Constant(elem, x) for x in _evaluated(node, version, arrays)]
        if node.op_type in _MOVES:
            return [lengths(x, elem) for x in _moved(node, version, arrays, varying)]
        return [lengths(_computed(node, [_whole(x) for x in arrays], elem), elem)]
    except _Varies:
        return None


def _evaluated(node: NodeProto, version: int, arrays: Sequence[Any]) -> list[NDArray[Any]]:
    names = ["" if x is None else f"x{k}" for k, x in enumerate(arrays)]
    own = helper.make_node(node.op_type, names, [f"y{k}" for k in range(len(node.output))])
    own.attribute.extend(node.attribute)
    # By itself, a node would be taken for one of the newest opset.
    ends = ([ValueInfoProto(name=x) for x in each if x] for each in (own.input, own.output))
    graph = helper.make_graph([own], "", *ends)  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(graph, opsets={"": version})
            return [
                *map(
                    np.asarray,
                    evaluator.run(
                        None, {name: x for name, x in zip(names, arrays, strict=True) if name}
                    ),
                )
            ]
    except Exception:  # It has no errors of its own. The operator on tensors says what is wrong.
        raise _Varies from None


def _moved(node: NodeProto, version: int, arrays: Sequence[Any], varying: list[int]) -> list[Any]:
    """Each element travels as its number in a list of all."""
    own, elements = list(arrays), list[Any]()
    moved = range(len(own))[_MOVES[node.op_type]]
    if not set(varying) <= set(moved):
        raise _Varies
    for k in moved:
        own[k] = len(elements) + np.arange(own[k].size).reshape(own[k].shape)
        elements += _whole(arrays[k]).flat
    return [np.array(elements, object)[x] for x in _evaluated(node, version, own)]


def _whole(array: NDArray[Any] | None) -> NDArray[Any]:
    if array is None:
        raise _Varies
    if array.dtype != object and not (np.isfinite(array) & (array == np.round(array))).all():
        raise _Varies
    own = [n if isinstance(n, Polynomial) else int(n) for n in array.flat]
    return np.array(own, object).reshape(array.shape)


def _computed(node: NodeProto, arrays: Sequence[NDArray[Any]], elem: int) -> Any:
    name, dtype = node.op_type, dtype_of(elem)
    if name == "ReduceProd" and arrays[0].ndim == 1:
        given = {x.name: x.i for x in node.attribute}
        if not given.get("noop_with_empty_axes"):
            return np.full([1] * bool(given.get("keepdims", 1)), product(arrays[0]), object)
    if name not in _ON_LENGTHS or (name, dtype) in (("Cast", DType.BOOL), ("Mod", DType.FLOAT)):
        raise _Varies
    function = _exactly if (name, dtype) == ("Div", DType.FLOAT) else _ON_LENGTHS[name]
    return np.frompyfunc(function, len(arrays), 1)(*arrays)
