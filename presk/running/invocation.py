"""One call of an entry, with a value for every dimension and a source for every argument."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from presk.core.entry import Entry
from presk.data.dataset import Dataset
from presk.data.files import StrPath
from presk.data.listeners import Note
from presk.data.matching import BATCH, match_batch
from presk.diag import Code, PreskError, counted
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.language.front import Checked
from presk.running.call.compiler import Compiled
from presk.running.call.compressed import with_compressed
from presk.running.call.dims import check_bound, check_limits, with_given_prefix
from presk.running.call.inputs import check_room
from presk.running.call.options import describe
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


@dataclass(frozen=True, eq=False)
class Invocation:
    """A call with its dimensions. Its arguments are made only when something asks for them."""

    checked: Checked
    compiled: Compiled
    # A value for every dimension of the entry, in the entry's order.
    dims: Mapping[str, int]
    # What every argument that has no other source is synthesized from.
    seed: int = 0
    # The file of the first argument.
    weights: StrPath | None = None
    # The samples that are the last argument.
    data: Selection | None = None
    # The arguments that exist already, by position, as an executable takes them.
    given: Mapping[int, Any] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"<Invocation of {self.pipeline.entry.name}; {self.description}>"

    @property
    def description(self) -> str:
        """Such as `B=2, T=8; native, f32`."""
        return describe(self.options, self.dims)

    @property
    def pipeline(self) -> Pipeline:
        return self.compiled.pipeline

    @property
    def options(self) -> Options:
        return self.pipeline.options

    def under(self, options: Options) -> Invocation:
        """The same call under other options. It shares the `args`, if they have been made."""
        given = dict(enumerate(self.args)) if "args" in vars(self) else self.given
        return replace(
            self, compiled=Compiled(replace(self.pipeline, options=options)), given=given
        )

    @cached_property
    def args(self) -> list[Any]:
        """The arguments, made once and kept."""
        return self.arguments()

    def arguments(self, note: Note = warn, further: Mapping[str, int] | None = None) -> list[Any]:
        """The arguments, made anew. There must also be room for `further` bytes, which go by name.

        Whoever has made some of the arguments has found room for the call.
        """
        entry, options, made = self.pipeline.entry, self.options, dict(self.given)
        if not made:
            synthesized = self.weights is None
            require_room(self.pipeline, self.dims, synthesized=synthesized, further=further)
        if self.weights is not None and 0 not in made:
            tree, stay = weights_type(entry), bool(options.realization.compressed)
            made[0] = load_weights(tree, self.weights, self.dims, "θ", note, compressed=stay)
        if self.data is not None and (position := data_position(entry)) not in made:
            numbers = self.data.numbers
            ty = Binding.numbers(self.dims).type(entry.parameters[position].type)
            check_room([ty], "the samples")
            made[position] = self.data.file.batch(np.arange(numbers.start, numbers.stop), ty)
        bits = options.device.exact_bits
        made |= entries.inputs(entry, self.dims, self.seed, set(made), bits)
        return [made[position] for position in range(len(entry.parameters))]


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
    if isinstance(entry, entries.OptimizerEntry):
        # The optimizer sees no batch, so it may be given the batch's dimensions but needs none.
        needed = {var.name for var in core[entry.function].dims}.union(dims)
        entry = replace(entry, dims=tuple(dim for dim in entry.dims if dim in needed))
    if entry.is_open and data is not None:
        entry = entry.with_prefix([BATCH])
    if entry.is_open:
        raise open_prefix(entry)
    if weights is not None:
        weights_type(entry)
        options = with_compressed(options, weights) if options.realization.activations else options
    if data is not None:
        ty = entry.parameters[data_position(entry)].type
        dims = with_batch_size(ty, match_batch(data.file.header, ty, dims), len(data.numbers))
    check_bound([name for name in entry.dims if name not in dims], f"`{entry.name}`")
    check_limits(entry, dims)
    ordered = {name: dims[name] for name in entry.dims}
    return Invocation(
        checked, Compiled(Pipeline(core, entry, options)), ordered, seed, weights, data
    )


def open_prefix(entry: Entry) -> PreskError:
    message = f"`{entry.name}` needs the lengths of its leading axes `...`"
    return PreskError(Code.E7001, message, help=f"name them, as in {option('dims', {'batch': 3})}")


def weights_type(entry: Entry) -> TreeType:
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
