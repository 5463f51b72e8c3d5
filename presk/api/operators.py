"""A `Function` on the flat list of its arguments' leaves, and those that are derived from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from presk.api.trees import Structure
from presk.lowering.realize.realization import Realization
from presk.running.pipeline import Pipeline
from presk.types import REAL, TupleType, is_real, leaves
from presk.types.formats import Format

if TYPE_CHECKING:
    from presk.api.function import Function

# `Pipeline.value_vjp`, `jvp` or `batched`, and the positions of the arguments that it is for.
Step = tuple[Callable[[Pipeline, tuple[int, ...]], Pipeline], tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Operator:
    """What the steps make of a function whose prefix is closed."""

    origin: Function
    steps: tuple[Step, ...] = ()
    _derived: dict[Step, Operator] = field(default_factory=dict, init=False)

    @cached_property
    def fn(self) -> Function:
        if not self.steps:
            return self.origin

        def transformed(pipeline: Pipeline, step: Step) -> Pipeline:
            return step[0](pipeline, tuple(k + skipped for k in step[1]))

        plain, (*inner, last) = self.origin.pipeline, self.steps
        skipped = len(plain.entry.parameters) - len(self.origin.signature.parameters)
        # As inside a program, only the outermost derivative follows `remat`.
        stored = replace(plain, options=replace(plain.options, remat="store"))
        made = transformed(replace(reduce(transformed, inner, stored), options=plain.options), last)
        # Compilations are found by their entries, so each recipe needs a name of its own.
        name = reduce(lambda x, step: f"{step[0].__name__}{list(step[1])} of {x}", self.steps, "")
        entry = replace(made.entry, name=name + plain.entry.name)
        return replace(self.origin, core=made.core, entry=entry, options=made.options)

    def then(self, *step: Any) -> Operator:
        if step not in self._derived:
            self._derived[step] = Operator(self.origin, (*self.steps, step))
        return self._derived[step]

    @cached_property
    def parameters(self) -> TupleType:
        return TupleType(tuple(parameter.type for parameter in self.fn.signature.parameters))

    @cached_property
    def given(self) -> Structure:
        return Structure(self.parameters)

    @cached_property
    def result(self) -> Structure:
        return Structure(self.fn.entry.result)

    @cached_property
    def is_plain_loss(self) -> bool:
        """Whether it gives one real, whose bits are sure to be those that its derivative gives."""
        options, plain = self.fn.options, [Realization(x) for x in (Format.F32, Format.F64)]
        return self.fn.entry.result == REAL and options.realization in plain and not options.opt

    @cached_property
    def real_parts(self) -> list[bool]:
        return [is_real(leaf.type) for leaf in leaves(self.parameters)]

    @cached_property
    def real_results(self) -> list[bool]:
        return [is_real(leaf.type) for leaf in leaves(self.fn.entry.result)]

    @cached_property
    def _spans(self) -> list[range]:
        ends = accumulate((len(leaves(ty)) for ty in self.parameters.items), initial=0)
        return [range(*pair) for pair in pairwise(ends)]

    def holding(self, flags: Sequence[bool]) -> tuple[int, ...]:
        """The positions of the arguments that have a leaf with the flag."""
        return tuple(k for k, span in enumerate(self._spans) if any(flags[i] for i in span))

    def places(self, positions: Iterable[int]) -> list[int]:
        """Those of these arguments' leaves."""
        return [place for position in positions for place in self._spans[position]]

    def arguments(self, parts: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(self.given.assembled(iter(parts)))

    def __call__(self, parts: Iterable[Any]) -> list[Any]:
        return self.result.parts(self.fn(*self.arguments(parts)))
