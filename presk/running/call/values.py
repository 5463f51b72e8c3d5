"""Values as Python callers write them, to and from the form that executables take.

A caller's parameter tree is one flat mapping from dotted path to array. The conversions are built
once for a type, as closures, because they run on every call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any

import numpy as np

from presk.data.keys import seed_key
from presk.data.reals import widen
from presk.diag import Code, PreskError, did_you_mean
from presk.diag.text import brief
from presk.running.call.arrays import Array, as_numpy, index_array, is_torch, mask_array, real_array
from presk.running.call.numbers import MAX_COUNT, MAX_SEED, as_float
from presk.types import (
    Element,
    KeyType,
    ScalarType,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
)

KEY_BYTES = 32
LISTED_PATHS = 8

# Converts a caller's value, and appends each of its tensors to the list, in leaf order.
Reader = Callable[[Any, list[Array]], Any]
Writer = Callable[[Any], Any]


def reader(ty: Type, name: str, bits: int | None = None) -> Reader:
    """The reader of the argument `name`. Shapes and ranges are checked later, all together."""
    match ty:
        case TensorType():
            return _tensor_reader(ty, f"`{name}`", bits)
        case TupleType(items):
            parts = [reader(item, f"{name}[{i}]", bits) for i, item in enumerate(items)]
            return _tuple_reader(parts, f"`{name}`", ty)
        case TreeType() | StackType():
            return _tree_reader(ty, name, bits)
        case KeyType():
            return lambda value, _: _key(value, f"`{name}`")
        case ScalarType():
            return lambda value, _: _scalar(ty, value, f"`{name}`")
    raise PreskError(Code.E7001, f"`{name}` has the type `{ty}`, which a caller cannot pass")


def tensors_of(ty: Type, name: str) -> list[tuple[str, TensorType]]:
    """The tensors that the reader of this type appends, each as a caller would index it."""
    match ty:
        case TensorType():
            return [(name, ty)]
        case TupleType(items):
            return [x for i, item in enumerate(items) for x in tensors_of(item, f"{name}[{i}]")]
        case TreeType() | StackType():
            parts = [tensors_of(leaf.type, f'{name}["{leaf.path}"]') for leaf in leaves(ty)]
            return [tensor for part in parts for tensor in part]
    return []


def writer(ty: Type, real: Writer = widen) -> Writer:
    """From an executable's value to a caller's. `real` converts each real tensor."""
    match ty:
        case TensorType(Element.REAL):
            return real
        case TensorType(Element.BOOL):
            return lambda value: np.asarray(value).astype(bool)
        case TensorType():
            return np.asarray
        case TupleType(items):
            parts = [writer(item, real) for item in items]
            return lambda value: tuple([write(x) for write, x in zip(parts, value, strict=True)])
        case TreeType() | StackType():
            return lambda value: {path: real(x) for path, x in by_path(value).items()}
    return lambda value: value


def by_path(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of a nested tree under their dotted paths."""
    flat = {}
    for field, value in tree.items():
        if isinstance(value, dict):
            flat.update(by_path(value, f"{prefix}{field}."))
        else:
            flat[prefix + field] = value
    return flat


def listed(names: list[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:LISTED_PATHS])
    return shown + (f" and {len(names) - LISTED_PATHS} more" if names[LISTED_PATHS:] else "")


def _tensor_reader(ty: TensorType, what: str, bits: int | None) -> Reader:
    def real(value: Any, tensors: list[Array]) -> Array:
        tensors.append(array := real_array(value, what, bits))
        return array

    def discrete(value: Any, tensors: list[Array]) -> Array:
        tensors.append(array := convert(value, what))
        return array

    convert = index_array if ty.element is Element.INDEX else mask_array
    return real if ty.element is Element.REAL else discrete


def _tuple_reader(parts: list[Reader], what: str, ty: Type) -> Reader:
    def read(value: Any, tensors: list[Array]) -> tuple[Any, ...]:
        is_sequence = isinstance(value, tuple | list)
        if not is_sequence or len(value) != len(parts):
            instead = f"has {len(value)}" if is_sequence else f"is a `{type(value).__name__}`"
            message = f"{what} must be a tuple of {len(parts)} values, but it {instead}"
            raise PreskError(Code.E7001, message, notes=[f"its type is `{ty}`"])
        return tuple([part(x, tensors) for part, x in zip(parts, value, strict=True)])

    return read


def _tree_reader(ty: Type, name: str, bits: int | None) -> Reader:
    def branch(ty: Type, path: str) -> Reader:
        match ty:
            case StackType(_, layer):
                return branch(layer, path)
            case TreeType(fields=fields):
                parts = [(field, branch(child, f"{path}.{field}")) for field, child in fields]
                return lambda flat, tensors: {field: part(flat, tensors) for field, part in parts}
        path = path.removeprefix(".")
        leaf = reader(ty, f'{name}["{path}"]', bits)
        return lambda flat, tensors: leaf(flat[path], tensors)

    root = branch(ty, "")
    paths = [leaf.path for leaf in leaves(ty)]
    expected = set(paths)

    def read(value: Any, tensors: list[Array]) -> Any:
        if not isinstance(value, dict | Mapping):
            message = f"`{name}` must map the paths of `{ty}` to arrays"
            instead = f"it is a `{type(value).__name__}`"
            raise PreskError(Code.E7001, f"{message}, but {instead}", help="see `prog.init`")
        if value.keys() != expected:
            raise _wrong_paths(name, ty, paths, value)
        return root(value, tensors)

    return read


def _wrong_paths(name: str, ty: Type, paths: list[str], tree: Mapping[Any, Any]) -> PreskError:
    missing = [path for path in paths if path not in tree]
    unknown = [str(path) for path in tree if path not in paths]
    faults = [f"lacks {listed(missing)}"] * bool(missing)
    faults += [f"has {listed(unknown)}, which `{ty}` does not"] * bool(unknown)
    advice = did_you_mean(unknown[0], missing) if unknown else None
    return PreskError(Code.E7001, f"`{name}` {' and '.join(faults)}", help=advice)


def _key(value: Any, what: str) -> bytes:
    if isinstance(value, bytes | bytearray) and len(value) == KEY_BYTES:
        return bytes(value)
    if isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) <= MAX_SEED:
        return seed_key(int(value))
    message = f"{what} is a key: a seed below 2^64 or {KEY_BYTES} bytes, not {brief(value)}"
    raise PreskError(Code.E7001, message)


def _scalar(ty: ScalarType, value: Any, what: str) -> int | float | Fraction:
    if type(value) is float and ty is ScalarType.F64:
        return value
    if isinstance(value, np.ndarray | np.generic) or is_torch(value):
        array = as_numpy(value, what)
        value = array.item() if array.ndim == 0 else value
    if isinstance(value, bool):
        if ty is ScalarType.BOOL:
            return value
    elif ty in (ScalarType.NAT, ScalarType.INT):
        least = 0 if ty is ScalarType.NAT else -MAX_COUNT
        if isinstance(value, Integral) and least <= int(value) <= MAX_COUNT:
            return int(value)
    elif (number := as_float(value)) is not None:
        if ty is ScalarType.F64:
            return number
        if ty is ScalarType.RAT and math.isfinite(number):
            return Fraction(value if isinstance(value, Rational) else number)
    raise PreskError(Code.E7001, f"{what} must be a number of type `{ty}`, not {brief(value)}")
