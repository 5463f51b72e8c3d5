"""Dimension expressions: linear forms with rational coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

Rational = int | Fraction


class DimVar(NamedTuple):
    """A dimension variable. `scope` keeps equal names apart, and is empty for an entry's."""

    name: str
    scope: str = ""


def _plain(value: Rational) -> Rational:
    return value.numerator if value.denominator == 1 else value


class Dim:
    """`constant + Σ coefficient · variable`, in a normal form, so that `==` compares forms."""

    __slots__ = ("_hash", "constant", "terms")

    def __init__(
        self, constant: Rational = 0, terms: Mapping[DimVar, Rational] | None = None
    ) -> None:
        self.constant = _plain(constant)
        self.terms: tuple[tuple[DimVar, Rational], ...] = (
            tuple(sorted((var, _plain(k)) for var, k in terms.items() if k)) if terms else ()
        )
        self._hash = hash((self.constant, self.terms)) if self.terms else hash(self.constant)

    @staticmethod
    def of(value: Dim | DimVar | Rational) -> Dim:
        if isinstance(value, Dim):
            return value
        return Dim(0, {value: 1}) if isinstance(value, DimVar) else Dim(value)

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def variables(self) -> tuple[DimVar, ...]:
        return tuple(var for var, _ in self.terms)

    def substitute(self, values: Mapping[DimVar, Dim]) -> Dim:
        """Replace the variables that `values` has, all at once."""
        if not self.terms:
            return self
        if not self.constant and len(self.terms) == 1 and self.terms[0][1] == 1:
            return values.get(self.terms[0][0], self)
        total = Dim(self.constant)
        for var, k in self.terms:
            total += values.get(var, Dim.of(var)) * k
        return total

    def at(self, values: Mapping[str, int]) -> Rational:
        """The value when each variable has the value of its name."""
        return _plain(self.constant + sum(k * values[var.name] for var, k in self.terms))

    def __int__(self) -> int:
        assert not self.terms and isinstance(self.constant, int), f"`{self}` is no integer"
        return self.constant

    def __add__(self, other: Dim | Rational) -> Dim:
        other = Dim.of(other)
        terms = dict(self.terms)
        for var, k in other.terms:
            terms[var] = terms.get(var, 0) + k
        return Dim(self.constant + other.constant, terms)

    def __mul__(self, other: Dim | Rational) -> Dim:
        """One factor must be constant."""
        if isinstance(other, Dim):
            if other.terms:
                assert not self.terms, f"`({self}) * ({other})` is not linear"
                return other * self.constant
            other = other.constant
        return Dim(self.constant * other, {var: k * other for var, k in self.terms})

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim | Rational) -> Dim:
        return self + -other

    def __truediv__(self, divisor: Rational) -> Dim:
        return self * (1 / Fraction(divisor))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim):
            return self.constant == other.constant and self.terms == other.terms
        return not self.terms and self.constant == other

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Dim], tuple[Rational, dict[DimVar, Rational]]]:
        return Dim, (self.constant, dict(self.terms))

    def __repr__(self) -> str:
        parts = [(bool(k < 0), _term(max(k, -k), var.name)) for var, k in self.terms]
        if self.constant or not parts:
            parts.append((bool(self.constant < 0), str(abs(self.constant))))
        parts.sort(key=lambda part: part[0])
        text = "".join((" - " if negative else " + ") + term for negative, term in parts)
        return ("-" if parts[0][0] else "") + text[3:]


def _term(k: Rational, name: str) -> str:
    scaled = name if k.numerator == 1 else f"{k.numerator}*{name}"
    return scaled if k.denominator == 1 else f"{scaled}/{k.denominator}"
