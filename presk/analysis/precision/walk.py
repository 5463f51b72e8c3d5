"""An unrolled call in float64, forwards and then backwards, with the tape of one segment at a time.

The way forward keeps only what passes between segments. The way back runs each segment again.
Arguments stay in `f32` if that holds them, and are widened piece by piece as they are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.tape import Array, Cell
from presk.analysis.precision.unrolled import Kind, Ref, Step, Unrolled
from presk.core.algebra import Tensor
from presk.core.entry import Entry
from presk.core.evaluate import located
from presk.data.listeners import Progress, ignore
from presk.data.reals import FORMATS, convert, widen
from presk.diag import PreskError
from presk.lowering.realize.realization import Order
from presk.types import flatten
from presk.types.formats import Format


@dataclass(frozen=True)
class Visit:
    """A step as it ran, with a cell for each real operand and result, unless it only moves.

    A step that names a value has one cell as both. `inside` has what a primitive made on the way.
    """

    step: Step
    operands: Sequence[Tensor]
    values: Sequence[Tensor]
    reads: Sequence[Cell]
    inside: Sequence[Cell]
    results: Sequence[Cell]


class Walk:
    """The forward run. `leaves` are those of all arguments, as an executable takes them.

    Without `to_arguments`, a cotangent stops at the read of an argument or of a view of one, so
    the gradient of the weights takes no memory.
    """

    def __init__(
        self,
        unrolled: Unrolled,
        leaves: Sequence[Any],
        *,
        order: Order | None = None,
        to_arguments: bool = True,
        progress: Progress = ignore,
    ) -> None:
        unrolled.require_room(between=16, within=16)
        self._unrolled, self._to_arguments, self._progress = unrolled, to_arguments, progress
        self._tape: list[Cell] = []
        self._m = Doubles(self._tape, order or Order())
        self._done, self._total = 0, 2 * sum(map(len, unrolled.segments))
        self._kept: dict[Ref, Tensor] = {}
        self._arguments: dict[Cell, Step] = {}
        for step in unrolled.arguments:
            (ref,) = step.results
            self._kept[ref] = x = self._m.tensor(loaded(ref, leaves[step.position]))
            x.data.cell.sources = frozenset({step.number})
            self._arguments[x.data.cell] = step
        self._tape.clear()
        self._last: list[Visit] = []
        for segment in unrolled.segments:
            self._last.clear()
            self._last = self._run(segment, counts=True)
            self._keep(self._last)
        self.outputs = [self._kept[ref] for ref in unrolled.outputs if ref.is_real]

    def argument_of(self, x: Tensor) -> Step | None:
        """The argument of which this is a view."""
        return self._arguments.get(x.data.cell)

    def backward(self, seeds: Sequence[Array]) -> Iterator[Visit]:
        """All that ran, last first, with its cotangents. It can be walked once.

        The cotangents of a visit's `reads` go on to its operands only after it has been seen.
        """
        for output, seed in zip(self.outputs, seeds, strict=True):
            output.data.add(np.broadcast_to(np.asarray(seed, np.float64), output.data.array.shape))
        del self.outputs, seeds
        visits, self._last = self._last, []
        for segment in reversed(self._unrolled.segments):
            visits = visits or self._run(segment, counts=False)
            while visits:
                visit = visits.pop()
                self._tick()
                self._receive(visit)
                if visit.step.kind is not Kind.NAMES:
                    _pass_back([*visit.inside, *visit.results])
                yield visit
                _pass_back(visit.reads)
                del visit
        for step in reversed(self._unrolled.arguments):
            x = self._kept.pop(step.results[0])
            del self._arguments[x.data.cell]
            yield Visit(step, (), [x], (), (), [x.data.cell] * x.data.holds_reals)

    def _tick(self) -> None:
        self._done += 1
        self._progress(self._done / self._total)

    def _run(self, segment: Sequence[Step], *, counts: bool) -> list[Visit]:
        made: dict[Ref, Tensor] = {}
        visits = []
        for step in segment:
            if counts:
                self._tick()
            operands = [made[x] if x in made else self._kept[x] for x in step.operands]
            try:
                with np.errstate(all="ignore"):
                    visits.append(visit := self._visit(step, operands))
            except PreskError as error:
                raise (located(error, step.let) if step.let else error) from None
            made.update(zip(step.results, visit.values, strict=True))
        return visits

    def _visit(self, step: Step, operands: Sequence[Tensor]) -> Visit:
        if step.kind is Kind.MOVES:
            return Visit(step, operands, step.run(self._m, operands), (), self._drain(), ())
        values: Sequence[Tensor] = list(map(self._marked, operands))
        reads = self._drain()
        if step.kind is Kind.NAMES:
            return Visit(step, operands, values, reads, (), reads)
        values = step.run(self._m, values)
        inside = self._drain()
        values = list(map(self._marked, values))
        results = self._drain()
        for cell in results:
            cell.sources = frozenset({step.number})
        return Visit(step, operands, values, reads, inside, results)

    def _marked(self, x: Tensor) -> Tensor:
        if not x.data.holds_reals:
            return x
        marked = self._m.marked(x)
        if not self._to_arguments and x.data.cell in self._arguments:
            marked.data.cell.back = None
        return marked

    def _drain(self) -> list[Cell]:
        cells = self._tape[:]
        self._tape.clear()
        return cells

    def _keep(self, visits: Sequence[Visit]) -> None:
        """In cells of their own, which hold on to nothing of how they were made."""
        for visit in visits:
            for ref, x in zip(visit.step.results, visit.values, strict=True):
                if ref in self._unrolled.kept and x.data.cell in self._arguments:
                    self._kept[ref] = x
                elif ref in self._unrolled.kept:
                    self._kept[ref] = self._m.tensor(x.data.array, copies=[x])
        self._tape.clear()

    def _receive(self, visit: Visit) -> None:
        """Takes over the cotangents that later segments gave the step's results."""
        for ref, x in zip(visit.step.results, visit.values, strict=True):
            if (kept := self._kept.pop(ref, None)) is not None:
                cell = kept.data.cell
                if cell.cotangent is not None and cell not in self._arguments:
                    x.data.add(cell.cotangent)


def argument_leaves(entry: Entry, args: Sequence[Any]) -> list[Any]:
    return [
        x for each, arg in zip(entry.parameters, args, strict=True) for x in flatten(each.type, arg)
    ]


def loaded(ref: Ref, leaf: Any) -> Array:
    """A leaf as the algebra of doubles takes it, but in `f32` if it is no wider."""
    if isinstance(leaf, bytes):
        return np.frombuffer(leaf, np.uint64)
    array = np.asarray(leaf)
    if not ref.is_real:
        return array.astype(np.int64, copy=False)
    return widen(array) if array.dtype in FORMATS else convert(array, Format.F64)


def _pass_back(cells: Sequence[Cell]) -> None:
    with np.errstate(all="ignore"):
        for cell in reversed(cells):
            if cell.back and cell.cotangent is not None:
                cell.back(cell.cotangent)
            cell.back = None
