"""The `adjoint-rss` estimate: every rounding of every element, weighed by that element's cotangent.

One sweep gives figures that hold for all types, so any number of realizations can be judged on it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from presk.analysis.precision.linearity import Probe, probe
from presk.analysis.precision.sensitivity import cotangent_of_kl, random_signs, result_size
from presk.analysis.precision.sweep import Executed, Sweep
from presk.analysis.precision.tape import Array, Cell, scaled
from presk.core.evaluate import Frame
from presk.core.ir import Var, site_name
from presk.core.ops import Elementwise
from presk.data.listeners import Progress, ignore
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant, Realization
from presk.lowering.realize.sites import Typing
from presk.running.pipeline import Pipeline
from presk.types import is_real, leaves
from presk.types.formats import USUAL, Format, join

# How far the terms beyond the first order may go, against the estimate.
ESTIMATE_CURVATURE = 4.0

NOT_FINITE = "the result is not finite even in f64"
OVERFLOWS = "a value overflows or leaves its domain when it is rounded"
NOT_LINEAR = "the result is not linear in the roundings over their size"


@dataclass(frozen=True)
class Weight:
    """Of some roundings, with their cotangents g."""

    # Σg²·variance, in units of the squared unit roundoff.
    variance: float = 0.0
    # Σg² over the stored values that are not zero, and so may be rounded as subnormals.
    exposure: float = 0.0

    def __add__(self, other: Weight) -> Weight:
        return Weight(self.variance + other.variance, self.exposure + other.exposure)

    def at(self, format: Format) -> float:
        """What they add to the variance, if they are to this type."""
        variance = format.unit**2 * self.variance
        if format.exponent_bits < Format.F32.exponent_bits:
            # With a short range, subnormals are ordinary numbers. Their error is uniform.
            variance += format.underflow**2 / 3 * self.exposure
        return variance


@dataclass(frozen=True)
class _Binding:
    """One run of a binding of a nest. Each of `reads` has its operand and its stored values."""

    frame: Frame
    call: int
    var: Var
    inside: Weight
    result: Weight
    reads: tuple[tuple[Var, frozenset[int], Weight], ...]


@dataclass(frozen=True)
class _Leaf:
    """`position` is the argument's, and `path` the leaf's within it."""

    site: str
    position: int
    path: str
    value: Array
    cotangent: Array


@dataclass(frozen=True)
class Figure:
    """A bound or an estimate, or else the reason why first-order analysis gives none."""

    value: float | None
    reason: str = ""


def without_derivative(terms: Iterable[tuple[str, float]]) -> Figure:
    """Of the sites' terms in the order of the run, whose sum is not finite."""
    site = next((site for site, x in terms if not math.isfinite(x)), "the result")
    return Figure(None, f"the derivative with respect to `{site}` is not finite")


@dataclass(frozen=True)
class Roundings:
    """The roundings of one call. Variances are those of one element of the result, on average.

    `size` is the number of the result's real elements, and `magnitude` the largest of them.
    """

    pipeline: Pipeline
    args: Sequence[Any]
    dims: Mapping[str, int]
    size: int
    magnitude: float
    _bindings: dict[int, _Binding]
    _leaves: dict[int, _Leaf]
    _probes: dict[str, Probe] = field(default_factory=dict)

    def estimate(self, realization: Realization) -> Figure:
        """The root-mean-square error of an element."""
        terms = list(self.terms(realization))
        total = math.sqrt(sum(x for _, x in terms))
        if not math.isfinite(self.magnitude):
            return Figure(None, NOT_FINITE)
        if not math.isfinite(total):
            return without_derivative(terms)
        if (key := repr(realization)) not in self._probes:
            self._probes[key] = probe(self.pipeline, realization, self.args, self.dims)
        probed = self._probes[key]
        if not math.isfinite(probed.change):
            return Figure(None, OVERFLOWS)
        if not probed.curvature <= ESTIMATE_CURVATURE * total:
            return Figure(None, NOT_LINEAR)
        return Figure(total)

    def terms(self, realization: Realization) -> Iterator[tuple[str, float]]:
        """For each rounding in the order of the run: its site and its variance."""
        entry, typing = self.pipeline.entry, Typing(self.pipeline.final, realization)
        storage = {
            (position, leaf.path): how
            for position, formats in enumerate(leaf_formats(realization, entry))
            for leaf, how in zip(leaves(entry.parameters[position].type), formats, strict=True)
        }
        held: dict[int, Format] = {}
        members: dict[int, tuple[int, int]] = {}

        @cache
        def outside(sources: frozenset[int]) -> tuple[set[Format], Format]:
            """The types of the fused members among these, and the type that holds any.

            Each element copies one source. Every step of a scan reads the stack of all steps.
            """
            return {held[x] for x in sources if x in members}, join(held[x] for x in sources)

        for number, leaf in sorted(self._leaves.items()):
            how = storage[leaf.position, leaf.path]
            held[number] = how if isinstance(how, Format) else Format.F32
            yield leaf.site, _loading(leaf, how) / self.size
        for number, run in sorted(self._bindings.items()):
            nest = typing.nests(run.frame)[run.var.id]
            format, group = nest.format_of(run.var), (run.call, nest.root)
            parts = [run.inside.at(format.arithmetic)]
            for operand, sources, weight in run.reads:
                if all(members.get(x) == group for x in sources):
                    continue
                # A member is not rounded for its own group, but is when it is kept for another.
                kept, widest = outside(sources)
                if kept:
                    parts.append(max(map(weight.at, kept)))
                if not nest.format_of(operand).holds(widest):
                    parts.append(weight.at(nest.format_of(operand)))
            held[number] = format
            if nest.root != run.var.id:
                members[number] = group
            elif format is not format.arithmetic:
                parts.append(run.result.at(format))
            site = site_name(run.frame.function.name, nest.root)
            yield site, sum(parts) / self.size

    def site_variances(self, formats: Sequence[Format] = USUAL) -> dict[str, dict[Format, float]]:
        """What each nest adds to the variance in each type, if all that it reads is in `f64`."""
        typing = Typing(self.pipeline.final, Realization())
        by_site: dict[str, dict[Format, float]] = defaultdict(lambda: dict.fromkeys(formats, 0.0))
        groups: dict[int, tuple[int, int]] = {}
        for number, run in sorted(self._bindings.items()):
            root = typing.nests(run.frame)[run.var.id].root
            groups[number] = group = (run.call, root)
            outside = (
                w for _, sources, w in run.reads if any(groups.get(x) != group for x in sources)
            )
            read = sum(outside, Weight())
            for format in formats:
                variance = run.inside.at(format.arithmetic)
                variance += read.at(format) if format is not Format.F64 else 0
                if root == run.var.id and format is not format.arithmetic:
                    variance += run.result.at(format)
                by_site[site_name(run.frame.function.name, root)][format] += variance / self.size
        return dict(by_site)

    def parameter_variances(
        self, formats: Sequence[Format] = USUAL
    ) -> dict[str, dict[Format, float]]:
        """What each leaf of the first argument adds to the variance, stored in each type."""
        return {
            path: {format: _loading(leaf, format) / self.size for format in formats}
            for path, leaf in self._parameters.items()
        }

    def perturbation_variance(self, path: str, change: Array) -> float:
        """What a given change of a parameter adds to the variance: Σ(g·δ)²."""
        leaf = self._parameters.get(path)
        return _squares(leaf.cotangent, change) / self.size if leaf else 0.0

    @cached_property
    def _parameters(self) -> dict[str, _Leaf]:
        return {x.path: x for x in self._leaves.values() if x.position == 0 and x.path}


def roundings(
    pipeline: Pipeline,
    args: Sequence[Any],
    dims: Mapping[str, int],
    seed: int = 0,
    progress: Progress = ignore,
    *,
    of_kl: bool = False,
) -> Roundings:
    """Sweeps once. Of the pipeline's realization only the order of sums is read.

    `seed` draws the signs that stand for the elements of a result that has several. With `of_kl`
    the result is logits, and each variance is the mean KL divergence that the roundings cost.
    """
    sweep = Sweep(pipeline, args, dims, progress=progress)
    size = result_size(sweep, pipeline)
    magnitude = float(np.max([np.abs(y).max(initial=0) for y in sweep.result]))
    signs = [cotangent_of_kl(sweep, seed) * size**0.5] if of_kl else random_signs(sweep, seed)
    bindings, loaded = {}, {}
    for executed in sweep.backward(signs):
        with np.errstate(all="ignore"):
            if executed.computes:
                bindings[executed.number] = _weighed(executed)
            elif executed.let is None:
                loaded[executed.number] = _leaf(executed)
    return Roundings(pipeline, args, dims, size, magnitude, bindings, loaded)


def _leaf(executed: Executed) -> _Leaf:
    (cell,) = executed.results
    cotangent = np.zeros(()) if cell.cotangent is None else cell.cotangent
    position = executed.frame.function.params.index(executed.var)
    site = f"{executed.site}.{executed.leaf}" if executed.leaf else executed.site
    return _Leaf(site, position, executed.leaf, cell.array, cotangent)


def _weighed(executed: Executed) -> _Binding:
    inside = sum(map(_computing, executed.inside), Weight())
    # A nest that only moves its operands stores what it has read, which is rounded already.
    may_fuse = executed.let is not None and isinstance(executed.let.op, Elementwise)
    moves = executed.reads and not may_fuse and not any(x.rounding for x in executed.inside)
    result = Weight() if moves else sum(map(_storing, executed.results), Weight())
    args = executed.let.args if executed.let else ()
    operands = [arg for arg in args for leaf in leaves(arg.type) if is_real(leaf.type)]
    pairs = zip(operands, executed.reads, strict=True)
    reads = tuple((operand, cell.sources, _storing(cell)) for operand, cell in pairs)
    return _Binding(executed.frame, executed.call, executed.var, inside, result, reads)


def _computing(cell: Cell) -> Weight:
    if cell.cotangent is None or cell.rounding is None:
        return Weight()
    _, variance = cell.rounding.sizes()
    return Weight(float(scaled(cell.cotangent**2, variance).sum()))


def _storing(cell: Cell) -> Weight:
    return Weight() if cell.cotangent is None else _once(cell.cotangent, cell.array)


def _once(cotangent: Array, value: Array) -> Weight:
    """One rounding of each element."""
    return Weight(_squares(cotangent, value) / 6, _squares(cotangent, np.sign(value)))


def _squares(cotangent: Array, change: Array) -> float:
    """Σ(g·δ)²."""
    with np.errstate(all="ignore"):
        return float(np.square(scaled(cotangent, change)).sum())


def _loading(leaf: _Leaf, how: Storage) -> float:
    if isinstance(how, Quant):
        change = quantize(leaf.value, how, leaf.path).dequantize() - leaf.value
        return _squares(leaf.cotangent, change)
    assert how is not None
    return _once(leaf.cotangent, leaf.value).at(how)
