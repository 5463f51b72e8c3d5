"""Values inside a call, with the bits that they have when nobody looks, and others in their place.

On a machine a replaced value is one more input of the graph. Where it is derived from the old one,
the graph is cut there: one leg runs up to the old value, and hands what it has stored to the next.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count
from typing import Any

import numpy as np

from presk.analysis.precision.unrolled import Wanted, require_room_to_unroll
from presk.analysis.precision.walk import argument_leaves
from presk.backends.arguments import AtRest, stored
from presk.backends.device import Runner
from presk.backends.devices import ReferenceDevice
from presk.backends.machine import Machine, require_room_to_build
from presk.core.algebra import Tensor
from presk.core.defined import check_defined
from presk.core.evaluate import Frame, Tap
from presk.core.ir import Fold, Var
from presk.diag.collector import rare_collections
from presk.diag.limits import deep_stack
from presk.lowering.graph.cut import legs
from presk.lowering.graph.graph import Node
from presk.lowering.graph.recall import Recompute
from presk.lowering.graph.scalars import value_of
from presk.lowering.graph.trace import Trace, node_of, standing_in, trace
from presk.lowering.realize.parameters import leaf_formats
from presk.running.pipeline import Pipeline
from presk.types import REAL, KeyType, TupleType, Type, flatten, is_real, leaves, unflatten
from presk.types.formats import Format
from presk.types.leaves import map_leaves


@dataclass(frozen=True)
class Tapped:
    """A variable's value in one call, as an executable would return it."""

    frame: Frame
    var: Var
    value: Any

    @property
    def type(self) -> Type:
        return self.frame.binding.type(self.var.type)


class New(Enum):
    """Where the value that replaces another comes from."""

    GIVEN = auto()
    DERIVED = auto()  # From the old one, which must be computed first.


Replaced = Callable[[Frame, Var], New | None]
# Gives the new value as an executable takes it. Only for a derived one does it see the old.
Change = Callable[[Tapped], Any]


class Taps(ABC):
    """A call at given dimensions, to be made many times. No tapped value holds a function."""

    # What it keeps between calls.
    bytes = 0

    @abstractmethod
    def __call__(self, args: Sequence[Any], change: Change) -> list[Tapped]:
        """The wanted values, after any change, in the order in which they arise."""


def taps(pipeline: Pipeline, dims: Mapping[str, int], wanted: Wanted, replaced: Replaced) -> Taps:
    _ = pipeline.warnings
    if isinstance(device := pipeline.options.device, ReferenceDevice):
        return _ReferenceTaps(device, pipeline, dims, wanted, replaced)
    return _MachineTaps(pipeline, dims, wanted, replaced)


def tapped(
    pipeline: Pipeline, args: Sequence[Any], dims: Mapping[str, int], wanted: Wanted
) -> list[Tapped]:
    return taps(pipeline, dims, wanted, lambda *_: None)(args, lambda old: old.value)


def traced_with(pipeline: Pipeline, dims: Mapping[str, int], tap: Tap) -> Trace:
    """The graph with every fold unrolled, which has the bits of the pipeline's own."""
    core, entry = pipeline.final, pipeline.entry
    _ = pipeline.warnings
    check_defined(pipeline.differentiated, entry, dims)
    require_room_to_unroll(core, entry, dims)
    folds = (x.op for fn in core.reachable([entry.function]) for x in fn.body)
    has_steps = any(isinstance(op, Fold) and not op.has_layers for op in folds)
    with deep_stack(), rare_collections():
        return trace(
            core,
            entry,
            pipeline.realization,
            recompute=Recompute.NOTHING,
            dims=dims if pipeline.depends_on_dims or has_steps else None,
            tap=tap,
            serving=dims,
        )


def run_part(
    pipeline: Pipeline,
    runner: Runner,
    outputs: Sequence[Node],
    taken: Sequence[Any],
    args: Sequence[Any],
    dims: Mapping[str, int],
) -> dict[Node, Any]:
    """The outputs of a part that `cut` has made, each as it is stored."""
    entry = replace(pipeline.entry, result=TupleType((REAL,) * len(outputs)))
    machine = Machine(
        pipeline.options.machine, entry, pipeline.realization, lambda _: runner, taken
    )
    return dict(zip(outputs, machine(args, dims), strict=True))


@dataclass
class _ReferenceTaps(Taps):
    device: ReferenceDevice
    pipeline: Pipeline
    dims: Mapping[str, int]
    wanted: Wanted
    replaced: Replaced

    def __call__(self, args: Sequence[Any], change: Change) -> list[Tapped]:
        seen: list[Tapped] = []

        def returned(frame: Frame, var: Var, value: Any) -> Tapped:
            ty = frame.binding.type(var.type)
            return Tapped(frame, var, map_leaves(_from_reference, ty, value))

        def tap(frame: Frame, var: Var, value: Any) -> Any:
            if self.replaced(frame, var):
                old = returned(frame, var, value)
                ty, types = old.type, (leaf.type for leaf in leaves(old.type))
                new = map(_exact, types, flatten(ty, value), flatten(ty, change(old)))
                value = unflatten(ty, new)
            if self.wanted(frame, var):
                seen.append(returned(frame, var, value))
            return value

        self.device.executable(self.pipeline, tap=tap)(args, self.dims)
        return seen


def _from_reference(ty: Type, x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return x.data.tobytes() if isinstance(ty, KeyType) else np.array(x.data)


def _exact(ty: Type, old: Any, new: Any) -> Any:
    m = old.algebra
    return m.key(new) if isinstance(ty, KeyType) else m.reals(new) if is_real(ty) else m.tensor(new)


@dataclass(frozen=True)
class _Replacement:
    # Its leaves are nodes. A given one has no value.
    old: Tapped
    new: Sequence[Node]


@dataclass(frozen=True)
class _Leg:
    runner: Runner
    # What it reads after the arguments, and what it computes.
    taken: Sequence[Node]
    outputs: Sequence[Node]


class _MachineTaps(Taps):
    def __init__(
        self, pipeline: Pipeline, dims: Mapping[str, int], wanted: Wanted, replaced: Replaced
    ) -> None:
        self._pipeline, self._dims = pipeline, dims
        self._seen: list[Tapped] = []
        self._replacements: list[_Replacement] = []
        numbers = count()

        def nodes(frame: Frame, var: Var, value: Any) -> Tapped:
            flat = flatten(frame.binding.type(var.type), value)
            return Tapped(frame, var, [node_of(x) if isinstance(x, Tensor) else x for x in flat])

        def tap(frame: Frame, var: Var, value: Any) -> Any:
            if how := replaced(frame, var):
                old = nodes(frame, var, value) if how is New.DERIVED else Tapped(frame, var, None)
                value = map_leaves(lambda _, x: standing_in(x, next(numbers)), old.type, value)
                self._replacements.append(_Replacement(old, nodes(frame, var, value).value))
            if wanted(frame, var):
                self._seen.append(nodes(frame, var, value))
            return value

        traced = traced_with(pipeline, dims, tap)
        goals = [x.old.value for x in self._replacements if x.old.value is not None]
        goals.append([x for each in self._seen for x in each.value if isinstance(x, Node)])
        given = {node for each in self._replacements for node in each.new}
        self._legs = [self._built(*leg) for leg in legs(traced, goals, given)]

    def _built(self, part: Trace, taken: Sequence[Node], outputs: Sequence[Node]) -> _Leg | None:
        if not outputs:
            return None
        pipeline, device = self._pipeline, self._pipeline.options.machine
        program = pipeline.assembled(part, merge=pipeline.options.merge)
        require_room_to_build(device, pipeline.entry, program, self._dims)
        self.bytes += device.bytes_between(program, self._dims)
        return _Leg(device.build(program), taken, outputs)

    def __call__(self, args: Sequence[Any], change: Change) -> list[Tapped]:
        arrays: dict[Node, Any] = {}
        flat, runs = list(self._at_rest(args)), iter(self._legs)

        def value(tapped: Tapped) -> Tapped:
            def leaf(ty: Type, x: Any) -> Any:
                if not isinstance(x, Node):
                    return value_of(x, flat, self._dims)
                return arrays[x].tobytes() if isinstance(ty, KeyType) else np.array(arrays[x])

            types = (each.type for each in leaves(tapped.type))
            return replace(tapped, value=unflatten(tapped.type, map(leaf, types, tapped.value)))

        for each in self._replacements:
            if (old := each.old).value is not None:
                self._run(next(runs), flat, arrays)
                old = value(old)
            for node, new in zip(each.new, flatten(old.type, change(old)), strict=True):
                arrays[node] = stored(new, None if node.dtype is Format.I64 else node.dtype, "")
        self._run(next(runs), flat, arrays)
        return list(map(value, self._seen))

    def _at_rest(self, args: Sequence[Any]) -> Iterator[Any]:
        """The leaves of the arguments, converted once for all legs."""
        entry = self._pipeline.entry
        names = (leaf.path or x.name for x in entry.parameters for leaf in leaves(x.type))
        storage = (how for each in leaf_formats(self._pipeline.realization, entry) for how in each)
        for leaf, how, name in zip(argument_leaves(entry, args), storage, names, strict=True):
            is_plain = how and type(leaf) is np.ndarray
            yield stored(leaf, how, name).view(AtRest) if is_plain else leaf

    def _run(self, leg: _Leg | None, flat: Sequence[Any], arrays: dict[Node, Any]) -> None:
        if leg is None:
            return
        args = unflatten(TupleType(tuple(x.type for x in self._pipeline.entry.parameters)), flat)
        state = [arrays[node] for node in leg.taken]
        arrays.update(run_part(self._pipeline, leg.runner, leg.outputs, state, args, self._dims))
