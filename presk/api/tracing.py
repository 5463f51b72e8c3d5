"""`fn.trace`: the values at addresses such as `layers[3].attn.shares`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from presk.analysis.precision.addresses import RESULT, Addresses, Target
from presk.analysis.precision.taps import Taps, taps
from presk.analysis.precision.unrolled import Kind, Ref, unroll
from presk.analysis.precision.walk import Walk, argument_leaves
from presk.api.interventions import Interventions
from presk.core.evaluate import Frame
from presk.core.ir import Var
from presk.diag import Code, PreskError
from presk.running.call.values import Writer, by_path, writer
from presk.running.pipeline import Pipeline
from presk.types import REAL, flatten, unflatten

# A study repeats a few traces many times, so the latest stay compiled, within these limits.
KEPT_TRACES = 64
KEPT_BYTES = 2**29


class Tracer:
    """The traces of one compiled entry."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._addresses = Addresses(pipeline.final, pipeline.entry.function)
        self._kept: dict[Hashable, Taps] = {}

    def trace(
        self,
        args: Sequence[Any],
        dims: Mapping[str, int],
        at: object,
        new: object,
        grads: bool,
        write_real: Writer,
    ) -> dict[str, Any]:
        """With `grads`, the cotangent of the value at `address` is under `address.grad`."""
        pipeline, known = self._pipeline, self._addresses
        names = [at] if isinstance(at, str) else [] if at is None else at
        if not isinstance(names, list | tuple) or not all(isinstance(x, str) for x in names):
            raise PreskError(None, '`at` is a list of addresses, such as `["layers[0].attn"]`')
        entry = pipeline.entry
        if grads and entry.result != REAL:
            message = f"`{entry.name}` returns `{entry.result}`, and only a scalar has a gradient"
            raise PreskError(Code.E7001, message)
        resolved = {RESULT: {(): known.result}} if at is None else {x: known[x] for x in names}
        wanted = frozenset(x for targets in resolved.values() for x in targets.values())
        changes = Interventions(pipeline, dims, known, new, write_real, remembers=grads)
        if not wanted and not changes.kinds:
            return {}

        values: dict[Target, list[Any]] = {}
        for tap in self._taps(dims, wanted, changes)(args, changes.change):
            value = writer(tap.type, write_real)(tap.value)
            values.setdefault(Target.of(tap.frame, tap.var), []).append(value)
        changes.require_all_made()

        def joined(target: Target, runs: list[Any]) -> Any:
            return _stack(runs) if known.has_steps(target) else runs[0]

        tables = {"": values}
        if grads:
            tables[".grad"] = _cotangents(pipeline, args, dims, wanted, changes)
        result = {}
        for address, targets in resolved.items():
            if not all(target in values for target in targets.values()):
                raise PreskError(Code.E7001, f"`{address}` is not computed in this call")
            for suffix, table in tables.items():
                layers = {k: joined(x, table[x]) for k, x in targets.items()}
                result[address + suffix] = _stacked(layers)
        return result

    def _taps(
        self, dims: Mapping[str, int], wanted: frozenset[Target], changes: Interventions
    ) -> Taps:
        key = tuple(dims.items()), wanted, frozenset(changes.kinds.items())
        found = self._kept.pop(key, None) or taps(
            self._pipeline, dims, lambda *at: Target.of(*at) in wanted, changes.replaced()
        )
        kept = self._kept
        kept[key] = found
        while len(kept) > KEPT_TRACES or sum(x.bytes for x in kept.values()) > KEPT_BYTES:
            del kept[next(iter(kept))]
        return found


def _stacked(values: Mapping[tuple[int, ...], Any]) -> Any:
    if () in values:
        return values[()]
    count = 1 + max(layers[0] for layers in values)
    return _stack(
        [_stacked({at[1:]: x for at, x in values.items() if at[0] == k}) for k in range(count)]
    )


def _stack(layers: Sequence[Any]) -> Any:
    match first := layers[0]:
        case tuple():
            return tuple(map(_stack, zip(*layers, strict=True)))
        case dict():
            return {path: _stack([layer[path] for layer in layers]) for path in first}
        case bytes() | None:
            return list(layers)
    return np.stack(layers)


def _cotangents(
    pipeline: Pipeline,
    args: Sequence[Any],
    dims: Mapping[str, int],
    wanted: frozenset[Target],
    changes: Interventions,
) -> dict[Target, list[Any]]:
    """Of each run of a target, in float64, with `None` for what is not real."""
    entry, passed = pipeline.entry, set[Target]()

    def watched(frame: Frame, var: Var) -> bool:
        passed.update(is_wanted := wanted & {Target.of(frame, var)})
        return bool(is_wanted)

    def constants(frame: Frame, var: Var) -> Sequence[Any] | None:
        return changes.again(Target.of(frame, var), is_crossed=bool(passed))

    unrolled = unroll(pipeline.final, entry, args, dims, watched, constants)
    walk = Walk(unrolled, argument_leaves(entry, args), to_arguments=False)
    cotangents = {
        visit.step.results[0]: visit.results[0].accumulator()
        for visit in walk.backward([np.ones(())])
        if visit.step.kind is Kind.NAMES and visit.step.let is None
    }
    runs: dict[Target, list[Any]] = {}
    for frame, var, value in unrolled.watched:
        flat = (cotangents.get(x) if isinstance(x, Ref) else None for x in flatten(var.type, value))
        runs.setdefault(Target.of(frame, var), []).append(_written(unflatten(var.type, flat)))
    return runs


def _written(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_written, value))
    return by_path(value) if isinstance(value, dict) else value
