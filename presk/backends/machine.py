"""An entry on a machine backend: arguments in, one run of the host program, results out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cython_kernels import host
from presk.backends.arguments import AtRest, Forms, Resident, Rounded, stored
from presk.backends.cpu.program import HostProgram, bytes_of, results_of
from presk.backends.device import RESIDENT, MachineDevice, Runner
from presk.backends.memory import Allocator, Recycler, allocator
from presk.core.entry import Entry
from presk.data.reals import FORMATS
from presk.data.room import UNCHECKED_BYTES, require_parts
from presk.lowering.graph.elements import Array
from presk.lowering.graph.scalars import to_float, value_of
from presk.lowering.realize.parameters import leaf_formats
from presk.lowering.realize.reach import Reach
from presk.lowering.realize.realization import Realization
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types import KeyType, TupleType, flatten, leaves, unflatten
from presk.types.leaves import build, collect, outline
from presk.types.polynomial import Size, evaluate

# A growing context has new dimensions at every token, so only so many are remembered.
REMEMBERED = 256
NO_SCALARS = np.empty(0)
# The least side of a bound matrix that is packed. A thinner one would be mostly padding.
LEAST_PACKED = 64


@dataclass(frozen=True, slots=True)
class Sized:
    """All that a call needs at given dimensions.

    `fresh` lists the results to allocate, `updated` those that are inputs, with the inputs'
    numbers, and `others` those that no array holds as it is. A call that `is_large` asks whether
    there is room for it.
    """

    runner: Runner
    prepared: Any
    fresh: list[tuple[int, Allocator, tuple[int, ...], np.dtype[Any]]]
    others: list[int]
    updated: list[tuple[int, int]]
    is_large: bool


class Machine:
    """`runner` checks that the entry is defined at the dimensions, and gives what runs it there.

    `state` has the device's buffers that its programs take after the arguments, and update.
    """

    def __init__(
        self,
        device: MachineDevice,
        entry: Entry,
        realization: Realization,
        runner: Callable[..., Runner],
        state: Sequence[Array] = (),
        *,
        is_bound: bool = False,
    ) -> None:
        self._is_bound, self._realization = is_bound, realization
        self.device, self.entry, self._runner = device, entry, runner
        self.state, self._reach = state, Reach(realization)
        self._arguments = outline(
            TupleType(tuple(parameter.type for parameter in entry.parameters))
        )
        self._result = outline(entry.result)
        self._storage = [
            [
                (how, leaf.path or parameter.name)
                for how, leaf in zip(formats, leaves(parameter.type), strict=True)
            ]
            for parameter, formats in zip(
                entry.parameters, leaf_formats(realization, entry), strict=True
            )
        ]
        self._leaves = [leaf for storage in self._storage for leaf in storage]
        self._results = [leaf.type for leaf in leaves(entry.result)]
        self._recyclers = [Recycler() for _ in self._results]
        self._program: HostProgram | None = None
        self._ready: list[np.dtype[Any] | None] = []
        self._bytes: Size = 0
        self._sized: dict[tuple[tuple[str, int], ...], Sized] = {}

    def bound(self) -> Machine:
        """One whose first argument comes from its own `prepare`, and so may rest packed."""
        runner = partial(self._runner, bound=len(self._storage[0]))
        return Machine(self.device, self.entry, self._realization, runner, is_bound=True)

    def prepare(self, position: int, value: Any) -> Any:
        ty = self.entry.parameters[position].type
        pairs = zip(flatten(ty, value), self._storage[position], strict=True)
        held = (self.device.hold(x, *how) for x, how in pairs)
        return unflatten(ty, [Forms(x) if self._is_bound and _may_rest(x) else x for x in held])

    def sized(self, dims: Mapping[str, int]) -> Sized:
        key = tuple(dims.items())
        if (sized := self._sized.get(key)) is None:
            if len(self._sized) >= REMEMBERED:
                self._sized.clear()
            sized = self._sized[key] = self._size(dims)
        return sized

    def grown(self, sized: Sized, dims: Mapping[str, int]) -> Sized:
        """That of a call like one that was made, whose leaves keep their shapes at `dims`."""
        self._reach.check(dims)
        prepared = sized.runner.prepare(dims)
        is_large = sized.runner.growth(prepared) > UNCHECKED_BYTES
        return Sized(sized.runner, prepared, sized.fresh, sized.others, sized.updated, is_large)

    def _size(self, dims: Mapping[str, int]) -> Sized:
        runner = self._runner(dims)
        self._reach.check(dims)
        program = runner.program
        if program is not self._program:
            self._adopt(program)
        fresh, others, updated = [], [], []
        for number, output in enumerate(program.outputs):
            if isinstance(output, Buffer) and output.home is Home.INPUT:
                updated.append((number, output.number))
                continue
            if isinstance(output, Buffer) and output.home is Home.OUTPUT:
                shape, dtype = tuple(evaluate(n, dims) for n in output.shape), output.dtype.numpy
                fresh.append(
                    (number, allocator(shape, dtype, self._recyclers[number]), shape, dtype)
                )
                if not isinstance(self._results[number], KeyType):
                    continue
            others.append(number)
        prepared = runner.prepare(dims)
        most = runner.growth(prepared) + evaluate(self._bytes, dims)
        return Sized(runner, prepared, fresh, others, updated, most > UNCHECKED_BYTES)

    def _adopt(self, program: HostProgram) -> None:
        """Notes what holds for the program at any dimensions."""
        self._ready = [
            x.dtype.numpy if x and not (x.quant or x.emulated or k in program.packings) else None
            for k, x in enumerate(program.inputs)
        ]
        ends = (*program.inputs, *program.outputs)
        self._bytes = bytes_of(x for x in ends if isinstance(x, Buffer))
        self._program = program

    def _require_room(
        self, sized: Sized, dims: Mapping[str, int], unready: Mapping[int, Any], unfit: list[Any]
    ) -> None:
        """For the arguments that may need converting, by their numbers, and the results to make."""
        program = sized.runner.program

        def is_converted(buffer: Buffer, leaf: Any) -> bool:
            if isinstance(leaf, Forms):
                return program.packings.get(buffer.number) not in leaf.forms
            if not isinstance(leaf, np.ndarray) or isinstance(leaf, AtRest):
                return False
            return leaf.dtype != buffer.dtype.numpy or not leaf.flags.c_contiguous

        converted = results = 0
        for number, leaf in unready.items():
            if (buffer := program.inputs[number]) and is_converted(buffer, leaf):
                converted += evaluate(buffer.bytes, dims)
        for number, _, shape, dtype in unfit:
            size = math.prod(shape) * dtype.itemsize
            results += 0 if self._recyclers[number].has_free(size) else size
        parts = {
            "the arguments, once converted": converted,
            "the result": results,
            "the values in between": sized.runner.growth(sized.prepared),
        }
        _require_room(self.entry, dims, parts)

    def _resident_result(self, sized: Sized) -> Any:
        results: list[Any] = [None] * len(self._results)
        for number, _, shape, dtype in sized.fresh:
            if shape and dtype in FORMATS:
                results[number] = self.device.allocate(shape, dtype)
        return build(self._result, iter(results))

    def __call__(
        self,
        args: Sequence[Any],
        dims: Mapping[str, int],
        out: Any = None,
        sized: Sized | None = None,
    ) -> Any:
        """A profiler passes a `sized` whose parts read the clock."""
        sized = sized or self.sized(dims)
        program = sized.runner.program
        inputs = collect(self._arguments, args, [])
        if out is RESIDENT:
            out = None if self.device.is_cpu else self._resident_result(sized)
        results = [None] * len(self._results) if out is None else collect(self._result, out, [])
        unready, unfit = host.unready(inputs, self._ready), host.unfit(results, sized.fresh)
        if out is not None:
            unfit = [x for x in unfit if not _holds(results[x[0]], *x[2:])]
        if sized.is_large:
            self._require_room(sized, dims, {k: inputs[k] for k in unready}, unfit)
        for number in unready:
            x, (how, path) = inputs[number], self._leaves[number]
            if not (type(x) in (int, float) or (how and isinstance(x, Resident) and x.how is how)):
                inputs[number] = stored(x, how, path, program.packings.get(number))
        for number, allocate, shape, dtype in unfit:
            results[number] = allocate(shape, dtype)
        scalars = NO_SCALARS
        if program.scalars:
            scalars = np.array([to_float(value_of(x, inputs, dims)) for x in program.scalars])

        sized.runner.run(
            sized.prepared, scalars, [*inputs, *self.state, *results], not sized.updated
        )

        for number, source in sized.updated:
            results[number] = inputs[source]
        for number in sized.others:
            output = program.outputs[number]
            if not isinstance(output, Buffer):
                results[number] = value_of(output, inputs, dims)
            else:
                results[number] = np.asarray(results[number]).tobytes()
        return build(self._result, iter(results))


def _holds(old: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Whether a result can be written there."""
    is_dense = old.flags.carray if isinstance(old, np.ndarray) else isinstance(old, Resident)
    return is_dense and (old.shape, old.dtype) == (shape, dtype)


def _may_rest(leaf: Any) -> bool:
    is_plain = type(leaf) in (np.ndarray, Rounded)
    return is_plain and leaf.dtype in FORMATS and leaf.size >= LEAST_PACKED**2


def require_room_to_build(
    device: MachineDevice, entry: Entry, program: HostProgram, dims: Mapping[str, int]
) -> None:
    """Building takes seconds, which a first call that cannot fit must not wait for."""
    parts = {
        "the result": evaluate(bytes_of(results_of(program)), dims),
        "the values in between": device.bytes_between(program, dims),
    }
    _require_room(entry, dims, parts)


def _require_room(entry: Entry, dims: Mapping[str, int], parts: Mapping[str, int]) -> None:
    if sum(parts.values()) > UNCHECKED_BYTES:
        sizes = ", ".join(f"{name}={value}" for name, value in dims.items())
        what = f"the values of `{entry.name}`" + f" at {sizes}" * bool(dims)
        advice = "use smaller arguments or a narrower realization; `wb.memory` shows what fits"
        require_parts(parts, what, advice)
