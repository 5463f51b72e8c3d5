"""Contracts an `ein` of three operands or more in pairs, in a cheap order.

    %3 = ein [t, e, f] [t, e] [e, f, d] -> [t, d]

becomes

    %4 = mul %0 %1
    %3 = ein [t, e, f] [e, f, d] -> [t, d]

The order decides bits. So it is chosen here, and not by a library whose next version may choose
another, and it reads only the lengths that the source states: one program serves all sizes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Function, Let
from presk.core.ops.contraction import PREFIX, distinct
from presk.core.value import Value

# What a dimension counts as, and the axes of a `...` together.
ASSUMED_LENGTH = 256
# Every order of so many operands is tried. Of more, the first ones are contracted first.
SEARCHED = 7

Names = tuple[str, ...]
Operand = tuple[Value, Names]
# An operand's position, or a pair of orders.
Order: TypeAlias = "int | tuple[Order, Order]"


def in_pairs(fn: Function) -> Function:
    """The products in between get new numbers, so the other sites keep theirs."""
    if not any(_is_long(let) for let in fn.body):
        return fn
    b = Builder(1 + max(var.id for var in (*fn.params, *(let.var for let in fn.body))))
    for let in fn.body:
        if isinstance(let.op, ops.Ein) and _is_long(let):
            b.span = let.span
            _Contraction(let.op, [b.value(arg) for arg in let.args]).emit()
            b.body[-1] = replace(b.body[-1], var=let.var)
        else:
            b.body.append(let)
    return replace(fn, body=tuple(b.body))


def _is_long(let: Let) -> bool:
    return isinstance(let.op, ops.Ein) and len(let.args) > 2


class _Contraction:
    def __init__(self, op: ops.Ein, values: Sequence[Value]) -> None:
        self.output = op.output
        self.operands: list[Operand] = list(zip(values, op.inputs, strict=True))
        # How often each name is still to be read, by an operand or by the result.
        self.reads = Counter(name for names in (op.output, *op.inputs) for name in distinct(names))
        self.lengths = {PREFIX: ASSUMED_LENGTH} | {
            name: max(int(length.constant + ASSUMED_LENGTH * sum(k for _, k in length.terms)), 1)
            for x, names in self.operands
            for name, length in zip(names[::-1], x.tensor.lengths[::-1], strict=False)
            if name != PREFIX
        }

    def emit(self) -> None:
        waiting = [self._reduced(*operand) for operand in self.operands][::-1]
        while len(waiting) > 1:
            group = [waiting.pop() for _ in range(min(SEARCHED, len(waiting)))]
            order = _cheapest([names for _, names in group], self.reads, self.lengths)
            waiting.append(self._contracted(order, group, is_last=not waiting))

    def _reduced(self, x: Value, names: Names) -> Operand:
        """Its diagonal, summed over the names that nothing else has."""
        kept = tuple(name for name in distinct(names) if self.reads[name] > 1)
        return (x, names) if kept == names else (x.then(ops.Ein((names,), kept)), kept)

    def _contracted(self, order: Order, group: Sequence[Operand], is_last: bool = False) -> Operand:
        if isinstance(order, int):
            return group[order]
        (a, left), (b, right) = (self._contracted(half, group) for half in order)
        self.reads.subtract(name for name in left if name in right)
        both = distinct(left + right if len(left) >= len(right) else right + left)
        kept = sorted((name for name in both if self.reads[name] > 1), key=PREFIX.__ne__)
        output = self.output if is_last else tuple(kept)
        if output == both and both in (left, right):
            align = tuple(_align(names, output) for names in (left, right))
            return a.then(ops.Mul(align=align), b), output
        return a.then(ops.Ein((left, right), output), b), output


def _align(names: Names, output: Names) -> ops.Align:
    return tuple(output.index(name) - len(output) for name in names if name != PREFIX)


def _cheapest(group: Sequence[Names], reads: Counter[str], lengths: Mapping[str, int]) -> Order:
    """The order with the fewest multiplications and stores. A tie goes to the written order."""

    def size(names: Iterable[str]) -> int:
        return math.prod(lengths[name] for name in names)

    @cache
    def left_by(members: int) -> frozenset[str]:
        inside = Counter(
            name for k, names in enumerate(group) if members >> k & 1 for name in names
        )
        return frozenset(name for name, count in inside.items() if count < reads[name])

    @cache
    def best(members: int) -> tuple[int, Order]:
        if members.bit_count() == 1:
            return 0, members.bit_length() - 1
        lowest, options = members & -members, []
        for first in sorted(range(lowest, members), key=int.bit_count, reverse=True):
            if first & lowest and first & members == first:
                second = members - first
                (own, left), (other, right) = best(first), best(second)
                cost = own + other + size(left_by(first) | left_by(second)) + size(left_by(members))
                options.append((cost, (left, right)))
        return min(options, key=lambda option: option[0])

    return best((1 << len(group)) - 1)[1]
