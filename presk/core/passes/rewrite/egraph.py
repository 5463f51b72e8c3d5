"""An e-graph of Core operations: classes of nodes that are known to have one value and type.

Classes and nodes are numbered as they arrive and always visited in that order, so nothing here
depends on hashes or addresses.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from presk.core.ir import Constant, Let, Op, Var
from presk.types import Type


@dataclass(frozen=True, slots=True)
class Parameter:
    var: Var


@dataclass(eq=False, slots=True)
class Node:
    """`source` is the binding that the node is, or that `rule` was rewriting when it was made."""

    number: int
    op: Op | Parameter
    args: tuple[int, ...]
    head: int  # Equal for equal operations and result types.
    source: Let | None
    rule: str


@dataclass(slots=True)
class _Class:
    ty: Type
    nodes: list[Node]
    by_kind: dict[type, list[Node]] = field(default_factory=dict)


class EGraph:
    """A class is named by the number of its first node."""

    def __init__(self) -> None:
        self._parents: list[int] = []
        self._classes: dict[int, _Class] = {}
        self._types: dict[Type, Type] = {}
        self._heads: dict[Hashable, int] = {}
        self._known: dict[tuple[int, tuple[int, ...]], int] = {}

    def __len__(self) -> int:
        """How many nodes were ever added."""
        return len(self._parents)

    def find(self, number: int) -> int:
        """The class of a node, or the present name of a class."""
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    def type_of(self, number: int) -> Type:
        """Equal types are one object here, so `is` compares them."""
        return self._classes[self.find(number)].ty

    def nodes(self) -> Iterator[Node]:
        for equal in self._classes.values():
            yield from equal.nodes

    def members(self, number: int, kind: type) -> list[Node]:
        """The nodes of a class whose operations are of exactly this kind, at the last `rebuild`."""
        return self._classes[self.find(number)].by_kind.get(kind, [])

    def add(
        self, op: Op | Parameter, ty: Type, args: tuple[int, ...], source: Let | None, rule: str
    ) -> int:
        ty = self._types.setdefault(ty, ty)
        # 0.0 and −0.0 are equal numbers, but different constants.
        spelling = isinstance(op, Constant) and isinstance(op.value, float) and op.value.hex()
        head = self._heads.setdefault((op, spelling, id(ty)), len(self._heads))
        args = tuple(map(self.find, args))
        number = self._known.setdefault((head, args), len(self))
        if number == len(self):
            self._parents.append(number)
            self._classes[number] = _Class(ty, [Node(number, op, args, head, source, rule)])
        return self.find(number)

    def union(self, first: int, second: int) -> bool:
        """Whether the classes were distinct."""
        older, newer = sorted((self.find(first), self.find(second)))
        if older != newer:
            self._parents[newer] = older
            self._classes[older].nodes += self._classes.pop(newer).nodes
        return older != newer

    def rebuild(self) -> None:
        """Merges the nodes whose operands have become equal, and keeps the first of each."""
        merged = True
        while merged:
            merged = False
            self._known = {}
            for node in sorted(self.nodes(), key=lambda node: node.number):
                node.args = tuple(map(self.find, node.args))
                first = self._known.setdefault((node.head, node.args), node.number)
                merged |= self.union(first, node.number)
        for equal in self._classes.values():
            distinct = (n for n in equal.nodes if self._known[n.head, n.args] == n.number)
            equal.nodes = sorted(distinct, key=lambda node: node.number)
            equal.by_kind = {}
            for node in equal.nodes:
                equal.by_kind.setdefault(type(node.op), []).append(node)
