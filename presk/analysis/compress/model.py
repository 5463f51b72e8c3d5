"""The program that is compressed, and the three functions that are derived from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from presk.analysis.quality.rows import Rows, compare
from presk.backends.device import Executable
from presk.core import ops
from presk.core.builder import Builder
from presk.core.entry import Parameter
from presk.core.ir import Call, Core, unused_name
from presk.core.value import Value
from presk.diag import Code, PreskError
from presk.running.pipeline import Pipeline
from presk.types import Binding, TensorType, TupleType, flatten, is_real, leaves, unflatten
from presk.types.leaves import Leaf

Reals = NDArray[np.float32]
Params = Mapping[str, Any]


class Example(NamedTuple):
    """One call, checked: the arguments after the parameters, and the true classes if known."""

    args: Sequence[Any]
    dims: Mapping[str, int]
    labels: ArrayLike | None = None


@dataclass(frozen=True)
class Model:
    """An entry whose first argument is a tree of parameters.

    With `logits`, the last axis of its first real result scores classes, and a change of the
    result is measured by the KL divergence. Otherwise by the squared distance of all reals.
    """

    pipeline: Pipeline
    logits: bool

    @cached_property
    def leaves(self) -> list[Leaf]:
        return leaves(self.pipeline.entry.parameters[0].type)

    def arguments(self, params: Params, example: Example) -> list[Any]:
        tree = self.pipeline.entry.parameters[0].type
        return [unflatten(tree, [params[leaf.path] for leaf in self.leaves]), *example.args]

    def results(self, params: Params, example: Example) -> tuple[Reals, ...]:
        return tuple(self._forward(self.arguments(params, example), example.dims))

    def compared(self, results: Sequence[Reals], expected: Sequence[Reals], labels: Any) -> Rows:
        if self.logits:
            return compare(results[0], expected[0], labels)
        return compare(*(np.concatenate([x.ravel() for x in xs]) for xs in (results, expected)))

    def differentiator(self) -> Callable[[Params, Example, Sequence[Reals]], Params]:
        """It gives the gradient of the change from expected results, summed over the rows.

        It holds much memory, which is let go with it.
        """
        run, tree = self._descent(), self.pipeline.entry.parameters[0].type

        def gradient(params: Params, example: Example, expected: Sequence[Reals]) -> Params:
            args = [*self.arguments(params, example), tuple(expected), np.ones((), np.float32)]
            _, (cotangent,) = run(args, example.dims)
            return dict(zip((x.path for x in self.leaves), flatten(tree, cotangent), strict=True))

        return gradient

    @cached_property
    def forward(self) -> Pipeline:
        """The entry that gives a tuple of the results that are measured."""
        return self._wrapped(lambda b, ys: b.tuple(*ys))

    def whitened(self, change: Callable[[Core], Core]) -> Pipeline:
        """The derivative of an entry whose results move by d if the measure grows by |d|².

        So with a cotangent of random signs, its covariance is half the measure's Hessian.
        """

        def roots(b: Builder, ys: Sequence[Value]) -> Value:
            if not self.logits:
                return b.tuple(*ys)
            return b.tuple((ys[0].then(ops.LogSoftmax((-1,))) / 2).then(ops.Exp()) * 2**0.5)

        wrapped = self._wrapped(roots)
        return replace(wrapped, core=change(wrapped.core)).value_vjp([0])

    @cached_property
    def _forward(self) -> Executable:
        return self.forward.executable()

    def _descent(self) -> Executable:
        def change(b: Builder, ys: Sequence[Value]) -> Value:
            expected = b.unpack(b.param(TupleType(tuple(y.type for y in ys)), "expected"))
            if self.logits:
                shares = expected[0].then(ops.Softmax(-1))
                return -(shares * ys[0].then(ops.LogSoftmax((-1,)))).then(ops.Sum())
            gaps = [y - other for y, other in zip(ys, expected, strict=True)]
            first, *rest = ((gap * gap).then(ops.Sum()) for gap in gaps)
            return sum(rest, first)

        return self._wrapped(change).value_vjp([0]).executable()

    def _wrapped(self, finish: Callable[[Builder, Sequence[Value]], Value]) -> Pipeline:
        """The entry, followed by a function of the measured results. That may add parameters."""
        core, entry = self.pipeline.differentiated, self.pipeline.entry
        fn, b = core[entry.function], Builder()
        params = [b.param(param.type, param.name) for param in fn.params]
        ys = _reals(b, b.bind(Call(fn.name, Binding.identity(fn.dims)), fn.result.type, *params))
        if not ys or (self.logits and not ys[0].tensor.axes):
            wanted = "logits" if self.logits else "a tensor of reals"
            message = f"`{entry.name}` returns `{entry.result}`, and compression measures {wanted}"
            raise PreskError(Code.E7001, message)
        result = finish(b, ys[:1] if self.logits else ys)
        outer = b.finish(unused_name("measured", core.functions), result, fn.dims)
        added = [Parameter("expected", entry.binding.type(x.type)) for x in b.params[len(params) :]]
        wrapped = replace(
            entry,
            function=outer.name,
            parameters=(*entry.parameters, *added),
            result=entry.binding.type(result.type),
        )
        functions = {x.name: x for x in (*core.reachable([fn.name]), outer)}
        return Pipeline(Core(functions), wrapped, self.pipeline.options)


def _reals(b: Builder, result: Value) -> list[Value]:
    if isinstance(result.type, TupleType):
        return [y for part in b.unpack(result) for y in _reals(b, part)]
    return [result] if isinstance(result.type, TensorType) and is_real(result.type) else []
