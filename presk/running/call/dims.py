"""The values of an entry's dimensions: those given, and those that shapes imply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction

from presk.core.entry import Bound, Entry
from presk.core.ir import Core
from presk.diag import Code, Label, PreskError, counted, did_you_mean
from presk.diag.spelling import option
from presk.running.call.numbers import MAX_LENGTH, naturals_by_name
from presk.running.call.values import listed
from presk.types import Binding, Dim, DimVar, TensorType, Type, leaves


@dataclass(frozen=True)
class Observed:
    """The shape of a tensor that a caller passed, beside its type. `what` is quoted already."""

    what: str
    type: TensorType
    shape: tuple[int, ...]


def given_dims(dims: object) -> dict[str, int]:
    return naturals_by_name(dims, "dimension", MAX_LENGTH)


def with_given_prefix(entry: Entry, dims: Mapping[str, int]) -> Entry:
    """The entry whose open prefix has an axis for each name that is none of its dimensions."""
    others = [name for name in dims if name not in entry.dims]
    if others and entry.is_open:
        return entry.with_prefix(others)
    check_known(dims, entry.dims, f"`{entry.name}`")
    return entry


def check_known(dims: Iterable[str], known: Sequence[str], owner: str) -> None:
    for name in dims:
        if name not in known:
            has = f"its dimensions are {listed(list(known))}" if known else "it has no dimension"
            constant = option("consts", {name: "N"})
            advice = did_you_mean(name, known) or f"a `const` is set with {constant}"
            message = f"{owner} has no dimension named `{name}`"
            raise PreskError(Code.E7001, message, notes=[has], help=advice)


def solve(observed: Sequence[Observed], stated: Mapping[str, int]) -> dict[str, int]:
    """The given dimensions and those that the shapes fix. A shape that disagrees is E7001."""
    for tensor in observed:
        if len(tensor.shape) != len(tensor.type.axes):
            raise wrong_rank(tensor)
    dims = dict(stated)
    origins: dict[str, str] = {}
    pending = [(tensor, axis) for tensor in observed for axis in range(len(tensor.shape))]
    while True:
        waiting = [
            (tensor, axis) for tensor, axis in pending if not _use(tensor, axis, dims, origins)
        ]
        if len(waiting) == len(pending):
            return dims
        pending = waiting


def wrong_rank(tensor: Observed) -> PreskError:
    least = "at least " if tensor.type.shape.open else ""
    expected = least + counted(len(tensor.type.axes), "axis", "axes")
    message = f"{tensor.what} must have {expected}, but its shape is {list(tensor.shape)}"
    return PreskError(Code.E7001, message, notes=[f"its type is `{tensor.type}`"])


def complete(core: Core, entry: Entry, dims: Mapping[str, int]) -> dict[str, int]:
    """A value for each dimension, within the bounds. One that the entry never reads may be absent.

    An entry has every `dim` of its file, and a caller should not have to give those of others.
    """
    missing = [name for name in entry.dims if name not in dims]
    if missing:
        read = dimensions_read(core, entry)
        check_bound([name for name in missing if name in read], f"`{entry.name}`")
    check_limits(entry, dims)
    check_floors(entry, dims)
    return {name: dims.get(name, 1) for name in entry.dims}


def check_bound(missing: Sequence[str], owner: str) -> None:
    if missing:
        noun = "dimension" if len(missing) == 1 else "dimensions"
        raise PreskError(
            Code.E7001,
            f"{owner} needs a value for the {noun} {listed(list(missing))}",
            help=f"give {option('dims', dict.fromkeys(missing, 'N'))}",
        )


def check_limits(entry: Entry, dims: Mapping[str, int]) -> None:
    _check_bounds(entry.bounds, dims, "above")


def check_floors(entry: Entry, dims: Mapping[str, int]) -> None:
    _check_bounds(entry.floors, dims, "below")


def _check_bounds(bounds: Sequence[Bound], dims: Mapping[str, int], side: str) -> None:
    for bound in bounds:
        if all(name in dims for name in (bound.name, *(x.name for x in bound.limit.variables))):
            value, limit = dims[bound.name], bound.limit.at(dims)
            if value > limit if side == "above" else value < limit:
                raise PreskError(
                    Code.E7001,
                    f"`{bound.name}` is {value}, {side} its bound of {limit}",
                    labels=[Label(bound.span, "the bound is here")] if bound.span else [],
                )


def dimensions_of(ty: Type) -> list[str]:
    """The names that the type's leaves mention, in order."""
    return list(dict.fromkeys(var.name for var in _variables([x.type for x in leaves(ty)])))


def closed(ty: Type, dims: Mapping[str, int], owner: str) -> Type:
    """The type at these dimensions, at which every length must be a natural number."""
    check_bound([name for name in dimensions_of(ty) if name not in dims], owner)
    ty = Binding.numbers(dims).type(ty)
    for leaf in leaves(ty):
        lengths = leaf.type.lengths if isinstance(leaf.type, TensorType) else ()
        if not all(isinstance(n.constant, int) and n.constant >= 0 for n in lengths):
            message = f"{owner} has a length that is no natural number: `{leaf.type}`"
            raise PreskError(Code.E7001, message)
    return ty


def _use(tensor: Observed, axis: int, dims: dict[str, int], origins: dict[str, str]) -> bool:
    """Check an axis, or learn a dimension from it. False if it has several unknowns still."""
    form, length = tensor.type.lengths[axis], tensor.shape[axis]
    unknown = [(var.name, k) for var, k in form.terms if var.name not in dims]
    if len(unknown) > 1:
        return False
    name = tensor.type.axes[axis].name
    where = f"axis {axis}{f' (`{name}`)' if name else ''} of {tensor.what}"
    notes = [f"its type is `{tensor.type}`, and its shape is {list(tensor.shape)}"]
    notes += [
        f"`{var.name}` is {dims[var.name]}, {origins.get(var.name, 'as given')}"
        for var in form.variables
        if var.name in dims
    ]
    if not unknown:
        if form.at(dims) != length:
            expected = f"{form}" if form.is_constant else f"{form} = {form.at(dims)}"
            message = f"{where} has length {length}, but must have length {expected}"
            raise PreskError(Code.E7001, message, notes=notes)
        return True
    ((variable, coefficient),) = unknown
    value = Fraction(length - form.at(dims | {variable: 0})) / coefficient
    if value < 0 or value.denominator != 1:
        message = f"{where} has length {length}, which is not {form} for any natural `{variable}`"
        raise PreskError(Code.E7001, message, notes=notes)
    dims[variable] = int(value)
    origins[variable] = f"from {where}"
    return True


def dimensions_read(core: Core, entry: Entry) -> set[str]:
    """The names of the entry's dimensions that its types or operations may depend on."""
    parts: list[object] = [[x.type for x in entry.parameters], entry.result]
    for fn in core.reachable([entry.function]):
        parts += [(let.var.type, let.op) for let in fn.body]
    variables = set(_variables(parts))
    return {var.name for own in variables for var in entry.binding.dim(Dim.of(own)).variables}


def _variables(part: object) -> Iterator[DimVar]:
    match part:
        case Dim():
            yield from part.variables
        case Binding(dims, prefix):
            # Handing a dimension on under its own name is not a use of it.
            yield from _variables([prefix, *(form for var, form in dims if form != Dim.of(var))])
        case tuple() | list():
            for item in part:
                yield from _variables(item)
        case _ if is_dataclass(part):
            yield from _variables([getattr(part, field.name) for field in fields(part)])
