"""The figures of any selection: its types, operations, time and memory.

Each figure is a sum over the network's operations, of which there is one for each binding in each
call. A step's time and a buffer's bytes belong to one operation. So nothing counts twice, and the
parts of anything add up to it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from presk.analysis.explain.figures import percent
from presk.analysis.explain.memory.owners import Owners
from presk.analysis.explain.network.marks import element_of
from presk.analysis.explain.network.model import Network, Node
from presk.analysis.explain.provenance.launches import Launched
from presk.analysis.explain.provenance.table import grouped
from presk.diag import counted
from presk.diag.quantities import amount, duration, scaled

K = TypeVar("K")


@dataclass(frozen=True)
class Tile:
    """A figure in words. `number` is its count, bytes or seconds."""

    name: str
    value: str
    detail: str = ""
    number: float | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.value}" + (f", {self.detail}" if self.detail else "")


@dataclass(frozen=True)
class Figures:
    """What a selection costs in one call of the entry, with all that it calls."""

    tiles: tuple[Tile, ...] = ()
    # Which calls the figures cover, as a sentence.
    scope: str = ""
    work: int = 0
    seconds: float | None = None
    # The bytes that are live at the peak.
    held: int = 0
    # The positions of its buffers in the recording, and what to say while none is live at the peak.
    buffers: tuple[int, ...] = ()
    idle: str = ""
    # The nodes that stand for it in the network.
    nodes: tuple[int, ...] = ()


class Ledger:
    def __init__(self, owners: Owners, steps: Sequence[Launched]) -> None:
        self.owners, self.steps, self.network = owners, steps, owners.network
        self.is_measured = any(step.seconds is not None for step in steps)
        self.seconds = sum(step.seconds or 0.0 for step in steps)
        self.peak = sum(buffer.bytes for buffer in owners.buffers if buffer.is_live_at_peak)
        operations, stage = self.network.operations, self.network.stage
        self._own = grouped((f"{stage}:{x.site}", k) for k, x in enumerate(operations))
        self._under = grouped(
            (f"{stage}:{key}", k)
            for k, x in enumerate(operations)
            for key in {*x.calls, *(f"fn {_function(site)}" for site in (x.site, *x.calls))}
        )
        weights = (x for x in self.network.nodes if x.kind == "param")
        self._parameters = grouped((element_of(x), x) for x in weights)
        self._of_node = grouped((x.node, k) for k, x in enumerate(operations))
        self._buffers = grouped((x.operation, k) for k, x in enumerate(owners.buffers))
        self._stores = grouped((owners.maker(x.step.origins[0]), k) for k, x in enumerate(steps))
        self._computes = [
            {k for origin in x.step.origins for k in owners.nest(origin)} for x in steps
        ]
        self._runs_in = grouped((k, step) for step, ks in enumerate(self._computes) for k in ks)
        self._steps = grouped(
            (name, k)
            for k, x in enumerate(steps)
            for name in (f"launch:{x.key}", f"kernel:{x.kernel}")
        )

    def of_trace(self, selected: Collection[str], reached: Collection[str]) -> Figures:
        """Of elements of the provenance table. `reached` are their ancestors and descendants."""
        if steps := _all(self._steps, selected):
            return self._of_steps(steps)
        if any(name.startswith("c:") for name in selected):
            return self._of_steps(_all(self._steps, reached))
        if nodes := [x for name in selected for x in self._parameters.get(name, ())]:
            return self._of_parameter(nodes)
        own, under = _all(self._own, reached), _all(self._under, reached)
        return self._figures(own | under, own)

    def of_own(self, reached: Collection[str]) -> Figures:
        """Of these sites alone, without what they call."""
        own = _all(self._own, reached)
        return self._figures(own, own)

    def of_node(self, node: Node) -> Figures:
        """In this call alone, though others may run the same function."""
        if node.kind == "param":
            return self._of_parameter(self._parameters[element_of(node)])
        inside = _all(self._of_node, (x.id for x in self.network.inside(node)))
        return self._figures(inside, set(self._of_node.get(node.id, ())))

    def _of_parameter(self, nodes: Sequence[Node]) -> Figures:
        """One leaf of the tree in all its layers, from the nodes at which it is read."""
        count, size = sum(x.params for x in nodes), sum(x.param_bytes for x in nodes)
        tiles = (
            Tile("Type", ", ".join(dict.fromkeys(x.dtype for x in nodes))),
            Tile("Parameters", scaled(count), _of_all(count, self.network.root.params), count),
            Tile("Size", amount(size), "as stored", size),
        )
        layered = (box for x in nodes for box in self.network.around(x) if box.path.endswith("]"))
        scope = "Summed over all layers." if any(layered) else ""
        return Figures(tiles, scope, nodes=tuple(x.id for x in nodes))

    def steps_of(self, node: Node) -> list[Launched]:
        """Those that compute the node itself."""
        numbers = _all(self._runs_in, self._of_node.get(node.id, ()))
        return [self.steps[k] for k in sorted(numbers)]

    def _figures(self, chosen: set[int], own: set[int]) -> Figures:
        operations, nodes = self.network.operations, self.network.nodes
        if not chosen:
            return Figures()
        listed = [operations[k] for k in sorted(chosen)]
        types = dict.fromkeys(name for x in listed for name in x.dtypes)
        work = sum(x.work for x in listed)
        tiles = [Tile("Type", ", ".join(types))] if types else []
        tiles.append(Tile("Operations", scaled(work), _of_all(work, self.network.root.work), work))
        runs, seconds = bool(_all(self._runs_in, chosen)), None
        if self.is_measured:
            stores = _all(self._stores, chosen)
            seconds = self._seconds(stores)
            detail = _of_all(seconds, self.seconds) if stores or not runs else "fused into another"
            tiles.append(Tile("Time", duration(seconds), detail, seconds))

        buffers = tuple(sorted(_all(self._buffers, chosen)))
        owned = (self.owners.buffers[k] for k in buffers)
        held = sum(buffer.bytes for buffer in owned if buffer.is_live_at_peak)
        if buffers:
            idle = "at the peak, and some at other times"
        elif not chosen.isdisjoint(self.owners.results):
            idle = "it writes into the result"
        else:
            idle = "it has no buffer of its own"
        detail = f"{percent(held, self.peak)} of the peak" if held else idle
        tiles.append(Tile("Memory", amount(held), detail, held))
        inside = {x.node for x in listed}
        outermost = [nodes[k] for k in sorted(inside) if nodes[k].parent not in inside]
        shown = tuple(sorted({*(x.id for x in outermost), *(operations[k].node for k in own)}))
        scope = _scope(self.network, outermost, work)
        return Figures(tuple(tiles), scope, work, seconds, held, buffers, idle, shown)

    def _of_steps(self, numbers: set[int]) -> Figures:
        """A nest may take several steps, so no part of the network's count belongs to one."""
        runs = sum(self.steps[k].runs for k in numbers)
        tiles = [Tile("Steps", f"{len(numbers):,}", f"{counted(runs, 'run')} in a call", runs)]
        seconds = self._seconds(numbers) if self.is_measured else None
        if seconds is not None:
            tiles.append(Tile("Time", duration(seconds), _of_all(seconds, self.seconds), seconds))
        computed = {self.network.operations[k].node for n in numbers for k in self._computes[n]}
        return Figures(tuple(tiles), seconds=seconds, nodes=tuple(sorted(computed - {0})))

    def _seconds(self, steps: Iterable[int]) -> float:
        return sum(self.steps[k].seconds or 0.0 for k in sorted(steps))


def _scope(network: Network, nodes: Sequence[Node], work: int) -> str:
    """A diagram's card has the figures of one run in one call, and these may cover many."""
    paths = {network.nodes[x.parent].path for x in nodes if x.parent is not None}
    runs = {node.runs for node in nodes}
    if len(paths) > 1:
        return f"Summed over the {len(paths):,} places that call it, and all their runs."
    if runs == {1}:
        return ""
    if len(runs) > 1 or not (count := max(runs)):
        return "Summed over all its runs."
    return (
        f"Summed over {count:,} runs" + f" of {scaled(work / count)} operations" * bool(work) + "."
    )


def _of_all(part: float, whole: float) -> str:
    return f"{percent(part, whole)} of all" if whole else ""


def _function(site: str) -> str:
    return site.removeprefix("fn ") if site.startswith("fn ") else site.rpartition("/")[0]


def _all(index: Mapping[K, Sequence[int]], keys: Iterable[K]) -> set[int]:
    return {number for key in keys for number in index.get(key, ())}
