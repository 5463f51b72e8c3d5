"""The optimizer's settings as a caller overrides them, and the leaves that it moves."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from presk.data.reals import convert, widen
from presk.diag import Code, PreskError, did_you_mean
from presk.diag.text import brief
from presk.language.front.blocks import Optimizer, Schedule
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import finite, natural, one_of
from presk.running.call.values import listed
from presk.running.train.adamw import STEP
from presk.types.formats import Format

FIELDS = ("lr", "betas", "eps", "weight_decay", "grad_clip", "schedule")
_SCHEDULE = re.compile(r"\s*(\w+)\s*(?:\(\s*(?:warmup\s*=\s*([0-9]{1,19})\s*)?\))?\s*")


def overridden(optimizer: Optimizer, fields: Mapping[str, Any] | None) -> Optimizer:
    if fields is None:
        return optimizer
    if not isinstance(fields, Mapping):
        raise PreskError(None, f"`optimizer` is a dict of fields, not {brief(fields)}")
    return replace(optimizer, **{name: _field(name, value) for name, value in fields.items()})


def as_json(optimizer: Optimizer) -> dict[str, Any]:
    fields = {name: getattr(optimizer, name) for name in FIELDS}
    schedule = {"kind": optimizer.schedule.kind, "warmup": optimizer.schedule.warmup}
    return fields | {"name": optimizer.name, "schedule": schedule}


def describe(optimizer: Optimizer) -> str:
    return ", ".join(f"{name} {getattr(optimizer, name)}" for name in FIELDS)


def storage_format(realization: Realization) -> Format:
    """The type of the weights and the moments, which is that of the update."""
    return realization.functions.get(STEP, realization.default)


def check_moments(optimizer: Optimizer, format: Format) -> None:
    for beta in optimizer.betas:
        if beta > 1:
            raise PreskError(Code.E7001, f"each of `betas` must be below 1, and one is {beta}")
        if widen(convert(np.array(beta), format)) == 1:
            raise PreskError(
                Code.E7001,
                f"the β of {beta} rounds to 1 in {format}, so the moments would never move",
                help=f"keep `{STEP}` in f32, as the realization `mixed` does"
                if format.is_narrow
                else "use a smaller β",
            )
    # Up to this size a gradient leaves the second moment at 0, so only `eps` divides its step.
    lost = math.sqrt(format.underflow / (1 - optimizer.betas[1]))
    if format.exponent_bits < format.arithmetic.exponent_bits and optimizer.eps < lost:
        raise PreskError(
            Code.E7001,
            f"the second moment of a gradient below {lost:.2g} rounds to 0 in {format}, "
            f"so an `eps` of {optimizer.eps} would let its step be far larger than the rate",
            help=f'keep the update in f32, with `"functions": {{"{STEP}": "f32"}}` in the '
            "realization, or raise `eps` above that size",
        )


def matching(paths: Sequence[str], patterns: str | Iterable[str], what: str) -> list[str]:
    """The paths that some pattern matches, in their order. Each pattern must match one."""
    globs = list(patterns) if isinstance(patterns, list | tuple | set | frozenset) else [patterns]
    chosen: set[str] = set()
    for pattern in globs:
        if not isinstance(pattern, str):
            raise PreskError(None, f"`{what}` is a list of patterns, not {brief(patterns)}")
        matched = [path for path in paths if fnmatchcase(path, pattern)]
        if not matched:
            is_module = any(path.startswith(f"{pattern}.") for path in paths)
            raise PreskError(
                Code.E7001,
                f"the pattern `{pattern}` of `{what}` matches no parameter",
                notes=[f"the paths are {listed(list(paths))}"],
                help=f"did you mean `{pattern}.*`?" if is_module else did_you_mean(pattern, paths),
            )
        chosen.update(matched)
    return [path for path in paths if path in chosen]


def _field(name: str, value: Any) -> Any:
    match one_of(name, "a field of the optimizer", FIELDS):
        case "schedule":
            return _schedule(value)
        case "betas":
            return _betas(value)
        case "grad_clip" if value is None:
            return None
    number = finite(value, f"`{name}`")
    if number < 0 or (number == 0 and name == "grad_clip"):
        least = "above 0" if name == "grad_clip" else "at least 0"
        raise PreskError(None, f"`{name}` must be {least}, not {number}")
    return number


def _betas(value: Any) -> tuple[float, ...]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise PreskError(None, f"`betas` is a pair of numbers, not {brief(value)}")
    betas = tuple(finite(beta, "each of `betas`") for beta in value)
    if not all(0 <= beta < 1 for beta in betas):
        raise PreskError(None, f"`betas` must be at least 0 and below 1, not {betas}")
    return betas


def _schedule(value: Any) -> Schedule:
    match = _SCHEDULE.fullmatch(value) if isinstance(value, str) else None
    if match and match[1] == "constant" and not match[2]:
        return Schedule()
    if match and match[1] in ("linear", "cosine"):
        warmup = natural(int(match[2] or 0), "`warmup`")
        return Schedule("linear" if match[1] == "linear" else "cosine", warmup)
    forms = "`constant()`, `linear(warmup = N)` or `cosine(warmup = N)`"
    raise PreskError(None, f"`schedule` is the text {forms}, not {brief(value)}")
