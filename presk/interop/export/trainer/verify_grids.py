"""The further checks of a trainer for a GPU. They read the words that are emitted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from presk.backends.cpu.program import Launch, Repeat, launches
from presk.backends.cuda.loops import kept_axes, kernel_of
from presk.interop.export.trainer.grids import DeviceCall, arguments_of
from presk.interop.export.trainer.schedule import Region, Schedule, ScheduledCall
from presk.interop.export.trainer.verify import Dims, Faults, admit, bound, launch_name, words_read
from presk.lowering.schedule.buffers import Home
from presk.types.polynomial import evaluate, product


def verify_grids(schedule: Schedule, emitted: Mapping[str, DeviceCall], dims: Dims) -> None:
    for name, call in schedule.calls.items():
        for check in (_addresses, _issuing, _slots):
            admit(check(name, call, emitted[name], schedule.work, dims))
    admit(_crossing(schedule, emitted))


def _offsets(emitted: DeviceCall) -> Iterator[tuple[tuple[int, ...], list[int]]]:
    """Of each grid: the launches that it works for, and its addresses."""
    for entry in emitted.entries:
        own = slice(entry.start, entry.end)
        yield entry.numbers, emitted.words[own][emitted.is_offset[own]].tolist()


def _holds(region: Region, offset: int) -> bool:
    return region.offset <= offset <= region.offset + region.size


def _addresses(
    name: str, call: ScheduledCall, emitted: DeviceCall, work: Region, dims: Dims
) -> Faults:
    """A grid points only into what its launches use, and those parts of the work lie apart."""
    end = work.offset + call.values.size
    for part in (emitted.scalars, emitted.scratch):
        if part.offset < end or (end := part.offset + part.size) > work.offset + work.size:
            yield f"{part.name} of the {name} are outside their place in the arena"
    regions, listed = bound(call), [launch for launch, _ in launches(call.program.body)]

    def allowed(launch: Launch) -> Iterator[tuple[int, int]]:
        for step in launch.steps:
            for k, buffer in ((k, x.buffer) for k, x in enumerate(step.slots) if x.buffer):
                if buffer in regions or buffer.home is Home.ARENA:
                    size, home = evaluate(buffer.bytes, dims), regions.get(buffer)
                    start = home.offset if home else work.offset + call.values.offsets[buffer]
                    # A padded read starts before its buffer, where a mask keeps it from reading.
                    before = evaluate(step.slots[k].offset, defaultdict(int, dims))
                    margin = max(-before, 0) * buffer.dtype.size * (k in kernel_of(step).guarded)
                    yield start - margin, start + size

    ranges = [list(allowed(launch)) for launch in listed]
    converted = [region for pair in call.conversions for region in pair]
    for numbers, offsets in _offsets(emitted):
        own = [span for number in numbers for span in ranges[number]]
        parts = (emitted.scalars, emitted.scratch) if numbers else converted
        for at in offsets:
            if not any(_holds(x, at) for x in parts) and not any(a <= at <= b for a, b in own):
                what = launch_name(listed[numbers[0]], numbers[0], name) if numbers else name
                yield f"{what} has an address in none of its buffers"


def _issuing(
    name: str, call: ScheduledCall, emitted: DeviceCall, work: Region, dims: Dims
) -> Faults:
    """The grids are for each launch that has work, in the order of the program and only once."""
    listed = dict(launches(call.program.body))
    numbers = {launch: number for number, launch in enumerate(listed)}
    idle = {numbers[launch] for launch in listed if not _has_work(launch, dims)}

    def unrolled(items: Sequence[Launch | Repeat]) -> Iterator[int]:
        for item in items:
            if isinstance(item, Repeat):
                yield from list(unrolled(item.body)) * evaluate(item.loop.count, dims)
            else:
                yield numbers[item]

    # Launches that run side by side share their grids.
    groups = {k: x.numbers for x in emitted.entries for k in x.numbers}
    planned = (groups.get(k) for k in unrolled(call.program.body) if k not in idle)
    issued = (x.numbers for x in emitted.entries if not idle.issuperset(x.numbers))
    if [x for x, _ in groupby(issued)] != [x for x, _ in groupby(planned)]:
        yield f"the grids of the {name} are not those of its launches, in their order"
    in_loops = {numbers[launch] for launch, loops in listed.items() if loops}
    seen = set()
    for entry in (x for x in emitted.entries if in_loops.isdisjoint(x.numbers)):
        key = entry.numbers, entry.text, emitted.words[entry.start : entry.end].tobytes()
        if key in seen and entry.numbers:
            launch = list(listed)[entry.numbers[0]]
            yield f"a grid of {launch_name(launch, entry.numbers[0], name)} is issued twice"
        seen.add(key)


def _has_work(launch: Launch, dims: Dims) -> bool:
    outer = evaluate(product(launch.outer), dims)
    kept = ([x.extents[k] for k in kept_axes(kernel_of(x))] for x in launch.steps)
    return any(outer * evaluate(product(extents), dims) for extents in kept)


def _slots(name: str, call: ScheduledCall, emitted: DeviceCall, work: Region, dims: Dims) -> Faults:
    """Each scalar that a grid reads is the word of the slot that its launches were given."""
    listed, slot = [launch for launch, _ in launches(call.program.body)], emitted.scalars
    read: dict[tuple[int, ...], set[float]] = {}
    for numbers, offsets in _offsets(emitted):
        inside = (at - slot.offset for at in offsets if 0 <= at - slot.offset < slot.size)
        read.setdefault(numbers, set()).update(at / slot.dtype.size for at in inside)
    for numbers, words in read.items():
        working = (listed[number] for number in numbers if _has_work(listed[number], dims))
        steps = (step for launch in working for step in launch.steps)
        if numbers and not words >= {word for step in steps for word in words_read(step, dims)}:
            what = launch_name(listed[numbers[0]], numbers[0], name)
            yield f"{what} reads its scalars from other words than the host writes"


def _crossing(schedule: Schedule, emitted: Mapping[str, DeviceCall]) -> Faults:
    """What the host writes is sent before a call reads it, and what it reads is fetched."""
    totals = [pair for rounds in schedule.rounds.values() for x in rounds for pair in x.totals]
    joined = dict((*schedule.sums, *totals))
    filled = {schedule.key, *schedule.batch, *(x for x, _ in schedule.defaults), *joined}
    consumed = {x for call in schedule.calls.values() for x in arguments_of(call)}
    for name, call in schedule.calls.items():
        for region in filled.intersection(arguments_of(call)).difference(emitted[name].sent):
            yield f"the {name} reads `{region.name}`, which the host does not send"
        for region in set(emitted[name].sent) - filled:
            yield f"the host overwrites `{region.name}` before the {name}"
        for region in set(call.results) - consumed - set(emitted[name].fetched):
            yield f"the host reads `{region.name}`, which the {name} does not fetch"
