"""Walks an entry without running it, carrying one fact for each leaf of each value."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from presk.core.algebra import Algebra
from presk.core.defined import entry_frame
from presk.core.entry import Entry
from presk.core.evaluate import Evaluator, Frame, emitted_type
from presk.core.ir import Constant, Core, Fold, Let, Var, site_name
from presk.core.ops import FromLeaves, Leaves, Primitive, Use
from presk.diag.limits import deep_stack
from presk.types import (
    Leaf,
    StackType,
    TreeType,
    TupleType,
    Type,
    flatten,
    is_real,
    leaves,
    unflatten,
)

Fact = TypeVar("Fact")


def site_of(frame: Frame, var: Var) -> str:
    return site_name(frame.function.name, var.id)


def leaf_site(frame: Frame, param: Var, leaf: Leaf) -> str:
    """The name under which an envelope holds one leaf of an argument."""
    return site_of(frame, param) + (f".{leaf.path}" if leaf.path else "")


def _is_compound(ty: Type) -> bool:
    return isinstance(ty, TupleType | TreeType | StackType)


class Flow(Evaluator, Generic[Fact]):
    """Every call and every layer is walked. One fact stands for all layers of a stacked leaf."""

    def __init__(self, core: Core, entry: Entry) -> None:
        super().__init__(core)
        self.entry = entry

    @abstractmethod
    def argument(self, site: str, position: int, number: int, leaf: Leaf) -> Fact:
        """The fact of the leaf of this number in the argument at this position."""

    @abstractmethod
    def step(self, frame: Frame, let: Let, op: Primitive, use: Use, operands: list[Fact]) -> Fact:
        """The fact of one leaf of a primitive's result."""

    @abstractmethod
    def join(self, facts: Sequence[Fact]) -> Fact:
        """A fact that covers all of these, or that of a constant if there are none."""

    @abstractmethod
    def bound(self, frame: Frame, let: Let, fact: Fact) -> Fact:
        """The fact of a real tensor, once a site has it as its value."""

    @property
    def algebra(self) -> Algebra:
        raise AssertionError("a flow computes no tensor")

    def walk(self, dims: Mapping[str, int]) -> list[Fact]:
        """The facts of the result's real leaves."""
        frame, args = entry_frame(self.core, self.entry, dims), []
        for position, param in enumerate(frame.function.params):
            ty = frame.binding.type(param.type)
            facts = [
                self.argument(leaf_site(frame, param, leaf), position, number, leaf)
                for number, leaf in enumerate(leaves(ty))
            ]
            args.append(unflatten(ty, facts))
        with deep_stack():
            result = flatten(self.entry.result, self.run(frame, args))
        pairs = zip(leaves(self.entry.result), result, strict=True)
        return [fact for leaf, fact in pairs if is_real(leaf.type)]

    def binding(self, frame: Frame, let: Let, args: Sequence[Any]) -> Any:
        if isinstance(let.op, Constant):
            return self.join([])
        value = super().binding(frame, let, args)
        return self.bound(frame, let, value) if is_real(let.var.type) else value

    def primitive(self, frame: Frame, let: Let, op: Primitive, args: Sequence[Any]) -> Any:
        """A leaf of a tree comes from the operands' leaves of its path, and a tensor from all."""
        use = frame.use(let)
        operands = [
            dict(zip((leaf.path for leaf in leaves(ty)), flatten(ty, x), strict=True))
            for ty, x in zip(use.operands, args, strict=True)
        ]
        if not _is_compound(use.result):
            return self.step(frame, let, op, use, [x for paths in operands for x in paths.values()])
        if isinstance(op, Leaves | FromLeaves):
            # The same tensors in the same order, under other paths.
            tensors = (x for paths in operands for x in paths.values())
            return unflatten(use.result, [self.step(frame, let, op, use, [x]) for x in tensors])
        facts = [
            self.step(frame, let, op, use, [x[leaf.path if "" not in x else ""] for x in operands])
            for leaf in leaves(use.result)
        ]
        return unflatten(use.result, facts)

    def fold(self, frame: Frame, let: Let, op: Fold, args: Sequence[Any]) -> Any:
        stack, acc, *extras = args
        emitted = []
        for index in op.order(frame.binding):
            inner = frame.enter(self.core[op.callee], let, op.step(index))
            before, acc = acc, self.run(inner, [stack, acc, *extras])
            if op.until and index:
                stopped, ty = self.stops(frame, let, before, extras), let.var.type
                pairs = zip(flatten(ty, before), flatten(ty, acc), strict=True)
                acc = unflatten(ty, [self.join([*pair, stopped]) for pair in pairs])
            if op.emits:
                acc, layer = acc
                emitted.append(layer)
        if not op.emits:
            return acc
        ty = emitted_type(frame, let)
        layers = [flatten(ty, layer) for layer in emitted]
        joined = (self.join([layer[k] for layer in layers]) for k in range(len(leaves(ty))))
        return acc, unflatten(ty, joined)
