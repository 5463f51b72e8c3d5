"""What a run learns and keeps on its device: the weights, and the state of its optimizer."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from presk.backends.device import Executable
from presk.data.leaf_table import shapes_of
from presk.running.call.arrays import Array, number
from presk.running.call.compiler import Compiler
from presk.running.train.plan import TrainingPlan
from presk.running.train.processes import Processes
from presk.running.train.replicas import Accumulator
from presk.running.train.slices import Slices
from presk.running.train.step import compile_initial, compile_squares, compile_update
from presk.running.train.update import CLIP, NORM, Update
from presk.types import Binding

Tensors = dict[str, Array]
Watch = Callable[[Executable], Executable]


def make_learner(compiler: Compiler, plan: TrainingPlan, team: Processes) -> Learner:
    if team.size > 1 and plan.update.is_elementwise and not plan.options.device.is_exact:
        return SlicedLearner(compiler, plan, team)
    return Learner(compiler, plan, plan.update, plan.dims)


class Learner:
    """`weights` has every leaf of the model, and `kept` the state, as the update's `code` names it.

    `dims` are those of that code.
    """

    def __init__(
        self, compiler: Compiler, plan: TrainingPlan, code: Update, dims: Mapping[str, int]
    ) -> None:
        self._compiler, self._plan, self.code, self.dims = compiler, plan, code, dims
        self.update = compile_update(compiler, plan, code)
        self._squares = compile_squares(compiler, plan) if plan.replicas > 1 else None
        self._scalars = plan.scalars()
        self.weights: Tensors = {}
        self.kept: Tensors = {}
        # The weights that the update overwrites.
        self._moved: Tensors = {}

    def start(self, weights: Sequence[Array], kept: Mapping[str, Array] | None) -> None:
        """Without `kept`, the optimizer sets its state up."""
        plan = self._plan
        self.weights = {x: self._held(leaf, x) for x, leaf in zip(plan.paths, weights, strict=True)}
        self._moved = {path: self._own_weight(path) for path, _ in self.code.weights_type.fields}
        if kept is not None:
            own = ((slot.name, self._own(slot.path, kept[slot.name])) for slot in self.code.slots)
            self.kept = {name: self._held(x, name) for name, x in own}
        elif shapes := shapes_of(Binding.numbers(self.dims).type(self.code.state_type)):
            make: Any = np.zeros if plan.options.device.is_exact else plan.options.machine.allocate
            blank = {name: make(shape, plan.format.numpy) for name, shape in shapes.items()}
            initial = compile_initial(self._compiler, plan, self.code).executable
            [self.kept] = initial([self._moved, blank, *self._scalars.at_start()], self.dims)
            if plan.format.is_emulated:
                # Only what is held is known to be rounded, and so is updated where it lies.
                self.kept = {name: self._held(x, name) for name, x in self.kept.items()}

    def _held(self, x: Array, name: str) -> Any:
        return self._plan.options.machine.hold(x, self._plan.format, name)

    def _own(self, path: str | None, x: Array) -> Array:
        return x

    def _own_weight(self, path: str) -> Array:
        return self.weights[path]

    def build(self) -> int:
        """Returns the launches of a step."""
        squares = self._squares.build(self._plan.dims).launches if self._squares else 0
        return squares + self.update.build(self.dims).launches

    def squares(self, gradients: Accumulator, watch: Watch) -> float:
        """Σ g² of the shards' mean gradient, of which this process then has all that it needs."""
        assert self._squares
        gradients.share()
        trained = {path: gradients.mean[path] for path in self._plan.trained}
        return number(watch(self._squares.executable)([trained], self._plan.dims))

    def scalars(self, t: int) -> list[float]:
        return self._scalars(t)

    def move(
        self,
        watch: Watch,
        gradient: Mapping[str, Array],
        norm: float | None,
        scalars: Sequence[float],
    ) -> Any:
        """Runs the update, which on a machine overwrites. `commit` takes its result.

        Only a sliced update needs to be told the gradient's `norm`.
        """
        return watch(self.update.executable)(
            [gradient, self._moved, self.kept, *scalars], self.dims
        )

    def commit(self, result: Any) -> float:
        """Returns the step's rate."""
        self._moved, self.kept, rate = result
        self.weights.update(self._moved)
        return number(rate)

    def collect(self) -> None:
        """All processes call this, before the first asks for the `whole_state`."""

    def whole_state(self) -> Mapping[str, Array] | None:
        """Unless other processes have part of it."""
        return self.kept


class SlicedLearner(Learner):
    """It has all the weights, and of each tensor of the state only this process's slice."""

    def __init__(self, compiler: Compiler, plan: TrainingPlan, team: Processes) -> None:
        slices = Slices(plan.moved_shapes, team)
        self._slices, self._team = slices, team
        super().__init__(compiler, plan, slices.update(plan.update), slices.dims)
        self._judged = [path for path in plan.trained if slices.keeper(path) == team.rank]
        self._squares = compile_squares(compiler, plan, self._judged) if self._judged else None
        # The weights that the processes exchange. On a CPU they are the very ones.
        self._on_host: Tensors = {}
        self._collected: Tensors | None = None

    def _own(self, path: str | None, x: Array) -> Array:
        return x if path is None else self._slices.own(path, x)

    def _own_weight(self, path: str) -> Any:
        self._on_host[path] = np.asarray(self.weights[path])
        own = self._slices.own(path, self._on_host[path])
        return own if self._plan.options.device.is_cpu else self._held(own, path)

    def squares(self, gradients: Accumulator, watch: Watch) -> float:
        """A leaf's sum has one order, so the process that has most of the leaf gets the rest."""
        slices, mean, trained = self._slices, gradients.mean, self._plan.trained
        own = [(path, slices.own(path, mean[path])) for path in trained]
        slices.join(own, [mean[x] for x in trained], lambda k, x: k == slices.keeper(x))
        sums: Sequence[Any] = ()
        if self._squares:
            judged = {path: mean[path] for path in self._judged}
            sums = watch(self._squares.executable)([judged], self._plan.dims)
        everyone = self._team.gather(dict(zip(self._judged, map(number, sums), strict=True)))
        each = (everyone[slices.keeper(path)][path] for path in trained)
        if not math.isfinite(total := reduce(operator.add, each, 0.0)):
            gradients.share()  # So that all can name the leaves at fault.
        return total

    def move(
        self,
        watch: Watch,
        gradient: Mapping[str, Array],
        norm: float | None,
        scalars: Sequence[float],
    ) -> Any:
        own = {path: self._slices.own(path, gradient[path]) for path in self._moved}
        own |= {NORM: np.array(norm)} if self.code.takes(CLIP) else {}
        self._collected = None
        result = super().move(watch, own, norm, scalars)
        moved = [(path, np.asarray(x)) for path, x in result[0].items()]
        # A stop here would leave some of the weights a step behind.
        with self._team.unstoppable():
            self._slices.join(moved, list(self._on_host.values()), lambda *_: True)
        return result

    def commit(self, result: Any) -> float:
        if not self._plan.options.device.is_cpu:
            self.weights |= {path: self._held(x, path) for path, x in self._on_host.items()}
        return number(result[-1])

    def collect(self) -> None:
        if self._collected is not None:
            return
        sliced = {slot.name: slot.path for slot in self.code.slots if slot.path is not None}
        shapes, dtype, is_first = self._slices.shapes, self._plan.format.numpy, self._team.is_first
        wholes = {x: np.empty(shapes[path], dtype) for x, path in sliced.items() if is_first}
        own = [(path, np.asarray(self.kept[name])) for name, path in sliced.items()]
        with self._team.unstoppable(), self._team.uncounted():
            self._slices.join(own, list(map(wholes.get, sliced)), lambda rank, _: rank == 0)
        self._collected = self.kept | wholes

    def whole_state(self) -> Mapping[str, Array] | None:
        return self._collected if self._team.is_first else None
