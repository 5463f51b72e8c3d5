"""From the graph of an entry to its host program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.collecting import Collecting, collect_rows, collected_launch
from presk.backends.cpu.compressed import with_dots
from presk.backends.cpu.convolutions import convolution_launch, is_convolution
from presk.backends.cpu.forms import with_forms
from presk.backends.cpu.grouping import Grouping, grouped_launch, grouping_of
from presk.backends.cpu.lattices import Lattices, lattices_of
from presk.backends.cpu.layout.launches import LaunchLayouts
from presk.backends.cpu.layout.planned import Arrangement, Laid, Layouts
from presk.backends.cpu.limits import LIMITS
from presk.backends.cpu.overlaps import fuse_overlaps
from presk.backends.cpu.planned import lower_planned, splittable
from presk.backends.cpu.planned_launches import keeps_apart, with_launch_layouts
from presk.backends.cpu.products import is_tiny
from presk.backends.cpu.program import HostProgram, Launch, Repeat
from presk.backends.cpu.sharing import share_passes
from presk.backends.cpu.strips import has_columns, in_strips
from presk.backends.cpu.triangle import Clip, Triangle, clips
from presk.backends.cpu.verify import host_faults
from presk.diag.verifying import verified
from presk.lowering.graph.graph import Node, needed
from presk.lowering.graph.trace import Trace
from presk.lowering.schedule.assign import assign_buffers, dense
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.cluster import Cluster, alone
from presk.lowering.schedule.fusion import schedule, touched
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.stages import Region, Stage, copying, regions
from presk.lowering.schedule.staging import build_stages


@verified(host_faults)
def assemble(
    traced: Trace, updates: Mapping[int, int], *, merge: bool, layouts: Layouts | None = None
) -> HostProgram:
    return assemble_with(Assembler, traced, updates, merge=merge, layouts=layouts)


def assemble_with(
    target: type[Assembler],
    traced: Trace,
    updates: Mapping[int, int],
    *,
    merge: bool,
    layouts: Layouts | None = None,
) -> HostProgram:
    """`updates` maps leaves of the result to the leaves of the arguments that they overwrite.

    Without `merge`, each nest has its value stored and is a launch of its own.
    """
    inputs = [
        dense(node, Home.INPUT, number) if isinstance(node, Node) else None
        for number, node in enumerate(traced.inputs)
    ]
    outputs = [
        (inputs[updates[number]] if number in updates else None) or dense(x, Home.OUTPUT, number)
        if isinstance(x, Node)
        else x
        for number, x in enumerate(traced.outputs)
    ]
    results = _tensors(traced.outputs, outputs)
    nodes = needed(node for node, _ in results)
    tensors = [node for node, _ in results]
    layouts = layouts or Layouts()
    planned = Arrangement(layouts, nodes, tensors, traced.stored, traced.order)
    stored = planned.storage(() if merge else traced.stored, target.limits)
    assignment = assign_buffers(nodes, stored, dict(_tensors(traced.inputs, inputs)), results)
    planned.share_homes(assignment.homes)
    top = build_stages(nodes, assignment, traced.order, target.limits)
    lattices = lattices_of(nodes, tensors, assignment.homes)
    owners = planned.stages(top, assignment.homes)
    body = target(merge, owners, lattices, layouts.launches).program(top)
    program = with_dots(HostProgram(body, tuple(inputs), tuple(outputs), traced.scalars, merge))
    return with_launch_layouts(program, layouts.launches)


def _tensors(values: Sequence[object], buffers: Sequence[object]) -> list[tuple[Node, Buffer]]:
    pairs = zip(values, buffers, strict=True)
    return [
        (x, buffer) for x, buffer in pairs if isinstance(x, Node) and isinstance(buffer, Buffer)
    ]


@dataclass(frozen=True)
class _Scheduled:
    region: Region
    items: list[Cluster | _Scheduled]

    def clusters(self) -> Iterator[Cluster]:
        for item in self.items:
            yield from [item] if isinstance(item, Cluster) else item.clusters()


class Assembler:
    """Orders a region's stages and makes their launches, as a CPU wants them."""

    limits = LIMITS
    # Whether the device has the prebuilt product of windows.
    convolves = True

    def __init__(
        self, merge: bool, owners: Mapping[Stage, Laid], lattices: Lattices, planned: LaunchLayouts
    ) -> None:
        self.merge, self.owners, self.lattices, self.planned = merge, owners, lattices, planned
        self.renamed: dict[Buffer, Buffer] = {}
        self.triangles: dict[Buffer, Triangle] = {}
        self.convolutions: set[Stage] = set()

    def program(self, top: Region) -> tuple[Launch | Repeat, ...]:
        if self.merge and self.convolves:
            fuse_overlaps(top, self.owners, self.lattices)
            collect_rows(top, self.owners)
            own = (x for region in regions(top) for x in region.items if isinstance(x, Stage))
            self.convolutions = {
                x for x in own if x not in self.owners and is_convolution(x, self.lattices)
            }
        scheduled = self._schedule(top)
        clusters = list(scheduled.clusters())
        stages = [stage for cluster in clusters for stage in cluster.stages]
        writers = Counter(stage.written for stage in stages)
        self.shared = {buffer for buffer, count in writers.items() if count > 1}
        self.users = Counter(buffer for cluster in clusters for buffer in _buffers(cluster))
        return self._lower(scheduled)

    def may_fuse(self, first: Stage, second: Stage) -> bool:
        a, b = self.owners.get(first), self.owners.get(second)
        if a and a is b:
            return not a.parts
        if any(laid and not laid.fuses for laid in (a, b)):
            return False
        if any(x in self.convolutions or self.grouping(x) for x in (first, second)):
            return False
        if isinstance(first, Collecting) or isinstance(second, Collecting):
            return False
        if any(x not in self.owners and is_tiny(x, self.limits) for x in (first, second)):
            return False
        return self.merge or first.origins[0].nest == second.origins[0].nest

    def grouping(self, stage: Stage) -> Grouping | None:
        """A plan states loops, so a stage that has one keeps its own."""
        return None if stage in self.owners else grouping_of(stage)

    def accepts(self, cluster: Cluster) -> bool:
        return not (self.planned and keeps_apart(cluster, self.planned))

    def _schedule(self, region: Region) -> _Scheduled:
        items: list[Cluster | Region] = []
        for item in schedule(region, self.may_fuse, self.accepts, self.limits):
            items += splittable(item, self.owners) if isinstance(item, Cluster) else [item]
        late, uses = [], _Uses(items)
        for staging, target in region.handovers:
            if _may_overwrite(uses, staging, target):
                self.renamed[staging] = target
            else:
                late.append(alone(copying(staging, target)))
        nested = [x if isinstance(x, Cluster) else self._schedule(x) for x in items]
        return _Scheduled(region, [*nested, *late])

    def _lower(self, scheduled: _Scheduled) -> tuple[Launch | Repeat, ...]:
        body: list[Launch | Repeat] = []
        for item in scheduled.items:
            if isinstance(item, Cluster):
                body.append(self.launch(item))
            else:
                assert item.region.loop is not None
                body.append(Repeat(item.region.loop, self._lower(item)))
        return tuple(body)

    def launch(self, cluster: Cluster) -> Launch:
        if cluster.stages[0] in self.convolutions:
            return convolution_launch(cluster.stages[0], self.renamed, self.lattices)
        if isinstance(cluster.stages[0], Collecting):
            return collected_launch(cluster.stages[0], self.renamed)
        scratch = {
            buffer: local
            for buffer in _buffers(cluster)
            if self.users[buffer] == 1 and buffer not in self.renamed
            if (local := _as_scratch(cluster, buffer))
        }
        clipped = clips(cluster, scratch, self.shared, self.triangles) if self.merge else {}
        return self.lowered(cluster, self.renamed | scratch, clipped)

    def lowered(
        self, cluster: Cluster, renamed: Mapping[Buffer, Buffer], clipped: Mapping[Stage, Clip]
    ) -> Launch:
        if grouping := self.grouping(cluster.stages[0]):
            return grouped_launch(cluster.stages[0], grouping, renamed)
        launch = lower_planned(cluster, renamed, clipped, self.owners)
        private = [x for x in _buffers(cluster) if self.users[x] == 1 and x not in renamed]
        columns = [x for x in private if has_columns(cluster, x, _block_axes(cluster, x))]
        launch = in_strips(launch, columns)
        finished = [x for x in private if x.home is Home.OUTPUT]
        return with_forms(share_passes(launch) if self.merge else launch, finished)


def _buffers(cluster: Cluster) -> list[Buffer]:
    return list(dict.fromkeys(b for stage in cluster.stages for b in (stage.written, *stage.read)))


def _block_axes(cluster: Cluster, buffer: Buffer) -> list[int]:
    """The buffer's axes for the launch's, if every block keeps to its own part of it."""
    mappings = {
        tuple(access.along(axis) for axis in cluster.own(stage))
        for stage in cluster.stages
        for access in stage.accesses
        if access.buffer is buffer
    }
    outer = [axis for axis in next(iter(mappings)) if axis is not None]
    if (
        buffer.home is not Home.ARENA
        or len(mappings) > 1
        or not 0 < len(outer) == len(cluster.axes)
    ):
        return []
    return outer


def _as_scratch(cluster: Cluster, buffer: Buffer) -> Buffer | None:
    """The buffer with the launch's axes outermost, unless that would part its columns."""
    if not (outer := _block_axes(cluster, buffer)) or has_columns(cluster, buffer, outer):
        return None
    order = (*outer, *(axis for axis in buffer.order if axis not in outer))
    return replace(buffer, home=Home.SCRATCH, order=order)


class _Uses:
    """Who writes each buffer of a region, and when it is last read."""

    def __init__(self, items: Sequence[Cluster | Region]) -> None:
        self.writers: dict[Buffer, list[tuple[int, Cluster | Region, Stage | Region]]] = {}
        self.last_read: dict[Buffer, int] = {}
        flat = (
            (item, x)
            for item in items
            for x in (item.stages if isinstance(item, Cluster) else [item])
        )
        for position, (item, part) in enumerate(flat):
            written, read = touched(part)
            for buffer in dict.fromkeys(written):
                self.writers.setdefault(buffer, []).append((position, item, part))
            self.last_read |= dict.fromkeys(read, position)


def _may_overwrite(uses: _Uses, staging: Buffer, target: Buffer) -> bool:
    """Whether the new value can be written straight over the old one."""
    writers = uses.writers.get(staging, [])
    if len(writers) != 1 or staging.dtype is not target.dtype:
        return False
    position, cluster, writer = writers[0]
    if not isinstance(cluster, Cluster) or not isinstance(writer, Stage):
        return False
    if uses.last_read.get(target, position) > position:
        return False
    write = writer.accesses[0]
    blocks = [write.along(axis) for axis in cluster.own(writer)]

    def is_harmless(stage: Stage) -> bool:
        reads = [access for access in stage.accesses[1:] if access.buffer is target]
        if stage is writer:
            return all(
                stage.effect is Effect.STORE and x == replace(write, buffer=target) for x in reads
            )
        own = cluster.own(stage)
        return all(None not in blocks and [x.along(axis) for axis in own] == blocks for x in reads)

    return all(map(is_harmless, cluster.stages))
