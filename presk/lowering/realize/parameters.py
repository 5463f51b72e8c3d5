"""How a realization stores each leaf of an entry's arguments."""

from __future__ import annotations

from dataclasses import replace

from presk.core.entry import Entry
from presk.diag import Code, PreskError, did_you_mean
from presk.lowering.realize.realization import Quant, Realization
from presk.types import (
    REAL,
    Leaf,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    buffer_paths,
    is_real,
    leaves,
)
from presk.types.formats import Format

Storage = Format | Quant | None


def leaf_formats(realization: Realization, entry: Entry) -> list[list[Storage]]:
    """For each argument, the storage of each leaf: `None` unless it is real.

    A `Quant` has its `over` as a position from 0 among the axes of the stacked leaf.
    """
    assert not realization.matrices, "`with_matrices` needs the program, and comes first"
    named = _named(realization, entry)
    buffers = [set(buffer_paths(parameter.type)) for parameter in entry.parameters]

    def storage(position: int, leaf: Leaf) -> Storage:
        if not is_real(leaf.type):
            return None
        if leaf.type == REAL and not holds_parameters(entry.parameters[position].type):
            return realization.default.arithmetic
        is_buffer = leaf.path in buffers[position]
        usual = realization.default.arithmetic if is_buffer else realization.default
        return named.get(leaf.path, usual) if position == 0 else usual

    return [
        [storage(position, leaf) for leaf in leaves(parameter.type)]
        for position, parameter in enumerate(entry.parameters)
    ]


def require_master_weights(realization: Realization) -> None:
    """Refuse a realization for training, if it keeps any weight outside its `default`."""
    if realization.matrices:
        message = f"training cannot keep its weights as {realization.matrices_name}"
        raise PreskError(Code.E7001, message, help="train in f32, and then serve it in that format")
    if realization.activations:
        message = "training changes the weights, and `activations` needs compressed ones"
        raise PreskError(Code.E7001, message, help="train in f32, and then compress")
    for field, paths in (("params", realization.params), ("quant", realization.quant)):
        if paths:
            raise PreskError(
                Code.E7001,
                f"training keeps its weights in the `default` type, and the realization has "
                f"`{min(paths)}` in `{field}`",
                help=f"leave out `{field}` while training",
            )


def holds_parameters(ty: Type) -> bool:
    if isinstance(ty, TupleType):
        return any(map(holds_parameters, ty.items))
    return isinstance(ty, TreeType | StackType)


def _named(realization: Realization, entry: Entry) -> dict[str, Format | Quant]:
    """The storage of the parameters that `params` and `quant` name."""
    stated: dict[str, Format | Quant] = {**realization.params, **realization.quant}
    if not stated:
        return {}
    if not entry.parameters or not holds_parameters(entry.parameters[0].type):
        raise PreskError(
            Code.E7001,
            f"the realization names the parameter `{min(stated)}`, "
            f"but the first argument of `{entry.name}` is not a parameter tree",
        )
    reals = {
        leaf.path: leaf.type
        for leaf in leaves(entry.parameters[0].type)
        if isinstance(leaf.type, TensorType) and is_real(leaf.type)
    }
    stacks = {leaf.path: len(leaf.stacks) for leaf in leaves(entry.parameters[0].type)}
    for path, storage in stated.items():
        if path not in reals:
            field = "quant" if isinstance(storage, Quant) else "params"
            raise PreskError(
                Code.E7001,
                f"`{field}` names `{path}`, which is no real parameter of `{entry.name}`",
                notes=[f"the paths are {', '.join(reals)}"],
                help=did_you_mean(path, reals),
            )
        if isinstance(storage, Quant):
            stated[path] = replace(storage, over=_axis(storage.over, reals[path], path))
        if isinstance(own := stated[path], Quant) and own.scaled:
            stated[path] = replace(own, stacks=stacks[path])
    return stated


def _axis(over: int | str, ty: TensorType, path: str) -> int:
    rank = len(ty.axes)
    found = [i for i, axis in enumerate(ty.axes) if over in (axis.name, i, i - rank)]
    if len(found) != 1:
        raise PreskError(
            Code.E7001,
            f"`over` is `{over}` for `{path}`, which is not exactly one axis of `{ty}`",
            help="give an axis name, or a position, which counts from the end if negative",
        )
    return found[0]
