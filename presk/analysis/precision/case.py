"""One call of an entry, and the gap between its realized and its reference result."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from presk.analysis.precision.adjoint import Roundings, roundings
from presk.analysis.precision.running import Running, running
from presk.analysis.precision.structure import Structure, structure
from presk.analysis.precision.tape import Array
from presk.backends.device import Backend, Executable
from presk.data.listeners import Progress, Stages, ignore, silent
from presk.data.reals import convert
from presk.diag import Code, PreskError
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import MAX_BITS, MIN_BITS, natural, one_of
from presk.running.pipeline import Pipeline
from presk.types import Type, flatten, is_real, leaves
from presk.types.formats import Format

ReferenceKind = Literal["exact", "f64"]
REFERENCES: tuple[ReferenceKind, ...] = ("exact", "f64")

# The kernel interpreter does about this much work in the time that one native build takes.
BUILD_WORK = 1e9


@dataclass(frozen=True)
class Truth:
    """What stands for the true result: the reference at `bits`, or the machine's run in `f64`."""

    kind: ReferenceKind = "exact"
    bits: int = 128

    def __post_init__(self) -> None:
        one_of(self.kind, "the reference", REFERENCES)
        natural(self.bits, "`bits`", MIN_BITS, MAX_BITS)

    def __str__(self) -> str:
        return "the exact reference" if self.kind == "exact" else "the f64 reference"


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments are as an executable takes them.

    The pipeline's options give the mode, `remat` and the threads. Its realization is not used.
    """

    pipeline: Pipeline
    args: Sequence[Any]
    dims: Mapping[str, int]

    def __post_init__(self) -> None:
        entry = self.pipeline.entry
        if not any(is_real(leaf.type) for leaf in leaves(entry.result)):
            message = f"`{entry.name}` returns `{entry.result}`, which holds no real number"
            raise PreskError(None, message)
        if self.pipeline.options.opt:
            raise PreskError(None, "precision is worked out by site, and `opt` renumbers the sites")

    @cached_property
    def structure(self) -> Structure:
        return structure(self.pipeline.final, self.pipeline.entry, self.dims)

    def under(self, realization: Realization, backend: Backend = "kernel") -> Pipeline:
        options = replace(self.pipeline.options, realization=realization, backend=backend)
        return replace(self.pipeline, options=options)

    def spelled(self, realization: Realization) -> Realization:
        """With the matrices that `int8` or `int4` stands for named one by one."""
        return self.under(realization).options.realization

    def roundings(
        self, realization: Realization, seed: int, stages: Stages = silent, *, of_kl: bool = False
    ) -> Roundings:
        """The sweep of `adjoint-rss`, with sums in the order of this realization."""
        with stages("Weighing each rounding") as progress:
            pipeline = self.under(realization)
            return roundings(pipeline, self.args, self.dims, seed, progress, of_kl=of_kl)

    def running(self, realization: Realization, stages: Stages = silent) -> Running:
        with stages("Weighing each rounding") as progress:
            return running(self.under(realization), self.args, self.dims, progress)

    def quickest(self, calls: int = 1) -> Backend:
        """The machine backend that makes so many calls soonest. Both give the same bits."""
        from presk.backends.cpu.toolchain import toolchain

        if calls * self.structure.work < BUILD_WORK:
            return "kernel"
        try:
            toolchain(clang=False)
        except PreskError:
            return "kernel"
        return "native"

    def truth(self, truth: Truth, calls: int = 1, progress: Progress = ignore) -> Executable:
        if truth.kind == "f64":
            return self.under(Realization(), self.quickest(calls)).executable()
        return self.exact(Realization(), truth.bits, progress)

    def exact(self, realization: Realization, bits: int, progress: Progress) -> Executable:
        """The reference, on the parameters as the realization stores them."""
        pipeline = self.under(realization, "interp")
        options = replace(pipeline.options, bits=bits)
        return replace(pipeline, options=options).executable(progress=progress)

    def run(self, executable: Executable) -> list[Array]:
        """The real leaves of the result, in binary64."""
        return real_leaves(self.pipeline.entry.result, executable(self.args, self.dims))

    def realized(self, realization: Realization, backend: Backend | None = None) -> list[Array]:
        return self.run(self.under(realization, backend or self.quickest()).executable())

    def expected(self, truth: Truth, stages: Stages = silent) -> list[Array]:
        with stages(f"Running {truth}") as progress:
            return self.finite(self.run(self.truth(truth, progress=progress)), truth)

    def finite(self, expected: list[Array], truth: Truth) -> list[Array]:
        if not math.isfinite(magnitude(expected)):
            raise PreskError(
                Code.E7001,
                f"`{self.pipeline.entry.name}` on {truth} gives a result that is not finite in f64",
                help="no gap can be measured from it",
            )
        return expected


def real_leaves(ty: Type, value: Any) -> list[Array]:
    pairs = zip(leaves(ty), flatten(ty, value), strict=True)
    return [convert(np.asarray(x), Format.F64) for leaf, x in pairs if is_real(leaf.type)]


def magnitude(arrays: Sequence[Array]) -> float:
    """max |x|, which is infinite if any element is not finite."""
    sizes = [float(np.abs(x).max(initial=0.0)) for x in arrays]
    return max(sizes, default=0.0) if all(map(math.isfinite, sizes)) else math.inf


def gap(realized: Sequence[Array], expected: Sequence[Array]) -> float:
    with np.errstate(all="ignore"):
        return magnitude([a - b for a, b in zip(realized, expected, strict=True)])
