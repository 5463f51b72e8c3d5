"""Polynomials in an entry's dimensions: strides, offsets and counts of bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from presk.types.dims import Dim, Rational

Monomial = tuple[str, ...]


class Polynomial:
    """Never constant: arithmetic whose result is constant gives an `int`."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, Rational], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms_of(other)]) if other else self

    __radd__ = __add__

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        pairs = ((a, b) for a in self.terms for b in terms_of(other))
        return _collect((tuple(sorted(a[0] + b[0])), a[1] * b[1]) for a, b in pairs)

    __rmul__ = __mul__

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        def term(names: Monomial, k: Rational) -> str:
            return "*".join(([] if k == 1 and names else [str(k)]) + list(names))

        return " + ".join(term(*each) for each in reversed(self.terms)).replace("+ -", "- ")


Size = int | Polynomial


def terms_of(size: Size) -> tuple[tuple[Monomial, Rational], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collect(terms: Iterable[tuple[Monomial, Rational]]) -> Size:
    total: dict[Monomial, Rational] = {}
    for names, k in terms:
        total[names] = total.get(names, 0) + k
    kept = tuple(sorted((names, k) for names, k in total.items() if k))
    if any(names for names, _ in kept):
        return Polynomial(kept)
    return int(kept[0][1]) if kept else 0


def variable(name: str) -> Size:
    return Polynomial((((name,), 1),))


def size_of(dim: Dim) -> Size:
    return _collect([((), dim.constant), *(((var.name,), k) for var, k in dim.terms)])


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def variables(size: Size) -> set[str]:
    return {name for names, _ in terms_of(size) for name in names}


def rename(size: Size, old: str, new: str) -> Size:
    if isinstance(size, int):
        return size
    return _collect(
        (tuple(sorted(new if name == old else name for name in names)), k)
        for names, k in size.terms
    )


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    total: Rational = 0
    for names, k in size.terms:
        for name in names:
            k *= values[name]
        total += k
    return int(total)
