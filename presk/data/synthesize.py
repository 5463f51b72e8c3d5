"""Values made from a key: a module's initial parameters, and an argument of any type.

Types have constant lengths. Values are structured as `presk.types.leaves` says, with float64 for
reals and int64 for indices and masks.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from fractions import Fraction
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from cython_kernels import random
from presk.core.ir import Number
from presk.data.keys import normal, split, uniform
from presk.diag import Code, PreskError
from presk.types import (
    Element,
    FunctionType,
    Init,
    KeyType,
    ScalarType,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
    unflatten,
)


def initialize(tree: TreeType | StackType, key: bytes) -> Any:
    """`M.init(key)`."""
    return unflatten(tree, initial_leaves(tree, key).values())


def initial_leaves(
    tree: TreeType | StackType, key: bytes, only: Collection[str] | None = None
) -> dict[str, NDArray[np.float64]]:
    """The leaves of `M.init(key)` by path: all of them, or `only` these."""
    arrays = {
        leaf.path: np.zeros(leaf.type.extents)
        for leaf in leaves(tree)
        if isinstance(leaf.type, TensorType) and (only is None or leaf.path in only)
    }
    for path, layer, init, own_key in _parameters(tree, key, (), (), Init()):
        if path in arrays:
            # The ellipsis makes a scalar's index give a view too.
            index: Any = (*layer, ...)
            _fill(arrays[path][index], init, own_key)
    return arrays


def _parameters(
    ty: Type, key: bytes, path: tuple[str, ...], layer: tuple[int, ...], init: Init
) -> Iterator[tuple[str, tuple[int, ...], Init, bytes]]:
    """Each declared parameter in each layer of its stacks, with its initialiser and its key."""
    match ty:
        case TreeType(fields=fields):
            inits = dict(ty.inits)
            for number, (name, field) in enumerate(fields):
                own = inits.get(name, Init())
                yield from _parameters(field, split(key, number), (*path, name), layer, own)
        case StackType(count, layer_type):
            for number in range(int(count)):
                yield from _parameters(layer_type, split(key, number), path, (*layer, number), init)
        case _:
            yield ".".join(path), layer, init, key


def _fill(zeros: NDArray[np.float64], init: Init, key: bytes) -> None:
    if zeros.size == 0:
        return
    flat = zeros.reshape(-1)
    match init.kind:
        case "zeros":
            pass
        case "ones":
            flat += 1
        case "constant":
            flat[:] = init.arguments[0]
        case "uniform":
            low, high = init.arguments
            random.fill_uniform(key, 0, flat)
            flat *= high - low
            flat += low
        case "normal":
            random.fill_normal(key, flat)
            with np.errstate(all="ignore"):
                flat *= init.arguments[0]
        case _:
            if init.is_uniform:
                random.fill_uniform(key, 0, flat)
                flat *= 2
                flat -= 1
            else:
                random.fill_normal(key, flat)
            flat *= math.sqrt(init.spread / sum(map(math.prod, init.fan_lengths(zeros.shape))))


def synthesize(ty: Type, key: bytes, default: Number | None = None) -> Any:
    """The argument that `presk run` makes from this key. `default` is a hyperparameter's."""
    match ty:
        case TensorType():
            return _tensor(ty, key)
        case TreeType() | StackType():
            return initialize(ty, key)
        case TupleType(items):
            return tuple(synthesize(item, split(key, j)) for j, item in enumerate(items))
        case KeyType():
            return key
        case ScalarType():
            return _hyperparameter(ty, 1 if default is None else default)
        case FunctionType():
            raise PreskError(
                Code.E7001,
                f"no function of type `{ty}` can be made up as an argument",
                help="run a function that passes it",
            )
        case _:
            assert_never(ty)


def _tensor(ty: TensorType, key: bytes) -> NDArray[Any]:
    count = math.prod(ty.extents)
    if ty.element is Element.REAL:
        return normal(key, count).reshape(ty.extents)
    if ty.bound is None:
        return np.ones(ty.extents, np.int64)
    if count and not 0 < int(ty.bound) <= 2**63:
        raise PreskError(Code.E7001, f"no 64-bit index of `{ty}` can be drawn")
    return (uniform(key, count) * float(int(ty.bound))).astype(np.int64).reshape(ty.extents)


def _hyperparameter(ty: ScalarType, value: Number) -> Number:
    match ty:
        case ScalarType.NAT:
            return int(value)
        case ScalarType.F64:
            return float(value)
        case ScalarType.RAT:
            return Fraction(value)
        case ScalarType.INT:
            return 0
        case ScalarType.BOOL:
            return False
        case _:
            assert_never(ty)
