"""`train.py`: the program's `training run` as a PyTorch loop."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from presk import diag
from presk.data.matching import batch_axis
from presk.interop.export.directory import Content
from presk.interop.export.pytorch.code import (
    Code,
    call,
    method,
    number,
    string,
    subscript,
    tuple_of,
)
from presk.interop.export.pytorch.printer import Printer
from presk.interop.export.pytorch.scripts import Script, assignments, leaves_of, returning
from presk.interop.export.pytorch.sources import pskd_source, template
from presk.language.front.blocks.optimizers import BETAS, DEFAULT_KIND, Optimizer, Schedule
from presk.running.train import rate
from presk.running.train.objective import sample_type
from presk.running.train.plan import TrainingPlan
from presk.types import Element, TensorType, TupleType, Type, buffer_paths, leaves

_KINDS = {Element.REAL: "real", Element.INDEX: "idx", Element.BOOL: "bool"}
_SCHEDULES = ("constant", "linear", "cosine")
_INSTEAD = "export the model alone and train it in a loop of your own, or export the trainer as C"


def optimizer_parts(optimizer: Optimizer) -> dict[str, str | list[str]]:
    numbers, schedule = optimizer.numbers, optimizer.schedule
    is_plain = schedule.kind in _SCHEDULES and {*schedule.numbers} == {
        *Schedule(schedule.kind).numbers
    }
    for is_beyond, what in (
        (optimizer.name != DEFAULT_KIND, f"the optimizer `{optimizer.name}`"),
        (optimizer.groups, "`groups`"),
        (optimizer.ema is not None, "`ema`"),
        (not is_plain, f"the schedule `{schedule}`"),
    ):
        if is_beyond:
            raise diag.PreskError(
                diag.Code.E8001, f"the PyTorch export has no form of {what}", help=_INSTEAD
            )
    settings = {
        "LR": number(numbers["lr"]),
        "BETAS": tuple_of(number(numbers[name]) for name in BETAS),
        "EPS": number(numbers["eps"]),
        "WEIGHT_DECAY": number(numbers["weight_decay"]),
        "GRAD_CLIP": _optional(optimizer.grad_clip),
        "SCHEDULE": Code(string(optimizer.schedule.kind)),
        "WARMUP": number(optimizer.schedule.warmup),
    }
    return {
        "optimizer_settings": assignments(settings, {"SCHEDULE": "constant, linear or cosine"}),
        "optimizer": f"{_learning_rate()}\n\n\n" + template("optimizer.py").rstrip("\n"),
    }


def _learning_rate() -> str:
    """It has every schedule, since `SCHEDULE` is a setting of the script."""
    spellings = {"max": "max({}, {})", "min": "min({}, {})", "relu": "max({}, 0)", "real": "{}"}
    spellings |= {"pi": "math.pi", "sin": "math.sin({})", **rate.INFIX}
    arguments = {"t": "step", "total": "total", "lr": "LR", "warmup": "WARMUP"}
    lines = ['"""The rate of a step, which counts from 1, in a run of `total` steps."""']
    for schedule in _SCHEDULES:
        parts = rate.Formula.of(Schedule(schedule)).printed(spellings, arguments)
        # Reading an expression back drops the brackets that it does not need.
        parts = {name: ast.unparse(ast.parse(text)) for name, text in parts.items()}
        returned = f"return {parts.pop(rate.RESULT)}"
        lines += [line for line in map(" = ".join, parts.items()) if line not in lines]
        is_last = schedule == _SCHEDULES[-1]
        lines += [returned] if is_last else [f'if SCHEDULE == "{schedule}":', f"    {returned}"]
    return "\n    ".join(["def learning_rate(step: int, total: int) -> float:", *lines])


def training_files(printer: Printer, plan: TrainingPlan) -> dict[str, Content]:
    block, objective = printer.checked.training, plan.objective
    assert block and block.data
    templates = "train.py", "optimizer.py"
    script = Script(printer, objective.entry, lambda name: number(plan.dims[name]), *templates)
    keys = {leaf.path: string(leaf.key) for leaf in leaves_of(script)}
    buffers = buffer_paths(objective.tree)
    settings = {
        "SAMPLE": tuple_of(_leaf(ty, plan) for ty in objective.tensors),
        "BATCH": number(plan.batching.size),
        "EPOCHS": number(block.epochs),
        "SHUFFLE": _optional(plan.batching.shuffle),
        "TAKE": _optional(plan.batching.take),
        "SEED": number(plan.seed),
        "CHECKPOINT_EVERY": number(block.checkpoint.every if block.checkpoint else 0),
        "FROZEN": tuple_of(
            keys[path] for path in plan.paths if path not in (*plan.trained, *buffers)
        ),
        "NO_DECAY": tuple_of(keys[path] for path in plan.undecayed),
    }
    notes = {
        "SHUFFLE": "the seed of the samples' order, or None for the file's own",
        "TAKE": "the most batches in an epoch",
        "CHECKPOINT_EVERY": "in steps; 0 saves only the final weights",
        "FROZEN": "parameters, with {} for the number of any layer",
    }
    tensors = (Code(f"batch[{k}]") for k in range(len(objective.tensors)))
    batch = [_batch(parameter.type, tensors) for parameter in objective.batch]
    loss = script.call([Code("params"), *[Code("key")] * objective.takes_key, *batch], True)
    text = script.text(
        [f"Trains {block.model} as the `training run` of {script.source} says."],
        settings=assignments(settings, notes),
        updating="@ops.updating()\n" * bool(buffers),
        model=returning(script.module(script.function.model)),
        objective=returning(subscript(loss, "0") if objective.metric_count else loss),
        **optimizer_parts(plan.optimizer),
    )
    return {"train.py": text, "pskd.py": pskd_source(), "data.psk.d": block.data.path}


def _optional(value: float | None) -> Code:
    return Code("None") if value is None else number(value)


def _leaf(ty: TensorType, plan: TrainingPlan) -> Code:
    """Other data may have other lengths, where no parameter's shape depends on them."""
    fixed = {
        var
        for leaf in leaves(plan.objective.tree)
        if isinstance(leaf.type, TensorType)
        for length in leaf.type.lengths
        for var in length.variables
    }
    shape = [
        str(length.at(plan.dims)) if fixed.issuperset(length.variables) else "None"
        for length in sample_type(ty).lengths
    ]
    bound = [2] * (ty.element is Element.BOOL) if ty.bound is None else [ty.bound.at(plan.dims)]
    return call("pskd.Leaf", string(_KINDS[ty.element]), tuple_of(shape), *map(str, bound))


def _batch(ty: Type, tensors: Iterator[Code]) -> Code:
    if isinstance(ty, TupleType):
        return tuple_of([_batch(item, tensors) for item in ty.items])
    assert isinstance(ty, TensorType)
    tensor, axis = next(tensors), batch_axis(ty)
    return method(tensor, "movedim", 0, axis) if axis else tensor
