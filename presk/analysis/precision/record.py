"""Records the figures of an envelope while an entry runs, exactly or in binary64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from presk.analysis.precision.case import Case, Truth, magnitude
from presk.analysis.precision.doubles import Doubles, DoublesEvaluator, array_of, floats_of
from presk.analysis.precision.envelope import LARGEST, Figures, Roundings, Terms
from presk.analysis.precision.flow import leaf_site, site_of
from presk.analysis.precision.sweep import reals_of
from presk.analysis.precision.tape import Array
from presk.backends.exact import Reference
from presk.backends.exact.arrays import compact
from presk.core import ops
from presk.core.defined import entry_frame
from presk.core.evaluate import Frame
from presk.core.ir import Core, Let
from presk.data.listeners import Progress, ignore
from presk.data.reals import convert
from presk.diag.limits import deep_stack
from presk.lowering.realize.sites import computes
from presk.types import flatten, is_real, leaves
from presk.types.formats import USUAL, Format

# Elements handled at a time, so that the temporaries stay in the cache.
_BLOCK = 1 << 16


def record(case: Case, truth: Truth, progress: Progress = ignore) -> Figures:
    """A site that runs several times keeps the largest of each figure, and the least floor."""
    core, entry, sites = case.pipeline.final, case.pipeline.entry, case.structure.sites
    frame, recorder = entry_frame(core, entry, case.dims), Recorder()
    with np.errstate(all="ignore"), deep_stack():
        for param, arg in zip(frame.function.params, case.args, strict=True):
            ty = frame.binding.type(param.type)
            for leaf, x in zip(leaves(ty), flatten(ty, arg), strict=True):
                if is_real(leaf.type):
                    recorder.note(leaf_site(frame, param, leaf), np.asarray(x))
        if truth.kind == "exact":
            Reference(core, entry, truth.bits, progress, recorder.watch)(case.args, case.dims)
        else:
            run = _Binary64(core, recorder, lambda seen: progress(seen / len(sites)))
            result = run.call(entry, case.args, case.dims)
            case.finite([array_of(x) for x in reals_of(entry.result, result)], truth)
    return Figures(
        sites={site: sizes[0] for site, sizes in recorder.sizes.items()},
        minima=recorder.floors,
        rounding={site: Roundings(*sizes[1:]) for site, sizes in recorder.sizes.items()},
        elems={name: site.elements for name, site in sites.items()},
        ops={name: site.op for name, site in sites.items()},
        terms={site: Terms(x[0], x[1], tuple(x[2:])) for site, x in recorder.terms.items()},
    )


def sizes_of(array: Array, formats: Sequence[Format] = USUAL) -> tuple[float, list[float]]:
    """The least |x|; then the largest, and the largest rounding error in each format."""
    flat = compact(array)[0].reshape(-1)
    floor, sizes = math.inf if flat.size else 0.0, [0.0] * (1 + len(formats))
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            x = convert(block, Format.F64)
            rest = convert(block - x, Format.F64) if block.dtype == object else np.zeros(())
            errors = [
                rest if to is Format.F64 else x - convert(convert(x, to), Format.F64) + rest
                for to in formats
            ]
            sizes = _larger(sizes, [magnitude([part]) for part in (x, *errors)])
            floor = min(floor, float(np.nan_to_num(np.abs(x).min())))
    return floor, sizes


def _larger(old: Sequence[float], new: Sequence[float]) -> list[float]:
    return [min(max(pair), LARGEST) for pair in zip(old, new, strict=True)]


class Recorder:
    def __init__(self) -> None:
        self.floors: dict[str, float] = {}
        self.sizes: dict[str, list[float]] = {}
        self.terms: dict[str, list[float]] = {}
        self._last: tuple[Array | None, tuple[float, list[float]]] = None, (0.0, [])

    def note(self, site: str, array: Array) -> None:
        # A call's value is that of the binding just before it.
        if self._last[0] is not array:
            self._last = array, sizes_of(array)
        floor, sizes = self._last[1]
        self.floors[site] = min(self.floors.get(site, floor), floor)
        self.sizes[site] = _larger(self.sizes.get(site, sizes), sizes)

    def watch(self, frame: Frame, let: Let, args: Sequence[Any], value: Any) -> None:
        if not (is_real(let.var.type) or computes(let)):
            return
        site, use = site_of(frame, let.var), frame.use(let)
        for leaf, x in zip(leaves(use.result), flatten(use.result, value), strict=True):
            if is_real(leaf.type):
                self.note(site, array_of(x))
        if isinstance(let.op, ops.Primitive) and (summation := let.op.summation(use)):
            terms = _terms(let.op, use, args, summation.divisor)
            self.terms[site] = _larger(self.terms.get(site, terms), terms)


def _terms(op: ops.Primitive, use: ops.Use, args: Sequence[Any], divisor: int) -> list[float]:
    """Each figure is the primitive itself, on the operands' sizes, their squares, or ones."""
    doubles = Doubles()
    if isinstance(op, ops.SumSquares):
        parts = [np.abs(floats_of(x)) for x in flatten(use.operands[0], args[0])]
        first, second, fourth = (sum(float((x**n).sum()) for x in parts) for n in (1, 2, 4))
        return [magnitude([np.asarray(x)]) for x in (second, math.sqrt(fourth), first, first)]
    reals = [k for k, ty in enumerate(use.operands) if is_real(ty)]
    sizes = [np.abs(floats_of(x)) if k in reals else array_of(x) for k, x in enumerate(args)]

    def total(changed: dict[int, Array]) -> float:
        operands = (doubles.tensor(changed.get(k, x)) for k, x in enumerate(sizes))
        return magnitude([array_of(op.value(doubles, use, *operands))])

    # Squares of numbers scaled to at most 1 neither overflow nor all vanish.
    scales = {k: magnitude([sizes[k]]) or 1.0 for k in reals}
    squares = total({k: np.square(sizes[k] / scale) for k, scale in scales.items()})
    rss = math.sqrt(squares / divisor) * math.prod(scales.values())
    norms = [total({k: np.ones(sizes[k].shape)}) for k in reals]
    return [total({}), magnitude([np.asarray(rss)]), *norms]


class _Binary64(DoublesEvaluator):
    def __init__(self, core: Core, recorder: Recorder, tick: Progress) -> None:
        super().__init__(core)
        self._recorder, self._tick = recorder, tick

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        value = super().binding(frame, let, args)
        self._recorder.watch(frame, let, args, value)
        if seen := len(self._recorder.sizes):
            self._tick(seen)
        return value
