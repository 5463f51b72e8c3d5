"""Hyperparameters that are known only at the call. The host computes them before any launch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from presk.core.ir import Number
from presk.core.ops import HyperArithmetic
from presk.types.polynomial import Polynomial, evaluate


@dataclass(frozen=True)
class Given:
    """A leaf of the arguments."""

    leaf: int


@dataclass(frozen=True, eq=False)
class Computed:
    op: HyperArithmetic
    operands: tuple[HostScalar, ...]


HostScalar = Number | Polynomial | Given | Computed


def value_of(scalar: HostScalar, leaves: Sequence[Any], dims: Mapping[str, int]) -> Number:
    match scalar:
        case Given(leaf):
            number: Number = leaves[leaf]
            return number
        case Polynomial():
            return evaluate(scalar, dims)
        case Computed():
            return _computed(scalar, leaves, dims)
    return scalar


def _computed(root: Computed, leaves: Sequence[Any], dims: Mapping[str, int]) -> Number:
    """Without recursion, since a chain of operators can be long."""
    known: dict[Computed, Number] = {}
    pending = [root]
    while pending:
        top = pending[-1]
        if waiting := [x for x in top.operands if isinstance(x, Computed) and x not in known]:
            pending += waiting
            continue
        operands = [
            known[x] if isinstance(x, Computed) else value_of(x, leaves, dims) for x in top.operands
        ]
        known[pending.pop()] = top.op.compute(*operands)
    return known[root]


def to_float(value: Number) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
