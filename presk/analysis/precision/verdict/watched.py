"""A run in binary64 that stops at the calls that another program recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from presk.analysis.precision.case import Case
from presk.analysis.precision.doubles import DoublesEvaluator
from presk.analysis.precision.sweep import map_reals, reals_of
from presk.analysis.precision.tape import Array
from presk.analysis.precision.verdict.matching import Names
from presk.core.evaluate import Frame
from presk.diag.limits import deep_stack
from presk.types import TensorType, TupleType, Type

Side = Literal["input", "output"]
# Hears a call's name, the name of the call that computed its tensors, and those tensors. It gives
# what to go on with in place of some of them. The whole model's name is empty.
Meet = Callable[[str, Side, str, Sequence[Array]], Mapping[int, Array]]


class Watched(DoublesEvaluator):
    def __init__(self, case: Case, theirs: Iterable[str]) -> None:
        super().__init__(case.pipeline.final)
        self._case, self._names = case, Names(self.core, theirs)
        self._open = [""]

    def watch(self, meet: Meet) -> None:
        """It can run once."""
        self._meet, case, entry = meet, self._case, self._case.pipeline.entry
        with deep_stack(), np.errstate(all="ignore"):
            self._met("", "output", entry.result, self.call(entry, case.args, case.dims))

    def run(self, frame: Frame, args: Sequence[Any]) -> Any:
        if (module := self._names.of(frame)) is None:
            return super().run(frame, args)
        params = frame.function.params
        data = [k for k, x in enumerate(params) if isinstance(x.type, TensorType)]
        ty = TupleType(tuple(params[k].type for k in data))
        met = self._met(module, "input", ty, tuple(args[k] for k in data))
        inputs = dict(zip(data, met, strict=True))
        self._open.append(module)
        result = super().run(frame, [inputs.get(k, x) for k, x in enumerate(args)])
        result = self._met(module, "output", frame.function.result.type, result)
        self._open.pop()
        return result

    def _met(self, module: str, side: Side, ty: Type, value: Any) -> Any:
        ours = reals_of(ty, value)
        others = self._meet(module, side, self._open[-1], [x.data.array for x in ours])
        each = (self.algebra.tensor(others[k]) if k in others else x for k, x in enumerate(ours))
        return map_reals(ty, value, lambda _: next(each))
