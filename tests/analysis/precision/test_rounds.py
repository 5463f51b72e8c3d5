"""Widening measures each of its first steps, and then only a logarithmic number of them."""

import math

import pytest

from presk.analysis.precision.solver.rounds import SINGLE_STEPS, until_within
from presk.data.listeners import ignore


def widened(steps, gap_after):
    asked = []

    def measure(taken):
        assert list(taken) == list(range(len(taken)))
        asked.append(len(taken))
        return gap_after(len(taken))

    return until_within(iter(range(steps)), measure, 1.0, ignore), asked


@pytest.mark.parametrize("steps", [0, 1, 16, 17, 100, 1000])
def test_it_stops_where_one_step_at_a_time_would(steps):
    for needed in (*range(70), 999, 1000, 1001):
        found, asked = widened(steps, lambda n, needed=needed: 1.0 + max(needed - n, 0))
        assert [step for step, _ in found] == list(range(min(needed, steps)))
        assert len(set(asked)) == len(asked) <= SINGLE_STEPS + 2 * math.log2(2 + needed)
        for count, (_, gap) in enumerate(found, 1):
            assert gap == (1 + needed - count if count in asked else None)
        assert len(found) in asked


def test_only_a_measured_gap_accepts_when_gaps_go_up_and_down():
    def gap_after(count):
        return 0.5 if count > 20 and count % 7 in (1, 4) else math.inf

    found, _ = widened(500, gap_after)
    assert found[-1][1] == gap_after(len(found)) == 0.5
