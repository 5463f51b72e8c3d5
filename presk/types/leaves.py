"""The leaves of a type in their one order, and values as flat lists of leaves.

A tuple's value is a tuple and a tree's is a dict of its fields. A stack's value has the
structure of one layer, with a new first axis on every leaf.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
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
    stacks: tuple[int | Dim, ...] = ()


def leaves(ty: Type) -> list[Leaf]:
    found: list[Leaf] = []

    def visit(ty: Type, path: tuple[str, ...], stacks: tuple[int | Dim, ...]) -> None:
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
                axes = tuple(Axis(Dim.of(count)) for count in stacks) + shape.axes
                found.append(Leaf(".".join(path), TensorType(element, Shape(axes), bound), stacks))
            case _:
                found.append(Leaf(".".join(path), ty, stacks))

    visit(ty, (), ())
    return found


def buffer_paths(ty: Type) -> list[str]:
    """The leaves of a tree that are declared with `buffer`, in their order."""
    if isinstance(ty, StackType):
        return buffer_paths(ty.layer)
    if not isinstance(ty, TreeType):
        return []
    inner = (f"{name}.{path}" for name, each in ty.fields for path in buffer_paths(each))
    return [*ty.buffers, *inner]


@dataclass(frozen=True, slots=True)
class Outline:
    """A tuple's or a tree's parts by position or name, `None` being a leaf.

    A call that is made many times keeps its outlines, and so never looks at the types again.
    """

    is_tree: bool
    parts: tuple[tuple[int | str, Outline | None], ...]
    # The positions or names, if all the parts are leaves. Those need no loop in Python.
    flat: tuple[int | str, ...]

    @staticmethod
    def of(is_tree: bool, parts: tuple[tuple[int | str, Outline | None], ...]) -> Outline:
        is_flat = not any(part for _, part in parts)
        return Outline(is_tree, parts, tuple(key for key, _ in parts if is_flat))


def outline(ty: Type) -> Outline | None:
    match ty:
        case TupleType(items):
            return Outline.of(False, tuple(enumerate(map(outline, items))))
        case TreeType(fields=fields):
            return Outline.of(True, tuple((name, outline(each)) for name, each in fields))
        case StackType(_, layer):
            return outline(layer)
    return None


def flatten(ty: Type, value: Any) -> list[Any]:
    """The leaves of a value, in the order of `leaves`."""
    return collect(outline(ty), value, [])


def unflatten(ty: Type, values: Iterable[Any]) -> Any:
    """The value with these leaves."""
    return build(outline(ty), iter(values))


def map_leaves(function: Callable[[Type, Any], Any], ty: Type, value: Any) -> Any:
    """The value whose leaves are the function's results on each leaf's type and value."""
    pairs = zip(leaves(ty), flatten(ty, value), strict=True)
    return unflatten(ty, [function(leaf.type, x) for leaf, x in pairs])


def collect(shape: Outline | None, value: Any, found: list[Any]) -> list[Any]:
    if shape is None:
        return [*found, value]
    if shape.flat:
        found += map(value.__getitem__, shape.flat)
        return found
    for key, part in shape.parts:
        if part is None:
            found.append(value[key])
        else:
            collect(part, value[key], found)
    return found


def build(shape: Outline | None, rest: Iterator[Any]) -> Any:
    if shape is None:
        return next(rest)
    if shape.is_tree and shape.flat:
        return dict(zip(shape.flat, islice(rest, len(shape.flat)), strict=True))
    if shape.is_tree:
        return {key: build(part, rest) if part else next(rest) for key, part in shape.parts}
    return tuple([build(part, rest) if part else next(rest) for _, part in shape.parts])
