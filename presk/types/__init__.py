"""Dimensions as rational linear forms, shapes and types."""

from presk.types.binding import Binding
from presk.types.dims import Dim, DimVar
from presk.types.forms import (
    KEY,
    REAL,
    Axis,
    Element,
    FunctionType,
    Init,
    KeyType,
    ScalarType,
    Shape,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    is_real,
)
from presk.types.leaves import Leaf, buffer_paths, flatten, leaves, unflatten

__all__ = [
    "KEY",
    "REAL",
    "Axis",
    "Binding",
    "Dim",
    "DimVar",
    "Element",
    "FunctionType",
    "Init",
    "KeyType",
    "Leaf",
    "ScalarType",
    "Shape",
    "StackType",
    "TensorType",
    "TreeType",
    "TupleType",
    "Type",
    "buffer_paths",
    "flatten",
    "is_real",
    "leaves",
    "unflatten",
]
