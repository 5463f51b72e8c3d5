"""The leaves of a type in their one order, and values as flat lists of leaves.

A tuple's value is a tuple and a tree's is a dict of its fields. A stack's value has the
structure of one layer, with a new first axis on every leaf.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from presk.types.dims import Dim
from presk.types.forms import Axis, Shape, StackType, TensorType, TreeType, TupleType, Type


@dataclass(frozen=True, slots=True)
class Leaf:
    """A tensor, hyperparameter, key or function, with its dotted path.

    A tensor's type starts with the axes of the stacks around it, which `stacks` counts.
    """

    path: str
    type: Type
    stacks: tuple[int, ...] = ()


def leaves(ty: Type) -> list[Leaf]:
    found: list[Leaf] = []

    def visit(ty: Type, path: tuple[str, ...], stacks: tuple[int, ...]) -> None:
        match ty:
            case TupleType(items):
                for position, item in enumerate(items):
                    visit(item, (*path, str(position)), stacks)
            case TreeType(fields=fields):
                for name, each in fields:
                    visit(each, (*path, name), stacks)
            case StackType(count, layer):
                visit(layer, path, (*stacks, count))
            case TensorType(element, shape, bound) if stacks:
                assert not shape.open, "bind the prefix before listing the leaves of a stack"
                axes = tuple(Axis(Dim(count)) for count in stacks) + shape.axes
                found.append(Leaf(".".join(path), TensorType(element, Shape(axes), bound), stacks))
            case _:
                found.append(Leaf(".".join(path), ty, stacks))

    visit(ty, (), ())
    return found


def flatten(ty: Type, value: Any) -> list[Any]:
    """The leaves of a value, in the order of `leaves`."""
    match ty:
        case TupleType(items):
            return [x for item, part in zip(items, value, strict=True) for x in flatten(item, part)]
        case TreeType(fields=fields):
            return [x for name, each in fields for x in flatten(each, value[name])]
        case StackType(_, layer):
            return flatten(layer, value)
    return [value]


def unflatten(ty: Type, values: Iterable[Any]) -> Any:
    """The value with these leaves."""

    def build(ty: Type, rest: Iterator[Any]) -> Any:
        match ty:
            case TupleType(items):
                return tuple([build(item, rest) for item in items])
            case TreeType(fields=fields):
                return {name: build(each, rest) for name, each in fields}
            case StackType(_, layer):
                return build(layer, rest)
        return next(rest)

    return build(ty, iter(values))
