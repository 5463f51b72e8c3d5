"""From the graph to a GPU's host program. It fuses only what one kernel keeps out of memory.

A launch is one of four things: a product with the elementwise work on its result, elementwise work,
the sums and stores of a row, or the batched products and row steps of attention.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from presk.backends.cpu.assemble import Assembler, assemble_with
from presk.backends.cpu.launch import Lowering, lower, renamed_accesses
from presk.backends.cpu.program import HostProgram, Launch, Step
from presk.backends.cpu.triangle import Clip
from presk.backends.cpu.verify import host_faults
from presk.diag.verifying import verified
from presk.lowering.graph.trace import Trace
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.cluster import Cluster
from presk.lowering.schedule.ir import IN_LANES, Effect
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.stages import Stage
from presk.types.polynomial import product

LIMITS = Limits(
    cheap_work=3,
    most_operations=96,
    chains_elementary=False,
    few_terms=8,
    most_stages=16,
    # The lanes walk one axis.
    longest_row=0,
    largest_factor=0,
    shares_columns=True,
)
# The host launches anew for each position of a summed axis outside the rows, such as a group of
# heads that share their keys.
MOST_TURNS = 16


class _Lowering(Lowering):
    """A product is a kernel like any other, whose tiles are chosen with the dimensions."""

    def steps(self, *, accumulating: bool, fused: bool) -> Iterator[Step]:
        if accumulating:
            yield replace(self.fill(0.0, whole=True).kernel(), once=0)
        yield self.kernel(resumes=accumulating)
        if self.clip and self.clip.fill is not None:
            yield replace(self.fill(self.clip.fill).kernel(), tail=True)


class _Assembler(Assembler):
    limits = LIMITS
    convolves = False

    def accepts(self, cluster: Cluster) -> bool:
        roles = [stage.roles for stage in cluster.stages if stage.roles]
        effects = {stage.effect for stage in cluster.stages if not stage.roles}
        if not all(product.batch for product in roles):
            is_flat = all(set(s.order) == {*cluster.own(s)} for s in cluster.stages if not s.roles)
            return len(roles) == 1 and effects == {Effect.STORE} and is_flat
        depths = {len(stage.summed) for stage in cluster.accumulating}
        in_rows = effects <= {Effect.STORE, *IN_LANES}
        return in_rows and len(depths) <= 1 and all(map(_has_few_turns, cluster.accumulating))

    def lowered(
        self, cluster: Cluster, renamed: Mapping[Buffer, Buffer], clipped: Mapping[Stage, Clip]
    ) -> Launch:
        first, *others = stages = cluster.stages
        if not others:
            step = Lowering(first, renamed_accesses(first, renamed), [], [], None).kernel()
            return Launch((), 1, 0, (step,))
        written = {stage.written for stage in stages}
        if any(s.roles and not s.roles.batch and written.isdisjoint(s.read) for s in stages):
            # After the product, all the others can be its epilogue.
            cluster = replace(cluster, stages=sorted(stages, key=lambda stage: not stage.roles))
        # A shorter axis would move the pieces of a sum over several.
        moves = (s.piece and s.summed[1:] and x.axis in s.summed for s, x in clipped.items())
        return lower(cluster, renamed, {} if any(moves) else clipped, {}, lowering=_Lowering)


def _has_few_turns(stage: Stage) -> bool:
    turns = product(stage.extents[axis] for axis in stage.summed[:-1])
    return isinstance(turns, int) and turns <= MOST_TURNS


@verified(host_faults)
def assemble(graph: Trace, updates: Mapping[int, int], *, merge: bool) -> HostProgram:
    return assemble_with(_Assembler, graph, updates, merge=merge)
