"""Buffers in the arena, against a search of every offset."""

import random
from itertools import count

import pytest

from presk.lowering.schedule.liveness import ALIGNMENT, placed


@pytest.mark.parametrize("seed", range(50))
def test_each_buffer_takes_the_lowest_free_offset(seed):
    rng = random.Random(seed)
    sizes = {k: ALIGNMENT * rng.randint(1, 4) for k in range(rng.randint(0, 40))}
    alive = {k: tuple(sorted(rng.choices(range(seed + 1), k=2))) for k in sizes}

    def cells(k, offset):
        first, last = alive[k]
        lines = range(offset, offset + sizes[k], ALIGNMENT)
        return {(time, line) for time in range(first, last + 1) for line in lines}

    taken, expected = set(), {}
    for k in sorted(sizes, key=lambda k: (-sizes[k], alive[k][0])):
        expected[k] = next(at for at in count(0, ALIGNMENT) if taken.isdisjoint(cells(k, at)))
        taken |= cells(k, expected[k])
    arena = placed(sizes, alive)
    assert arena.offsets == expected
    assert arena.size == max((expected[k] + sizes[k] for k in sizes), default=0)
