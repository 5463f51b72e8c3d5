"""The adjoint models: every rounding of every element, weighed by that element's cotangent.

One sweep gives figures that hold for all types, so any number of realizations can be judged on it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from presk.analysis.precision.linearity import Probe, probe
from presk.analysis.precision.sensitivity import result_size
from presk.analysis.precision.sweep import Executed, Sweep
from presk.analysis.precision.tape import Array, Cell, scaled
from presk.core.evaluate import Frame
from presk.core.ir import Var, site_name
from presk.core.ops import Elementwise
from presk.data.keys import seed_key, split, uniform
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant, Realization
from presk.lowering.realize.sites import Typing
from presk.running.pipeline import Pipeline
from presk.types import is_real, leaves
from presk.types.formats import USUAL, Format, join

# How far the terms beyond the first order may go, against the bound and against the estimate.
BOUND_CURVATURE = 0.5
ESTIMATE_CURVATURE = 4.0


@dataclass(frozen=True)
class Weight:
    """Of some roundings, with their cotangents g."""

    # Σ|g|·ceiling, in units of the unit roundoff.
    ceiling: float = 0.0
    # Σg²·variance, in units of its square.
    variance: float = 0.0
    # Σ|g|, which an underflow is multiplied by.
    reach: float = 0.0
    # Σg² over the stored values that are not zero, and so may be rounded as subnormals.
    exposure: float = 0.0

    def __add__(self, other: Weight) -> Weight:
        return Weight(
            self.ceiling + other.ceiling,
            self.variance + other.variance,
            self.reach + other.reach,
            self.exposure + other.exposure,
        )

    def at(self, format: Format) -> tuple[float, float]:
        """What they add to the bound and to the variance, if they are to this type."""
        unit, underflow = format.unit, format.underflow
        variance = unit**2 * self.variance
        if format.exponent_bits < Format.F32.exponent_bits:
            # With a short range, subnormals are ordinary numbers. Their error is uniform.
            variance += underflow**2 / 3 * self.exposure
        return unit * self.ceiling + underflow * self.reach, variance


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

    def bound(self, realization: Realization) -> Figure:
        """The `adjoint` model, for a result of one element."""
        if self.size != 1:
            entry = self.pipeline.entry
            raise PreskError(
                None,
                f"`adjoint` bounds a scalar, and `{entry.name}` returns `{entry.result}`",
                help="`adjoint-rss` estimates the error of any result",
            )
        terms = [(site, ceiling) for site, ceiling, _ in self.terms(realization)]
        # The gap is taken from the reference as binary64 holds it.
        total = sum(x for _, x in terms) + Format.F64.unit * self.magnitude
        return self._checked(realization, terms, total, BOUND_CURVATURE * total, total)

    def estimate(self, realization: Realization) -> Figure:
        """The `adjoint-rss` model: the root-mean-square error of an element."""
        terms = [(site, variance) for site, _, variance in self.terms(realization)]
        total = math.sqrt(sum(x for _, x in terms))
        return self._checked(realization, terms, total, ESTIMATE_CURVATURE * total, math.inf)

    def terms(self, realization: Realization) -> Iterator[tuple[str, float, float]]:
        """For each rounding in the order of the run: its site, its ceiling and its variance."""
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
            ceiling, variance = _loading(leaf, how)
            yield leaf.site, ceiling, variance / self.size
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
                    ceilings, variances = zip(*map(weight.at, kept), strict=True)
                    parts.append((max(ceilings), max(variances)))
                if not nest.format_of(operand).holds(widest):
                    parts.append(weight.at(nest.format_of(operand)))
            held[number] = format
            if nest.root != run.var.id:
                members[number] = group
            elif format is not format.arithmetic:
                parts.append(run.result.at(format))
            site = site_name(run.frame.function.name, nest.root)
            yield site, sum(x for x, _ in parts), sum(x for _, x in parts) / self.size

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
                variance = run.inside.at(format.arithmetic)[1]
                variance += read.at(format)[1] if format is not Format.F64 else 0
                if root == run.var.id and format is not format.arithmetic:
                    variance += run.result.at(format)[1]
                by_site[site_name(run.frame.function.name, root)][format] += variance / self.size
        return dict(by_site)

    def parameter_variances(
        self, formats: Sequence[Format] = USUAL
    ) -> dict[str, dict[Format, float]]:
        """What each leaf of the first argument adds to the variance, stored in each type."""
        return {
            path: {format: _loading(leaf, format)[1] / self.size for format in formats}
            for path, leaf in self._parameters.items()
        }

    def perturbation_variance(self, path: str, change: Array) -> float:
        """What a given change of a parameter adds to the variance: Σ(g·δ)²."""
        leaf = self._parameters.get(path)
        return _moved(leaf.cotangent, change)[1] / self.size if leaf else 0.0

    @cached_property
    def _parameters(self) -> dict[str, _Leaf]:
        return {x.path: x for x in self._leaves.values() if x.position == 0 and x.path}

    def _checked(
        self,
        realization: Realization,
        terms: Sequence[tuple[str, float]],
        total: float,
        most_curvature: float,
        most_change: float,
    ) -> Figure:
        if not math.isfinite(self.magnitude):
            return Figure(None, "the result is not finite even in f64")
        if not math.isfinite(total):
            site = next((site for site, x in terms if not math.isfinite(x)), "the result")
            return Figure(None, f"the derivative with respect to `{site}` is not finite")
        if (key := repr(realization)) not in self._probes:
            self._probes[key] = probe(self.pipeline, realization, self.args, self.dims)
        probed = self._probes[key]
        if not math.isfinite(probed.change):
            return Figure(None, "a value overflows or leaves its domain when it is rounded")
        if not (probed.curvature <= most_curvature and probed.change <= most_change):
            return Figure(None, "the result is not linear in the roundings over their size")
        return Figure(total)


def roundings(
    pipeline: Pipeline,
    args: Sequence[Any],
    dims: Mapping[str, int],
    seed: int = 0,
    progress: Progress = ignore,
) -> Roundings:
    """Sweeps once. Of the pipeline's realization only the order of sums is read.

    `seed` draws the signs that stand for the elements of a result that has several.
    """
    sweep = Sweep(pipeline, args, dims, progress=progress)
    size, key = result_size(sweep, pipeline), seed_key(seed)
    magnitude = float(np.max([np.abs(y).max(initial=0) for y in sweep.result]))
    signs = [
        np.where(uniform(split(key, k), y.size).reshape(y.shape) < 0.5, -1.0, 1.0)
        for k, y in enumerate(sweep.result)
    ]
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
    size, (ceiling, variance) = np.abs(cell.cotangent), cell.rounding.sizes()
    reach = cell.rounding.count * float(size.sum())
    return Weight(float(scaled(size, ceiling).sum()), float(scaled(size**2, variance).sum()), reach)


def _storing(cell: Cell) -> Weight:
    return Weight() if cell.cotangent is None else _once(cell.cotangent, cell.array)


def _once(cotangent: Array, value: Array) -> Weight:
    """One rounding of each element."""
    ceiling, squares = _moved(cotangent, value)
    exposure = _moved(cotangent, np.sign(value))[1]
    return Weight(ceiling, squares / 6, float(np.abs(cotangent).sum()), exposure)


def _moved(cotangent: Array, change: Array) -> tuple[float, float]:
    """Σ|g·δ| and Σ(g·δ)²."""
    with np.errstate(all="ignore"):
        terms = scaled(cotangent, change).reshape(-1)
        return float(np.abs(terms).sum()), float(np.square(terms).sum())


def _loading(leaf: _Leaf, how: Storage) -> tuple[float, float]:
    if isinstance(how, Quant):
        change = quantize(leaf.value, how, leaf.path).dequantize() - leaf.value
        return _moved(leaf.cotangent, change)
    assert how is not None
    return _once(leaf.cotangent, leaf.value).at(how)
