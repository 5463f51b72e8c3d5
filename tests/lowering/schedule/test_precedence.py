import random

import pytest

from presk.lowering.schedule.precedence import Ordered, mark_longest_path


def descendants(vertex):
    found, pending = set(), list(vertex.after)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += each.after
    return found


@pytest.mark.parametrize("seed", range(20))
def test_the_short_cuts_agree_with_a_whole_search(seed):
    rng = random.Random(seed)
    vertices = [Ordered(turn=k) for k in range(40)]
    for k, vertex in enumerate(vertices[1:], 1):
        for earlier in rng.choices(vertices[max(0, k - 2 - seed) : k], k=rng.randrange(3)):
            earlier.after[vertex] = vertex.before[earlier] = None
    mark_longest_path(vertices)
    while len(vertices) > 1:
        a, b = rng.sample(vertices, 2)
        apart = any(y in descendants(third) for x, y in ((a, b), (b, a)) for third in x.after)
        assert a.is_apart_from(b) == apart
        if not apart:
            a.absorb(b)
            vertices.remove(b)
            assert all(x.turn < y.turn for x in vertices for y in x.after)
