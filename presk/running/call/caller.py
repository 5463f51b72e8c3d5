"""Calls of a pipeline on callers' values: checked, with the dimensions read from their shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from presk.backends.arguments import Forms, Resident
from presk.backends.device import RESIDENT, Device
from presk.core.entry import Entry, Parameter
from presk.data.compressed import expanded
from presk.data.elements import first_outside
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array
from presk.running.call.compiler import Compiled
from presk.running.call.dims import Observed, complete, solve, wrong_rank
from presk.running.call.values import Writer, reader, tensors_of, writer
from presk.running.pipeline import Pipeline
from presk.types import Element, TensorType, TupleType, flatten, unflatten

Shapes = tuple[tuple[int, ...], ...]

# Serving a growing context sees a new shape at every call, so the cache must have an end.
CACHED_SHAPES = 4096


@dataclass(frozen=True)
class Held:
    """A first argument that is checked and stored already, with the shapes of its tensors."""

    value: Any
    shapes: Shapes


@dataclass(frozen=True, slots=True)
class Fit:
    """What the shapes of a call decide. `ranges` has each index tensor's place, bound and name."""

    compiled: Compiled
    dims: dict[str, int]
    ranges: tuple[tuple[int, int, str], ...]
    write: Writer


class Caller:
    """`compile` takes the entry, with its prefix closed, to what is run for it.

    That may be derived from the entry, and take `extra` parameters after the entry's own.
    """

    def __init__(
        self,
        entry: Entry,
        dims: Mapping[str, int],
        compile: Callable[[Entry], Compiled],
        *,
        write_real: Writer,
        device: Device,
        held: Held | None = None,
        extra: Sequence[Parameter] = (),
    ) -> None:
        self._entry = entry
        self._whole = replace(entry, parameters=(*entry.parameters, *extra))
        self._dims = dims
        self._compile = compile
        self._write_real = write_real
        self._device = device
        self._held_values = [] if held is None else [held.value]
        self._held_shapes = () if held is None else held.shapes
        passed = self._whole.parameters[len(self._held_values) :]
        self._readers = [reader(x.type, x.name, device.exact_bits) for x in passed]
        self._fits: dict[Shapes, Fit] = {}

    def __call__(self, args: Sequence[Any]) -> Any:
        values, fit = self.check(args)
        executable = fit.compiled.bound if self._held_values else fit.compiled.executable
        return fit.write(executable(values, fit.dims))

    def check(self, args: Sequence[Any]) -> tuple[list[Any], Fit]:
        """The arguments as the executable takes them, and what their shapes decide."""
        tensors: list[Array] = []
        values = [read(arg, tensors) for read, arg in zip(self._readers, args, strict=True)]
        shapes = tuple([tensor.shape for tensor in tensors])
        fit = self._fits.get(shapes) or self._fit(shapes)
        for place, bound, name in fit.ranges:
            check_range(tensors[place], bound, name)
        return self._held_values + values, fit

    def _fit(self, shapes: Shapes) -> Fit:
        every_shape = self._held_shapes + shapes
        entry, whole = self._entry, self._whole
        if whole.is_open:
            names = prefix_names(observe(whole.parameters, every_shape))
            entry, whole = (x.with_prefix(names, named=False) for x in (entry, whole))
        observed = observe(whole.parameters, every_shape)
        solved = solve(observed, self._dims)
        compiled = self._compile(entry)
        dims = complete(compiled.pipeline.core, compiled.pipeline.entry, solved)
        ranges = index_ranges(observed[len(self._held_shapes) :], dims)
        write = writer(compiled.pipeline.entry.result, self._write_real)
        if len(self._fits) >= CACHED_SHAPES:
            self._fits.clear()
        self._fits[shapes] = fit = Fit(compiled, dims, ranges, write)
        return fit


class BorrowingCaller(Caller):
    """On a device with its own memory. If an argument lies there, the results stay there."""

    def check(self, args: Sequence[Any]) -> tuple[list[Any], Fit]:
        return super().check(self._device.borrow(tuple(args)))

    def __call__(self, args: Sequence[Any]) -> Any:
        values, fit = self.check(args)
        entry = fit.compiled.pipeline.entry
        given = flatten(TupleType(tuple(parameter.type for parameter in entry.parameters)), values)
        if not any(isinstance(x, Resident) and x.is_lent for x in given):
            return fit.write(fit.compiled.executable(values, fit.dims))
        write = writer(
            entry.result, lambda x: x if isinstance(x, Resident) else self._write_real(x)
        )
        return write(fit.compiled.executable(values, fit.dims, RESIDENT))


def fetched(values: Sequence[Any], pipeline: Pipeline) -> list[Any]:
    """Checked arguments that outlive the call: what was only lent for it is copied to the host."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Resident) and leaf.is_lent:
            return leaf.fetch()
        leaf = leaf.source() if isinstance(leaf, Forms) and not leaf.quant else leaf
        return leaf if pipeline.realization.compressed else expanded(leaf)

    ty = TupleType(tuple(parameter.type for parameter in pipeline.entry.parameters))
    return list(unflatten(ty, map(plain, flatten(ty, values))))


def observe(parameters: Sequence[Parameter], shapes: Shapes) -> list[Observed]:
    tensors = [tensor for p in parameters for tensor in tensors_of(p.type, p.name)]
    pairs = zip(tensors, shapes, strict=True)
    return [Observed(f"`{name}`", ty, shape) for (name, ty), shape in pairs]


def prefix_names(observed: Sequence[Observed]) -> list[str]:
    """A dimension for each axis of the prefix, which the first open tensor shows."""
    first = next((tensor for tensor in observed if tensor.type.shape.open), None)
    if first is None:
        return []
    if len(first.shape) < len(first.type.axes):
        raise wrong_rank(first)
    # No name in a program has a prime, so these meet none of its dimensions.
    return [f"prefix'{axis}" for axis in range(len(first.shape) - len(first.type.axes))]


def index_ranges(
    observed: Sequence[Observed], dims: Mapping[str, int]
) -> tuple[tuple[int, int, str], ...]:
    return tuple(
        (place, index_bound(tensor.type, dims), tensor.what)
        for place, tensor in enumerate(observed)
        if tensor.type.element is Element.INDEX
    )


def index_bound(ty: TensorType, dims: Mapping[str, int]) -> int:
    assert ty.bound is not None
    return min(max(int(ty.bound.at(dims)), 0), 2**63)


def check_range(indices: Array, bound: int, what: str) -> None:
    if (position := first_outside(indices, bound)) is not None:
        fault = f"{what} has {indices[position]}" + (f" at {list(position)}" if position else "")
        message = f"{fault}, but an index into `idx[{bound}]` is at least 0 and below {bound}"
        raise PreskError(Code.E7001, message)
