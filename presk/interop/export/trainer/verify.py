"""The checks that a trainer's plan passes before any of it is written. A failure is E8010."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from presk.backends.cpu.arena import lives
from presk.backends.cpu.blocking import blocking
from presk.backends.cpu.program import Launch, Slot, Step, launches
from presk.diag import Code, PreskError
from presk.interop.export.trainer.schedule import SQUARES, UPDATE, Region, Schedule, ScheduledCall
from presk.language.front.blocks.optimizers import DEFAULT_KIND
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.liveness import ALIGNMENT
from presk.running.train.plan import TrainingPlan
from presk.types.polynomial import evaluate

Faults = Iterator[str]
Dims = Mapping[str, int]


def verify(schedule: Schedule, plan: TrainingPlan) -> None:
    for check in (_assignment, _issuing, _order, _conflicts, _state, _words, _moving):
        admit(check(schedule, plan))


def admit(faults: Faults) -> None:
    for fault in faults:
        advice = "this is a fault of the compiler; `presk train` does not use this plan"
        raise PreskError(Code.E8010, f"the trainer is not admitted: {fault}", help=advice)


def _assignment(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """Buffers are aligned and inside the arena, and those that live together are apart."""
    regions = sorted(schedule.regions, key=lambda region: region.offset)
    for region in regions:
        yield from _misplaced(f"`{region.name}`", region.offset, region.size, schedule.arena)
    for one, other in pairwise(regions):
        if one.offset + one.size > other.offset:
            yield f"`{one.name}` and `{other.name}` overlap"
    for name, call in schedule.calls.items():
        for buffer, region in bound(call).items():
            if (region.dtype, region.size) != (buffer.format, evaluate(buffer.bytes, plan.dims)):
                yield f"`{region.name}` does not have the type and size that the {name} takes"
        live: list[tuple[int, int, int, Buffer]] = []
        for buffer, (first, last) in sorted(lives(call.program).items(), key=lambda x: x[1]):
            start, size = call.values.offsets[buffer], evaluate(buffer.bytes, plan.dims)
            yield from _misplaced(_named(buffer, name), start, size, schedule.work.size)
            live = [life for life in live if life[0] >= first]
            for _, low, high, beside in live:
                if max(low, start) < min(high, start + size):
                    yield f"{_named(beside, name)} and {_named(buffer, name)} overlap while live"
            live.append((last, start, start + size, buffer))


def _misplaced(what: str, offset: int, size: int, room: int) -> Faults:
    if offset % ALIGNMENT:
        yield f"{what} is not aligned to {ALIGNMENT} bytes"
    if offset < 0 or offset + size > room:
        yield f"{what} is outside the arena"


def _issuing(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """An update issues each planned launch once."""
    for name, call in schedule.calls.items():
        counts = Counter(launch for launch, _ in launches(call.program.body))
        calls = (*schedule.issued, *schedule.probing, *schedule.starting).count(name)
        for number, (launch, count) in enumerate(counts.items()):
            if calls * count != 1:
                what = launch_name(launch, number, name)
                yield f"{what} is issued {calls * count} times, not once"


def _order(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """Every read follows a write."""
    state = (transfer.region for transfer in schedule.reads)
    filled = {*state, schedule.key, *schedule.batch, *(region for region, _ in schedule.defaults)}
    totals = {x.call: x.totals for rounds in schedule.rounds.values() for x in rounds}
    for names in (schedule.issued, schedule.probing, schedule.starting):
        ready = set(schedule.weights if names == schedule.starting else filled)
        for name in names:
            call = schedule.calls[name]
            for target, source in (*schedule.sums * (name == SQUARES), *call.conversions):
                ready |= {target} if source in ready else set()
            regions = bound(call)
            written = {buffer for buffer, region in regions.items() if region in ready}
            for what, step in _steps(call, name):
                for buffer in _read(step):
                    if buffer not in written and evaluate(buffer.bytes, plan.dims):
                        region = regions.get(buffer)
                        value = f"`{region.name}`" if region else _named(buffer, name)
                        yield f"{what} reads {value} before it is written"
                written |= _written(step)
            for buffer, region in regions.items():
                if buffer in written or not region.size:
                    ready.add(region)
                elif buffer.home is Home.OUTPUT:
                    yield f"no launch of the {name} writes `{region.name}`"
            ready |= {total for total, estimate in totals.get(name, ()) if estimate in ready}
        for transfer in (
            x
            for x in schedule.reads[len(schedule.weights) :]
            if x.region not in {*ready, schedule.scaler}
        ):
            yield f"a fresh start leaves `{transfer.region.name}` unwritten"


def _conflicts(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """Launches run one at a time, so what runs together is the blocks of one launch."""
    for name, call in schedule.calls.items():
        for number, (launch, _) in enumerate(launches(call.program.body)):
            blocks = evaluate(launch.rows, plan.dims)  # A GPU may take all the rows at once.
            if plan.options.device.is_cpu:
                cut = blocking(launch, plan.dims, schedule.threads)
                if cut.threads == 1 or cut.within:
                    continue
                blocks = cut.blocks
            for step, slot in ((x, slot) for x in launch.steps for slot in x.written):
                if (buffer := _contested(launch, step, slot, blocks, plan.dims)) is not None:
                    what = launch_name(launch, number, name)
                    yield f"blocks of {what} write one part of {_named(buffer, name)} together"


def _contested(launch: Launch, step: Step, slot: Slot, blocks: int, dims: Dims) -> Buffer | None:
    """The buffer of a written slot, if it stays put along an axis that workers share."""
    if slot.buffer is None or slot.buffer.home in (Home.SCRATCH, Home.PANELS):
        return None
    if step.in_turn or step.once is not None or not evaluate(slot.buffer.bytes, dims):
        return None
    moves = [*slot.outer, 0 if step.row is None else slot.strides[step.row]]
    counts = [*(evaluate(extent, dims) for extent in launch.outer), blocks]
    shared = len(counts) - (0 if launch.in_turns else launch.sequential)
    axes = zip(counts[:shared], moves, strict=False)
    return slot.buffer if any(n > 1 and not evaluate(move, dims) for n, move in axes) else None


def _state(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """Reading a state and writing one each cover its payload, with no gap or overlap."""
    payload = plan.identity.payload_bytes
    for verb, transfers in (("reads", schedule.reads), ("writes", schedule.writes)):
        end = 0
        for transfer in transfers:
            if transfer.position != end:
                fault = "leave a gap" if transfer.position > end else "overlap"
                yield f"the {verb} of a state {fault} at `{transfer.region.name}`"
            end += transfer.region.size
        if end != payload:
            yield f"the {verb} of a state take {end} bytes, and its payload has {payload}"


def _words(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """The host writes each scalar that the update reads. Step 2 shows one that is stuck at 1."""
    call, scalars = schedule.calls[UPDATE], plan.scalars()
    words = {scalar.word: scalar for scalar in call.scalars}
    for t in (1, 2):
        numbers = scalars(t)
        arguments = [*[None] * (len(call.program.inputs) - len(numbers)), *numbers]
        for what, step in _steps(call, UPDATE):
            for word in words_read(step, plan.dims):
                if (written := words.get(word)) is None:
                    yield f"{what} reads the scalar in word {word}, which the host does not write"
                    continue
                wanted = to_float(value_of(call.program.scalars[word], arguments, plan.dims))
                if wanted != (written.first if written.source is None else numbers[written.source]):
                    yield f"{what} finds another scalar in word {word} than {wanted}, at step {t}"


def words_read(step: Step, dims: Dims) -> list[int]:
    slots = (x for x in step.read if x.buffer and x.buffer.home is Home.SCALARS)
    return [evaluate(slot.offset, dims) for slot in slots]


def _moving(schedule: Schedule, plan: TrainingPlan) -> Faults:
    """Each weight is moved, and by a launch that depends on the step if it is to correct a bias."""
    call = schedule.calls[UPDATE]
    following = {scalar.word for scalar in call.scalars if scalar.source is not None}
    varying: set[Buffer] = set()
    for _, step in _steps(call, UPDATE):
        follows = following.intersection(words_read(step, plan.dims))
        if follows or varying.intersection(_read(step)):
            varying |= _written(step)
    written = {buffer for _, step in _steps(call, UPDATE) for buffer in _written(step)}
    weights, regions = dict(zip(plan.paths, schedule.weights, strict=True)), bound(call)
    for part in (x for x in plan.update.parts if x.algorithm.is_shipped):
        is_timed = part.algorithm.name == DEFAULT_KIND
        moved = {regions.get(buffer) for buffer in (varying if is_timed else written)}
        for region in (weights[x] for x in part.paths if weights[x].size):
            if region not in moved:
                how = " by the step's scalars" * is_timed
                yield f"no optimizer launch moves `{region.name}`{how}"


def bound(call: ScheduledCall) -> dict[Buffer, Region]:
    pairs = zip((*call.program.inputs, *call.program.outputs), call.leaves, strict=True)
    return {buffer: region for buffer, region in pairs if isinstance(buffer, Buffer) and region}


def _steps(call: ScheduledCall, name: str) -> Iterator[tuple[str, Step]]:
    for number, (launch, _) in enumerate(launches(call.program.body)):
        what = launch_name(launch, number, name)
        yield from ((what, step) for step in launch.prelude + launch.steps)


def _read(step: Step) -> Sequence[Buffer]:
    return [x.buffer for x in step.read if x.buffer and x.buffer.home is not Home.SCALARS]


def _written(step: Step) -> set[Buffer]:
    return {slot.buffer for slot in step.written if slot.buffer}


def launch_name(launch: Launch, number: int, call: str) -> str:
    site = f" (`{launch.origins[0].site}`)" if launch.origins else ""
    return f"launch {number} of the {call}{site}"


def _named(buffer: Buffer, call: str) -> str:
    return f"the buffer of `{buffer.origin.site}` in the {call}"
