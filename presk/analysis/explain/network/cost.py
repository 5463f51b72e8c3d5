"""What a node costs, counted before launches are merged."""

from __future__ import annotations

from presk.core import ops
from presk.core.work import Work, elements, multiply_adds, work_of
from presk.lowering.realize.parameters import Storage
from presk.lowering.realize.realization import Quant
from presk.types import Element, KeyType, TensorType, Type
from presk.types.formats import Format

# Kernels hold indices and masks as 64-bit integers.
INTEGER = "i64"
KEY = "key"
KEY_BYTES = 32
TRANSCENDENTAL_WORK = 8


def work(op: ops.Primitive, use: ops.Use) -> int:
    """One for each arithmetic operation, and eight for an elementary function."""
    match work_of(op):
        case Work.NONE:
            return 0
        case Work.CONTRACTION:
            return 2 * multiply_adds(op, use)
        case _ if isinstance(op, ops.Embed | ops.Take | ops.Gather | ops.Concat):
            return 0
        case kind:
            points = max(map(elements, (*use.operands, use.result)))
            return points * (TRANSCENDENTAL_WORK if kind is Work.TRANSCENDENTAL else 1)


def size(ty: Type, storage: str | Storage) -> int:
    """The bytes of a leaf whose lengths are numbers, with the scales of integer weights."""
    if not isinstance(ty, TensorType):
        return KEY_BYTES if isinstance(ty, KeyType) else 0
    count = elements(ty)
    if not isinstance(storage, Quant):
        return count * Format(storage or INTEGER).size
    return storage.bytes(ty.extents)


def type_name(ty: Type, storage: str) -> str:
    """A realization types only reals. A mask is `bool`, an index `idx`, and a key `key`."""
    if isinstance(ty, KeyType):
        return KEY
    if isinstance(ty, TensorType) and ty.element is not Element.REAL:
        return str(ty.element.value)
    return storage
