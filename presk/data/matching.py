"""Whether a file's samples fit a batch type, and which dimensions that binds. It needs no NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from presk.data.container import Header
from presk.diag import Code, PreskError
from presk.diag.limits import deep_stack
from presk.types import Dim, Element, TensorType, TupleType, Type

BATCH = "batch"


class _MismatchError(Exception):
    """Why the samples do not fit."""


@dataclass(frozen=True)
class _Claim:
    """The program's `dim` is what the file has `stored`, or `at_least` that."""

    dim: Dim
    stored: int
    what: str
    at_least: bool = False


def batch_axis(ty: TensorType) -> int | None:
    """The position of the axis named `batch`."""
    return next((i for i, axis in enumerate(ty.axes) if axis.name == BATCH), None)


@deep_stack()
def match_batch(
    header: Header,
    batch: Type,
    dims: Mapping[str, int] | None = None,
    *,
    code: Code = Code.E9005,
) -> dict[str, int]:
    """`dims`, with the dimensions of the batch type that the file's sample type fixes.

    The length of the `batch` axis is not among them. A misfit is reported with `code`.
    """
    sample = header.sample
    try:
        return _solve(list(_claims(sample, batch, "", dims or {})), dict(dims or {}))
    except _MismatchError as mismatch:
        raise PreskError(
            code,
            f"the samples of {header.name} do not fit the batch: {mismatch}",
            notes=[f"a sample has type `{sample}`", f"the batch has type `{batch}`"],
        ) from None


def _claims(sample: Type, batch: Type, path: str, dims: Mapping[str, int]) -> Iterator[_Claim]:
    place = f"component {path}" if path else "the sample"
    match sample, batch:
        case TupleType(stored), TupleType(wanted) if len(stored) == len(wanted):
            for position, (one, other) in enumerate(zip(stored, wanted, strict=True)):
                yield from _claims(one, other, f"{path}.{position}".lstrip("."), dims)
        case TensorType(), TensorType():
            yield from _leaf_claims(sample, batch, place, dims)
        case _:
            raise _MismatchError(f"{place} is `{sample}`, where the program has `{batch}`")


def _leaf_claims(
    sample: TensorType, batch: TensorType, place: str, dims: Mapping[str, int]
) -> Iterator[_Claim]:
    position = batch_axis(batch)
    if position is None:
        raise _MismatchError(f"`{batch}` has no axis named `{BATCH}`")
    if batch.shape.open:
        raise _MismatchError(f"the leading axes of `{batch}` are not known")
    is_mask = batch.element is Element.BOOL and sample.bound is not None and int(sample.bound) <= 2
    if sample.element is not batch.element and not is_mask:
        raise _MismatchError(f"{place} is `{sample}`, where the program has `{batch}`")
    axes = batch.axes[:position] + batch.axes[position + 1 :]
    if len(axes) != len(sample.axes):
        raise _MismatchError(
            f"{place} has {len(sample.axes)} axes, and `{batch}` has {len(axes)} besides `{BATCH}`"
        )
    for number, (axis, length) in enumerate(zip(axes, sample.extents, strict=True)):
        name = f"`{axis.name}`" if axis.name else number
        yield _Claim(axis.length, length, f"the length of axis {name} of {place}")
    if batch.bound is not None and sample.bound is not None:
        is_fixed = all(var.name in dims for var in batch.bound.variables)
        yield _Claim(batch.bound, int(sample.bound), f"the index bound of {place}", is_fixed)


def _solve(claims: list[_Claim], dims: dict[str, int]) -> dict[str, int]:
    """Bind each variable from a claim in which it is the only unknown, then check every claim."""

    def unknown(claim: _Claim) -> list[tuple[str, int | Fraction]]:
        return [(var.name, k) for var, k in claim.dim.terms if var.name not in dims]

    while ready := next((claim for claim in claims if len(unknown(claim)) == 1), None):
        [(name, k)] = unknown(ready)
        value = Fraction(ready.stored - ready.dim.at({**dims, name: 0})) / k
        if value < 0 or value.denominator != 1:
            raise _MismatchError(
                f"{ready.what} is {ready.stored}, which is `{ready.dim}` for no natural `{name}`"
            )
        dims[name] = int(value)

    for claim in claims:
        if unknown(claim):
            names = " and ".join(f"`{name}`" for name, _ in unknown(claim))
            raise _MismatchError(f"{claim.what} is `{claim.dim}`, which does not fix {names}")
        value = Fraction(claim.dim.at(dims))
        if value < claim.stored or (value > claim.stored and not claim.at_least):
            wanted = f"{value}" if claim.dim.is_constant else f"`{claim.dim}` = {value}"
            raise _MismatchError(f"{claim.what} is {claim.stored}, where the program has {wanted}")
    return dims
