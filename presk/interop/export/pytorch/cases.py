"""The values under `conformance/`: an entry's arguments, and what the reference makes of them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from presk.core.entry import Entry
from presk.core.ir import Core
from presk.data.keys import child, normal, seed_key, split
from presk.data.listeners import Progress, ignore
from presk.diag import Code, PreskError
from presk.language.front import Checked
from presk.lowering.realize.realization import Realization
from presk.running.call.arrays import Array
from presk.running.call.compiler import Compiler
from presk.running.call.dims import complete, with_given_prefix
from presk.running.call.room import require_room
from presk.running.invocation import open_prefix
from presk.running.pipeline import Options, Pipeline
from presk.running.serve.generator import greedy_copy
from presk.running.train import entries
from presk.running.train.plan import Settings, TrainingPlan
from presk.running.train.trainer import Trainer
from presk.types import (
    Binding,
    Element,
    KeyType,
    ScalarType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    flatten,
    leaves,
    unflatten,
)
from presk.types.formats import Format

DRAWN = "_drawn"
# Large beside the tolerance, and small beside a gain or a variance that starts at 1.
_SPREAD = 0.1


def closed_entry(
    checked: Checked, name: str, dims: Mapping[str, int], options: Options
) -> tuple[Core, Entry, dict[str, int]]:
    """The entry, in which each `sample` is an `argmax`, and the values of all its dimensions."""
    core, entry = entries.find_entry(checked, name, options)
    is_written = any(signature.name == entry.function for signature in checked.functions)
    step = entries.optimizer_entries(checked)[-1:]
    if not is_written and entry.function not in step:
        message = f"`{name}` has no PyTorch form to compare with"
        advice = "name a function of the program" + "".join(f", `{x}` or `train:K`" for x in step)
        raise PreskError(Code.E8001, message, help=advice)
    entry = with_given_prefix(entry, dims)
    if entry.is_open:
        raise open_prefix(entry)
    return greedy_copy(core, entry)[0], entry, complete(core, entry, dims)


def argument_names(entry: Entry) -> list[str]:
    """Only a module's tree and `_` can repeat a name."""
    names: list[str] = []
    for parameter in entry.parameters:
        names.append(
            f"{parameter.name}#{len(names)}" if parameter.name in names else parameter.name
        )
    return names


def function_cases(
    pipeline: Pipeline, dims: Mapping[str, int], seed: int, progress: Progress | None
) -> dict[str, str]:
    """The arguments of `presk run`, and then the same with every parameter moved at random."""
    entry, numbers = pipeline.entry, Binding.numbers(dims)
    require_room(pipeline, dims, synthesized=True)
    types = [numbers.type(parameter.type) for parameter in entry.parameters]
    run = pipeline.executable(progress=progress)
    arguments = list(entries.inputs(entry, dims, seed).values())
    files = case_files(entry, dims, arguments, run(arguments, dims))
    if not isinstance(entry, entries.OptimizerEntry) and any(map(_holds_parameters, types)):
        key = split(seed_key(seed), len(types))
        moved = _moved(TupleType(tuple(types)), tuple(arguments), key)
        # A program need not be defined at other parameters than its own.
        with suppress(PreskError):
            files |= case_files(entry, dims, moved, run(moved, dims), DRAWN)
    return files


def case_files(
    entry: Entry, dims: Mapping[str, int], arguments: Sequence[Any], result: Any, suffix: str = ""
) -> dict[str, str]:
    numbers = Binding.numbers(dims)
    types = [numbers.type(parameter.type) for parameter in entry.parameters]
    inputs = dict(zip(argument_names(entry), map(_encoded, types, arguments), strict=True))
    expected = _encoded(numbers.type(entry.result), result)
    return _files({f"inputs{suffix}": inputs, f"expected{suffix}": expected})


def training_cases(
    checked: Checked, settings: Settings, options: Options, progress: Progress | None
) -> tuple[TrainingPlan, dict[str, str]]:
    """A run without dropout: on the reference, and natively in two types."""
    compiler, options = Compiler(checked), replace(options, mode="inference")
    exact = Trainer(compiler, settings, options, ignore)
    plan = exact.plan

    def weights(trainer: Trainer) -> Any:
        return _encoded(plan.tree, unflatten(plan.tree, trainer.params.values()))

    steps = range(1, plan.steps + 1)
    batches = [plan.batching.numbers(plan.samples.count, step).tolist() for step in steps]
    values = {"inputs": {"θ": weights(exact)}, "batches": batches}
    values["keys"] = [_encoded(KeyType(), child(seed_key(plan.seed), step)) for step in steps]
    for record in exact:
        (progress or ignore)(record["step"] / plan.steps)
    values["expected"] = weights(exact)
    for format in (Format.F64, Format.F32):
        native = replace(options, backend="native", realization=Realization(format))
        trainer = Trainer(compiler, settings, native, ignore)
        for _ in trainer:
            pass
        values[f"native_{format}"] = weights(trainer)
    return plan, _files(values)


def _files(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        f"conformance/{name}.json": json.dumps(value, ensure_ascii=False) + "\n"
        for name, value in values.items()
    }


def _holds_parameters(ty: Type) -> bool:
    if isinstance(ty, TupleType):
        return any(map(_holds_parameters, ty.items))
    return isinstance(ty, TreeType) and bool(leaves(ty))


def _moved(ty: Type, value: Any, key: bytes) -> Any:
    if isinstance(ty, TupleType):
        return tuple(_moved(x, value[k], split(key, k)) for k, x in enumerate(ty.items))
    if not isinstance(ty, TreeType):
        return value
    draws = (
        np.asarray(x + _SPREAD * normal(split(key, k), x.size).reshape(x.shape))
        for k, x in enumerate(flatten(ty, value))
    )
    return unflatten(ty, draws)


def _encoded(ty: Type, value: Any) -> Any:
    """Each real as the shortest text of the nearest binary64, in which PyTorch compares."""

    def leaf(ty: Type, x: Any) -> Any:
        if isinstance(ty, TensorType):
            axes = [{"name": axis.name, "length": int(axis.length)} for axis in ty.axes]
            bound = {} if ty.bound is None else {"bound": int(ty.bound)}
            kind = {Element.REAL: float, Element.INDEX: int, Element.BOOL: bool}[ty.element]
            array: Array = np.asarray(x).astype(kind)
            data = array.astype(str) if kind is float else array
            return {"axes": axes, **bound, "data": data.tolist()}
        if isinstance(ty, KeyType):
            return f"key {bytes(x).hex()}"
        if not isinstance(ty, ScalarType):
            raise PreskError(Code.E8001, f"a value of type `{ty}` cannot be compared")
        return str(x) if isinstance(x, float | Fraction) else x

    return unflatten(ty, map(leaf, (part.type for part in leaves(ty)), flatten(ty, value)))
