"""Runs an entry on the exact algebra."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gmpy2
import numpy as np

from presk.backends.exact.algebra import Exact
from presk.backends.exact.blame import Blame
from presk.backends.exact.effort import Meter, estimate_bytes, estimate_seconds, primitive_seconds
from presk.core.algebra import Tensor
from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Evaluator, Frame, Tap
from presk.core.ir import Core, Let
from presk.core.ops import Primitive, Role
from presk.data.room import require_bytes
from presk.types import Element, KeyType, TensorType, Type
from presk.types.leaves import map_leaves

Watch = Callable[[Frame, Let, Sequence[Any], Any], None]


@dataclass(frozen=True)
class Reference:
    """An entry of differentiated Core, with every operation rounded to `bits`.

    Real arguments of any type are taken exactly, and real results are arrays of `mpfr`.
    `progress` is told which fraction of a call is done. `watch` sees each binding as it has run,
    with its operands and its value. `tap` may replace values, so nothing is then blamed for a
    result that is not finite.
    """

    core: Core
    entry: Entry
    bits: int
    progress: Callable[[float], None] | None = None
    watch: Watch | None = None
    tap: Tap | None = None
    # The bytes and the seconds of a call, at the last dimensions.
    _estimates: dict[tuple[tuple[str, int], ...], tuple[int, float]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def __call__(self, args: Sequence[Any], dims: Mapping[str, int]) -> Any:
        if (found := self._estimates.get(key := tuple(dims.items()))) is None:
            call = self.core, self.entry, dims, self.bits
            self._estimates.clear()
            found = self._estimates[key] = estimate_bytes(*call), estimate_seconds(*call)
        size, seconds = found
        require_bytes(
            size,
            f"at {self.bits} bits the reals of `{self.entry.name}`",
            "use a machine backend, or smaller dimensions",
        )
        meter = Meter(seconds, self.bits, self.progress)
        # The caller's context might trap, or have a narrower range of exponents.
        with gmpy2.context(precision=self.bits) as context, np.errstate(all="ignore"):
            interpreter = _Interpreter(self.core, Exact(context, meter), self.watch, self.tap)
            values = [
                interpreter.argument(parameter.name, parameter.type, arg)
                for parameter, arg in zip(self.entry.parameters, args, strict=True)
            ]
            result = interpreter.run(entry_frame(self.core, self.entry, dims), values)
            if self.tap is None:
                interpreter.blame.check(result, self.entry.name)
        meter.finish()
        return map_leaves(_returned, self.entry.result, result)


class _Interpreter(Evaluator):
    def __init__(self, core: Core, exact: Exact, watch: Watch | None, tap: Tap | None) -> None:
        super().__init__(core, tap)
        self.blame = Blame()
        self._exact, self._watch = exact, watch

    @property
    def algebra(self) -> Exact:
        return self._exact

    def argument(self, name: str, ty: Type, given: Any) -> Any:
        value = map_leaves(self._leaf, ty, given)
        self.blame.record(value, (), f"the argument `{name}` holds", None)
        return value

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        value = super().binding(frame, let, args)
        if self._watch:
            self._watch(frame, let, args, value)
        return value

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        exact, use = self._exact, frame.use(let)
        exact.meter.begin(primitive_seconds(op, use, exact.context.precision))
        result = op.value(exact, use, *args)
        if op.role is not Role.CARRIED and self.tap is None:
            adjoint = let.derivation and let.derivation.how == "adjoint"
            fn = frame.function.source or frame.function.name
            place = f"the derivative of `{fn}`" if adjoint else f"`{fn}`"
            self.blame.record(result, args, f"`{op.name}` in {place} gives", let.span)
        return result

    def all_stopped(self, stopped: Tensor) -> bool:
        return self._watch is None and self.tap is None and bool(np.all(stopped.data))

    def _leaf(self, ty: Type, given: Any) -> Any:
        match ty:
            case TensorType(Element.REAL):
                return self._exact.reals(given)
            case TensorType():
                return self._exact.tensor(np.asarray(given, np.int64))
            case KeyType():
                return self._exact.key(given)
        return given


def _returned(ty: Type, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.data.tobytes() if isinstance(ty, KeyType) else value.data.copy()
