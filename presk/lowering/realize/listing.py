"""The rounding groups of a program as text."""

from __future__ import annotations

from collections.abc import Iterator

from presk.core.ir import Core, Function, Let, site_name
from presk.core.passes.rounding_groups import roots
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import nests


def show_groups(core: Core, realization: Realization) -> str:
    """A line for each group: its root's site and type, its steps, its inputs and what it saves."""
    lines = (line for fn in core.functions.values() for line in _groups(core, fn, realization))
    return "".join(f"{line}\n" for line in lines)


def _groups(core: Core, fn: Function, realization: Realization) -> Iterator[str]:
    nest_of, root_of = nests(core, fn, realization), roots(core, fn)
    groups: dict[int, list[Let]] = {}
    for let in fn.body:
        if let.var.id in root_of:
            groups.setdefault(root_of[let.var.id], []).append(let)
    for root, members in groups.items():
        inside = {let.var for let in members}
        inputs = dict.fromkeys(str(x) for let in members for x in let.args if x not in inside)
        steps = ", ".join(f"{let.var} {let.op}" for let in members)
        stored = nest_of[members[0].var.id].format
        yield (
            f"{site_name(fn.name, root)} : {stored}  steps {steps};  inputs {', '.join(inputs)};  "
            f"launches saved {len(members) - 1}"
        )
