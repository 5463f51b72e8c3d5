"""An optimizer's functions applied to the parameters of one part, as Core.

Their first parameter says how. An elementwise function of `ℝ[...]` takes all the parameters at
once. Any other function of a tensor is called for each, and for each layer of a stack. A function
of `params M` is called once, with zeros for the leaves that are not the part's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from presk.core import ops
from presk.core.builder import Builder
from presk.core.evaluate import layer_type, stacks_of
from presk.core.ir import Call, Fold, Function, MakeRecord
from presk.core.leafwise import Leafwise
from presk.core.ops.base import tensor
from presk.core.value import Value
from presk.language.front.blocks.algorithms import misfit, outline
from presk.language.front.blocks.groups import Part
from presk.language.front.blocks.optimizers import Pair, Written
from presk.running.train.inlining import inlined, is_elementwise
from presk.types import (
    REAL,
    Binding,
    Dim,
    DimVar,
    Leaf,
    Shape,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
)

# The further arguments of a function, from their parameters' names and types.
Given = Callable[[str, Type], Value]


@dataclass(frozen=True)
class Slot:
    """A tensor of an optimizer's state. If it has an element for each of a parameter's, `path`."""

    name: str
    type: TensorType
    path: str | None = None


def flat_tree(like: TreeType, fields: Mapping[str, Type]) -> TreeType:
    return TreeType(like.module, like.arguments, tuple(fields.items()))


@dataclass
class Leaves:
    """Tensors by name, each a value or a field of a flat tree. Whole trees pass on untouched."""

    b: Builder
    like: TreeType
    _homes: dict[str, tuple[Value, str | None]] = field(default_factory=dict)

    def put(self, name: str, x: Value) -> None:
        self._homes[name] = x, None

    def put_tree(self, tree: Value, prefix: str = "") -> Leaves:
        assert isinstance(tree.type, TreeType)
        self._homes |= {prefix + path: (tree, path) for path, _ in tree.type.fields}
        return self

    def __getitem__(self, name: str) -> Value:
        home, path = self._homes[name]
        return home if path is None else self.b.field(home, path)

    def tree(self, paths: Sequence[str], prefix: str = "") -> Value:
        homes = [self._homes[prefix + path] for path in paths]
        if homes and isinstance(whole := homes[0][0].type, TreeType):
            names = [name for name, _ in whole.fields]
            if names == list(paths) and homes == [(homes[0][0], name) for name in names]:
                return homes[0][0]
        values = {path: self[prefix + path] for path in paths}
        ty = flat_tree(self.like, {path: x.type for path, x in values.items()})
        return self.b.bind(MakeRecord(), ty, *values.values())


@dataclass(frozen=True)
class Scene:
    """What an update reads and writes. Without a `gradient`, it only sets the state up."""

    b: Builder
    weights: Leaves
    state: Leaves
    gradient: Leaves | None
    new_weights: Leaves
    new_state: Leaves
    dims: tuple[DimVar, ...]
    # The functions that it needs beside those of the optimizers, and names for them.
    functions: list[Function]
    names: Iterator[str]


def _prefix(slot: str, part: int | str = "") -> str:
    return f"state{part}:{slot}{'.' * bool(slot)}"


def _further(function: Written, first: int, given: Given) -> list[Value]:
    return [given(x.name, x.type) for x in function.entry.parameters[first:]]


def _require_same_state(pair: Pair, made: Type, taken: Type) -> None:
    if outline(made) != outline(taken):
        problem = f"it gives the state `{made}`, and `{pair.step.entry.name}` takes `{taken}`"
        raise misfit(pair.init, problem)


def applier(model: TreeType, part: Part, number: int) -> Applier:
    """`number` is the part's, which names the state that belongs to no one parameter."""
    algorithm = part.algorithm
    functions = algorithm.pair.init, algorithm.pair.step
    if isinstance(algorithm.pair.step.entry.parameters[0].type, TreeType):
        return WholeTree(model, part, number)
    if not algorithm.matrices and all(is_elementwise(x.core, x.entry.function) for x in functions):
        return AllAtOnce(model, part, number)
    return EachInTurn(model, part, number)


@dataclass(frozen=True)
class Applier(ABC):
    model: TreeType
    part: Part
    number: int

    @cached_property
    def own(self) -> list[Leaf]:
        paths = set(self.part.paths)
        return [leaf for leaf in leaves(self.model) if leaf.path in paths]

    @abstractmethod
    def slots(self) -> Iterator[Slot]:
        """The part's state. Functions that do not fit its parameters are refused."""

    @abstractmethod
    def apply(self, scene: Scene, given: Given) -> None: ...


class AllAtOnce(Applier):
    """A scalar of the state is one for the whole part, since it depends on no parameter."""

    @cached_property
    def state_type(self) -> Type:
        pair = self.part.algorithm.pair
        _require_same_state(pair, pair.init.entry.result, taken := _state_of(pair))
        return taken

    def slots(self) -> Iterator[Slot]:
        for slot in leaves(self.state_type):
            if tensor(slot.type).shape.open:
                yield from (
                    Slot(_prefix(slot.path) + x.path, tensor(x.type), x.path) for x in self.own
                )
            else:
                yield Slot(self._shared(slot), REAL)

    def _shared(self, slot: Leaf) -> str:
        return f"state{self.number}:{slot.path}"

    def apply(self, scene: Scene, given: Given) -> None:
        b, paths, pair = scene.b, self.part.paths, self.part.algorithm.pair
        theta, slots = scene.weights.tree(paths), leaves(self.state_type)

        def called(function: Written, *args: Value) -> Value:
            args += tuple(_further(function, len(args), given))
            return inlined(b, function.core, function.core[function.entry.function], args)

        def as_tree(x: Value) -> Value:
            return x if isinstance(x.type, TreeType) else b.zeros(theta.type) + x

        if scene.gradient is None:
            state = called(pair.init, theta)
        else:
            tensors = (
                scene.state.tree(paths, _prefix(slot.path))
                if tensor(slot.type).shape.open
                else scene.state[self._shared(slot)]
                for slot in slots
            )
            before = _nested(b, self.state_type, tensors)
            moved, state = b.unpack(called(pair.step, theta, before, scene.gradient.tree(paths)))
            scene.new_weights.put_tree(as_tree(moved))
        for slot, x in zip(slots, _unnested(b, state), strict=True):
            if tensor(slot.type).shape.open:
                scene.new_state.put_tree(as_tree(x), _prefix(slot.path))
            else:
                scene.new_state.put(self._shared(slot), x)


def _state_of(pair: Pair) -> Type:
    return pair.step.entry.parameters[1].type


def _nested(b: Builder, ty: Type, parts: Iterator[Value]) -> Value:
    if isinstance(ty, TupleType):
        return b.tuple(*[_nested(b, item, parts) for item in ty.items])
    return next(parts)


def _unnested(b: Builder, x: Value) -> list[Value]:
    if isinstance(x.type, TupleType):
        return [part for item in b.unpack(x) for part in _unnested(b, item)]
    return [x]


@dataclass(frozen=True)
class _View:
    """How a function sees one layer of a parameter: with trailing axes merged, and transposed."""

    layer: TensorType
    merges: int
    is_transposed: bool = False

    @property
    def type(self) -> TensorType:
        ty = self.layer
        for _ in range(self.merges):
            ty = tensor(ops.Merge(-2).infer(ty))
        return ty.with_axes(ty.axes[::-1]) if self.is_transposed else ty

    def of(self, x: Value) -> Value:
        for _ in range(self.merges):
            x = x.then(ops.Merge(-2))
        return self._turned(x)

    def undone(self, x: Value) -> Value:
        x = self._turned(x)
        for left in reversed(range(self.merges)):
            x = x.then(ops.Split(-1, *_View(self.layer, left).type.axes[-2:]))
        return x

    def _turned(self, x: Value) -> Value:
        turned = Shape(x.tensor.axes[::-1])
        return x.then(ops.Broadcast(turned, (-1, -2))) if self.is_transposed else x


def _fitted(function: Written, ty: TensorType) -> Binding | None:
    """The values of the entry's dimensions and prefix with which it takes this type first."""
    wanted, values = tensor(function.entry.parameters[0].type), dict[DimVar, Dim]()
    spare = len(ty.axes) - len(wanted.axes)
    if spare < 0 or (spare and not wanted.shape.open):
        return None
    for form, length in zip(wanted.lengths, ty.lengths[spare:], strict=True):
        variable = next((var for var in form.variables if form == Dim.of(var)), None)
        if (values.setdefault(variable, length) if variable else form) != length:
            return None
    return Binding(tuple(values.items()), Shape(ty.axes[:spare]))


def _breaks_a_bound(function: Written, fitted: Binding) -> bool:
    bounds = function.entry.bounds
    excesses = (fitted.dim(Dim.of(DimVar(bound.name)) - bound.limit) for bound in bounds)
    return any(excess.is_constant and excess.constant > 0 for excess in excesses)


def _call(b: Builder, function: Written, fitted: Binding, args: Sequence[Value]) -> Value:
    entry, known = function.entry, {var for var, _ in fitted.dims}
    dims = ((var, x) for var, x in entry.binding.dims if known.issuperset(x.variables))
    binding = Binding(tuple((var, fitted.dim(x)) for var, x in dims), fitted.prefix)
    call = Call(entry.function, binding, entry.name)
    return b.bind(call, fitted.type(entry.result), *args)


@dataclass(frozen=True)
class _Fit:
    """A pair of functions on one layer of a parameter."""

    pair: Pair
    view: _View
    init: Binding
    step: Binding

    @property
    def state_type(self) -> Type:
        return self.step.type(_state_of(self.pair))

    def start(self, b: Builder, tensors: Sequence[Value], further: Sequence[Value]) -> list[Value]:
        args = [self.view.of(tensors[0]), *further]
        return _unnested(b, _call(b, self.pair.init, self.init, args))

    def move(self, b: Builder, tensors: Sequence[Value], further: Sequence[Value]) -> list[Value]:
        theta, g, *state = tensors
        args = self.view.of(theta), _nested(b, self.state_type, iter(state)), self.view.of(g)
        moved, *state = _unnested(b, _call(b, self.pair.step, self.step, [*args, *further]))
        return [self.view.undone(moved), *state]


class EachInTurn(Applier):
    def _fit(self, leaf: Leaf) -> _Fit:
        algorithm, whole = self.part.algorithm, tensor(leaf.type)
        layer = whole.with_axes(whole.axes[len(leaf.stacks) :])
        pair = algorithm.matrices if algorithm.matrices and layer.axes[1:] else algorithm.pair
        wanted = tensor(pair.step.entry.parameters[0].type)
        merges = len(layer.axes) - len(wanted.axes) if wanted.axes and not wanted.shape.open else 0
        symbolic = [length for length in layer.lengths[-merges - 1 :] if not length.is_constant]
        view = _View(layer, merges if merges > 0 and len(symbolic) < 2 else 0)
        step = _fitted(pair.step, view.type)
        if step and len(view.type.axes) == 2 and _breaks_a_bound(pair.step, step):
            step = _fitted(pair.step, (view := replace(view, is_transposed=True)).type)
        init = _fitted(pair.init, view.type)
        if not step or not init:
            function = pair.init if step else pair.step
            problem = (
                f"it takes `{function.entry.parameters[0].type}`, and `{leaf.path}` is `{layer}`"
            )
            raise misfit(function, problem, "give that parameter another `kind`, in a group")
        fit = _Fit(pair, view, init, step)
        _require_same_state(pair, init.type(pair.init.entry.result), fit.state_type)
        return fit

    def _slots(self, leaf: Leaf, fit: _Fit) -> Iterator[Slot]:
        stacks = tensor(leaf.type).axes[: len(leaf.stacks)]
        for slot in leaves(fit.state_type):
            ty = tensor(slot.type)
            yield Slot(_prefix(slot.path) + leaf.path, ty.with_axes(stacks + ty.axes))

    def slots(self) -> Iterator[Slot]:
        return (slot for leaf in self.own for slot in self._slots(leaf, self._fit(leaf)))

    def apply(self, scene: Scene, given: Given) -> None:
        for leaf in self.own:
            fit, theta = self._fit(leaf), scene.weights[leaf.path]
            names = [slot.name for slot in self._slots(leaf, fit)]
            layerwise = partial(_layerwise, scene, len(leaf.stacks))
            if scene.gradient is None:
                state = layerwise(fit.start, scene.b, [theta], _further(fit.pair.init, 1, given))
            else:
                tensors = [theta, scene.gradient[leaf.path], *(scene.state[x] for x in names)]
                further = _further(fit.pair.step, 3, given)
                moved, *state = layerwise(fit.move, scene.b, tensors, further)
                scene.new_weights.put(leaf.path, moved)
            for name, x in zip(names, state, strict=True):
                scene.new_state.put(name, x)


def _layerwise(
    scene: Scene,
    depth: int,
    body: Callable[[Builder, Sequence[Value], Sequence[Value]], list[Value]],
    b: Builder,
    tensors: Sequence[Value],
    further: Sequence[Value],
) -> list[Value]:
    """The body for each position of the tensors' first `depth` axes, as a `scan` with no state."""
    if not depth:
        return body(b, tensors, further)
    stack = b.tuple(*(x.then(ops.Unstack(-len(x.tensor.axes))) for x in tensors))
    inner, length = Builder(), tensors[0].tensor.lengths[0]
    layer, nothing = inner.param(layer_type(stack.type)), inner.param(TupleType(()))
    passed = [inner.param(x.type) for x in further]
    results = inner.tuple(*_layerwise(scene, depth - 1, body, inner, inner.unpack(layer), passed))
    step = inner.finish(next(scene.names), inner.tuple(nothing, results), scene.dims)
    scene.functions.append(step)
    fold = Fold(step.name, length, Binding.identity(scene.dims), emits=True)
    both = TupleType((nothing.type, stacks_of(length, results.type)))
    stacks = b.unpack(b.project(b.bind(fold, both, stack, b.tuple(), *further), 1))
    return [x.then(ops.Restack(-len(tensor(layer_type(x.type)).axes) - 1, None)) for x in stacks]


class WholeTree(Applier):
    def slots(self) -> Iterator[Slot]:
        pair = self.part.algorithm.pair
        for function in (pair.init, pair.step):
            if outline(taken := function.entry.parameters[0].type) != outline(self.model):
                raise misfit(function, f"it takes `{taken}`, and the model has `{self.model}`")
        _require_same_state(pair, pair.init.entry.result, _state_of(pair))
        for slot in leaves(_state_of(pair)):
            if tensor(slot.type).shape.open:
                raise misfit(pair.step, f"the leading axes of `{slot.type}` are not known")
            yield Slot(f"state{self.number}:{slot.path}", tensor(slot.type))

    def apply(self, scene: Scene, given: Given) -> None:
        b, pair, parts = scene.b, self.part.algorithm.pair, Leafwise(scene.b)
        names, fitted = [slot.name for slot in self.slots()], Binding.identity(scene.dims)
        taken, own = pair.step.entry.parameters[0].type, {leaf.path for leaf in self.own}

        def whole(source: Leaves) -> Value:
            every = (source[x.path] if x.path in own else b.zeros(x.type) for x in leaves(taken))
            return parts.joined(taken, every)

        if scene.gradient is None:
            args = [whole(scene.weights), *_further(pair.init, 1, given)]
            state = _call(b, pair.init, fitted, args)
        else:
            before = parts.joined(_state_of(pair), (scene.state[name] for name in names))
            args = [whole(scene.weights), before, whole(scene.gradient)]
            args += _further(pair.step, 3, given)
            moved, state = b.unpack(_call(b, pair.step, fitted, args))
            for leaf, x in zip(leaves(taken), parts.leaves(moved), strict=True):
                if leaf.path in own:
                    scene.new_weights.put(leaf.path, x)
        for name, x in zip(names, parts.leaves(state), strict=True):
            scene.new_state.put(name, x)
