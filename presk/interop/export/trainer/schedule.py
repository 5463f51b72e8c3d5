"""The plan of an exported trainer: its one arena, the calls over it, and what the host does.

Admission checks this plan, and the C source is printed from it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.native import usable_cores
from presk.backends.cpu.program import HostProgram
from presk.core.defined import check_defined
from presk.lowering.graph.scalars import Given, to_float, value_of
from presk.lowering.realize.reach import Reach
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.liveness import Arena, rounded
from presk.running.call.compiler import Compiled, Compiler
from presk.running.train import loss_scale
from presk.running.train.plan import TrainingPlan
from presk.running.train.step import (
    compile_gradient,
    compile_initial,
    compile_loss,
    compile_rounds,
    compile_squares,
    compile_update,
    pooled_shards,
)
from presk.running.train.update import AVERAGE
from presk.types import Binding, TensorType, leaves
from presk.types.formats import Format
from presk.types.polynomial import evaluate

GRADIENT, SQUARES, UPDATE, PROBE = "gradient", "squares", "update", "probe"
START = "start"
KEY_WORDS = 4


@dataclass(frozen=True)
class Region:
    """A part of the arena that keeps its place throughout."""

    name: str
    dtype: Format
    elements: int
    offset: int

    @property
    def size(self) -> int:
        return self.elements * self.dtype.size


@dataclass(frozen=True)
class Scalar:
    """A word that the host writes before a call, and its value at step 1.

    `source` says which of the step's scalars it is, or is `None` for a constant.
    """

    word: int
    first: float
    source: int | None = None


@dataclass(frozen=True)
class ScheduledCall:
    """`leaves` has the arguments' and then the result's. `values` lie in the shared work region.

    Each of the `conversions` fills its first region from its second, before the launches.
    """

    program: HostProgram
    leaves: tuple[Region | None, ...]
    conversions: tuple[tuple[Region, Region], ...]
    scalars: tuple[Scalar, ...]
    values: Arena

    @property
    def results(self) -> list[Region]:
        return [x for x in self.leaves[len(self.program.inputs) :] if x]


@dataclass(frozen=True)
class Transfer:
    """A region, and where it lies in a state's payload."""

    region: Region
    position: int


@dataclass(frozen=True)
class Round:
    """A call that is made for each shard. The first region of each pair gets the second's mean."""

    call: str
    totals: tuple[tuple[Region, Region], ...]


@dataclass(frozen=True)
class Schedule:
    """The host fills `key`, `batch` and `defaults`, and makes the `issued` calls for each update.

    It reads one `sample` at a time, and saves a state after `every` so many updates.
    With several replicas it adds the second region of each of the `sums` to the first.
    Before the gradient, and before the probe, it makes the `rounds` under that call's name.
    The probe takes the first `probed_shards` of the file.
    """

    arena: int
    threads: int
    every: int
    regions: tuple[Region, ...]
    work: Region
    order: Region
    sample: Region
    key: Region
    weights: tuple[Region, ...]
    # One for each weight, if the run keeps them.
    averages: tuple[Region, ...]
    batch: tuple[Region, ...]
    defaults: tuple[tuple[Region, float], ...]
    sums: tuple[tuple[Region, Region], ...]
    calls: Mapping[str, ScheduledCall]
    issued: tuple[str, ...]
    rounds: Mapping[str, tuple[Round, ...]]
    probed_shards: int
    reads: tuple[Transfer, ...]
    writes: tuple[Transfer, ...]
    # The part of the state that only the host writes, if the loss is scaled.
    scaler: Region | None = None

    @property
    def starting(self) -> tuple[str, ...]:
        """The call that sets the optimizer's state up, if it has one."""
        return (START,) * (START in self.calls)

    @property
    def probing(self) -> tuple[str, ...]:
        """The calls of a probe."""
        return (*(pooling.call for pooling in self.rounds[PROBE]), PROBE)


def make_schedule(
    compiler: Compiler, plan: TrainingPlan, every: int, needs: Callable[[str, ScheduledCall], int]
) -> Schedule:
    """`needs` gives the bytes of work that a call takes: its values, and its workers' memory."""
    planner = _Planner(plan)
    region, stored = planner.region, plan.format
    sizes = {x.path: _elements(x.type) for x in leaves(plan.tree)}
    weights = {path: region(f"θ.{path}", stored, n) for path, n in sizes.items()}
    kept = {x: region(x, stored, math.prod(shape)) for x, shape in plan.identity.kept.items()}
    saved, scaler = list(kept.values()), kept.pop(loss_scale.KEPT, None)
    key = region("the key", Format.I64, KEY_WORDS)

    gradient = planner.program(compile_gradient(compiler, plan))
    first = len(weights) + plan.objective.takes_key
    end = first + len(plan.objective.tensors)
    batch = [planner.like(f"batch.{k}", x) for k, x in enumerate(gradient.inputs[first:end])]
    last = end + len(plan.objective.defaults)
    optional = zip(gradient.inputs[end:last], plan.objective.defaults, strict=True)
    rest = [
        planner.like(f"default.{k}", x) if x else default for k, (x, default) in enumerate(optional)
    ]
    defaults = zip(rest, plan.objective.defaults, strict=True)
    arguments = [*weights.values(), *[key] * plan.objective.takes_key, *batch, *rest]

    pooled, numbers = pooled_shards(compiler, plan), Binding.numbers(plan.dims)
    totals = [
        region(f"total {k}", Format.F64, _elements(numbers.type(total.type)))
        for k, total in enumerate(pooled.totals if pooled else ())
    ]
    arguments += [float(plan.replicas), *totals] if pooled else []
    calls: dict[str, ScheduledCall] = {}

    def rounds_before(last_call: str) -> tuple[Round, ...]:
        compiled = compile_rounds(compiler, plan, pooled, training=last_call == GRADIENT)
        made = []
        for number, positions in enumerate(pooled.rounds if pooled else ()):
            name, own = f"{last_call}_round{number}", [totals[k] for k in positions]
            estimates = [f"the estimate of {total.name} for the {last_call}" for total in own]
            calls[name] = planner.call(planner.program(compiled[number]), arguments, estimates)
            made.append(Round(name, tuple(zip(own, calls[name].results, strict=True))))
        return tuple(made)

    rounds = {GRADIENT: rounds_before(GRADIENT)}
    metrics = [f"metric {k}" for k in range(plan.objective.metric_count)]
    names = ["the loss", *(f"g.{path}" for path in plan.moved), "Σ g²", *metrics]
    scale = [plan.loss_scale.first] if plan.loss_scale else []
    calls[GRADIENT] = planner.call(gradient, [*arguments, *scale], names, {len(arguments): 0})
    slopes, sums = calls[GRADIENT].results[1 : 1 + len(plan.moved)], []
    if plan.replicas > 1:
        sums = [(region(f"mean {x.name}", plan.sum_format, x.elements), x) for x in slopes]
        slopes = [total for total, _ in sums]
        squares = planner.program(compile_squares(compiler, plan))
        calls[SQUARES] = planner.call(squares, slopes[: len(plan.trained)], ["Σ mean g²"])

    state, scalars = [*(weights[path] for path in plan.moved), *kept.values()], plan.scalars()
    varying = {len(slopes) + len(state) + k: k for k in range(scalars.varying)}
    update = planner.program(compile_update(compiler, plan))
    calls[UPDATE] = planner.call(update, [*slopes, *state, *scalars(1)], ["the rate"], varying)
    issued = tuple(calls)
    if kept:
        initial = planner.program(compile_initial(compiler, plan))
        calls[START] = planner.call(initial, [*state, *scalars.at_start()], [])
    rounds[PROBE] = rounds_before(PROBE)
    probe = planner.program(compile_loss(compiler, plan, pooled))
    calls[PROBE] = planner.call(probe, arguments, ["probe", *(f"probed {x}" for x in metrics)])

    shuffles = plan.batching.shuffle is not None
    order = region("the order of the samples", Format.I64, plan.samples.count * shuffles)
    widest = max(x.size for x in batch) // plan.shard_size
    sample = region("a sample", Format.I64, rounded(widest) // Format.I64.size)
    most = max(needs(name, call) for name, call in calls.items())
    work = region("the values in between", Format.I64, rounded(most) // Format.I64.size)
    transfers, position, is_averaged = [], 0, plan.optimizer.ema is not None
    for part in (*weights.values(), *saved):
        transfers.append(Transfer(part, position))
        position += part.size
    return Schedule(
        arena=planner.top,
        threads=plan.options.threads or usable_cores(),
        regions=tuple(planner.regions),
        work=work,
        order=order,
        sample=sample,
        every=every,
        key=key,
        weights=tuple(weights.values()),
        averages=tuple(kept.get(AVERAGE + x, own) for x, own in weights.items() if is_averaged),
        batch=tuple(batch),
        defaults=tuple((x, float(default)) for x, default in defaults if isinstance(x, Region)),
        sums=tuple(sums),
        calls=calls,
        issued=issued,
        rounds=rounds,
        # A pooled objective has no value on one shard alone.
        probed_shards=plan.replicas if pooled else 1,
        reads=tuple(transfers),
        writes=tuple(transfers),
        scaler=scaler,
    )


def _elements(ty: object) -> int:
    assert isinstance(ty, TensorType)
    return math.prod(ty.extents)


class _Planner:
    def __init__(self, plan: TrainingPlan) -> None:
        self.dims, self.top = plan.dims, 0
        self.regions: list[Region] = []
        self._copies: dict[tuple[Region, Format], Region] = {}

    def region(self, name: str, dtype: Format, elements: int) -> Region:
        self.regions.append(made := Region(name, dtype, elements, self.top))
        self.top += rounded(made.size)
        return made

    def like(self, name: str, buffer: Buffer | None) -> Region:
        assert buffer is not None
        return self.region(
            name,
            buffer.format,
            math.prod(evaluate(n, self.dims) for n in buffer.shape),
        )

    def program(self, compiled: Compiled) -> HostProgram:
        pipeline = compiled.pipeline
        _ = pipeline.warnings  # A realization that does not fit is refused here.
        check_defined(pipeline.differentiated, pipeline.entry, self.dims)
        Reach(pipeline.options.realization).check(self.dims)
        return pipeline.host(self.dims, compiled.updates)

    def call(
        self,
        program: HostProgram,
        arguments: Sequence[Any],
        results: Sequence[str],
        varying: Mapping[int, int] | None = None,
    ) -> ScheduledCall:
        """An argument is a region or a number. `varying` maps leaves to the step's scalars."""
        regions: list[Region | None] = []
        conversions = []
        for buffer, argument in zip(program.inputs, arguments, strict=True):
            if buffer and (dtype := buffer.format) is not argument.dtype:
                if (argument, dtype) not in self._copies:
                    self._copies[argument, dtype] = self.like(f"{argument.name} in {dtype}", buffer)
                conversions.append((self._copies[argument, dtype], argument))
                argument = conversions[-1][0]
            regions.append(argument if buffer else None)
        names = iter(results)
        regions += [
            self.like(next(names), x) if isinstance(x, Buffer) and x.home is Home.OUTPUT else None
            for x in program.outputs
        ]
        scalars = [
            Scalar(
                word,
                to_float(value_of(x, arguments, self.dims)),
                (varying or {}).get(x.leaf) if isinstance(x, Given) else None,
            )
            for word, x in enumerate(program.scalars)
        ]
        values = arena_of(program, self.dims)
        return ScheduledCall(program, tuple(regions), tuple(conversions), tuple(scalars), values)
