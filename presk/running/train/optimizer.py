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
from presk.language.front import Checked
from presk.language.front.blocks import algorithms
from presk.language.front.blocks.groups import Numbers, kept_for
from presk.language.front.blocks.optimizers import (
    BETAS,
    DEFAULT_KIND,
    SCHEDULE_FORMS,
    Algorithm,
    Group,
    Optimizer,
    Schedule,
    as_written,
    schedule_of,
)
from presk.lowering.realize.realization import Realization
from presk.running.call.numbers import finite, one_of
from presk.running.call.options import ANY_UPDATE
from presk.running.call.values import listed
from presk.running.train.update import FORGETTING, Update, function_names
from presk.types.formats import Format

# What a caller may mistake for a keyword of the trainer.
FIELDS = ("kind", "lr", "betas", "momentum", "eps", "weight_decay", "grad_clip", "schedule")
# The fields that say how much of an average a step keeps.
_MEMORIES = (*BETAS, "momentum")
_CALL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*")
_ARGUMENT = re.compile(r"\s*(\w+)\s*=\s*(?:([0-9]{1,19})|([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?))\s*")


def overridden(checked: Checked, fields: Any, groups: Any = None, ema: Any = None) -> Optimizer:
    """The program's optimizer under the settings `optimizer`, `groups` and `ema`."""
    stated = checked.training.optimizer if checked.training else checked.optimizer
    optimizer = stated or Optimizer(algorithms.shipped(DEFAULT_KIND))
    fields = dict(_mapping(fields, "`optimizer` is a dict of fields"))
    if "grad_clip" in fields:
        optimizer = replace(optimizer, grad_clip=_clip(fields.pop("grad_clip")))
    own = _group(checked, "*", fields, optimizer.algorithm)
    algorithm = own.algorithm or optimizer.algorithm
    is_same = algorithm == optimizer.algorithm
    kept = optimizer.stated if is_same else kept_for(algorithm, optimizer.stated)
    schedule = own.schedule or optimizer.schedule
    optimizer = replace(
        optimizer, algorithm=algorithm, stated={**kept, **own.stated}, schedule=schedule
    )
    if groups is not None:
        form = "`groups` is a dict from patterns to dicts of fields"
        pairs = _mapping(groups, form).items()
        made = tuple(_group(checked, pattern, _mapping(x, form)) for pattern, x in pairs)
        optimizer = replace(optimizer, groups=made)
    if ema is not None:
        optimizer = replace(optimizer, ema=None if ema is False else finite(ema, "`ema`"))
    return optimizer


def as_json(optimizer: Optimizer) -> dict[str, Any]:
    """For a run's digest, so what a run does not use has no key."""

    def schedule(x: Schedule) -> dict[str, Any]:
        named = {"function": str(x)} if x.function else {}
        return {"kind": x.kind, "warmup": x.warmup} | x.numbers | named

    groups = [
        [
            x.pattern,
            x.algorithm and x.algorithm.name,
            dict(x.stated),
            x.schedule and schedule(x.schedule),
        ]
        for x in optimizer.groups
    ]
    own = optimizer.fields | {"schedule": schedule(optimizer.schedule)}
    # A field may have any name but these.
    further = {"groups": groups or None, "ema": optimizer.ema}
    return {"name": optimizer.name} | own | {x: n for x, n in further.items() if n is not None}


def describe(optimizer: Optimizer) -> str:
    fields = [f"{name} {value}" for name, value in optimizer.fields.items()]
    fields += [*map(str, optimizer.groups), *[f"ema {optimizer.ema}"] * (optimizer.ema is not None)]
    return f"`{optimizer.name}` with {', '.join(fields)}"


def for_kind(realization: Realization, kind: str) -> Realization:
    """With the update under its own name, where the realization has the name of any."""
    functions = dict(realization.functions)
    if ANY_UPDATE not in functions:
        return realization
    functions.setdefault(function_names(kind)[2], functions.pop(ANY_UPDATE))
    return replace(realization, functions=functions)


def storage_format(realization: Realization, kind: str) -> Format:
    """The type of the weights and the optimizer's state, which is that of the update."""
    return for_kind(realization, kind).functions.get(function_names(kind)[2], realization.default)


def check_numbers(update: Update, numbers: Numbers, format: Format) -> None:
    """Refuses what the library's optimizers cannot take, and averages that this type would lose."""
    wide = f"keep `{update.step_name}` in f32, as the realization `mixed` does"

    def check_memory(name: str, what: str, value: float) -> None:
        if value > 1 or value < 0 or (value == 1 and name == "`ema`"):
            raise PreskError(Code.E7001, f"{name} must be at least 0 and below 1, not {value}")
        if widen(convert(np.array(value), format)) == 1:
            message = (
                f"the {what} of {value} rounds to 1 in {format}, so its average would never move"
            )
            raise PreskError(
                Code.E7001, message, help=wide if format.is_narrow else f"use a smaller {what}"
            )

    if isinstance(share := numbers.get(FORGETTING), float):
        check_memory("`ema`", "`ema`", 1 - share)
    for part in (x for x in update.parts if x.algorithm.is_shipped):
        own = {name: x for name, label in part.labels if isinstance(x := numbers.get(label), float)}
        for name in (name for name in own if own[name] < 0):
            raise PreskError(Code.E7001, f"`{name}` must be at least 0, not {own[name]}")
        for name in filter(own.__contains__, _MEMORIES):
            is_beta = name in BETAS
            check_memory(
                "each of `betas`" if is_beta else f"`{name}`", "β" if is_beta else name, own[name]
            )
        if "beta2" not in own or "eps" not in own:
            continue
        # Up to this size a gradient leaves the second moment at 0, so only `eps` divides its step.
        lost = math.sqrt(format.underflow / (1 - own["beta2"]))
        if format.exponent_bits < format.arithmetic.exponent_bits and own["eps"] < lost:
            raise PreskError(
                Code.E7001,
                f"the second moment of a gradient below {lost:.2g} rounds to 0 in {format}, "
                f"so an `eps` of {own['eps']} would let its step be far larger than the rate",
                help=f'keep the update in f32, with `"functions": {{"{update.step_name}": "f32"}}` '
                "in the realization, or raise `eps` above that size",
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


def _mapping(value: Any, form: str) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise PreskError(None, f"{form}, not {brief(value)}")
    return value


def _group(
    checked: Checked, pattern: str, fields: Mapping[str, Any], base: Algorithm | None = None
) -> Group:
    """The fields of a group depend on those before it, so only those over a `base` are checked."""
    fields = dict(fields)
    algorithm = _algorithm(checked, fields.pop("kind")) if "kind" in fields else None
    schedule = _schedule(checked, fields.pop("schedule")) if "schedule" in fields else None
    if base:
        defaults = (algorithm or base).defaults
        known = [*{**as_written(defaults), **defaults}, "grad_clip", "schedule", "kind"]
        for name in fields:
            one_of(name, f"a field of the optimizer `{(algorithm or base).name}`", known)
    elif "grad_clip" in fields:
        message = "`grad_clip` limits the norm of the whole gradient, so no group can have its own"
        raise PreskError(None, message)
    stated = dict(zip(BETAS, _betas(fields.pop("betas")), strict=True)) if "betas" in fields else {}
    stated |= {name: _number(name, value) for name, value in fields.items()}
    return Group(pattern, algorithm, stated, schedule)


def _algorithm(checked: Checked, kind: Any) -> Algorithm:
    if isinstance(kind, str):
        return algorithms.find(checked.for_optimizers, kind)
    if not isinstance(other := getattr(kind, "checked", None), Checked):
        message = f"`kind` is a name, or a program that has an optimizer, not {brief(kind)}"
        raise PreskError(None, message, help=algorithms.FORM)
    if len(kinds := algorithms.own_kinds(other.program)) != 1:
        has = listed(kinds) if kinds else "none"
        message = f"a program as `kind` must have one optimizer, and this has {has}"
        raise PreskError(None, message, help=algorithms.FORM)
    return algorithms.own_algorithm(other.for_optimizers, kinds[0])


def _number(name: str, value: Any) -> float:
    number = (
        float(value)
        if name == "nesterov" and isinstance(value, bool)
        else finite(value, f"`{name}`")
    )
    if number < 0 and name in ("lr", "eps", "weight_decay"):
        raise PreskError(None, f"`{name}` must be at least 0, not {number}")
    return number


def _clip(value: Any) -> float | None:
    if value is not None and finite(value, "`grad_clip`") <= 0:
        raise PreskError(None, f"`grad_clip` must be above 0, not {float(value)}")
    return value and float(value)


def _betas(value: Any) -> tuple[float, ...]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise PreskError(None, f"`betas` is a pair of numbers, not {brief(value)}")
    betas = tuple(finite(beta, "each of `betas`") for beta in value)
    if not all(0 <= beta < 1 for beta in betas):
        raise PreskError(None, f"`betas` must be at least 0 and below 1, not {betas}")
    return betas


def _schedule(checked: Checked, value: Any) -> Schedule:
    if callable(value):
        return Schedule("function", function=value)
    if isinstance(value, str) and (call := _CALL.fullmatch(value)):
        name, listing = call[1], call[2]
        if listing is None and (own := algorithms.schedule_function(checked.for_optimizers, name)):
            return Schedule("function", function=own)
        parts = (
            [_ARGUMENT.fullmatch(x) for x in listing.split(",")] if (listing or "").strip() else []
        )
        arguments = {x[1]: int(x[2]) if x[2] else float(x[3]) for x in parts if x}
        if len(arguments) == len(parts) and (schedule := schedule_of(name, arguments)):
            return schedule
    raise PreskError(None, f"`schedule` is {SCHEDULE_FORMS}, not {brief(value)}")
