"""Which stored value causes a call's error, and why.

The realized run gives every stored value. One reference run says how far each has drifted, and a
second, which goes on from each realized value, says how much of that the value added itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from presk.analysis.precision.case import Case, Truth, magnitude
from presk.analysis.precision.doubles import Doubles, DoublesEvaluator, array_of, floats_of
from presk.analysis.precision.sweep import Sweep
from presk.analysis.precision.tape import Array, scaled
from presk.analysis.precision.taps import tapped
from presk.backends.exact import Reference
from presk.backends.exact.algebra import Exact
from presk.core import ops
from presk.core.algebra import Tensor
from presk.core.evaluate import Frame
from presk.core.ir import Let, Var, site_name
from presk.data.listeners import Progress, ignore
from presk.data.reals import format_of
from presk.diag import PreskError, Span
from presk.diag.limits import deep_stack
from presk.lowering.realize.paths import spelled
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing
from presk.types import flatten, is_real, leaves, unflatten
from presk.types.formats import Format

Why = Literal["nonfinite", "underflow", "cancellation", "amplification", "rounding"]

HIGH_GAIN = 8
_ADDING = (ops.Add, ops.Sub, ops.Sum, ops.SumTo, ops.Dot, ops.DotVjpLeft, ops.DotVjpRight, ops.Ein)


@dataclass(frozen=True)
class Row:
    """A stored value, or a loaded leaf of an argument. The docs define the figures."""

    path: str
    site: str
    name: str
    span: Span | None
    dtype: Format
    error: float
    local: float
    gain: float
    share: float
    why: Why


@dataclass(frozen=True)
class Errors:
    """The rows are in the order of the run. `gap` is the result's, and relative.

    Past an infinity nothing `is_linear`, and the first non-finite value has the whole share.
    """

    rows: tuple[Row, ...]
    gap: float
    is_scalar: bool
    is_linear: bool


@dataclass(frozen=True)
class _Stored:
    frame: Frame
    var: Var
    leaf: str
    array: Array

    @property
    def let(self) -> Let | None:
        return next((let for let in self.frame.function.body if let.var == self.var), None)


@dataclass(frozen=True)
class _Compared:
    """A realized value less a reference's, and whether the reference's is all zeros."""

    difference: Array
    relative: float
    is_zero: bool


def errors(case: Case, truth: Truth, progress: Progress = ignore) -> Errors:
    """Under the realization, and on the backend, of the case's pipeline."""
    pipeline = case.pipeline
    if pipeline.options.device.is_exact:
        raise PreskError(None, "the reference has no rounding errors to look at; use `compile`")
    if truth.kind == "f64" and pipeline.options.realization.default is Format.F64:
        realization = pipeline.options.realization
        if realization == Realization(order=realization.order):
            raise PreskError(None, 'the errors of `f64` need `reference="exact"`')
    values = _realized(case)
    drift: list[float] = []
    own: list[_Compared] = []

    def hear(figures: list[Any], figure: object) -> None:
        figures.append(figure)
        # The sweep that follows the two comparisons takes about as long as one of them.
        progress((len(drift) + len(own)) / (3 * len(values)))

    expected = _compare(case, truth, values, lambda x: hear(drift, x.relative))
    size = magnitude(case.finite([floats_of(x) for x in expected], truth))
    realized = _compare(case, truth, values, lambda x: hear(own, x), follows=True)
    with np.errstate(all="ignore"):
        off = [floats_of(a - b) for a, b in zip(realized, expected, strict=True)]
        gap = _ratio(magnitude(off), size)
        is_scalar = sum(x.size for x in off) == 1
        shares, operands, adds = _swept(case, own, off, is_scalar)
    rows = [
        _row(values[k], drift[k], own[k], [drift[j] for j in operands[k]], shares[k], adds[k])
        for k in range(len(values))
    ]
    is_linear = all(map(math.isfinite, (gap, *shares)))
    if not is_linear:
        first = next((row for row in rows if row.why == "nonfinite"), None)
        rows = [replace(row, share=float(row is first)) for row in rows]
    return Errors(tuple(rows), gap, is_scalar, is_linear)


def _row(
    value: _Stored, error: float, own: _Compared, operands: list[float], share: float, adds: bool
) -> Row:
    inherited, dtype, let = max(operands, default=0.0), format_of(value.array), value.let
    gain = error / inherited if 0 < inherited < math.inf else math.nan
    why: Why = "rounding"
    if error == math.inf > inherited and not np.isfinite(floats_of(value.array)).all():
        why = "nonfinite"
    elif not own.is_zero and not floats_of(value.array).any():
        why = "underflow"
    # Beside operands in a wider type, a value's own rounding would look like a gain.
    elif gain > HIGH_GAIN and error > 2 * dtype.unit:
        why = "cancellation" if adds else "amplification"
    fn = value.frame.function
    name = value.var.name or (let.op.name if let and isinstance(let.op, ops.Primitive) else "")
    return Row(
        path=spelled(value.frame.path),
        site=site_name(fn.name, value.var.id),
        name=".".join(filter(None, (name, value.leaf))),
        span=let.span if let else None,
        dtype=dtype,
        error=error,
        local=own.relative,
        gain=gain,
        share=share,
        why=why,
    )


def _ratio(size: float, scale: float) -> float:
    return size / scale if 0 < scale < math.inf else math.inf if size else 0.0


def _stored_test(case: Case) -> Callable[[Frame, Var], bool]:
    """Tells the entry's arguments and the roots of the nests from the other variables."""
    typing, entry = Typing(case.pipeline.final, Realization()), case.pipeline.entry

    def is_stored(frame: Frame, var: Var) -> bool:
        fn = frame.function
        if not any(is_real(leaf.type) for leaf in leaves(frame.binding.type(var.type))):
            return False
        if nest := typing.stated(fn).get(var.id):
            return nest.root == var.id
        return fn.name == entry.function and var in fn.params

    return is_stored


def _realized(case: Case) -> list[_Stored]:
    return [
        _Stored(seen.frame, seen.var, leaf.path, np.asarray(x))
        for seen in tapped(case.pipeline, case.args, case.dims, _stored_test(case))
        for leaf, x in zip(leaves(seen.type), flatten(seen.type, seen.value), strict=True)
        if is_real(leaf.type)
    ]


def _compare(
    case: Case,
    truth: Truth,
    values: Sequence[_Stored],
    report: Callable[[_Compared], None],
    *,
    follows: bool = False,
) -> list[Array]:
    """Runs the reference, and gives its result. If it `follows`, it takes each realized value."""
    is_stored, pending = _stored_test(case), iter(values)

    def compared(x: Tensor) -> Tensor:
        stored, m = floats_of(next(pending).array), x.algebra
        assert isinstance(m, Exact | Doubles)
        realized = m.reals(stored) if isinstance(m, Exact) else m.tensor(stored)
        wanted = floats_of(x)
        difference = np.where(np.isinf(stored) & (stored == wanted), 0, floats_of(realized - x))
        relative = _ratio(magnitude([difference]), magnitude([wanted[np.isfinite(wanted)]]))
        report(_Compared(difference, relative, not wanted.any()))
        return realized if follows else x

    def tap(frame: Frame, var: Var, value: Any) -> Any:
        if not is_stored(frame, var):
            return value
        ty = frame.binding.type(var.type)
        pairs = zip(leaves(ty), flatten(ty, value), strict=True)
        return unflatten(ty, [compared(x) if is_real(leaf.type) else x for leaf, x in pairs])

    core, entry = case.pipeline.final, case.pipeline.entry
    with deep_stack(), np.errstate(all="ignore"):
        if truth.kind == "exact":
            result = Reference(core, entry, truth.bits, tap=tap)(case.args, case.dims)
        else:
            result = DoublesEvaluator(core, tap).call(entry, case.args, case.dims)
        pairs = zip(leaves(entry.result), flatten(entry.result, result), strict=True)
        return [array_of(x) for leaf, x in pairs if is_real(leaf.type)]


def _swept(
    case: Case, own: Sequence[_Compared], off: Sequence[Array], is_scalar: bool
) -> tuple[list[float], list[list[int]], list[bool]]:
    """For each row: its share, the rows that its nest reads, and whether the nest adds."""
    is_stored, typing = _stored_test(case), Typing(case.pipeline.final, Realization())
    shares, row = [0.0] * len(own), len(own)
    rows_of: dict[int, range] = {}
    nest_of: dict[int, tuple[int, int]] = {}
    reads: dict[tuple[int, int], set[int]] = defaultdict(set)
    adding: set[tuple[int, int]] = set()
    seeds = [np.ones(x.shape) for x in off] if is_scalar else list(_seeds(off))
    for executed in Sweep(case.pipeline, case.args, case.dims).backward(seeds):
        nest = (executed.call, executed.var.id)
        if executed.let and executed.computes:
            nest = (executed.call, typing.stated(executed.frame.function)[nest[1]].root)
            reads[nest].update(source for cell in executed.reads for source in cell.sources)
            if isinstance(executed.let.op, _ADDING):
                adding.add(nest)
        if is_stored(executed.frame, executed.var):
            rows_of[executed.number] = rows = range(row - len(executed.results), row)
            row = rows.start
            for k, cell in zip(rows, executed.results, strict=True):
                nest_of[k] = nest
                if cell.cotangent is not None:
                    terms = scaled(cell.cotangent, own[k].difference)
                    shares[k] = float((np.square(terms) if is_scalar else terms).sum())
    assert row == 0, "the sweep and the realized run store different values"
    if is_scalar and (total := sum(shares)):
        shares = [share / total for share in shares]
    nests = [nest_of[k] for k in range(len(own))]
    operands = [[k for source in reads[nest] for k in rows_of.get(source, ())] for nest in nests]
    return shares, operands, [nest in adding for nest in nests]


def _seeds(off: Sequence[Array]) -> Iterator[Array]:
    """e / ‖e‖², scaled on the way so that the square neither overflows nor vanishes."""
    largest = magnitude(off)
    if not 0 < largest < math.inf:
        return (np.zeros(x.shape) for x in off)
    squares = sum(float(np.square(x / largest).sum()) for x in off)
    return (x / largest / squares / largest for x in off)
