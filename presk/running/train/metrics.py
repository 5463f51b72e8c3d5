"""The names under which a run logs what its objective returns after the loss."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, count

from presk.core.entry import Entry
from presk.core.ir import Call, Core, Function, MakeTuple, Project, Var
from presk.types import leaves

HELD_OUT = "val_"
# What every record has, in the order of a log's columns.
COLUMNS = ("step", "epoch", "loss", "lr", "grad_norm", "ms")


def metric_names(core: Core, objective: Entry, further: Iterable[str] = ()) -> tuple[str, ...]:
    """Each is named for its `let`, or else for the function that gives it.

    A name that is taken, as its held-out form may be too, gets a number.
    """
    fn, taken, names = core[objective.function], {*COLUMNS, *further, f"{HELD_OUT}loss"}, []
    for leaf in leaves(objective.result)[1:]:
        path = [int(step) for step in leaf.path.split(".")]
        stem = next(_names(core, fn, fn.result, path), "metric")
        spellings = chain([stem], (f"{stem}_{n}" for n in count(2)))
        names.append(name := next(x for x in spellings if taken.isdisjoint([x, HELD_OUT + x])))
        taken |= {name, HELD_OUT + name}
    return tuple(names)


def _names(core: Core, fn: Function, var: Var, path: list[int]) -> Iterator[str]:
    """Those of the component at `path` of a variable, from the nearest to the farthest."""
    if var.name and not path:
        yield var.name
    let = next((let for let in fn.body if let.var == var), None)
    match let and let.op:
        case MakeTuple() if let:
            yield from _names(core, fn, let.args[path[0]], path[1:])
        case Project(index) if let:
            yield from _names(core, fn, let.args[0], [index, *path])
        case Call(callee) if path:
            yield from _names(core, core[callee], core[callee].result, path)
        case Call(callee):
            yield callee.rpartition(".")[2]
