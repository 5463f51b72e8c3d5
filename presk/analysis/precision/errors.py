"""Which operation causes a call's error, and why.

An operation's own error δ is its realized value, less what the reference makes of its realized
operands. Its share of the result's error e is g · δ, where g is its cotangent from the seed
e / ‖e‖². To first order the shares sum to 1.

Where errors are not small, an operation hands on more or less than its derivative says: a
normalisation of a signal that is wholly lost has the slope 0 along that signal. So the part that
the derivative misses is measured at each operation, and added to its operands' cotangents in the
direction of their errors. That is Broyden's update of the Jacobian, with which the shares always
sum to 1, and which is of second order where errors are small.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from presk.analysis.precision.blame.differences import (
    Difference,
    Exactly,
    InDoubles,
    difference,
    peak,
    units,
)
from presk.analysis.precision.blame.naming import Names, is_backward
from presk.analysis.precision.blame.realized import PRODUCTS, Realized, Values
from presk.analysis.precision.blame.report import Errors, Row, Why
from presk.analysis.precision.case import Case, Truth
from presk.analysis.precision.doubles import Doubles
from presk.analysis.precision.tape import Array, Cell
from presk.analysis.precision.unrolled import Kind, Ref, Step, unroll
from presk.analysis.precision.walk import Visit, Walk, argument_leaves
from presk.core import ops
from presk.core.algebra import Side
from presk.core.ir import site_name
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError
from presk.lowering.realize.paths import Path
from presk.lowering.realize.realization import Quant, Realization
from presk.lowering.realize.sites import Typing
from presk.types import is_real, leaves
from presk.types.formats import Format

__all__ = ["Errors", "Row", "errors", "measured"]

HIGH_GAIN = 8
# A derivative that misses less of the result's error than this is left as it is.
NEGLIGIBLE = 1e-6
_ADDING = (ops.Add, ops.Sub, ops.Sum, ops.SumTo, *PRODUCTS)
# The parts of the time that the two forward runs take.
_MACHINE, _FORWARD = 0.15, 0.1


def errors(case: Case, truth: Truth, progress: Progress = ignore) -> Errors:
    """Under the realization, and on the backend, of the case's pipeline."""
    return measured(case, truth, progress)[0]


def measured(
    case: Case, truth: Truth, progress: Progress = ignore, *, by_leaf: bool = False
) -> tuple[Errors, list[Array]]:
    """Also gives the real leaves of the result in `f64`. `by_leaf` is that of `units`."""
    pipeline, realization = case.pipeline, case.pipeline.realization
    if pipeline.options.device.is_exact:
        raise PreskError(None, "the reference has no rounding errors to look at; use `compile`")
    if truth.kind == "f64" and realization == Realization(order=realization.order):
        raise PreskError(None, 'the errors of `f64` need `reference="exact"`')
    with np.errstate(all="ignore"):
        return _Blame(case, truth, progress).run(by_leaf)


@dataclass
class _Found:
    """A row in the making."""

    step: Step
    leaf: str
    elements: int
    side: Side | None = None
    error: float = 0.0
    local: float = 0.0
    # What its own error alone shows.
    why: Why = "rounding"
    # The sum of the terms of g · δ, and that of their squares.
    total: float = 0.0
    squares: float = 0.0
    # The steps whose values it reads.
    sources: frozenset[int] = field(default_factory=frozenset)
    # The part of `total` in each call that reads an argument.
    through: dict[Path, float] = field(default_factory=dict)

    def weigh(self, cotangent: Array | None, own: Array, path: Path = ()) -> None:
        if cotangent is not None:
            terms = np.asarray(cotangent * own).reshape(-1)
            self.total += (total := float(terms.sum()))
            self.squares += float(np.einsum("i,i", terms, terms))
            self.through[path] = self.through.get(path, 0.0) + total

    @property
    def mostly_through(self) -> Path:
        calls = (path for path, part in self.through.items() if abs(part) > abs(self.total) / 2)
        return max(calls, key=lambda path: abs(self.through[path]), default=())


class _Blame:
    def __init__(self, case: Case, truth: Truth, progress: Progress) -> None:
        pipeline = case.pipeline
        self._case, self._truth = case, truth
        self._typing = Typing(pipeline.final, pipeline.realization)
        self._unrolled = unrolled = unroll(pipeline.final, pipeline.entry, case.args, case.dims)
        unrolled.require_room(between=24, within=24)
        self._realized = Realized(case, unrolled, lambda done: progress(_MACHINE * done))

        def walked(done: float) -> None:
            back = max(2 * done - 1, 0) * (1 - _MACHINE - _FORWARD)
            progress(_MACHINE + _FORWARD * min(2 * done, 1) + back)

        given = argument_leaves(pipeline.entry, case.args)
        self._walk = Walk(unrolled, given, to_arguments=False, progress=walked)
        is_exact = truth.kind == "exact"
        self._against = (
            Exactly(case, unrolled, self._realized, truth.bits) if is_exact else InDoubles()
        )
        self._found: dict[int, list[_Found]] = {
            step.number: [_Found(step, step.leaf, step.results[0].elements)]
            for step in unrolled.arguments
            if step.results[0].is_real
        }
        # What a wrong index or mask has caused, until the operation that chose it is reached.
        self._misled: dict[Ref, float] = defaultdict(float)

    def run(self, by_leaf: bool) -> tuple[Errors, list[Array]]:
        unrolled, result = self._unrolled, self._case.pipeline.entry.result
        expected = [np.asarray(x.data.array, np.float64) for x in self._walk.outputs]
        self._case.finite(expected, self._truth)
        refs = [ref for ref in unrolled.outputs if ref.is_real]
        off = [
            self._against.drift(ref, self._realized.kept(ref), x)
            for ref, x in zip(refs, expected, strict=True)
        ]
        paths = (leaf.path for leaf in leaves(result) if is_real(leaf.type))
        sizes = units(result, expected, by_leaf=by_leaf)
        pairs = zip(off, sizes, strict=True)
        relative = [
            peak(np.asarray(x.array / size)) if x.is_finite else math.inf for x, size in pairs
        ]
        gap, gaps = max(relative), dict(zip(paths, relative, strict=True))
        if gap and not any(x.size for x in off):
            gap = math.inf
        is_scalar = sum(x.size for x in expected) == 1
        visits = self._walk.backward(_seeds([x.array for x in off], sizes, is_scalar))
        del off
        for number, segment in reversed(list(enumerate(unrolled.segments))):
            values = self._realized.segment(number)
            for _ in segment:
                self._visit(next(visits), values)
            del values
        for visit in visits:
            self._argument(visit)
        rows = tuple(self._rows(is_scalar))
        is_finite = all(row.why != "nonfinite" for row in rows)
        return Errors(rows, gap, is_scalar, is_finite, gaps), expected

    def _argument(self, visit: Visit) -> None:
        step = visit.step
        for cell in visit.results:
            (found,), (ref,) = self._found[step.number], step.results
            realized = self._realized.kept(ref)
            own = self._against.drift(ref, realized, cell.array)
            found.weigh(_finite(cell), own.array)
            found.error = found.local = own.relative
            how = self._realized.storage[step.position]
            found.why = _fault(own, realized, cell.array, None, _dtype(how))

    def _visit(self, visit: Visit, values: Values) -> None:
        step = visit.step
        missed = sum(self._misled.pop(ref, 0.0) for ref in step.results if not ref.is_real)
        if step.kind is Kind.COMPUTES:
            missed += self._results(visit, values)
        pairs = list(zip(step.operands, visit.operands, strict=True))
        reads = []
        for (ref, x), cell in zip((p for p in pairs if p[0].is_real), visit.reads, strict=False):
            argument = self._walk.argument_of(x)
            if argument or step.kind is Kind.COMPUTES:
                drift = self._against.drift(ref, values.tensors[ref].data.array, cell.array).array
                missed -= _inner(_finite(cell), drift) if step.kind is Kind.COMPUTES else 0.0
                reads.append((cell, drift, argument))

        if abs(missed) > NEGLIGIBLE:
            chosen = (
                ref
                for ref, x in pairs
                if not (ref.is_real or np.array_equal(x.data.array, values.tensors[ref].data.array))
            )
            if wrong := next(chosen, None):
                self._misled[wrong] += missed
            elif not _hand_on(missed, [read[:2] for read in reads]):
                for found in self._found.get(step.number, [])[-1:]:
                    found.total += missed
        for cell, drift, argument in reads:
            if argument:
                self._found[argument.number][0].weigh(_finite(cell), drift, step.frame.path)

    def _results(self, visit: Visit, values: Values) -> float:
        """Makes the step's rows, and gives the share that its operands' errors have through it."""
        step, m, inherited = visit.step, Doubles(), 0.0
        if not visit.results:
            return inherited
        operands = (values.tensors[ref] for ref in step.operands)
        followed = step.run(m, [m.marked(x) if x.data.holds_reals else x for x in operands])
        sources = frozenset().union(*(cell.sources for cell in visit.reads))
        paths = [leaf.path for leaf in leaves(step.frame.binding.type(step.var.type))]
        rows = self._found[step.number] = []
        reals = (k for k, ref in enumerate(step.results) if ref.is_real)
        for k, cell in zip(reals, visit.results, strict=True):
            ref, before, cotangent = step.results[k], followed[k].data.array, _finite(cell)
            for side, after in [*values.stages[step], (None, values.tensors[ref].data.array)]:
                is_alone = side is None and not values.stages[step]
                own = self._against.own(step, k, after, before) if is_alone else None
                own = own or difference(after, before)
                read = 0 if rows else sum(x.elements for x in step.operands)
                size = read if side else ref.elements
                found = _Found(step, paths[k], size, side, sources=sources)
                found.weigh(cotangent, own.array)
                found.local, inherited = own.relative, inherited - found.total
                dtype = Format.F32 if side else self._type(step)
                found.why = _fault(own, after, before, cotangent, dtype)
                del own
                drift = difference(after, cell.array) if side else None
                drift = drift or self._against.drift(ref, after, cell.array)
                found.error, before = drift.relative, after
                inherited += 0.0 if side else _inner(cotangent, drift.array)
                rows.append(found)
        return inherited

    def _type(self, step: Step) -> Format:
        """That to which its value is rounded."""
        if step.kind is Kind.ARGUMENT:
            return _dtype(self._realized.storage[step.position])
        nest = self._typing.nests(step.frame)[step.var.id]
        dtype = nest.format_of(step.var) if nest.root == step.var.id else nest.format.arithmetic
        if (products := self._realized.products(step)) and products.output:
            return products.output if dtype.holds(products.output) else dtype
        return dtype

    def _format(self, found: _Found) -> str:
        step = found.step
        if found.side and (products := self._realized.products(step)):
            return str(products.of(found.side))
        how = self._realized.storage[step.position] if step.kind is Kind.ARGUMENT else None
        return how.name if isinstance(how, Quant) else str(self._type(step))

    def _rows(self, is_scalar: bool) -> Iterator[Row]:
        ordered = [found for number in sorted(self._found) for found in self._found[number]]
        shares = [x.total for x in ordered]
        if is_scalar:
            # Errors of one sign add up to more than independent ones.
            squares = [max(x.squares, x.total * x.total) for x in ordered]
            shares = [square / (sum(squares) or 1.0) for square in squares]
        numbers: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for k, found in enumerate(ordered):
            numbers[found.step.number, found.side is None].append(k)
        core = self._case.pipeline.final
        names = Names(core, (found.step.frame.path for found in ordered))
        for found, share in zip(ordered, shares, strict=True):
            step, dtype = found.step, self._type(found.step)
            operands = [k for source in sorted(found.sources) for k in numbers[source, True]]
            operands += [] if found.side else numbers[step.number, False]
            inherited = max((ordered[k].error for k in operands), default=0.0)
            gain = found.error / inherited if 0 < inherited < math.inf else math.nan
            op, why = step.let.op if step.let else None, found.why
            nest = self._typing.nests(step.frame)[step.var.id] if step.let else None
            # Beside operands in a wider type, a value's own rounding would look like a gain.
            unit = max(dtype.unit, nest.format.unit if nest else 0.0)
            is_gain = gain > HIGH_GAIN and found.error > 2 * unit
            if why == "rounding" and is_gain and not found.side:
                why = "cancellation" if isinstance(op, _ADDING) else "amplification"
            is_stored = not found.side and (nest is None or nest.root == step.var.id)
            yield Row(
                path=names.path(step.frame.path),
                site=site_name(step.frame.function.name, step.var.id),
                name=names.value(step, found.leaf, found.side),
                span=step.let.span if step.let else None,
                dtype=dtype,
                error=found.error,
                local=found.local,
                gain=gain,
                share=share,
                why=why,
                op=op.name if isinstance(op, ops.Primitive) else "",
                stored=is_stored,
                backward=is_backward(step.let),
                format=self._format(found),
                is_product=isinstance(op, PRODUCTS),
                side=found.side,
                through=names.path(found.mostly_through),
                operands=tuple(operands),
                elements=found.elements if is_stored or found.side else 0,
                frame=step.frame,
                var=step.var,
                leaf=found.leaf,
            )


def _dtype(how: object) -> Format:
    return how if isinstance(how, Format) else Format.F32


def _fault(own: Difference, new: Array, old: Array, cotangent: Array | None, dtype: Format) -> Why:
    """Whether the type's range is to blame, and not its digits."""
    if not own.is_finite:
        return "nonfinite"
    if own.size > dtype.largest * (1 + 2 * dtype.unit):
        return "saturation"
    if own.size and not new.any():
        return "underflow" if own.size < dtype.least_normal else "cancellation"
    if not (tiny := np.abs(old) < dtype.least_normal).any():
        return "rounding"
    terms = np.abs(own.array if cotangent is None else own.array * cotangent)
    return "underflow" if terms[tiny].sum() > terms.sum() / 2 else "rounding"


def _finite(cell: Cell) -> Array | None:
    """The cotangent, with 0 for an infinite slope, whose effect is then measured like a kink's."""
    if cell.cotangent is not None and not np.isfinite(cell.cotangent.sum()):
        cell.cotangent = np.where(np.isfinite(cell.cotangent), cell.cotangent, 0.0)
    return cell.cotangent


def _inner(a: Array | None, b: Array) -> float:
    axes = list(range(b.ndim))
    return 0.0 if a is None else float(np.einsum(a, axes, b, axes, []))


def _hand_on(share: float, reads: Sequence[tuple[Cell, Array]]) -> bool:
    """Divides a share among the operands, by their squared relative errors, if they have any."""
    drifted = []
    for cell, drift in reads:
        if largest := peak(drift):
            unit = drift / largest
            relative = largest / max(largest, peak(cell.array))
            drifted.append((cell, unit, largest, max(relative, 1e-100) ** 2))
    total = sum(weight for *_, weight in drifted)
    for cell, unit, largest, weight in drifted:
        cell.add(np.asarray(unit * (share * weight / total / _inner(unit, unit) / largest)))
    return bool(drifted)


def _seeds(off: Sequence[Array], sizes: Sequence[Array], is_scalar: bool) -> list[Array]:
    """e / ‖e‖², for the relative error e, scaled so that no square overflows or vanishes."""
    pairs = list(zip(off, sizes, strict=True))
    if not (largest := max(peak(np.asarray(x / size)) for x, size in pairs)):
        return [np.full(x.shape, float(is_scalar)) for x in off]
    squares = sum(float(np.square(x / (size * largest)).sum()) for x, size in pairs)
    return [x / (size * largest) / (squares * size * largest) for x, size in pairs]
