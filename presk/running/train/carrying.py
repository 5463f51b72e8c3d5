"""A realization and a plan, carried over to the functions that pooling has rewritten."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

from presk.core.ir import Core, Function
from presk.running.pipeline import Options

T = TypeVar("T")


def carried_over(
    options: Options, before: Core, after: Core, originals: Mapping[str, str]
) -> Options:
    """What the options say of a function or a site of `before`, they say of its twins in `after`.

    What has no twin is left out.
    """

    stated_labels = cache(lambda name: _labels(before[name]))
    twin_labels = cache(lambda name: _labels(after[name]))

    def twins(key: str) -> Iterator[str]:
        name, _, label = key.partition("/")
        if name not in before.functions:
            return
        renamed = (
            new + name.removeprefix(old)
            for new, old in originals.items()
            if f"{name}.".startswith(f"{old}.")
        )
        for twin in filter(after.functions.__contains__, (name, *renamed)):
            if not label:
                yield twin
                continue
            for role, labels in stated_labels(name).items():
                if label in labels and role in twin_labels(twin):
                    yield f"{twin}/{twin_labels(twin)[role][labels.index(label)]}"

    def carried(stated: Mapping[str, T]) -> dict[str, T]:
        return {twin: value for key, value in stated.items() for twin in twins(key)}

    realization, plan = options.realization, options.plan
    realization = replace(
        realization,
        functions=carried(realization.functions),
        storage=carried(realization.storage),
        accum=carried(realization.accum),
    )
    plan = plan and replace(plan, layout=carried(plan.layout), launches=carried(plan.launches))
    return replace(options, realization=realization, plan=plan)


def _labels(fn: Function) -> dict[Hashable, tuple[str, str | None]]:
    """Each binding's number and name. An adjoint's number shifts, so its origin identifies it."""
    labels: dict[Hashable, tuple[str, str | None]] = {}
    seen: Counter[Hashable] = Counter()
    for let in fn.body:
        role: Hashable = let.var.id
        if let.derivation and let.derivation.how == "adjoint":
            seen[kind := (let.derivation.id, let.derivation.rule, type(let.op).__name__)] += 1
            role = kind, seen[kind]
        labels[role] = str(let.var), let.var.name
    return labels
