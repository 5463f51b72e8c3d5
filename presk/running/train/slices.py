"""How processes share an elementwise update: each keeps and moves one slice of the flat weights.

The slices are those in which the gradient is added up, so that it need not be sent to all. The new
weights are sent instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from presk.running.call.arrays import Array
from presk.running.train.applying import flat_tree
from presk.running.train.processes import Processes
from presk.running.train.update import Update
from presk.types import Axis, Dim, DimVar, Element, Shape, TensorType


class Slices:
    """The leaves lie one after another, and each process has an equal run of their elements."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], team: Processes) -> None:
        self.shapes, self.team = shapes, team
        width, start = -(-sum(map(math.prod, shapes.values())) // team.size), 0
        # Of each leaf, the elements of each process. Most are empty.
        self._spans: dict[str, list[slice]] = {}
        for path, shape in shapes.items():
            size = math.prod(shape)
            ends = [min(max(rank * width - start, 0), size) for rank in range(team.size + 1)]
            self._spans[path] = list(map(slice, ends, ends[1:]))
            start += size

    @property
    def dims(self) -> dict[str, int]:
        """The lengths of this process's slices, so that all processes build the same kernels."""
        spans = (spans[self.team.rank] for spans in self._spans.values())
        return {f"slice{k}": span.stop - span.start for k, span in enumerate(spans)}

    def update(self, whole: Update) -> Update:
        shapes = (Shape((Axis(Dim.of(DimVar(name))),)) for name in self.dims)
        types = {
            x: TensorType(Element.REAL, shape) for x, shape in zip(self.shapes, shapes, strict=True)
        }
        return replace(whole, model=flat_tree(whole.model, types), is_sliced=True)

    def own(self, path: str, leaf: Array) -> Array:
        """This process's slice of a tensor with the shape of that leaf, as a view."""
        return leaf.reshape(-1)[self._spans[path][self.team.rank]]

    def keeper(self, path: str) -> int:
        """The process that has most of a leaf."""
        sizes = [span.stop - span.start for span in self._spans[path]]
        return sizes.index(max(sizes))

    def join(
        self,
        slices: Collection[tuple[str, Array]],
        wholes: Collection[Array | None],
        receives: Callable[[int, str], bool],
    ) -> None:
        """Fill the whole tensors, in each process that `receives` those of their paths.

        `slices` has each tensor's path and this process's slice of it.
        """
        team = self.team
        outgoing: list[list[Array]] = [[] for _ in range(team.size)]
        incoming: list[list[Array]] = [[] for _ in range(team.size)]
        for (path, own), whole in zip(slices, wholes, strict=True):
            for rank, span in enumerate(self._spans[path]):
                if rank != team.rank and receives(rank, path):
                    outgoing[rank].append(own)
                if whole is None or not receives(team.rank, path):
                    continue
                if rank != team.rank:
                    incoming[rank].append(whole.reshape(-1)[span])
                elif not np.may_share_memory(own, whole):
                    whole.reshape(-1)[span] = own
        team.trade(outgoing, incoming)
