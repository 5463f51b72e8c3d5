"""Substitution of dimensions and of the open prefix."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import assert_never

from presk.types.dims import Dim, DimVar
from presk.types.forms import (
    Axis,
    FunctionType,
    KeyType,
    ScalarType,
    Shape,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
)


@dataclass(frozen=True)
class Binding:
    """What a call gives to its callee's dimensions and prefix. Whatever it omits stays as it is."""

    dims: tuple[tuple[DimVar, Dim], ...] = ()
    prefix: Shape | None = None

    @staticmethod
    def numbers(values: Mapping[str, int]) -> Binding:
        """The binding of an entry's dimensions to their values."""
        return Binding(tuple((DimVar(name), Dim(value)) for name, value in values.items()))

    @staticmethod
    def identity(dims: Collection[DimVar]) -> Binding:
        return Binding(tuple((var, Dim.of(var)) for var in dims))

    @cached_property
    def _values(self) -> dict[DimVar, Dim]:
        return dict(self.dims)

    def dim(self, dim: Dim) -> Dim:
        return dim.substitute(self._values)

    def count(self, count: int | Dim) -> int | Dim:
        if isinstance(count, int):
            return count
        bound = self.dim(count)
        return bound.constant if bound.is_constant and isinstance(bound.constant, int) else bound

    def shape(self, shape: Shape) -> Shape:
        axes = tuple(
            [Axis(self.dim(x.length), x.name) if x.length.terms else x for x in shape.axes]
        )
        if shape.open and self.prefix is not None:
            return Shape(self.prefix.axes + axes, self.prefix.open)
        return Shape(axes, shape.open)

    def tensor(self, ty: TensorType) -> TensorType:
        bound = None if ty.bound is None else self.dim(ty.bound)
        return TensorType(ty.element, self.shape(ty.shape), bound)

    def type(self, ty: Type) -> Type:
        match ty:
            case TensorType():
                return self.tensor(ty)
            case ScalarType() | KeyType():
                return ty
            case TupleType(items):
                return TupleType(tuple(map(self.type, items)))
            case TreeType(_, arguments, fields):
                return replace(
                    ty,
                    arguments=tuple(map(self.dim, arguments)),
                    fields=tuple((name, self.type(each)) for name, each in fields),
                )
            case StackType(count, layer):
                return StackType(self.count(count), self.type(layer))
            case FunctionType(parameters, result):
                return FunctionType(tuple(map(self.type, parameters)), self.type(result))
            case _:
                assert_never(ty)

    def enter(self, call: Binding, own: Collection[DimVar]) -> Binding:
        """The binding of a callee with dimensions of its `own`, whose caller runs under this one.

        One of those that the call leaves out stays unbound, whatever it is in the caller.
        """
        dims = {var: value for var, value in self.dims if var not in own}
        dims |= {var: self.dim(value) for var, value in call.dims}
        prefix = self.prefix if call.prefix is None else self.shape(call.prefix)
        return Binding(tuple(dims.items()), prefix)
