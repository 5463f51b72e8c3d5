"""Taking stacks and trees apart and putting them together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

from presk.core.algebra import Algebra, Position, Tensor, along
from presk.core.ops.base import (
    Adjoint,
    Batch,
    Copying,
    Cotangents,
    Final,
    Flat,
    Regularity,
    Role,
    Use,
    respliced,
    tensor,
)
from presk.core.ops.movement import View
from presk.core.value import Value
from presk.types import (
    Axis,
    Dim,
    Element,
    KeyType,
    Leaf,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    flatten,
    leaves,
    unflatten,
)


def layer_of(m: Algebra, layer: Type, stack: Any, index: int) -> Any:
    def select(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x[index]
        rest = x.shape[1:]
        return m.view(x, rest, [Position(start=Dim(index)), *map(along, range(len(rest)))])

    return unflatten(layer, map(select, flatten(layer, stack)))


def stack_layers(m: Algebra, ty: Type, layers: Sequence[Any]) -> Any:
    """A leaf that is no tensor or key, such as a hyperparameter, is stacked as a list."""

    def join(column: Sequence[Any]) -> Any:
        if not isinstance(column[0], Tensor):
            return list(column)
        return m.concat(0, [m.repeat(x, (Dim(1), *x.shape), 0) for x in column])

    def empty(leaf: Leaf) -> Any:
        if isinstance(leaf.type, KeyType):
            words = m.positions(Dim(4))
            return m.broadcast(words, (*map(Dim.of, leaf.stacks), *words.shape), [len(leaf.stacks)])
        if isinstance(leaf.type, TensorType):
            is_real = leaf.type.element is Element.REAL
            zero = m.zero() if is_real else m.view(m.positions(Dim(1)), (), [Position()])
            return m.broadcast(zero, leaf.type.lengths, ())
        return []

    if not layers:
        return unflatten(ty, map(empty, leaves(ty)))
    return unflatten(ty, map(join, zip(*(flatten(ty, layer) for layer in layers), strict=True)))


@dataclass(frozen=True)
class Layer(View):
    """One layer of a stack."""

    index: int

    name = "slice_params"
    rowwise = True

    @property
    def detail(self) -> str:
        return str(self.index)

    def infer(self, stack: StackType) -> Type:
        return stack.layer

    def value(self, m: Algebra, at: Use, stack: Any) -> Any:
        return layer_of(m, at.result, stack, self.index)

    def vjp(self, dy: Value, y: Value, stack: Value) -> Cotangents:
        raise AssertionError("differentiation collects the layers' cotangents, like fields'")


@dataclass(frozen=True)
class Unstack(View):
    """A tensor as the stack of its slices along an axis, for a `scan`."""

    axis: int

    name = "unstack"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def infer(self, x: TensorType) -> Type:
        return StackType(x.lengths[self.axis], respliced(x, self.axis, 1))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return m.moved(x, len(x.shape) + self.axis, 0)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(Restack(self.axis, x.tensor.axes[self.axis].name))]


@dataclass(frozen=True)
class Restack(View):
    """A stack of tensors as one tensor, with a new axis at this place."""

    axis: int
    title: str | None

    name = "restack"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"at {self.axis}"

    def infer(self, stack: StackType) -> Type:
        new = Axis(Dim.of(stack.count), self.title)
        return respliced(tensor(stack.layer), self.axis + 1, 0, new)

    def value(self, m: Algebra, at: Use, stack: Tensor) -> Tensor:
        return m.moved(stack, 0, len(stack.shape) + self.axis)

    def vjp(self, dy: Value, y: Value, stack: Value) -> Cotangents:
        return [dy.then(Unstack(self.axis))]


def leaf_types(ty: Type, stacks: tuple[Axis, ...] = ()) -> list[Type]:
    """As `leaves`, but a tensor may be open: the axes of its stacks then follow its prefix."""
    match ty:
        case TupleType(items):
            return [leaf for item in items for leaf in leaf_types(item, stacks)]
        case TreeType(fields=fields):
            return [leaf for _, field in fields for leaf in leaf_types(field, stacks)]
        case StackType(count, layer):
            return leaf_types(layer, (*stacks, Axis(Dim.of(count))))
        case TensorType():
            return [ty.with_axes(stacks + ty.axes)]
    return [ty]


def leaf_depths(ty: Type) -> list[int]:
    """For each leaf, the number of the stacks around it."""
    match ty:
        case TupleType(items):
            return [depth for item in items for depth in leaf_depths(item)]
        case TreeType(fields=fields):
            return [depth for _, field in fields for depth in leaf_depths(field)]
        case StackType(_, layer):
            return [depth + 1 for depth in leaf_depths(layer)]
    return [0]


def with_axis(ty: Type, axis: Axis) -> Type:
    """The type with a new first axis in each tensor, inside the stacks."""
    match ty:
        case TensorType():
            return ty.with_axes((axis, *ty.axes))
        case TupleType(items):
            return TupleType(tuple(with_axis(item, axis) for item in items))
        case TreeType(fields=fields):
            return replace(ty, fields=tuple((name, with_axis(x, axis)) for name, x in fields))
        case StackType(count, layer):
            return StackType(count, with_axis(layer, axis))
    return ty


def moved(x: Value, axis: int, place: int) -> Value:
    """With one axis at another place. Both count from the first axis after the prefix."""
    if axis == place:
        return x
    axes = x.tensor.axes
    return x.then(Unstack(axis - len(axes))).then(Restack(place - len(axes), axes[axis].name))


def _prefix_rank(generic: Type, x: Tensor) -> int:
    return len(x.shape) - len(tensor(generic).axes)


@dataclass(frozen=True)
class Leaves(View):
    """The tuple of the tensors of a stack of this type."""

    stack: StackType

    name = "leaves"

    def infer(self, stack: StackType) -> Type:
        return TupleType(tuple(leaf_types(stack)))

    def value(self, m: Algebra, at: Use, stack: Any) -> Any:
        tensors, found = [], zip(leaves(at.operands[0]), leaf_types(self.stack), strict=True)
        for x, (leaf, generic) in zip(flatten(self.stack, stack), found, strict=True):
            for _ in leaf.stacks:
                x = m.moved(x, 0, len(leaf.stacks) + _prefix_rank(generic, x) - 1)
            tensors.append(x)
        return tuple(tensors)

    def vjp(self, dy: Value, y: Value, stack: Value) -> Cotangents:
        return [dy.emitter.apply(FromLeaves(self.stack), *dy.emitter.unpack(dy))]

    def batched(self, at: Batch) -> Value:
        stack = at.spread(0)
        assert isinstance(stack.type, StackType)
        tensors = stack.emitter.unpack(stack.then(Leaves(stack.type)))
        return stack.emitter.tuple(*map(moved, tensors, leaf_depths(self.stack), repeat(0)))


@dataclass(frozen=True)
class FromLeaves(View):
    """The stack of this type that has these tensors."""

    stack: StackType

    name = "from_leaves"

    def infer(self, *tensors: Type) -> Type:
        return self.stack

    def value(self, m: Algebra, at: Use, *given: Tensor) -> Any:
        tensors = []
        for x, leaf, generic in zip(given, leaves(at.result), leaf_types(self.stack), strict=True):
            for _ in leaf.stacks:
                x = m.moved(x, len(leaf.stacks) + _prefix_rank(generic, x) - 1, 0)
            tensors.append(x)
        return unflatten(self.stack, tensors)

    def vjp(self, dy: Value, y: Value, *tensors: Value) -> Cotangents:
        return dy.emitter.unpack(dy.then(Leaves(self.stack)))

    def batched(self, at: Batch) -> Value:
        depths = enumerate(leaf_depths(self.stack))
        first, *rest = (moved(at.spread(k), 0, depth) for k, depth in depths)
        stack = with_axis(self.stack, at.axis)
        assert isinstance(stack, StackType)
        return first.then(FromLeaves(stack), *rest)


class StopGrad(Flat, View):
    name = "stop_grad"
    rowwise = True

    def regularity(self, position: int) -> Regularity | None:
        return None

    def infer(self, x: Type) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Any) -> Any:
        return x


class MakeStack(Adjoint, Copying):
    """Of at least one layer."""

    name = "stack_params"
    rowwise = True

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def infer(self, *layers: Type) -> Type:
        return StackType(len(layers), layers[0])

    def value(self, m: Algebra, at: Use, *layers: Any) -> Any:
        assert isinstance(at.result, StackType)
        return stack_layers(m, at.result, layers)

    def vjp(self, dy: Value, y: Value, *layers: Value) -> Cotangents:
        return [dy.then(Layer(index)) for index in range(len(layers))]


@dataclass(frozen=True)
class SelectLeaves(Final, Copying):
    """The flat tree, with dotted paths as its fields, of some leaves of a tree."""

    paths: tuple[str, ...]

    name = "select_leaves"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def infer(self, tree: TreeType) -> Type:
        types = {leaf.path: leaf.type for leaf in leaves(tree)}
        return TreeType(tree.module, tree.arguments, tuple((p, types[p]) for p in self.paths))

    def value(self, m: Algebra, at: Use, tree: Any) -> Any:
        ty = at.operands[0]
        by_path = {leaf.path: x for leaf, x in zip(leaves(ty), flatten(ty, tree), strict=True)}
        return {path: by_path[path] for path in self.paths}
