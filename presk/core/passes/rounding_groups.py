"""Rounding groups: the elementwise bindings that run as one loop and round only at its end.

The partition decides bits, so it reads neither sizes nor machine types.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from presk.core.ir import Core, Function, Let, Var
from presk.core.ops import Primitive, Role
from presk.types import TensorType

MAX_NODES = 64


@dataclass(frozen=True)
class RoundingGroup:
    """Bindings in their order. The last is the root, the only one that is stored."""

    members: tuple[Let, ...]

    @property
    def root(self) -> Let:
        return self.members[-1]


def groups(fn: Function) -> list[RoundingGroup]:
    """The groups of the bindings that are the function's own, and not copies of another's."""
    lets = {let.var: (position, let) for position, let in enumerate(fn.body)}
    reads = Counter(arg for let in fn.body for arg in let.args)
    free = {let.var for let in fn.body if _is_elementwise(let) and not is_copy(let)}
    made = []
    for root in reversed(fn.body):
        if root.var not in free:
            continue
        members: list[Let] = []
        inside: Counter[Var] = Counter()  # Reads by members.
        copies = Counter({root.var: 1})  # Occurrences in the group's expression tree.
        size = 1
        # Latest first, so that all of a candidate's readers have been decided before it.
        candidates = [(-lets[root.var][0], root.var.id, root)]
        while candidates:
            let = heapq.heappop(candidates)[2]
            grown = size + copies[let.var] * len(let.args)
            if let is not root and (
                inside[let.var] < reads[let.var]
                or let.var == fn.result
                or _kind(let.var) != _kind(root.var)
                or grown > MAX_NODES
            ):
                continue
            size = grown
            members.append(let)
            free.remove(let.var)
            for arg in let.args:
                if arg in free and not inside[arg]:
                    heapq.heappush(candidates, (-lets[arg][0], arg.id, lets[arg][1]))
                inside[arg] += 1
                copies[arg] += copies[let.var]
        made.append(RoundingGroup(tuple(reversed(members))))
    return made[::-1]


def roots(core: Core, fn: Function) -> dict[int, int]:
    """The number of each grouped binding's root.

    A derivative's copy of a body keeps that body's groups, whatever else reads their members, so
    that a gradient's forward pass computes what the function itself computes.
    """
    root_of = {let.var.id: group.root.var.id for group in groups(fn) for let in group.members}
    if fn.source is not None and any(map(is_copy, fn.body)):
        original = roots(core, core[fn.source])
        copies = (let.var.id for let in fn.body if is_copy(let) and _is_elementwise(let))
        root_of |= {number: original.get(number, number) for number in copies}
    return root_of


def is_copy(let: Let) -> bool:
    return let.derivation is not None and let.derivation.how == "copy"


def _is_elementwise(let: Let) -> bool:
    return isinstance(let.op, Primitive) and let.op.role is Role.ELEMENTWISE


def _kind(var: Var) -> Hashable:
    ty = var.type
    return (ty.shape.open, ty.lengths) if isinstance(ty, TensorType) else ty
