"""Every entry of a program, including the three that its optimizer adds.

Those are the trainer's own functions with literals for their numbers, so a site has the same number
in both forms. They train every parameter, and keep no average.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from presk.core.builder import Builder
from presk.core.entry import Entry, Parameter
from presk.core.ir import Call, Constant, Core, Function, Let, MakeRecord
from presk.core.leafwise import Leafwise
from presk.core.prune import prune
from presk.core.value import Value
from presk.language.front import Checked
from presk.language.front.blocks.groups import Numbers
from presk.running.call.arrays import objects
from presk.running.call.inputs import synthesize_arguments
from presk.running.pipeline import Options
from presk.running.train.optimizer import check_numbers, storage_format
from presk.running.train.scalars import make_update
from presk.running.train.update import TIME, Update, function_names
from presk.types import (
    REAL,
    Binding,
    ScalarType,
    TupleType,
    Type,
    buffer_paths,
    flatten,
    leaves,
    unflatten,
)

SYNTHESIZED_TIME = {"t": 3, "total": 10}


class OptimizerEntry(Entry):
    """One that the optimizer of a `training run` adds."""


def optimizer_entries(checked: Checked) -> tuple[str, ...]:
    """`KIND.init(θ)`, `KIND.lr(t, total)` and `KIND.step(θ, s, g, t, total)`, if there is a run."""
    return function_names(checked.training.optimizer.name) if checked.training else ()


def entry_names(checked: Checked) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*checked.entries, *optimizer_entries(checked))))


def find_entry(checked: Checked, text: str, options: Options) -> tuple[Core, Entry]:
    """The entry of this name, and the Core that holds its function."""
    training = checked.training
    if training is None or text not in optimizer_entries(checked):
        return checked.core, checked.entry(text)
    buffers = set(buffer_paths(training.tree))
    paths = [leaf.path for leaf in leaves(training.tree) if leaf.path not in buffers]
    update, numbers = make_update(replace(training.optimizer, ema=None), training.tree, paths)
    if text == update.step_name and not options.device.is_exact:
        check_numbers(update, numbers, storage_format(options.realization, update.kind))
    core = checked.core.including(_literal_functions(update, numbers))
    # As in any entry, all the file's dimensions may be given.
    return core, OptimizerEntry(**vars(entry_of(core[text], checked.entry(training.objective))))


def _literal_functions(update: Update, numbers: Numbers) -> list[Function]:
    tree, (init, rate, step) = update.model, function_names(update.kind)
    functions = {**update.initial.functions, **update.core.functions}
    state_type, names = _state_type(update)
    paths = [leaf.path for leaf in leaves(tree)]

    def state_of(new: _Wrapping, flat: Value) -> Value:
        return new.parts.joined(state_type, (new.b.field(flat, name) for name in names))

    new = _Wrapping(functions[init], numbers)
    new.define(0, new.param(tree, "θ", paths))
    functions[init] = new.finish(state_of(new, *new.results()))

    new = _Wrapping(functions[step], numbers, rate)
    theta = new.param(tree, "θ", paths)
    new.define(1, theta)
    new.define(2, new.param(state_type, "s", names))
    new.define(0, new.param(tree, "g", paths))
    moved, state, _ = new.results(keep=TIME)
    theta |= {path: new.b.field(moved, path) for path in update.trained}
    weights = new.parts.joined(tree, theta.values())
    functions[step] = new.finish(new.b.tuple(weights, state_of(new, state)))

    labels = {"lr": dict(update.base.labels)["lr"], **dict(update.base.curve.labels)}
    new = _Wrapping(functions[rate], {name: numbers[label] for name, label in labels.items()})
    functions[rate] = new.finish(*new.results(keep=TIME))
    return list(functions.values())


def _state_type(update: Update) -> tuple[Type, list[str]]:
    """With its leaves' names. One elementwise optimizer has trees where its own type has `...`."""
    flat, trees = update.state_type, len(update.trained) == len(leaves(update.model))
    names = [name for name, _ in flat.fields]
    if len(update.parts) > 1 or not update.is_elementwise or not trees:
        return flat, names

    def on_trees(ty: Type) -> Type:
        if isinstance(ty, TupleType):
            return TupleType(tuple(map(on_trees, ty.items)))
        return ty if ty == REAL else update.model

    nested = on_trees(update.parts[0].algorithm.pair.step.entry.parameters[1].type)
    by_path = {name.partition(":")[2]: name for name in names}
    return nested, [by_path[leaf.path] for leaf in leaves(nested)]


class _Wrapping:
    """Puts bindings before and after a function's body, whose own keep their numbers.

    Calls of `rate` lose the arguments that it no longer takes.
    """

    def __init__(self, fn: Function, numbers: Numbers, rate: str | None = None) -> None:
        self._fn, self._numbers, self._rate = fn, numbers, rate
        self.b = Builder(1 + max(x.id for x in (*fn.params, *(let.var for let in fn.body))))
        self.parts = Leafwise(self.b)

    def param(self, ty: Type, name: str, names: Sequence[str]) -> dict[str, Value]:
        return dict(zip(names, self.parts.leaves(self.b.param(ty, name)), strict=True))

    def define(self, position: int, tensors: Mapping[str, Value]) -> None:
        """A flat tree among the function's parameters."""
        var = self._fn.params[position]
        args = tuple(tensors[leaf.path].var for leaf in leaves(var.type))
        self.b.body.append(Let(var, MakeRecord(), args))

    def results(self, keep: Collection[str] = ()) -> list[Value]:
        b = self.b
        for var in self._fn.params:
            if var.name in keep:
                b.params.append(var)
            elif var.name in self._numbers and isinstance(var.type, ScalarType):
                number = self._numbers[var.name]
                assert not callable(number), "no block has a function in Python"
                b.body.append(Let(var, Constant(number), ()))
        for let in self._fn.body:
            is_rate = isinstance(let.op, Call) and let.op.callee == self._rate
            b.body.append(replace(let, args=let.args[: len(TIME)]) if is_rate else let)
        result = b.value(self._fn.result)
        return b.unpack(result) if isinstance(result.type, TupleType) else [result]

    def finish(self, result: Value) -> Function:
        return prune(self.b.finish(self._fn.name, result, self._fn.dims))


def entry_of(fn: Function, like: Entry) -> Entry:
    """The entry of a generated function over the dimensions, and within the bounds, of another."""
    parameters = tuple(Parameter(param.name or str(param), param.type) for param in fn.params)
    binding = Binding.identity(fn.dims)
    return Entry(
        fn.name, fn.name, like.dims, binding, parameters, fn.result.type, like.bounds, like.floors
    )


def inputs(
    entry: Entry,
    dims: Mapping[str, int],
    seed: int,
    skip: Collection[int] = (),
    bits: int | None = None,
) -> dict[int, Any]:
    """The synthesized arguments by position. An optimizer's state is squares, as a second moment
    must be, but for the first of a pair.

    `bits` is the precision of those squares on the reference.
    """
    arguments = synthesize_arguments(entry, dims, seed, skip)
    if not isinstance(entry, OptimizerEntry):
        return arguments
    for position in arguments:
        parameter = entry.parameters[position]
        if parameter.name in SYNTHESIZED_TIME:
            arguments[position] = SYNTHESIZED_TIME[parameter.name]
        elif parameter.name == "s":
            ty = parameter.type
            signed = len(leaves(ty.items[0])) if isinstance(ty, TupleType) and ty.items[1:] else 0
            state = flatten(ty, arguments[position])
            state[signed:] = [_square(leaf, bits) for leaf in state[signed:]]
            arguments[position] = unflatten(ty, state)
    return arguments


def _square(array: Any, bits: int | None) -> Any:
    if bits is None:
        return np.asarray(array * array)
    import gmpy2

    return objects(gmpy2.context(precision=bits).square, array)
