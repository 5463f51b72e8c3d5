"""One call of an entry as a command sets it up: arguments from files, and the rest from a seed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from presk.core.entry import Entry
from presk.data.dataset import Dataset
from presk.data.files import StrPath
from presk.data.listeners import Note, ignore
from presk.data.matching import BATCH, match_batch
from presk.diag import Code, PreskError, counted
from presk.language.front import Checked
from presk.running.call.dims import check_bound, check_limits, with_given_prefix
from presk.running.call.inputs import check_room
from presk.running.call.room import require_room
from presk.running.call.weights import load_weights
from presk.running.pipeline import Options, Pipeline
from presk.running.train import entries
from presk.running.train.objective import with_batch_size
from presk.types import Binding, TreeType


@dataclass(frozen=True)
class Selection:
    """`count` samples of a file from `first` on, or all that follow."""

    file: Dataset
    first: int = 0
    count: int | None = None

    @property
    def numbers(self) -> range:
        total, name = self.file.count, self.file.header.name
        end = total if self.count is None else self.first + self.count
        if end > total or end <= self.first:
            message = f"{name} has {counted(total, 'sample')}"
            raise PreskError(
                Code.E9003, f"{message}, so it has no sample {max(end - 1, self.first)}"
            )
        return range(self.first, end)


@dataclass(frozen=True)
class Invocation:
    """Every dimension has a value. `weights` is the first argument, and `data` the last."""

    pipeline: Pipeline
    dims: dict[str, int]
    seed: int = 0
    weights: StrPath | None = None
    data: Selection | None = None

    def arguments(
        self, note: Note = ignore, first: Any = None, further: Mapping[str, int] | None = None
    ) -> list[Any]:
        """`first` is a first argument that an earlier call has made, and found room for.

        There must also be room for the caller's `further` bytes, which go by name.
        """
        entry, options = self.pipeline.entry, self.pipeline.options
        given: dict[int, Any] = {} if first is None else {0: first}
        if not given:
            synthesized = self.weights is None
            require_room(self.pipeline, self.dims, synthesized=synthesized, further=further)
        if self.weights is not None and not given:
            given[0] = load_weights(_weights_type(entry), self.weights, self.dims, "θ", note)
        if self.data is not None:
            position, numbers = data_position(entry), self.data.numbers
            ty = Binding.numbers(self.dims).type(entry.parameters[position].type)
            check_room([ty], "the samples")
            given[position] = self.data.file.batch(np.arange(numbers.start, numbers.stop), ty)
        bits = options.bits if options.backend == "interp" else None
        given |= entries.inputs(entry, self.dims, self.seed, set(given), bits)
        return [given[position] for position in range(len(entry.parameters))]


def invocation(
    checked: Checked,
    name: str,
    options: Options,
    dims: Mapping[str, int],
    seed: int = 0,
    weights: StrPath | None = None,
    data: Selection | None = None,
) -> Invocation:
    core, entry = entries.find_entry(checked, name, options)
    entry = with_given_prefix(entry, dims)
    if entry.function in entries.OPTIMIZER_ENTRIES:
        # The optimizer sees no batch, so it may be given the batch's dimensions but needs none.
        needed = {var.name for var in core[entry.function].dims}.union(dims)
        entry = replace(entry, dims=tuple(each for each in entry.dims if each in needed))
    if entry.is_open and data is not None:
        entry = entry.with_prefix([BATCH])
    if entry.is_open:
        message = f"`{entry.name}` needs the lengths of its leading axes `...`"
        raise PreskError(Code.E7001, message, help="name them, as in `--dim batch=3`")
    if weights is not None:
        _weights_type(entry)
    if data is not None:
        ty = entry.parameters[data_position(entry)].type
        dims = with_batch_size(ty, match_batch(data.file.header, ty, dims), len(data.numbers))
    check_bound([name for name in entry.dims if name not in dims], f"`{entry.name}`")
    check_limits(entry, dims)
    ordered = {name: dims[name] for name in entry.dims}
    return Invocation(Pipeline(core, entry, options), ordered, seed, weights, data)


def _weights_type(entry: Entry) -> TreeType:
    if entry.parameters and isinstance(tree := entry.parameters[0].type, TreeType):
        return tree
    message = f"the first argument of `{entry.name}` is not a module's `params`"
    raise PreskError(Code.E7001, f"{message}, so it takes no weights")


def data_position(entry: Entry) -> int:
    """The last parameter, not counting those with defaults."""
    required = [i for i, parameter in enumerate(entry.parameters) if parameter.default is None]
    if not required:
        raise PreskError(Code.E7001, f"`{entry.name}` has no argument to take from the data")
    return required[-1]
