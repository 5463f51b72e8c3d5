"""`fn.trace`: the values at addresses such as `layers[3].attn.shares`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.precision.taps import tapped
from presk.analysis.precision.unrolled import Kind, Ref, unroll
from presk.analysis.precision.walk import Walk, argument_leaves
from presk.core.evaluate import Frame
from presk.core.ir import Closure, Core, Fold, Function, FunctionRole, Var
from presk.diag import Code, PreskError
from presk.lowering.realize.paths import Path, calls, nearest, spellings
from presk.running.call.values import Writer, by_path, writer
from presk.running.pipeline import Pipeline
from presk.types import REAL, FunctionType, flatten, leaves, unflatten

# The generated functions that hold a copy of their source's body.
_FORWARD = (FunctionRole.FORWARD, FunctionRole.VJP, FunctionRole.VALUE_VJP)
_ADDRESSED = (*_FORWARD, FunctionRole.MAP)


@dataclass(frozen=True)
class _Target:
    path: Path
    function: str
    id: int

    @staticmethod
    def of(frame: Frame, var: Var) -> _Target:
        return _Target(frame.path, frame.function.name, var.id)


def trace(
    pipeline: Pipeline,
    args: Sequence[Any],
    dims: Mapping[str, int],
    at: object,
    grads: bool,
    write_real: Writer,
) -> dict[str, Any]:
    """With `grads`, the cotangent of the value at `address` is under `address.grad`."""
    addresses = [at] if isinstance(at, str) else at
    if not isinstance(addresses, list | tuple) or not all(isinstance(x, str) for x in addresses):
        raise PreskError(None, '`at` is a list of addresses, such as `["layers[0].attn"]`')
    entry = pipeline.entry
    if grads and entry.result != REAL:
        message = f"`{entry.name}` returns `{entry.result}`, and only a scalar has a gradient"
        raise PreskError(Code.E7001, message)
    known = _addresses(pipeline.final, entry.function)
    resolved = {address: _resolve(address, known) for address in addresses}
    wanted = {target for targets in resolved.values() for target in targets.values()}
    if not wanted:
        return {}

    values: dict[_Target, list[Any]] = {}
    for tap in tapped(pipeline, args, dims, lambda frame, var: _Target.of(frame, var) in wanted):
        value = writer(tap.type, write_real)(tap.value)
        values.setdefault(_Target.of(tap.frame, tap.var), []).append(value)
    stepped = _in_steps(pipeline.final, entry.function)

    def joined(target: _Target, runs: list[Any]) -> Any:
        return _stack(runs) if (target.path, target.function) in stepped else runs[0]

    tables = {"": values}
    if grads:
        tables[".grad"] = _cotangents(pipeline, args, dims, wanted)
    result = {}
    for address, targets in resolved.items():
        if not all(target in values for target in targets.values()):
            raise PreskError(Code.E7001, f"`{address}` is not computed in this call")
        for suffix, table in tables.items():
            layers = {k: joined(x, table[x]) for k, x in targets.items()}
            result[address + suffix] = _stacked(layers)
    return result


def _in_steps(core: Core, function: str) -> set[tuple[Path, str]]:
    """The calls that a `scan` or an `iterate` makes again at each step."""
    return {
        (path + inner, callee.name)
        for path, fn in calls(core, function)
        for let in fn.body
        if isinstance(let.op, Fold) and not let.op.has_layers
        for inner, callee in calls(core, let.op.callee)
    }


def _addresses(core: Core, function: str) -> dict[str, _Target]:
    """An address that is spelled in full wins over a shortened one, and a `let` over a call."""
    ranked = []
    lambdas: set[str] = set()
    for path, fn in calls(core, function):
        if fn.source is not None and not (fn.name in lambdas or fn.role in _ADDRESSED):
            continue
        lambdas.update(let.op.callee for let in fn.body if isinstance(let.op, Closure))
        for name, var in _named(core, fn):
            if not any(isinstance(leaf.type, FunctionType) for leaf in leaves(var.type)):
                for dropped, text in enumerate(spellings(core, path)):
                    address = ".".join(filter(None, (text, name)))
                    ranked.append((dropped, not name, address, _Target(path, fn.name, var.id)))
    targets: dict[str, _Target] = {}
    for _, _, address, target in sorted(ranked, key=lambda row: row[:2]):
        if address:
            targets.setdefault(address, target)
    return targets


def _named(core: Core, fn: Function) -> Iterator[tuple[str, Var]]:
    """The result under no name, and each name's last binding first."""
    result = core[fn.source].result if fn.source and fn.role in _FORWARD else fn.result
    variables = [*fn.params, *(let.var for let in fn.body)]
    yield from ((var.name, var) for var in reversed(variables) if var.name)
    yield from (("", var) for var in variables if var == result)
    for let in fn.body:
        if isinstance(let.op, Fold) and let.op.label and not let.op.emits and not let.op.reverse:
            yield let.op.label, let.var


def _resolve(address: str, known: Mapping[str, _Target]) -> dict[tuple[int, ...], _Target]:
    """The address's targets, by the layers that its `[*]`s stand for."""
    pattern = re.compile(re.escape(address).replace(r"\[\*\]", r"\[(\d+)\]"))
    matches = ((pattern.fullmatch(text), target) for text, target in known.items())
    targets = {tuple(map(int, match.groups())): target for match, target in matches if match}
    if not targets:
        raise PreskError(
            Code.E7001, f"there is no value at `{address}`", notes=nearest(address, known)
        )
    return targets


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
    pipeline: Pipeline, args: Sequence[Any], dims: Mapping[str, int], wanted: set[_Target]
) -> dict[_Target, list[Any]]:
    """Of each run of a target, in float64, with `None` for what is not real."""
    entry = pipeline.entry
    unrolled = unroll(pipeline.final, entry, args, dims, lambda *at: _Target.of(*at) in wanted)
    walk = Walk(unrolled, argument_leaves(entry, args), to_arguments=False)
    cotangents = {
        visit.step.results[0]: visit.results[0].accumulator()
        for visit in walk.backward([np.ones(())])
        if visit.step.kind is Kind.NAMES and visit.step.let is None
    }
    runs: dict[_Target, list[Any]] = {}
    for frame, var, value in unrolled.watched:
        flat = (cotangents.get(x) if isinstance(x, Ref) else None for x in flatten(var.type, value))
        runs.setdefault(_Target.of(frame, var), []).append(_written(unflatten(var.type, flat)))
    return runs


def _written(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_written, value))
    return by_path(value) if isinstance(value, dict) else value
