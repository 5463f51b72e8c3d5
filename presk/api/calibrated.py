"""The inputs that an envelope is measured on, and how they are found again."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.check import require_sites
from presk.analysis.precision.envelope import STEP, DataSlice, Envelope, stale
from presk.analysis.precision.structure import code_digest, structure
from presk.api.program import Program, load
from presk.backends.exact import estimate_seconds
from presk.data.files import StrPath
from presk.data.listeners import Note
from presk.data.matching import batch_axis
from presk.diag import PreskError, counted
from presk.diag.spelling import option
from presk.language.front import Checked
from presk.lowering.realize.parameters import holds_parameters
from presk.running.call.numbers import MAX_SEED
from presk.running.invocation import Invocation, data_position
from presk.types import TensorType, flatten, leaves

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class CalibratedEntry:
    """An entry of a file, and where its arguments come from, as `presk run` takes them."""

    file: StrPath
    entry: str
    dims: Mapping[str, int] | None = None
    consts: Mapping[str, float] | None = None
    seed: int = 0
    weights: StrPath | None = None
    data: StrPath | None = None
    samples: int | None = None
    first: int | None = None
    remat: str = "store"

    def load(self) -> Checked:
        return load(self.file, self.consts, match_data=False).checked

    def invocation(self, checked: Checked) -> Invocation:
        names = ("seed", "weights", "data", "samples", "first", "remat")
        sources = {name: getattr(self, name) for name in names}
        return Program(checked).invocation(self.entry, self.dims, backend="kernel", **sources)


@dataclass(frozen=True, eq=False)
class Inputs:
    request: CalibratedEntry
    call: Invocation
    note: Note

    @staticmethod
    def of(request: CalibratedEntry, note: Note) -> Inputs:
        return Inputs(request, request.invocation(request.load()), note)

    @cached_property
    def case(self) -> Case:
        return Case(self.call.pipeline, self.call.arguments(self.note), self.call.dims)

    @property
    def slice(self) -> DataSlice | None:
        if self.call.data is None or self.request.data is None:
            return None
        numbers = self.call.data.numbers
        return DataSlice(os.fspath(self.request.data), numbers.start, len(numbers))

    def warn_if_slow(self, truth: Truth) -> None:
        pipeline = self.call.pipeline
        seconds = estimate_seconds(pipeline.final, pipeline.entry, self.call.dims, truth.bits)
        if truth.kind == "exact" and seconds > PATIENCE_SECONDS:
            self.note(
                f"one run of the exact reference takes about {seconds / 60:,.0f} minutes; "
                f"{option('reference', 'f64')} is far quicker"
            )

    def per_sample(self) -> dict[str, int]:
        """Each site's elements on one sample, if there are several and the entry can take one."""
        if not self.slice or self.slice.samples == 1 or not self._batch_dims:
            return {}
        alone = self._on_samples(self.slice.first, 1)
        sites = structure(self.call.pipeline.final, alone.pipeline.entry, alone.dims).sites
        return {name: site.elements for name, site in sites.items()}

    def fresh(self, skip: int, count: int) -> Case:
        """On the samples after these inputs' own, or without a data file on the following seeds."""
        parameters = self.call.pipeline.entry.parameters
        keeps_first = bool(parameters) and holds_parameters(parameters[0].type)
        if self.slice and self.call.data:
            first, total = self.slice.first + self.slice.samples + skip, self.call.data.file.count
            if first + count > total:
                raise PreskError(
                    None,
                    f"{self.slice.path} has {counted(total, 'sample')}, and {first + count} are "
                    "needed for the envelope's and the fresh ones after them",
                )
            call = self._on_samples(first, count)
        elif any(x.default is None for x in parameters[keeps_first:]):
            call = replace(self.call, seed=(self.call.seed + 1 + skip) % (MAX_SEED + 1))
        else:
            raise PreskError(None, f"`{self.request.entry}` has no input to draw afresh")
        args = replace(call, given={0: self.case.args[0]} if keeps_first else {}).arguments()
        return Case(self.call.pipeline, args, call.dims)

    @property
    def _batch_dims(self) -> set[str]:
        entry = self.call.pipeline.entry
        types = (leaf.type for leaf in leaves(entry.parameters[data_position(entry)].type))
        return {
            variable.name
            for ty in types
            if isinstance(ty, TensorType) and (axis := batch_axis(ty)) is not None
            for variable in ty.lengths[axis].variables
        }

    def _on_samples(self, first: int, count: int) -> Invocation:
        dims = {name: n for name, n in self.call.dims.items() if name not in self._batch_dims}
        request = replace(self.request, dims=dims, first=first, samples=count)
        return replace(request.invocation(self.call.checked), compiled=self.call.compiled)


def inputs_digest(case: Case) -> str:
    digest = hashlib.sha256()
    for parameter, arg in zip(case.pipeline.entry.parameters, case.args, strict=True):
        for leaf in flatten(parameter.type, arg):
            is_array = isinstance(leaf, np.ndarray)
            digest.update(
                np.ascontiguousarray(leaf).view(np.uint8).data if is_array else repr(leaf).encode()
            )
    return digest.hexdigest()[:16]


def require_current(envelope: Envelope, case: Case) -> None:
    require_sites(envelope, case.structure.sites)
    if envelope.code not in (None, code_digest(case.pipeline.final, case.pipeline.entry)):
        raise stale(f"`{envelope.entry}` has changed since the envelope was measured")


def reopen(
    file: StrPath,
    envelope: Envelope,
    note: Note,
    *,
    weights: StrPath | None = None,
    seed: int | None = None,
    remat: str | None = None,
) -> Inputs:
    """The envelope's own inputs, but for what is given. A stale or foreign envelope is refused."""
    if envelope.step is not None:
        message = f"the envelope is of a training {STEP}, which only `presk solve --step` takes"
        raise PreskError(None, message)
    data = envelope.data
    own = CalibratedEntry(
        file,
        envelope.entry,
        dict(envelope.dims),
        envelope.constants,
        envelope.seed,
        envelope.weights,
        remat=remat or envelope.remat,
    )
    if data:
        own = replace(own, data=data.path, samples=data.samples, first=data.first)
    request = own if seed is None else replace(own, seed=seed)
    if weights is not None and not _same_file(weights, envelope.weights):
        note(f"the envelope's magnitudes belong to other weights than {os.fspath(weights)}")
        request = replace(request, weights=weights)
    kept = {"checkpoint": own.weights if request.weights == own.weights else None, "data": own.data}
    for what, path in kept.items():
        if path is not None and not os.path.isfile(path):
            raise stale(f"the envelope's {what} file {path} no longer exists")

    try:
        checked = request.load()
    except PreskError as error:
        replace(request, consts=None).load()  # A fault of the program itself is reported as such.
        raise _unfit(error) from None
    try:
        inputs = Inputs(request, request.invocation(checked), note)
        if request.weights == own.weights:
            _ = inputs.case
    except PreskError as error:
        raise (error if error.code is None else _unfit(error)) from None
    require_current(envelope, inputs.case)
    if request == own and envelope.inputs and envelope.inputs != inputs_digest(inputs.case):
        raise stale("the checkpoint or the data has changed since the envelope was measured")
    return inputs


def _same_file(path: StrPath, recorded: str | None) -> bool:
    return recorded is not None and os.path.realpath(path) == os.path.realpath(recorded)


def _unfit(error: PreskError) -> PreskError:
    return stale(f"the envelope does not fit this program: {error.found[0].message}")
