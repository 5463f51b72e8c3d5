"""The rounds over the parts of a batch that find the totals of a pooled objective."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cython_kernels import host
from presk.backends.device import Executable
from presk.data.reals import convert
from presk.running.pipeline import Options
from presk.running.train.pooling import Pooled
from presk.running.train.processes import Processes
from presk.types import Binding, TensorType
from presk.types.formats import Format


@dataclass(frozen=True)
class Part:
    """A shard of a batch, or a batch of held-out samples."""

    # Those of the objective, and then how many such parts the whole would hold.
    arguments: list[Any]
    dims: Mapping[str, int]
    weight: int = 1


def find_totals(
    pooled: Pooled,
    rounds: Sequence[Executable],
    parts: Callable[[], Iterable[Part]],
    dims: Mapping[str, int],
    options: Options,
    team: Processes,
) -> list[Any]:
    """Each estimate's weighted mean, added in binary64 in the order of the parts.

    `parts` gives those of this process, and the processes take them in turns.
    """
    is_exact, numbers = options.device.is_exact, Binding.numbers(dims)
    types = [numbers.type(total.type) for total in pooled.totals]
    # A round's estimates read no total of their own round or a later one.
    totals: list[Any] = [np.ones(ty.extents) for ty in types if isinstance(ty, TensorType)]
    for positions, estimate in zip(pooled.rounds, rounds, strict=True):
        own = [(x.weight, estimate([*x.arguments, *totals], x.dims)) for x in parts()]
        weights, estimates = zip(*in_turns(team, own), strict=True)
        with arithmetic(options):
            for position, column in zip(positions, zip(*estimates, strict=True), strict=True):
                terms = column if is_exact else (convert(x, Format.F64) for x in column)
                total = sum(x * weight for x, weight in zip(terms, weights, strict=True))
                totals[position] = np.asarray(total / sum(weights))
    return totals


def in_turns(team: Processes, own: list[Any]) -> list[Any]:
    """What all the processes have found for their parts, in the order of the parts."""
    return [value for turn in zip(*team.gather(own), strict=True) for value in turn]


@contextmanager
def arithmetic(options: Options) -> Iterator[None]:
    """For the host's own sums: the reference's precision, or the floating point of the kernels."""
    if options.device.is_exact:
        import gmpy2

        with gmpy2.context(precision=options.bits):
            yield
    else:
        with host.FloatMode(), np.errstate(all="ignore"):
            yield
