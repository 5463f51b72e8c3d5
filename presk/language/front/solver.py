"""The unknowns of one function, and unification."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from presk.diag import Code, counted
from presk.language.front import terms
from presk.language.front.terms import (
    RIGID,
    Arrow,
    Broken,
    Instance,
    Tensor,
    Term,
    Tree,
    Tuple,
    Unknown,
)
from presk.types import Axis, Dim, DimVar, Element
from presk.types.facts import Facts


class Mismatch(Exception):
    """Why two types do not unify. Whoever asked knows where to point."""

    def __init__(self, code: Code, reason: str, help: str | None = None) -> None:
        self.code = code
        self.reason = reason
        self.help = help


class Solver:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._numbers = count(1)
        # For each unknown dimension, its number and the callee's dimension that it stands for.
        self._origins: dict[DimVar, tuple[int, DimVar]] = {}
        self._dims: dict[DimVar, Dim] = {}
        self._prefixes: dict[int, tuple[int | None, tuple[Axis, ...]]] = {}
        self._types: dict[Unknown, Term] = {}
        self._hidden: list[tuple[Dim, Dim]] = []

    def fresh_dim(self, origin: DimVar) -> Dim:
        number = next(self._numbers)
        var = DimVar(origin.name, f"unknown {number}")
        self._origins[var] = number, origin
        return Dim.of(var)

    def fresh_prefix(self) -> int:
        return next(self._numbers)

    def fresh_type(self) -> Unknown:
        return Unknown(next(self._numbers))

    # Reading what is known

    def dim(self, dim: Dim) -> Dim:
        while any(var in self._dims for var, _ in dim.terms):
            dim = dim.substitute(self._dims)
        return dim

    def unknowns(self, dim: Dim) -> list[DimVar]:
        return [var for var in self.dim(dim).variables if var in self._origins]

    def resolved(self, term: Term) -> Term:
        """The term with every solved unknown replaced."""
        return terms.rewritten(term, self._resolved_leaf)

    def _resolved_leaf(self, leaf: Term) -> Term:
        while isinstance(leaf, Unknown) and leaf in self._types:
            leaf = self._types[leaf]
        if isinstance(leaf, Tensor):
            return self.tensor(leaf)
        if isinstance(leaf, Tuple | Arrow | Tree):
            return self.resolved(leaf)
        return terms.with_dims(leaf, self.dim)

    def tensor(self, tensor: Tensor) -> Tensor:
        prefix, axes = tensor.prefix, tensor.axes
        while prefix in self._prefixes:
            prefix, leading = self._prefixes[prefix]
            axes = leading + axes
        axes = tuple([Axis(self.dim(axis.length), axis.name) for axis in axes])
        bound = None if tensor.bound is None else self.dim(tensor.bound)
        return Tensor(tensor.element, axes, prefix, bound)

    # Unification

    def attempt(self, step: Callable[[], None], *, keep: bool = True) -> Mismatch | None:
        """Why the step fails, if it does. Only a kept success solves unknowns."""
        tables: list[dict[Any, Any]] = [self._dims, self._prefixes, self._types]
        sizes = [len(table) for table in tables]
        failure = None
        try:
            step()
        except Mismatch as mismatch:
            failure = mismatch
        if failure or not keep:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
        return failure

    def unify(self, wanted: Term, actual: Term) -> None:
        wanted, actual = self.resolved(wanted), self.resolved(actual)
        match wanted, actual:
            case (Broken(), _) | (_, Broken()):
                pass
            case Unknown() as newer, Unknown() as older if newer.number >= older.number:
                if newer != older:
                    self._types[newer] = older
            case (other, Unknown() as unknown) | (Unknown() as unknown, other):
                if unknown in terms.parts(other):
                    raise Mismatch(Code.E2002, "the type would have to contain itself")
                self._types[unknown] = other
            case Tensor() as a, Tensor() as b if a.element is b.element:
                if a.bound is not None and b.bound is not None:
                    self.equate(a.bound, b.bound, "index bounds")
                self.unify_shapes(a, b)
            case Tuple(left), Tuple(right):
                self._unify_all(left, right, "component")
            case Arrow(left, first), Arrow(right, second):
                self._unify_all(left, right, "parameter")
                self.unify(first, second)
            case Tree(first), Tree(second):
                self.unify(first, second)
            case terms.Stack() as stack, terms.Stack() as like:
                self.equate(stack.count, like.count, "stacks' counts")
                self.unify(stack.layer, like.layer)
            case Instance() as one, Instance() as two:
                if one.module is not two.module:
                    raise Mismatch(Code.E2002, "the modules differ")
                for pair in zip(one.arguments, two.arguments, strict=True):
                    self.equate(*pair, "module's arguments")
                self._hidden += zip(one.hidden, two.hidden, strict=True)
            case _ if wanted != actual:
                raise Mismatch(Code.E2002, f"{kind_of(actual)} is not {kind_of(wanted)}")

    def _unify_all(self, wanted: Sequence[Term], actual: Sequence[Term], noun: str) -> None:
        if len(wanted) != len(actual):
            reason = f"it has {counted(len(actual), noun)} where {len(wanted)} must be"
            raise Mismatch(Code.E2002, reason)
        for pair in zip(wanted, actual, strict=True):
            self.unify(*pair)

    def unify_shapes(self, wanted: Tensor, actual: Tensor) -> None:
        a, b = self.tensor(wanted), self.tensor(actual)
        shared = min(len(a.axes), len(b.axes))
        rest_a, rest_b = (tensor.axes[: len(tensor.axes) - shared] for tensor in (a, b))
        if a.prefix != b.prefix or rest_a or rest_b:
            # Solving the newer unknown keeps chains of solutions short.
            sides = [(a.prefix, rest_a, b.prefix, rest_b), (b.prefix, rest_b, a.prefix, rest_a)]
            for own, rest, other, taken in sorted(sides, key=lambda side: -(side[0] or 0)):
                if own and own != other and not rest:
                    self._prefixes[own] = other, taken
                    break
            else:
                if RIGID in (a.prefix, b.prefix) and a.prefix != b.prefix:
                    raise Mismatch(Code.E2003, "`...` stands for any axes, and matches only itself")
                reason = (
                    f"it has {counted(len(b.axes), 'axis', 'axes')} where {len(a.axes)} must be"
                )
                raise Mismatch(Code.E2003, reason)
        self.unify_axes(a.axes[len(rest_a) :], b.axes[len(rest_b) :])

    def unify_axes(self, wanted: Sequence[Axis], actual: Sequence[Axis]) -> None:
        for a, b in zip(wanted, actual, strict=True):
            if a.name and b.name and a.name != b.name:
                reason = f"the axis `{b.name}` stands where `{a.name}` must"
                raise Mismatch(Code.E2003, reason, self._naming_hint(a, b, actual))
            self.equate(a.length, b.length)

    def _naming_hint(self, wanted: Axis, found: Axis, axes: Sequence[Axis]) -> str | None:
        if any(axis.name == wanted.name for axis in axes):
            return f"swap the two: `transpose(axis {found.name}, axis {wanted.name}, x)`"
        if self.attempt(lambda: self.equate(wanted.length, found.length), keep=False):
            return None
        return f"if they are one axis, write `rename(axis {found.name}, {wanted.name}, x)`"

    def equate(self, wanted: Dim, actual: Dim, what: str = "lengths") -> None:
        if wanted == actual or self._solve(wanted - actual):
            return
        wanted, actual = self.dim(wanted), self.dim(actual)
        if verdict := self.facts.equal(wanted, actual):
            return
        reason = f"the {what} `{wanted}` and `{actual}`"
        if verdict.counterexample == ():
            raise Mismatch(Code.E2006, f"{reason} differ")
        raise Mismatch(Code.E2006, f"{reason} must be equal, which {verdict.reason}")

    def _solve(self, zero: Dim) -> bool:
        zero = self.dim(zero)
        solvable = [
            (self._origins[var][0], var, k) for var, k in zero.terms if var in self._origins
        ]
        if solvable:
            _, var, k = max(solvable)
            self._dims[var] = Dim.of(var) - zero / k
        return bool(solvable)

    # The end of the function

    def settle_hidden(self) -> None:
        """A dimension that nothing else has fixed takes its value from the tree that has it."""
        for wanted, actual in self._hidden:
            self._solve(wanted - actual)

    def generalize(self, term: Term, declare: Callable[[str], DimVar]) -> None:
        """Makes the unknowns of a parameter's type the function's own dimensions and prefix."""
        term = self.resolved(term)
        for var in terms.variables(term):
            if var in self._origins:
                self._dims[var] = Dim.of(declare(var.name))
        for part in terms.parts(term):
            if isinstance(part, Tensor) and part.prefix:
                self._prefixes[part.prefix] = RIGID, ()

    def final_dim(self, dim: Dim) -> Dim:
        """An unknown that was never solved is left as the callee's own, unbound, dimension."""
        dim = self.dim(dim)
        left = {var: Dim.of(self._origins[var][1]) for var in self.unknowns(dim)}
        return dim.substitute(left) if left else dim

    def final(self, term: Term) -> Term:
        """Only a lambda that is never applied leaves a type or a prefix unknown. Any will do."""

        def leaf(part: Term) -> Term:
            if isinstance(part, Unknown):
                return terms.REAL
            if isinstance(part, Tensor) and part.prefix:
                part = replace(part, prefix=None)
            return terms.with_dims(part, self.final_dim)

        return terms.rewritten(self.resolved(term), leaf)


def kind_of(term: Term) -> str:
    """What a type is, in the words of a message."""
    match term:
        case Tensor(Element.REAL):
            return "a real tensor"
        case Tensor(Element.INDEX):
            return "an index tensor"
        case Tensor():
            return "a mask"
        case Tuple():
            return "a tuple"
        case Arrow():
            return "a function"
        case Tree():
            return "a parameter tree"
        case Instance() | terms.Stack() | terms.Composition():
            return "a module"
    return f"{'an' if str(term) in ('int', 'f64') else 'a'} `{term}`"
