"""Tuples, trees and stacks as the lists of their leaves, in a function under construction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import add

from presk.core import ops
from presk.core.builder import Builder
from presk.core.ir import Let, MakeRecord, Var
from presk.core.ops.structure import leaf_types
from presk.core.value import Value
from presk.types import StackType, TensorType, TreeType, TupleType, Type


@dataclass
class Leafwise:
    """It remembers what it has put together, so a chain of operations stays a chain in each leaf,
    and rounds as it would on one tensor.
    """

    b: Builder
    _leaves: dict[Var, list[Value]] = field(default_factory=dict)
    _joined: set[Var] = field(default_factory=set)

    def leaves(self, x: Value) -> list[Value]:
        """A leaf in a stack has the stack's axis first."""
        if x.var not in self._leaves:
            match x.type:
                case TupleType():
                    parts = self.b.unpack(x)
                case TreeType(fields=fields):
                    parts = [self.b.field(x, name) for name, _ in fields]
                case StackType():
                    parts = self.b.unpack(x.then(ops.Leaves(x.type)))
                case _:
                    return [x]
            self._leaves[x.var] = [leaf for part in parts for leaf in self.leaves(part)]
        return self._leaves[x.var]

    def joined(self, ty: Type, leaves: Iterable[Value]) -> Value:
        """The value of this type with these leaves."""
        given, start = list(leaves), len(self.b.body)
        whole = self._built(ty, iter(given))
        self._leaves[whole.var] = given
        self._joined.update(let.var for let in self.b.body[start:])
        return whole

    def _built(self, ty: Type, leaves: Iterator[Value]) -> Value:
        match ty:
            case TupleType(items):
                return self.b.tuple(*[self._built(item, leaves) for item in items])
            case TreeType(fields=fields):
                return self.b.bind(MakeRecord(), ty, *[self._built(x, leaves) for _, x in fields])
            case StackType():
                return self.b.apply(ops.FromLeaves(ty), *[next(leaves) for _ in leaf_types(ty)])
        return next(leaves)

    def map(self, ty: Type, operation: Callable[..., Value], *operands: Value) -> Value:
        """The operation on each leaf. An operand that is a tensor goes to every leaf."""
        count = len(leaf_types(ty))
        columns = [
            [x] * count if isinstance(x.type, TensorType) else self.leaves(x) for x in operands
        ]
        return self.joined(ty, [operation(*row) for row in zip(*columns, strict=True)])

    def sum(self, x: Value) -> Value:
        """Each leaf's sum, added in the order of the leaves."""
        sums = [leaf.then(ops.Sum()) for leaf in self.leaves(x)]
        return reduce(add, sums) if sums else self.b.real(0)

    def needed(self, result: Var) -> list[Let]:
        """The builder's bindings, without the wholes that nothing reads."""
        read, kept = {result}, []
        for let in reversed(self.b.body):
            if let.var in read or let.var not in self._joined:
                read.update(let.args)
                kept.append(let)
        return kept[::-1]
