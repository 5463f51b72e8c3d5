"""One run of an entry in float64, forwards and backwards, seen binding by binding.

The tape records the algebra's operations, so the entry may itself be a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from presk.analysis.precision.doubles import Doubles, DoublesEvaluator
from presk.analysis.precision.tape import Array, Cell
from presk.analysis.precision.unrolled import require_room_to_unroll
from presk.core.algebra import Tensor
from presk.core.defined import check_defined, entry_frame
from presk.core.evaluate import Frame, Tap
from presk.core.ir import Core, Let, Var, site_name
from presk.core.ops import Primitive
from presk.data.listeners import Progress, ignore
from presk.diag.limits import deep_stack
from presk.lowering.realize.sites import computes
from presk.running.pipeline import Pipeline
from presk.types import TensorType, Type, flatten, leaves, unflatten


@dataclass(frozen=True)
class Executed:
    """A binding as it ran once, or one real leaf of an argument, which has no `let`.

    `results` and `reads` have a cell for each real leaf of the value and of the operands, and
    `inside` has those that the primitive made on the way. Only a binding that `computes` has the
    last two. A cell's cotangent is `None` where the result does not depend on it.
    """

    number: int
    frame: Frame
    call: int
    var: Var
    let: Let | None
    results: Sequence[Cell]
    reads: Sequence[Cell] = ()
    inside: Sequence[Cell] = ()
    leaf: str = ""

    @property
    def site(self) -> str:
        return site_name(self.frame.function.name, self.var.id)

    @property
    def computes(self) -> bool:
        return self.let is not None and computes(self.let)

    @property
    def is_parameter(self) -> bool:
        """Whether it is a leaf of the first argument, which `leaf` names as a realization does."""
        return self.let is None and bool(self.leaf) and self.var == self.frame.function.params[0]


def map_reals(ty: Type, value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return unflatten(ty, [change(x) if _holds_reals(x) else x for x in flatten(ty, value)])


def reals_of(ty: Type, value: Any) -> list[Tensor]:
    return [x for x in flatten(ty, value) if _holds_reals(x)]


def _holds_reals(x: Any) -> bool:
    return isinstance(x, Tensor) and x.data.holds_reals


class Sweep:
    """The forward run. `result` has the real leaves of the entry's result.

    The arguments are as an executable takes them, and are not rounded. `tap` is the evaluator's.
    `progress` gets to a half here, and to the end in `backward`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        args: Sequence[Any],
        dims: Mapping[str, int],
        tap: Tap | None = None,
        progress: Progress = ignore,
    ) -> None:
        core, entry = pipeline.final, pipeline.entry
        check_defined(core, entry, dims)
        total, self._progress = require_room_to_unroll(core, entry, dims), progress
        self._recorder = recorder = _Recorder(
            core,
            Doubles([], pipeline.options.realization.order),
            tap,
            lambda done: progress(done / max(done, total) / 2),
        )
        frame = entry_frame(core, entry, dims)
        with deep_stack(), np.errstate(all="ignore"):
            pairs = zip(frame.function.params, args, strict=True)
            values = [recorder.argument(frame, param, arg) for param, arg in pairs]
            self._outputs = reals_of(entry.result, recorder.run(frame, values))
        self._last = recorder.drain()
        self.result: list[Array] = [x.data.array for x in self._outputs]

    def backward(self, seeds: Sequence[Array]) -> Iterator[Executed]:
        """Everything that ran, last first, with its cotangents. It can be walked once.

        There is a seed for each leaf of `result`. What the caller does not keep is let go.
        """
        for output, seed in zip(self._outputs, seeds, strict=True):
            output.data.add(np.broadcast_to(np.asarray(seed, np.float64), output.data.array.shape))
        _pass_back(self._last)
        steps = self._recorder.steps
        total = len(steps)
        while steps:
            self._progress(1 - len(steps) / total / 2)
            executed, cells = steps.pop()
            _pass_back(cells)
            yield executed


def _pass_back(cells: Sequence[Cell]) -> None:
    with np.errstate(all="ignore"):
        for cell in reversed(cells):
            if cell.back and cell.cotangent is not None:
                cell.back(cell.cotangent)
            cell.back = None


class _Recorder(DoublesEvaluator):
    def __init__(self, core: Core, doubles: Doubles, tap: Tap | None, tick: Progress) -> None:
        super().__init__(core, tap, doubles)
        self._tick, self._done = tick, count(1)
        self.steps: list[tuple[Executed, list[Cell]]] = []
        self._calls = count()
        self._call = -1

    def argument(self, frame: Frame, param: Var, argument: Any) -> Any:
        ty, values = frame.binding.type(param.type), []
        for leaf, array in zip(leaves(ty), flatten(ty, argument), strict=True):
            values.append(x := self.algebra.leaf(leaf.type, array))
            if _holds_reals(x):
                number = len(self.steps)
                x.data.cell.sources = frozenset({number})
                executed = Executed(number, frame, -1, param, None, [x.data.cell], leaf=leaf.path)
                self.steps.append((executed, self.drain()))
        return unflatten(ty, values)

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        outer, self._call = self._call, next(self._calls)
        result = super().run(frame, args)
        self._call = outer
        return result

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        self._tick(next(self._done))
        return super().primitive(frame, let, op, args)

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        ty, marked = let.var.type, self.algebra.marked
        if computes(let):
            before = self.drain()
            args = [map_reals(arg.type, x, marked) for arg, x in zip(let.args, args, strict=True)]
            reads = self.drain()
            value = super().binding(frame, let, args)
            inside = self.drain()
        else:
            value = super().binding(frame, let, args)
            if not (isinstance(ty, TensorType) and _holds_reals(value)):
                return value
            before, reads, inside = self.drain(), [], []
        value = map_reals(ty, value, marked)
        results, number = self.drain(), len(self.steps)
        if computes(let):
            for cell in results:
                cell.sources = frozenset({number})
        executed = Executed(number, frame, self._call, let.var, let, results, reads, inside)
        self.steps.append((executed, [*before, *reads, *inside, *results]))
        return value

    def drain(self) -> list[Cell]:
        assert self.algebra.tape is not None
        cells = self.algebra.tape[:]
        self.algebra.tape.clear()
        return cells
