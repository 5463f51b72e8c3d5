"""A trainer's calls as a GPU makes them: the words that are emitted, and what crosses the bus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

from presk.backends.cuda.launches import Grids, grid_of
from presk.backends.cuda.nests import Own
from presk.backends.cuda.table import Entry, Table
from presk.backends.cuda.tasks import converting
from presk.diag import Code, PreskError
from presk.interop.export.trainer.schedule import Region, Schedule, ScheduledCall
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types.formats import Format

MOST_GRIDS = 100_000


@dataclass(frozen=True)
class DeviceCall:
    entries: tuple[Entry, ...]
    # Of each word, its value and whether that is an offset into the device's arena.
    words: Array
    is_offset: Array
    # What the host has written and the call reads, and what it writes and the host reads.
    sent: tuple[Region, ...]
    fetched: tuple[Region, ...]
    # The slot that the host fills before the launches, and the launches' own memory.
    scalars: Region
    scratch: Region


def device_calls(schedule: Schedule, dims: Mapping[str, int]) -> dict[str, DeviceCall]:
    state = {transfer.region for transfer in schedule.reads}
    read = {region for call in schedule.calls.values() for region in arguments_of(call)}
    written = {region for call in schedule.calls.values() for region in call.results}
    made = {}
    for name, call in schedule.calls.items():
        sent = (x for x in arguments_of(call) if x not in state and x not in written)
        fetched = (x for x in call.results if x not in read or x.elements == 1)
        made[name] = _device_call(call, schedule.work, dims, (*sent,), (*fetched,))
    return made


def arguments_of(call: ScheduledCall) -> Iterator[Region]:
    """Before any conversion."""
    sources = dict(call.conversions)
    regions = filter(None, call.leaves[: len(call.program.inputs)])
    return iter(dict.fromkeys(sources.get(region, region) for region in regions))


def _device_call(
    call: ScheduledCall,
    work: Region,
    dims: Mapping[str, int],
    sent: tuple[Region, ...],
    fetched: tuple[Region, ...],
) -> DeviceCall:
    grids, program = Grids(call.program, dims), call.program
    bases: dict[Buffer | Own, int] = {Own.STOP: 0, Own.BLOCK: work.offset}
    pairs = zip((*program.inputs, *program.outputs), call.leaves, strict=True)
    bases |= {x: region.offset for x, region in pairs if isinstance(x, Buffer) and region}

    def placed(region: Region) -> Buffer:
        dtype, emulated = region.dtype.container, region.dtype if region.dtype.is_emulated else None
        buffer = Buffer(Home.INPUT, dtype, (region.elements,), (0,), emulated=emulated)
        bases[buffer] = region.offset
        return buffer

    converted = [
        grid_of([converting(placed(target), placed(source), source.elements)])
        for target, source in call.conversions
        if source.elements
    ]
    table = Table.of(islice(chain(converted, grids.at(dims)), MOST_GRIDS + 1))
    if len(table.entries) > MOST_GRIDS:
        message = f"a call of this trainer has more than {MOST_GRIDS:,} launches on a GPU"
        raise PreskError(Code.E8010, message, help="shorten its scans, or export it for the CPU")
    stop = table.keys.index(Own.STOP) + 1 if Own.STOP in table.keys else 0
    scratch = -((grids.scratch - grids.size) // Format.I64.size)
    return DeviceCall(
        entries=table.entries,
        words=table.words + table.addresses(bases),
        is_offset=(table.based != 0) & (table.based != stop),
        sent=sent,
        fetched=fetched,
        scalars=Region("the scalars", Format.F64, len(call.scalars), work.offset + grids.scalars),
        scratch=Region("the scratch", Format.I64, scratch, work.offset + grids.scratch),
    )
