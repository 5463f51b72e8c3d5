"""Branches, loops and sequences. A loop is written out, step by step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from onnx import GraphProto, TensorProto

from presk.interop.importing.onnx.folding import lengths
from presk.interop.importing.onnx.values import Array, Computed, Constant, Value
from presk.interop.importing.ops import arithmetic, shapes
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import Tensor
from presk.types.polynomial import product

STEPS = 256


class Walker(Protocol):
    def tensor(self, value: Value) -> Tensor: ...

    def known(self, value: Value, what: str) -> Any: ...

    def graph_results(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Any]: ...


@dataclass(frozen=True)
class Control:
    """Operators on values of any kind. A method takes inputs by position, attributes by name."""

    walker: Walker

    def function(self, operator: str) -> Callable[..., Sequence[Value]] | None:
        own: dict[str, Callable[..., Sequence[Value]]] = {
            "If": self._branch,
            "Loop": self._loop,
            "Scan": self._scan,
            "Identity": lambda x: [x],
            "Shape": lambda x, start=0, end=None: [lengths(x.shape[start:end], TensorProto.INT64)],
            "Size": lambda x: [lengths(product(x.shape), TensorProto.INT64)],
            "SequenceEmpty": lambda dtype=0: [[]],
            "SequenceConstruct": lambda *items: [list(items)],
            "SequenceLength": lambda items: [lengths(len(items), TensorProto.INT64)],
            "SequenceAt": lambda items, at: [items[self._number(at, "the position")]],
            "SequenceInsert": self._inserted,
        }
        return own.get(operator)

    def _number(self, value: Value, what: str) -> int:
        (number,) = np.array(self.walker.known(value, what), object).flat
        return constant(number, what)

    def _inserted(self, items: list[Array], item: Array, at: Value = None) -> list[Value]:
        k = len(items) if at is None else self._number(at, "the position")
        return [[*items[:k], item, *items[k:]]]

    def _branch(
        self, condition: Value, *, then_branch: GraphProto, else_branch: GraphProto
    ) -> list[Value]:
        run, tensor = self.walker.graph_results, self.walker.tensor
        if isinstance(condition, Constant):
            return run(then_branch if condition.array.item() else else_branch, [])
        mask, results = shapes.reshape(tensor(condition), []), list[Value]()
        for a, b in zip(run(then_branch, []), run(else_branch, []), strict=True):
            if tensor(a).shape != tensor(b).shape:
                raise Refusal("the shape of its result depends on a tensor's values")
            results.append(Computed(a.elem, arithmetic.where(mask, tensor(a), tensor(b))))
        return results

    def _loop(self, count: Value, goes_on: Value, *state: Value, body: GraphProto) -> list[Value]:
        what, rows = "the number of its steps", list[Sequence[Array]]()
        most = STEPS + 1 if count is None else self._number(count, what)
        true = Constant(TensorProto.BOOL, np.array(True))
        while len(rows) < most and (goes_on is None or self._number(goes_on, what)):
            _check_steps(most if goes_on is None else len(rows) + 1)
            step = lengths(len(rows), TensorProto.INT64)
            condition, *results = self.walker.graph_results(body, [step, true, *state])
            goes_on, state = goes_on and condition, tuple(results[: len(state)])
            rows.append(results[len(state) :])
        return [*state, *self._stacked(rows, len(body.output) - 1 - len(state))]

    def _scan(
        self,
        *inputs: Array,
        body: GraphProto,
        num_scan_inputs: int,
        scan_input_axes: Sequence[int] = (),
        scan_input_directions: Sequence[int] = (),
        scan_output_axes: Sequence[int] = (),
        scan_output_directions: Sequence[int] = (),
    ) -> list[Value]:
        count, zeros = len(inputs) - num_scan_inputs, [0] * len(inputs + tuple(body.output))
        state, series, rows = inputs[:count], [], []
        ways = scan_input_axes or zeros, scan_input_directions or zeros
        for x, d, is_backward in zip(inputs[count:], *ways, strict=False):
            _check_steps(constant(x.shape[d], "the number of its steps"))
            each = shapes.unbind(self.walker.tensor(x), d)
            series.append([Computed(x.elem, own) for own in each[:: -1 if is_backward else 1]])
        for items in zip(*series, strict=True):
            results = self.walker.graph_results(body, [*state, *items])
            state = tuple(results[:count])
            rows.append(results[count:])
        stacked = self._stacked(rows, len(body.output) - count)
        ways = scan_output_axes or zeros, scan_output_directions or zeros
        for x, d, is_backward in zip(stacked, *ways, strict=False):
            x.tensor = shapes.moved(shapes.flip(x.tensor, [0] if is_backward else []), 0, d)
        return [*state, *stacked]

    def _stacked(self, rows: Sequence[Sequence[Array]], count: int) -> list[Computed]:
        if count and not rows:
            raise Refusal("it takes no step, so its results have no shape")
        columns = zip(*rows, strict=True)
        return [Computed(x[0].elem, shapes.stack([*map(self.walker.tensor, x)])) for x in columns]


def _check_steps(count: int) -> None:
    if count > STEPS:
        raise Refusal(f"it takes more steps than the {STEPS} that are written out")
