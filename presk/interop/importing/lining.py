"""Tensors lined up by the names of their axes, as the original lines them up by position."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, Node, current
from presk.interop.importing.names import unused
from presk.interop.importing.refusal import Unequal
from presk.interop.importing.sizes import quotient
from presk.interop.importing.tensor import DType, Factor, Spread, Tensor, spread
from presk.types.polynomial import Size, product

Labels = Sequence[Hashable]


@dataclass(frozen=True)
class Lined:
    """Dimensions with one label have the same factors, and the same names for those.

    A factor that no node has is an axis without a name.
    """

    tensors: list[Tensor]
    labels: Sequence[Labels]
    factors: Mapping[Hashable, list[Axis]]

    def axes(self, labels: Labels) -> list[Axis]:
        return [axis for label in labels for axis in self.factors[label] if axis.name]

    def result(self, node: Node, labels: Labels, dtype: DType = DType.FLOAT) -> Tensor:
        """The tensor with these dimensions, on a node with some of their axes."""

        def factor(axis: Axis) -> tuple[Factor, ...]:
            return (
                (node.names.index(axis.name),) if axis.name in node.names else spread(axis.length)
            )

        dims = (sum(map(factor, self.factors[label]), ()) for label in labels)
        return Tensor(node, tuple(dims), dtype)

    def complete(self, k: int) -> Tensor:
        """One of the tensors, with every axis that any has in its dimensions."""
        x, names = self.tensors[k], dict[int, str]()
        for d, label in reversed(list(enumerate(self.labels[k]))):
            for at, axis in reversed(list(enumerate(self.factors[label]))):
                x = layout.filled(x, d, at, axis.name) if axis.name else x
        for dim, label in zip(x.dims, self.labels[k], strict=True):
            pairs = zip(dim, self.factors[label], strict=True)
            names |= {at: axis.name for at, axis in pairs if isinstance(at, int)}
        return layout.renamed(x, names)


def from_the_end(tensors: Sequence[Tensor]) -> list[Labels]:
    """The labels of broadcasting."""
    return [range(-x.rank, 0) for x in tensors]


def line_up(
    tensors: Sequence[Tensor],
    labels: Sequence[Labels],
    *,
    order: Sequence[int] = (),
    names: Mapping[Hashable, str] | None = None,
) -> Lined:
    """A length of 1 is broadcast. `names` has wishes, and then the tensors choose in `order`."""
    own = list(tensors)
    order = sorted(order or range(len(own)), key=lambda k: own[k].node.is_stored)
    places: dict[Hashable, list[tuple[int, int]]] = {}
    for k in order:
        for d, label in enumerate(labels[k]):
            places.setdefault(label, []).append((k, d))
    lengths = {label: _factor_alike(own, where) for label, where in places.items()}

    wishes = {label: x for label, x in (names or {}).items() if len(lengths.get(label, ())) == 1}
    taken, chosen = set(wishes.values()), dict[tuple[Hashable, int], str]()
    slots: list[dict[int, tuple[Hashable, int]]] = [{} for _ in own]
    for k in order:
        for label, dim in zip(labels[k], own[k].dims, strict=True):
            slots[k] |= {x: (label, at) for at, x in enumerate(dim) if isinstance(x, int)}
        for position, slot in slots[k].items():
            if slot not in chosen:
                chosen[slot] = wishes.get(slot[0]) or unused(own[k].node.names[position], taken)
                taken.add(chosen[slot])
    for k in order:
        own[k] = layout.renamed(own[k], {at: chosen[slot] for at, slot in slots[k].items()})
    factors = {
        label: [Axis(chosen.get((label, at), ""), n) for at, n in enumerate(each)]
        for label, each in lengths.items()
    }
    return Lined(own, labels, factors)


def _factor_alike(tensors: list[Tensor], places: Sequence[tuple[int, int]]) -> list[Size]:
    """Give these dimensions the same factors, and return the factors' lengths."""

    def lengths(k: int, d: int) -> list[Size]:
        return [tensors[k].length(factor) for factor in tensors[k].dims[d]]

    totals = list(dict.fromkeys(n for k, d in places if (n := tensors[k].shape[d]) != 1))
    if len(totals) > 1:
        raise Unequal(*totals[:2])
    for k, d in places:
        if totals and tensors[k].shape[d] == 1:
            tensors[k] = layout.stretched(tensors[k], d, totals[0])
    holders = [(k, d) for k, d in places if tensors[k].axes_of([d])]
    model = lengths(*(holders or places)[0])
    if any(lengths(k, d) != model for k, d in holders):
        for k, d in holders:
            tensors[k] = layout.without_ones(tensors[k], [d])
        finest = _finest([lengths(k, d) for k, d in holders])
        model = totals if finest is None else finest
        for k, d in holders:
            x = layout.single(tensors[k], d) if finest is None else tensors[k]
            for at, length in enumerate(model):
                if (inner := quotient(x.length(x.dims[d][at]), length)) not in (1, None):
                    x = layout.split(x, d, at, length, inner or 1)
            tensors[k] = x
    for k, d in places:
        if (k, d) not in holders:
            tensors[k] = tensors[k].with_dims(d, d + 1, [Spread(length) for length in model])
    return model


def _finest(factorings: Sequence[Sequence[Size]]) -> list[Size] | None:
    """The factors of which those of each factoring are products, if there are such."""
    cuts = {product(each[:k]) for each in factorings for k in range(len(each) + 1)}
    pairs = itertools.pairwise(sorted(cuts, key=current().example))
    steps = [quotient(after, before) for before, after in pairs]
    return None if None in steps else [step for step in steps if step is not None]
