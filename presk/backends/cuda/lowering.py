"""From the graph to a GPU's host program: each stage is a launch of one step, over all its axes."""

from __future__ import annotations

from collections.abc import Mapping

from presk.backends.cpu.assemble import Assembler, assemble_with
from presk.backends.cpu.launch import Lowering, renamed_accesses
from presk.backends.cpu.program import HostProgram, Launch
from presk.backends.cpu.verify import host_faults
from presk.diag.verifying import verified
from presk.lowering.graph.trace import Trace
from presk.lowering.schedule.cluster import Cluster
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.stages import Stage

LIMITS = Limits(
    # Arithmetic is cheap beside a pass over memory.
    cheap_work=8,
    most_operations=96,
    chains_elementary=True,
    few_terms=8,
    most_stages=1,
    longest_row=0,
    largest_factor=0,
)


class _Assembler(Assembler):
    limits = LIMITS

    def may_fuse(self, first: Stage, second: Stage) -> bool:
        return False

    def launch(self, cluster: Cluster) -> Launch:
        (stage,) = cluster.stages
        step = Lowering(stage, renamed_accesses(stage, self.renamed), [], [], None).kernel()
        return Launch((), 1, 0, (step,))


@verified(host_faults)
def assemble(graph: Trace, updates: Mapping[int, int], *, merge: bool) -> HostProgram:
    return assemble_with(_Assembler, graph, updates, merge=merge)
