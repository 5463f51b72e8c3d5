"""Sorts a model's parameters into parts, each with one algorithm and one source for every field.

A number goes by a label, which says where it was stated. The parts hold only labels, so the code
of an update does not depend on the numbers, and parts share what no group has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from presk.diag import Code, PreskError, did_you_mean
from presk.language.front.blocks.optimizers import (
    SHARED,
    Algorithm,
    Group,
    Optimizer,
    Schedule,
    Written,
    as_written,
)

# Pairs of a field and the label of its number.
Labels = tuple[tuple[str, str], ...]
# A function is one of the step, which the host calls.
Numbers = dict[str, float | Callable[[int], float]]
DECAY = "weight_decay"
T = TypeVar("T")


@dataclass(frozen=True)
class Curve:
    """A schedule without its numbers."""

    kind: str
    labels: Labels
    function: Written | None


@dataclass(frozen=True)
class Part:
    algorithm: Algorithm
    labels: Labels
    curve: Curve
    paths: tuple[str, ...] = ()


def sort_into_parts(
    optimizer: Optimizer,
    paths: Sequence[str],
    undecayed: Collection[str] = (),
    *,
    is_complete: bool = True,
) -> tuple[Part, tuple[Part, ...], Numbers]:
    """The optimizer's own fields as a part without paths, the parts, and all their numbers.

    The groups that match a path apply in their order. Unless the optimizer `is_complete`, a field
    without a default may be left for the caller to give.
    """
    numbers: Numbers = {}
    own = Group("*", optimizer.algorithm, optimizer.stated, optimizer.schedule)
    base = _under(Part(optimizer.algorithm, (), Curve("", (), None)), own, "", numbers)
    groups = {f"group{k}:": group for k, group in enumerate(optimizer.groups, 1)}
    kinds = {optimizer.name: optimizer.algorithm}
    for algorithm in filter(None, (group.algorithm for group in optimizer.groups)):
        if kinds.setdefault(algorithm.name, algorithm) != algorithm:
            message = f"two different optimizers have the name `{algorithm.name}`"
            raise PreskError(Code.E7001, message, help="rename the functions of one")
    members: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        origins = [origin for origin, group in groups.items() if fnmatchcase(path, group.pattern)]
        members.setdefault((*origins, *["no_decay:"] * (path in undecayed)), []).append(path)
    for origin, group in groups.items():
        if not any(origin in origins for origins in members):
            message = f"the group `{group.pattern}` matches no parameter that is trained"
            is_module = any(path.startswith(f"{group.pattern}.") for path in paths)
            hint = f"did you mean `{group.pattern}.*`?" if is_module else None
            raise PreskError(Code.E7001, message, help=hint or did_you_mean(group.pattern, paths))
    groups["no_decay:"] = Group("no_decay", stated={DECAY: 0.0})
    parts = []
    for origins_of_part, its_paths in sorted(members.items()):
        part = replace(base, paths=tuple(its_paths))
        for origin in origins_of_part:
            part = _under(part, groups[origin], origin, numbers)
        parts.append(_completed(part, numbers) if is_complete else part)
    return _completed(base, numbers) if is_complete else base, tuple(parts), numbers


def _under(part: Part, group: Group, origin: str, numbers: Numbers) -> Part:
    algorithm, labels = group.algorithm or part.algorithm, dict(part.labels)
    if algorithm != part.algorithm:
        labels = kept_for(algorithm, labels)
    for name, value in group.stated.items():
        if name not in algorithm.defaults:
            asker = f", which `{group.pattern}` sets" * bool(origin)
            known = [*as_written(algorithm.defaults)]
            raise PreskError(
                Code.E7001,
                f"the optimizer `{algorithm.name}` has no field `{name}`{asker}",
                help=did_you_mean(name, known) or f"its fields are {', '.join(known)}",
            )
        if name in algorithm.counts and (value < 0 or value != int(value)):
            raise PreskError(Code.E7001, f"`{name}` must be a whole number from 0, not {value}")
        labels[name] = origin + name
        numbers[origin + name] = int(value) if name in algorithm.counts else float(value)
    curve = _curve(group.schedule, origin, numbers) if group.schedule else part.curve
    return Part(algorithm, tuple(labels.items()), curve, part.paths)


def kept_for(algorithm: Algorithm, stated: Mapping[str, T]) -> dict[str, T]:
    """What is left of the fields of another kind."""
    return {x: stated[x] for x in SHARED if x in stated and x in algorithm.defaults}


def _curve(schedule: Schedule, origin: str, numbers: Numbers) -> Curve:
    own: Numbers = {name: float(x) for name, x in schedule.numbers.items()}
    function = schedule.function
    if callable(function):
        own, function = {"factor": function}, None
    numbers |= {f"{origin}schedule.{name}": x for name, x in own.items()}
    return Curve(schedule.kind, tuple((name, f"{origin}schedule.{name}") for name in own), function)


def _completed(part: Part, numbers: Numbers) -> Part:
    """With a label for each of the algorithm's fields, in their order."""
    algorithm, stated = part.algorithm, dict(part.labels)
    labels = {}
    for name, default in algorithm.defaults.items():
        if name not in stated:
            if default is None:
                message = f"the optimizer `{algorithm.name}` has no default for `{name}`"
                raise PreskError(Code.E7001, message, help="give the field a value")
            numbers[f"{algorithm.name}.{name}"] = default
        labels[name] = stated.get(name, f"{algorithm.name}.{name}")
    return replace(part, labels=tuple(labels.items()))
