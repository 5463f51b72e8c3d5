"""On random programs, blame sees the run's own gap, and its shares account for all of it."""

import numpy as np
import pytest

from presk.analysis.precision import unrolled
from presk.analysis.precision.blame.cures import Healer
from presk.analysis.precision.blame.question import Question
from presk.analysis.precision.case import Truth, gap, magnitude
from presk.data.listeners import ignore
from presk.lowering.realize.file import read_realization
from presk.types import is_real, leaves
from tests.support.random_programs import case_of


@pytest.mark.parametrize("seed", [*range(11), 44])
def test_the_gap_is_the_runs_and_the_shares_sum_to_one(seed, monkeypatch):
    drawn = case_of(seed)
    if not any(is_real(leaf.type) for leaf in leaves(drawn.entry.result)):
        drawn = case_of(seed + 1000)
    monkeypatch.setattr(unrolled, "SEGMENT_ELEMENTS", [300, 10**9][seed % 2])
    realization = read_realization("bf16") if seed % 3 else drawn.realization
    question = Question(drawn.pipeline("kernel"), drawn.args, drawn.dims, realization)
    truth = Truth("f64" if seed % 3 else "exact")
    report, expected = question.measured(truth, ignore)
    wanted = question.case.expected(truth)

    def measured(realization):
        return gap(question.case.realized(realization), wanted) / (magnitude(wanted) or 1)

    # The two references are rounded to f64 in different places.
    assert report.gap == pytest.approx(measured(realization), rel=1e-6, abs=1e-13)
    if report.gap > 1e-10:
        assert np.sum([row.share for row in report.rows]) == pytest.approx(1, abs=1e-2)
        for culprit in Healer(question, report, expected).culprits(seed % 4 == 0):
            cured = measured(read_realization(culprit.cure.realization))
            assert culprit.cure.gap == pytest.approx(cured, rel=1e-6, abs=1e-13)
