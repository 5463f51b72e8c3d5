"""A run's update as ordinary PSK-Core, so that every backend and realization treats it like any
program: clipping, the rates, each part's optimizer, the buffers and the averaged weights.

The optimizer's numbers are parameters, so that a sweep compiles once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import count

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Call, Core
from presk.core.ops.base import tensor
from presk.core.value import Value
from presk.language.front.blocks.algorithms import with_sources
from presk.language.front.blocks.groups import Curve, Part
from presk.running.call.dims import dimensions_of
from presk.running.train import rate
from presk.running.train.applying import (
    AllAtOnce,
    Applier,
    Given,
    Leaves,
    Scene,
    Slot,
    applier,
    flat_tree,
)
from presk.types import REAL, DimVar, ScalarType, TreeType, Type, leaves

NORM_FLOOR = 1e-6
# Labels of numbers. Those that the host computes for each step come first.
TIME = ("t", "total")
FOLDED = ("folded.alpha", "folded.eps", "folded.lr")
CLIP, FORGETTING = "grad_clip", "1 - ema"
# The name of the gradient's norm among its leaves, where the update is told it.
NORM = "|g|"
AVERAGE = "ema:"


def function_names(kind: str) -> tuple[str, str, str]:
    """Those that set up the state, give the rate, and update."""
    return f"{kind}.init", f"{kind}.lr", f"{kind}.step"


@dataclass(frozen=True)
class Update:
    """All that the code of an update depends on. `base` has the optimizer's own fields.

    Its trees are flat. The gradient's has the next value of each of the `buffers`.
    """

    model: TreeType
    base: Part
    parts: tuple[Part, ...]
    # The label and the type of each number that it takes.
    numbers: tuple[tuple[str, ScalarType], ...]
    buffers: tuple[str, ...] = ()
    # Whether it sees only a slice of each leaf, and so cannot find the gradient's norm.
    is_sliced: bool = False

    @property
    def kind(self) -> str:
        return self.base.algorithm.name

    @property
    def init_name(self) -> str:
        return function_names(self.kind)[0]

    @property
    def step_name(self) -> str:
        return function_names(self.kind)[2]

    def owns(self, function: str) -> bool:
        """Whether that is the name of one of its functions."""
        kinds = {self.kind, *(part.algorithm.name for part in self.parts)}
        inner = tuple(f"{function_names(kind)[2]}." for kind in kinds)
        return function in function_names(self.kind) or function.startswith(inner)

    def takes(self, label: str) -> bool:
        return any(label == own for own, _ in self.numbers)

    @cached_property
    def trained(self) -> tuple[str, ...]:
        paths = {path for part in self.parts for path in part.paths}
        return tuple(leaf.path for leaf in leaves(self.model) if leaf.path in paths)

    @cached_property
    def weights_type(self) -> TreeType:
        """The leaves that it overwrites."""
        types = {leaf.path: leaf.type for leaf in leaves(self.model)}
        return flat_tree(self.model, {x: types[x] for x in (*self.trained, *self.buffers)})

    @property
    def gradient_type(self) -> TreeType:
        norm = [(NORM, REAL)] * (self.is_sliced and self.takes(CLIP))
        return replace(self.weights_type, fields=(*self.weights_type.fields, *norm))

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """The state. Each parameter's first tensor comes before any one's second."""
        places = {path: k for k, (path, _) in enumerate(self.weights_type.fields)}
        own = [slot for each in self._appliers for slot in each.slots()]
        own.sort(key=lambda x: (x.name.removesuffix(x.path or x.name), places.get(x.path or "", 0)))
        averaged = self.weights_type.fields if self.takes(FORGETTING) else ()
        return (*own, *(Slot(AVERAGE + path, tensor(ty), path) for path, ty in averaged))

    @property
    def state_type(self) -> TreeType:
        return flat_tree(self.model, {slot.name: slot.type for slot in self.slots})

    @property
    def is_elementwise(self) -> bool:
        return all(isinstance(each, AllAtOnce) for each in self._appliers)

    @cached_property
    def dims(self) -> tuple[DimVar, ...]:
        return tuple(DimVar(name) for name in dimensions_of(self.model))

    @cached_property
    def _appliers(self) -> list[Applier]:
        return [applier(self.model, part, k) for k, part in enumerate(self.parts, 1)]

    @cached_property
    def initial(self) -> Core:
        """`KIND.init(θ, s, *numbers) -> (s',)`, which reads nothing of `s`."""
        b = Builder()
        theta, state = b.param(self.weights_type, "θ"), b.param(self.state_type, "s")
        scene, numbers = self._scene(b, theta, state, None), self._numbers(b)
        for each in self._appliers:
            each.apply(scene, _given(each.part, numbers, {}))
        scene.new_state.put_tree(theta, AVERAGE)
        return self._finished(scene, self.init_name, b.tuple(self._next_state(scene)))

    @cached_property
    def core(self) -> Core:
        """`KIND.step(g, θ, s, *numbers) -> (θ', s', the rate)`.

        The gradient comes first, because a realization can give only a first argument its own type.
        """
        b = Builder()
        gradient, theta = b.param(self.gradient_type, "g"), b.param(self.weights_type, "θ")
        scene = self._scene(b, theta, b.param(self.state_type, "s"), gradient)
        numbers, names = self._numbers(b), self._rate_names()
        assert scene.gradient

        @cache
        def rate_of(curve: Curve, lr: str) -> Value:
            if self.takes(FOLDED[-1]):
                return numbers[FOLDED[-1]].then(ops.Real())
            scene.functions.extend(functions := rate.functions(next(names), curve))
            labels = (*TIME, lr, *(label for _, label in curve.labels))
            call = Call(functions[-1].name, label=functions[-1].name)
            return b.bind(call, REAL, *(numbers[label] for label in labels), name="r")

        rates = [rate_of(x.curve, dict(x.labels)["lr"]) for x in (self.base, *self.parts)]
        if self.takes(CLIP):
            g = scene.gradient.tree(self.trained)
            norm = (
                scene.gradient[NORM]
                if self.is_sliced
                else g.then(ops.SumSquares(binary64=True, root=True))
            )
            share = numbers[CLIP].then(ops.Real()) / (norm + NORM_FLOOR)
            scene.gradient.put_tree(g * share.then(ops.Min(), 1))
        for each, r in zip(self._appliers, rates[1:], strict=True):
            each.apply(scene, _given(each.part, numbers, {"lr": r}))
        for path in self.buffers:
            scene.new_weights.put(path, scene.gradient[path])
        moved = scene.new_weights.tree(paths := (*self.trained, *self.buffers))
        if self.takes(FORGETTING):
            mean, share = scene.state.tree(paths, AVERAGE), numbers[FORGETTING].then(ops.Real())
            scene.new_state.put_tree(mean + (moved - mean) * share, AVERAGE)
        result = b.tuple(moved, self._next_state(scene), rates[0])
        return self._finished(scene, self.step_name, result)

    def _numbers(self, b: Builder) -> dict[str, Value]:
        return {label: b.param(ty, label) for label, ty in self.numbers}

    def _rate_names(self) -> Iterator[str]:
        yield function_names(self.kind)[1]
        yield from (f"{self.step_name}.lr{k}" for k in count(2))

    def _scene(self, b: Builder, theta: Value, state: Value, gradient: Value | None) -> Scene:
        weights, kept, slopes, moved, following = (Leaves(b, self.model) for _ in range(5))
        names = (f"{self.step_name}.{'layer' if gradient else 'first'}{k}" for k in count(1))
        weights, kept = weights.put_tree(theta), kept.put_tree(state)
        given = slopes.put_tree(gradient) if gradient else None
        return Scene(b, weights, kept, given, moved, following, self.dims, [], names)

    def _next_state(self, scene: Scene) -> Value:
        return scene.new_state.tree([slot.name for slot in self.slots])

    def _finished(self, scene: Scene, name: str, result: Value) -> Core:
        called = (x for each in self._appliers for x in each.part.algorithm.functions)
        core = Core({}).including(fn for x in called for fn in x.core.functions.values())
        core = core.including([*scene.functions, scene.b.finish(name, result, self.dims)])
        return Core({}).including(with_sources(core, name))


def _given(part: Part, numbers: Mapping[str, Value], reals: Mapping[str, Value]) -> Given:
    labels = dict(part.labels)

    @cache
    def given(name: str, ty: Type) -> Value:
        if name in reals:
            return reals[name]
        number = numbers[labels.get(name, name)]
        return number.then(ops.Real()) if ty == REAL else number

    return given
