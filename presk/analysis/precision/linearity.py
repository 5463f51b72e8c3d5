"""Tests the assumption of `adjoint-rss`: that the result is linear in the roundings.

The entry runs in float64 three times: as it is, with each value rounded as the realization would
round it, and with each of those errors negated. A linear result moves by opposite amounts. A
decision that flips, an overflow or an error that is squared does not.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from presk.analysis.precision.doubles import Doubles, DoublesEvaluator, floats_of
from presk.analysis.precision.sweep import map_reals, reals_of
from presk.analysis.precision.tape import Array
from presk.backends.arguments import stored
from presk.core.defined import entry_frame
from presk.core.evaluate import Frame
from presk.core.ir import Core, Let, Var
from presk.core.ops import Primitive
from presk.diag.limits import deep_stack
from presk.lowering.realize.parameters import Storage, leaf_formats
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing
from presk.running.pipeline import Pipeline
from presk.types import flatten, leaves, unflatten
from presk.types.formats import Format

Round = Callable[[Storage, Array], Array]


@dataclass(frozen=True)
class Probe:
    """How far the roundings move an element, and how much of that is not linear, as r.m.s."""

    change: float
    curvature: float


def probe(
    pipeline: Pipeline, realization: Realization, args: Sequence[Any], dims: Mapping[str, int]
) -> Probe:
    errors: deque[Array | None] = deque()

    def rounded(how: Storage, x: Array) -> Array:
        y = x if how is Format.F64 else floats_of(stored(x, how, "")).reshape(x.shape)
        error = y - x
        errors.append(np.where(np.isfinite(error), error, 0) if error.any() else None)
        return y

    def mirrored(how: Storage, x: Array) -> Array:
        return x if (error := errors.popleft()) is None else x - error

    def result(change: Round) -> Array:
        entry, run = pipeline.entry, _Rounded(pipeline.final, realization, change)
        values = []
        storage = leaf_formats(realization, entry)
        for parameter, arg, formats in zip(entry.parameters, args, storage, strict=True):
            parts = zip(leaves(parameter.type), flatten(parameter.type, arg), formats, strict=True)
            loaded = [run.load(run.algebra.leaf(leaf.type, x), how) for leaf, x, how in parts]
            values.append(unflatten(parameter.type, loaded))
        value = run.run(entry_frame(pipeline.final, entry, dims), values)
        return np.concatenate([x.data.array.reshape(-1) for x in reals_of(entry.result, value)])

    with deep_stack(), np.errstate(all="ignore"):
        plain, up, down = result(lambda how, x: x), result(rounded), result(mirrored)
        return Probe(_typical(up - plain), _typical((up - plain) + (down - plain)) / 2)


def _typical(x: Array) -> float:
    largest = float(np.abs(x).max())
    return largest * math.sqrt(np.square(x / largest).mean()) if largest else 0.0


class _Rounded(DoublesEvaluator):
    def __init__(self, core: Core, realization: Realization, change: Round) -> None:
        super().__init__(core)
        self._typing, self._change = Typing(core, realization), change

    def load(self, x: Any, how: Storage) -> Any:
        return self.algebra.tensor(self._change(how, x.data.array)) if how else x

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        nests = self._typing.nests(frame)
        if (nest := nests.get(let.var.id)) is None:
            return super().primitive(frame, let, op, args)
        m = Doubles(disturb=partial(self._change, nest.format.arithmetic))

        def stored(var: Var, value: Any) -> Any:
            format = nest.format_of(var)
            return map_reals(
                var.type, value, lambda x: m.tensor(self._change(format, x.data.array))
            )

        operands = [
            x if arg.id in nests and nests[arg.id].root == nest.root else stored(arg, x)
            for arg, x in zip(let.args, args, strict=True)
        ]
        value = op.value(m, frame.use(let), *operands)
        return stored(let.var, value) if nest.root == let.var.id else value
