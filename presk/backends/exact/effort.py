"""What a call of the reference takes in time and memory, from types alone, and its progress."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from presk.backends.exact.arrays import Tick
from presk.backends.exact.peak import peak_elements
from presk.core import ops
from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Frame
from presk.core.ir import Core, Let
from presk.core.totals import total
from presk.core.work import Work, elements, multiply_adds, work_of
from presk.diag.limits import deep_stack

# Seconds for one operation on a desktop core: a fixed part, and a part for 1024 bits that grows
# with this power of the precision.
_PRICES = {
    Work.NONE: (0.0, 0.0, 1.0),
    Work.ARITHMETIC: (3e-7, 1e-7, 1.5),
    Work.TRANSCENDENTAL: (1.5e-6, 2e-5, 1.7),
    Work.CONTRACTION: (1.5e-8, 3e-7, 1.5),
}
_BINDING_SECONDS = 5e-5
# An mpfr object apart from its digits, and the pointer to it.
_ELEMENT_BYTES = 88
# One more for so many covers the allocator's gaps and the pointers of views.
_SPARE = 4
_PROGRESS_STEP = 1e-3


def _price(work: Work, bits: int) -> float:
    fixed, at_1024, power = _PRICES[work]
    return fixed + at_1024 * float((bits / 1024) ** power)


def primitive_seconds(op: ops.Primitive, use: ops.Use, bits: int) -> float:
    work = work_of(op)
    if work is Work.NONE:
        return _BINDING_SECONDS
    sizes = [elements(ty) for ty in (*use.operands, use.result)]
    arithmetic = _price(Work.ARITHMETIC, bits)
    match work:
        case Work.CONTRACTION:
            seconds = multiply_adds(op, use) * _price(work, bits) + 3 * sum(sizes) * arithmetic
        case Work.TRANSCENDENTAL:
            seconds = max(sizes) * (_price(work, bits) + arithmetic)
        case _:
            steps = max(op.exponent - 1, 1) if isinstance(op, ops.Pow) else 1
            seconds = (
                (sizes[-1] if isinstance(op, ops.Embed | ops.Take | ops.Gather) else max(sizes))
                * steps
                * arithmetic
            )
    return _BINDING_SECONDS + seconds


def estimate_seconds(core: Core, entry: Entry, dims: Mapping[str, int], bits: int) -> float:
    """How long one call of the reference takes, to within a small factor."""

    def seconds_of(frame: Frame, let: Let, op: ops.Primitive) -> float:
        return primitive_seconds(op, frame.use(let), bits)

    frame = entry_frame(core, entry, dims)
    with deep_stack():
        seconds = total(core, frame, seconds_of, _BINDING_SECONDS)
    return seconds + 2 * _given(frame) * _price(Work.ARITHMETIC, bits)


def estimate_bytes(core: Core, entry: Entry, dims: Mapping[str, int], bits: int) -> int:
    """The most that its reals weigh at once. GMP aborts a process that runs out of memory."""
    frame = entry_frame(core, entry, dims)
    with deep_stack():
        count = _given(frame) + peak_elements(core, frame)
    return (count + count // _SPARE) * real_bytes(bits)


def real_bytes(bits: int) -> int:
    return _ELEMENT_BYTES + bits // 8


def _given(frame: Frame) -> int:
    return sum(elements(frame.binding.type(param.type)) for param in frame.function.params)


class Meter:
    """Tells `progress` which fraction of the estimated seconds is done. It never goes back."""

    def __init__(self, total: float, bits: int, progress: Callable[[float], None] | None) -> None:
        self._total, self._bits, self._progress = total, bits, progress
        self._done = self._limit = self._told = 0.0

    def begin(self, seconds: float) -> None:
        """The last primitive is over, and one with this estimate starts."""
        self._advance(self._limit - self._done)
        self._limit = min(self._limit + seconds, self._total)

    def ticker(self, work: Work) -> Tick:
        """Takes the number of operations of this kind that were just done."""
        price = _price(work, self._bits)
        return lambda count: self._advance(count * price)

    def ticker_to_end(self, total: int) -> Tick:
        """Spreads what is left of this primitive over so many operations."""
        price = (self._limit - self._done) / max(total, 1)
        return lambda count: self._advance(count * price)

    def finish(self) -> None:
        if self._progress:
            self._progress(1.0)

    def _advance(self, seconds: float) -> None:
        self._done = min(self._done + seconds, self._limit)
        if self._progress and self._done - self._told > _PROGRESS_STEP * min(self._total, 100):
            self._told = self._done
            self._progress(self._done / self._total)
