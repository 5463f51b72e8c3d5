"""Predicts a fused launch's time from its blocks, and so chooses its layout without running it.

The model sees how evenly the workers are loaded, how often they meet, how often the right operands
are read and copied, and which cache holds them and the blocks. It does not see a gain from less
fusion, from another vector axis or from a product's cache blocks. Only timing finds those.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import Model
from presk.analysis.lab.tune.moves import Moves, Named, name_of, with_moves
from presk.analysis.lab.tune.sweeps import Tried
from presk.backends.cpu.blocking import TILE_ROWS, Blocking, blocking
from presk.backends.cpu.layout.launches import by_site
from presk.backends.cpu.planned_launches import laid_out
from presk.backends.cpu.products import by_batch, shares_rows
from presk.backends.cpu.program import HostProgram, Launch, Pack, Product, Step, launches, runs_of
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Kernel
from presk.types.polynomial import evaluate

# Starting a step on a block, in the operations that a packed product does meanwhile.
STEP_OPERATIONS = 8192
# Launches with a smaller share of the predicted time are left as they are.
LEAST_SHARE = 0.01


@dataclass(frozen=True)
class LaunchPricer:
    model: Model
    machine: Machine
    dims: Mapping[str, int]
    threads: int

    def seconds(self, launch: Launch) -> float | None:
        """Of one run, if the model knows all its routines and was calibrated in their types."""
        cut = blocking(launch, self.dims, self.threads)
        steps = [x for x in launch.steps if not isinstance(x.routine, Pack)]
        rates = [self._rate(step, cut) for step in steps]
        if not all(rates) or launch.share or cut.tasks or by_batch(launch, self.dims, self.threads):
            return None
        outer = [evaluate(n, self.dims) for n in launch.outer]
        blocks, rows = math.prod(outer) * cut.blocks, evaluate(launch.rows, self.dims)
        if not blocks or not rows:
            return None
        own = sum(self._step(launch, x, cut, y or 1) for x, y in zip(steps, rates, strict=True))
        copies = self._copies(launch, cut)
        if cut.within:
            meetings = sum(self._is_shared(launch, step, cut) for step in steps) * blocks
            busiest = blocks * own + math.prod(outer) * copies / cut.threads
        else:
            sequential = 0 if launch.in_turns else launch.sequential
            tasks = math.prod([*outer, cut.blocks][: len(outer) + 1 - sequential])
            share, meetings = -(-tasks // cut.threads) / tasks, 1
            longest = own * cut.rows * cut.blocks / rows
            busiest = max(share * blocks * own, longest) + share * math.prod(outer) * copies
        preludes = len(launch.prelude) * cut.packs
        busiest += sum(self._right_bytes(x) for x in launch.prelude[:preludes]) / self._copying
        return busiest + self.model.spawn * (meetings + preludes) * (cut.threads > 1)

    def _rate(self, step: Step, cut: Blocking) -> float | None:
        routine = step.routine
        if type(routine) is Product and len(step.extents) == 3:
            return self.model.pi.get(f"{routine.dtypes[0]}+packed+w{cut.threads}")
        if isinstance(routine, Kernel) and (stored := routine.operands[0].dtype) and stored.is_real:
            lanes = self.machine.vector_bytes // stored.arithmetic.size
            return self.model.pi.get(f"{stored.arithmetic}+lanes{lanes}+w{cut.threads}")
        return None

    def _is_shared(self, launch: Launch, step: Step, cut: Blocking) -> bool:
        is_product = cut.within and isinstance(step.routine, Product)
        return is_product or shares_rows(launch, step, cut, self.dims)

    def _step(self, launch: Launch, step: Step, cut: Blocking, rate: float) -> float:
        """On a block of the mean length. A mask cuts off what lies beyond its last row."""
        whole = evaluate(launch.rows, self.dims)
        rows = whole / cut.blocks
        positions = math.prod(evaluate(n, self.dims) for n in launch.outer)
        is_product = isinstance(step.routine, Product)
        # A ragged tile is half empty, on average.
        padded = rows + TILE_ROWS / 2 * (is_product and cut.unit % TILE_ROWS != 0)
        work = evaluate(step.work, self.dims) / positions * padded / whole
        points = math.prod(evaluate(n, self.dims) for n in step.extents) * rows / whole
        if is_product:
            right = self._right_bytes(step)
            moving = right / self._bandwidth(self._held(launch, cut))
            copying = right / self._copying * (not (step.panels and cut.packs))
            seconds = max(work / rate, moving) + copying
        else:
            touched = points * sum(x.buffer.dtype.size for x in step.slots if x.buffer)
            seconds = max(2 * work / rate, touched / self._bandwidth(cut.scratch.size))
        if step.clip is not None:
            seconds *= min(1.0, (whole + rows) / (2 * whole))
        workers = cut.threads if self._is_shared(launch, step, cut) else 1
        return seconds / workers + STEP_OPERATIONS / rate

    def _right_bytes(self, step: Step) -> int:
        """Of a product's right operand, or of what a pack copies."""
        buffer = step.slots[-1].buffer
        elements = math.prod(evaluate(n, self.dims) for n in step.extents[-2:])
        return elements * buffer.dtype.size if buffer else 0

    def _copies(self, launch: Launch, cut: Blocking) -> float:
        """The seconds of the packs at one outer position."""
        packs = (x for x in launch.steps if isinstance(x.routine, Pack) and cut.packs)
        return sum(map(self._right_bytes, packs)) / self._copying

    def _held(self, launch: Launch, cut: Blocking) -> int:
        """The bytes that a worker goes through from one block to the next."""
        products = (x for x in launch.steps if isinstance(x.routine, Product))
        lasting = (x for x in products if (y := x.slots[-1].buffer) and y.home is not Home.SCRATCH)
        workers = cut.threads if cut.within else 1
        return (cut.scratch.size + sum(map(self._right_bytes, lasting))) // workers

    def _bandwidth(self, held: int) -> float:
        model, machine = self.model, self.machine
        levels = [model.beta_l2, *[model.beta_l3] * (held > machine.l2)]
        return min(levels + [model.beta_mem] * (held > machine.l3))

    @property
    def _copying(self) -> float:
        """A copy reads and writes."""
        return self.model.beta_l2 / 2


def chosen_launches(
    program: HostProgram, pricer: LaunchPricer, sites: Collection[str], margin: float
) -> tuple[Named, list[Tried]]:
    """The layouts that are predicted to gain more than this share of their launches' time."""
    dims = pricer.dims
    listed = [(x, evaluate(runs_of(loops), dims)) for x, loops in launches(program.body)]
    places: dict[str, dict[Launch, int]] = {}
    for launch, runs in listed:
        for step in launch.steps:
            places.setdefault(name_of(step), {})[launch] = runs
    least = LEAST_SHARE * sum(runs * (pricer.seconds(x) or 0) for x, runs in listed)

    def seconds(name: str, named: Named) -> float:
        layouts, own = by_site(named), places[name].items()
        return sum(runs * (pricer.seconds(laid_out(x, layouts)) or math.inf) for x, runs in own)

    named: Named = {}
    kept: list[Tried] = []
    for decision in (Moves.workers, Moves.rows, Moves.panels):
        for launch, _ in listed:
            laid = laid_out(launch, by_site(named))
            moves = list(decision(Moves(laid, dims, pricer.threads, sites)))
            if not moves or not least <= (before := seconds(moves[0].name, named)) < math.inf:
                continue
            times = {x: seconds(x.name, with_moves(named, [x])) for x in moves}
            if times[best := min(times, key=times.__getitem__)] < (1 - margin) * before:
                named = with_moves(named, [best])
                kept.append(Tried(best.name, best.change.key, before, times[best], kept=True))
    return named, kept
