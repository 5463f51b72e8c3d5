"""Every entry of a program, including the three that its optimizer adds."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from presk.core.entry import Entry, Parameter
from presk.core.ir import Core, Function
from presk.language.front import Checked
from presk.running.call.arrays import objects
from presk.running.call.dims import dimensions_of
from presk.running.call.inputs import synthesize_arguments
from presk.running.pipeline import Options
from presk.running.train import adamw
from presk.running.train.optimizer import check_moments, storage_format
from presk.types import Binding, DimVar, flatten, unflatten

OPTIMIZER_ENTRIES = (adamw.INIT, adamw.RATE, adamw.STEP)
SYNTHESIZED_TIME = {"t": 3, "total": 10}


def entry_names(checked: Checked) -> tuple[str, ...]:
    generated = OPTIMIZER_ENTRIES if checked.training else ()
    return tuple(dict.fromkeys((*checked.entries, *generated)))


def find_entry(checked: Checked, text: str, options: Options) -> tuple[Core, Entry]:
    """The entry of this name, and the Core that holds its function."""
    training = checked.training
    if training is None or text not in OPTIMIZER_ENTRIES:
        return checked.core, checked.entry(text)
    if text == adamw.STEP and not options.device.is_exact:
        check_moments(training.optimizer, storage_format(options.realization))
    dims = [DimVar(name) for name in dimensions_of(training.tree)]
    core = checked.core.including(adamw.literal_functions(training.tree, dims, training.optimizer))
    # As in any entry, all the file's dimensions may be given.
    objective = checked.entry(training.objective)
    return core, entry_of(core[text], objective)


def entry_of(fn: Function, like: Entry) -> Entry:
    """The entry of a generated function over the dimensions, and within the bounds, of another."""
    parameters = tuple(Parameter(param.name or str(param), param.type) for param in fn.params)
    binding = Binding.identity(fn.dims)
    return Entry(fn.name, fn.name, like.dims, binding, parameters, fn.result.type, like.bounds)


def inputs(
    entry: Entry,
    dims: Mapping[str, int],
    seed: int,
    skip: Collection[int] = (),
    bits: int | None = None,
) -> dict[int, Any]:
    """The synthesized arguments by position. An optimizer's second moment is a square.

    `bits` is the precision of that square on the reference.
    """
    arguments = synthesize_arguments(entry, dims, seed, skip)
    if entry.function not in OPTIMIZER_ENTRIES:
        return arguments
    for position in arguments:
        parameter = entry.parameters[position]
        if parameter.name in SYNTHESIZED_TIME:
            arguments[position] = SYNTHESIZED_TIME[parameter.name]
        elif parameter.name == "s":
            tree = entry.parameters[0].type
            first, second = arguments[position]
            squares = [_square(leaf, bits) for leaf in flatten(tree, second)]
            arguments[position] = (first, unflatten(tree, squares))
    return arguments


def _square(array: Any, bits: int | None) -> Any:
    if bits is None:
        return np.asarray(array * array)
    import gmpy2

    return objects(gmpy2.context(precision=bits).square, array)
