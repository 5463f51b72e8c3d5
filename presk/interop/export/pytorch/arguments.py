"""What a function can read from its arguments: its dimensions, and the type of its reals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import lcm

from presk.interop.export.pytorch.code import Code, binary, number, string, subscript
from presk.interop.export.pytorch.lengths import linear
from presk.interop.export.pytorch.names import Names, Namespace, constructor_dims
from presk.language.front import terms
from presk.language.front.program import Module, Signature
from presk.types import Dim, DimVar, Element

Held = tuple[Code, terms.Tensor]


def tensors_in(value: Code, term: terms.Term, names: Names) -> Iterator[Held]:
    match term:
        case terms.Tensor():
            yield value, term
        case terms.Tuple(items):
            for position, item in enumerate(items):
                yield from tensors_in(subscript(value, position), item, names)
        case terms.Tree(of):
            for leaf in names.leaves(of):
                if all(stack.count != 0 for stack in leaf.stacks):
                    yield subscript(value, string(leaf.key.replace("{}", "0"))), leaf.type


def own_tensors(module: Module, names: Names) -> Iterator[Held]:
    for leaf in names.leaves(module.itself):
        if all(stack.count != 0 for stack in leaf.stacks):
            steps = (f".{step}" if isinstance(step, str) else "[0]" for step in leaf.steps)
            yield Code("self" + "".join(steps)), leaf.type


@dataclass(frozen=True)
class _Reading:
    """The axis whose length is a form in which a dimension is the only one not yet known."""

    length: Code
    form: Dim


class Arguments:
    """A dimension that no shape gives is the module's attribute, or else one of `keywords`.

    `statements` read the others, and `attributes` are those that the constructor has to keep.
    """

    def __init__(
        self, held: Sequence[Held], signature: Signature, names: Names, space: Namespace
    ) -> None:
        module = signature.module
        self._module, self._names, self._space = module, names, space
        self._own = constructor_dims(module) if module else ()
        self._readings = _readings(held, signature.remainders)
        self._variables: dict[DimVar, Code] = {}
        self.statements: list[tuple[str, Code]] = []
        self.keywords: dict[DimVar, str] = {}
        self.attributes: set[DimVar] = set()
        every = [*held, *(own_tensors(module, names) if module else ())]
        every.sort(key=lambda tensor: not tensor[0].is_path)
        self.real = next((x for x, term in every if term.element is Element.REAL), None)
        self.any = next((x for x, _ in every), None)

    def knows(self, dim: Dim) -> bool:
        return all(var in self._readings or var in self._own for var in dim.variables)

    def variable(self, var: DimVar) -> Code:
        if var not in self._variables:
            self._variables[var] = self._read(var)
        return self._variables[var]

    def _read(self, var: DimVar) -> Code:
        if var not in self._readings and self._module and var in self._own:
            self.attributes.add(var)
            return Code(f"self.{self._names.attributes[self._module, var]}")
        name = self._space.fresh(var.name)
        if var in self._readings:
            value = self._solved(var, self._readings[var])
            self.statements.append((name, value))
        else:
            self.keywords[var] = name
        return Code(name)

    def _solved(self, var: DimVar, reading: _Reading) -> Code:
        form = reading.form
        scale = lcm(form.constant.denominator, *(k.denominator for _, k in form.terms))
        scale *= 1 if dict(form.terms)[var] > 0 else -1
        form *= scale
        others = [(-int(k), self.variable(other)) for other, k in form.terms if other != var]
        total = linear([(scale, reading.length), *others], -int(form.constant))
        factor = dict(form.terms)[var]
        return total if factor == 1 else binary(total, "//", number(factor))


def _readings(held: Sequence[Held], remainders: Iterable[DimVar]) -> dict[DimVar, _Reading]:
    """A remainder is left to the division that reads the other dimension of its axis."""
    dropped = dict.fromkeys(remainders, Dim(0))
    axes = [
        _Reading(Code(f"{value}.shape[{k - len(term.axes) * (term.prefix is not None)}]"), x.length)
        for value, term in held
        for k, x in enumerate(term.axes)
        if not x.length.is_constant
    ]
    axes = [_Reading(axis.length, axis.form.substitute(dropped)) for axis in axes]
    axes = [axis for axis in axes if not axis.form.is_constant]
    axes.sort(key=lambda reading: reading.form != Dim.of(reading.form.variables[0]))
    readings: dict[DimVar, _Reading] = {}
    while True:
        before = len(readings)
        for axis in axes:
            unknown = [var for var in axis.form.variables if var not in readings]
            if len(unknown) == 1:
                readings[unknown[0]] = axis
        if len(readings) == before:
            return readings
