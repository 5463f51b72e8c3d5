import math

import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax

from presk import PreskError
from presk.analysis.quality.measures import Quality, Sample, mean, measure
from presk.analysis.quality.rows import compare
from presk.analysis.quality.windows import cut, windows


def test_the_measures_are_those_of_scipy() -> None:
    rng = np.random.default_rng(0)
    theirs = (3 * rng.standard_normal((5, 40, 3000)) - 100).astype(np.float32)
    ours = theirs + rng.standard_normal(theirs.shape).astype(np.float32) / 3
    labels = rng.integers(3000, size=(5, 40))
    samples = [Sample(k, labels[k]) for k in range(5)]
    quality = measure(ours.__getitem__, theirs.__getitem__, samples)

    a, b = ours.astype(float), theirs.astype(float)
    kl = rel_entr(softmax(b, -1), softmax(a, -1)).sum(-1)
    own, other = (
        math.exp(-np.take_along_axis(log_softmax(x, -1), labels[..., None], -1).mean())
        for x in (a, b)
    )
    assert {name: x.value for name, x in quality.estimates.items()} == pytest.approx(
        {
            "perplexity": own,
            "reference_perplexity": other,
            "rise": own / other - 1,
            "kl": kl.mean(),
            "changed": (a.argmax(-1) != b.argmax(-1)).mean(),
            "distance": np.linalg.norm(a - b) / np.linalg.norm(b),
        },
        rel=1e-9,
    )
    stretches = quality.by_position(3)
    assert list(stretches) == [range(14), range(14, 28), range(28, 40)]
    assert stretches[range(28, 40)].kl.value == pytest.approx(kl[:, 28:].mean())


@pytest.mark.parametrize("count", [4, 24])
def test_the_error_is_the_spread_of_the_mean_when_a_window_shares_its_level(count: int) -> None:
    rng = np.random.default_rng(1)
    draws = rng.standard_normal((400, count, 1)) + rng.standard_normal((400, count, 128))
    errors = [mean(list(draw)).error for draw in draws]
    # Tokens that counted as independent would give an eighth of this.
    true = math.sqrt((1 + 1 / 128) / count)
    assert math.sqrt(np.mean(np.square(errors))) == pytest.approx(true, rel=0.1)


def test_one_window_takes_its_error_from_runs_and_one_row_has_none() -> None:
    rows = np.random.default_rng(2).standard_normal(6400)
    assert mean([rows]).error == pytest.approx(1 / 80, rel=0.15)
    assert mean([rows[:1]]).error is None


def test_a_masked_class_costs_nothing_and_a_nan_costs_all() -> None:
    scores = np.array([[0, 1, -np.inf], [2, 1, -np.inf]])
    same = Quality((compare(scores, scores, [0, 1]),))
    assert (same.kl.value, same.changed.value, same.distance.value) == (0, 0, 0)
    broken = Quality((compare([[np.nan, 1, 0], [2, 1, 0]], scores, [0, 1]),))
    assert broken.kl.value == broken.rise.value == broken.distance.value == math.inf
    with pytest.raises(PreskError, match="reference's scores are not finite"):
        compare([0.0, 1.0], [np.nan, 1.0])
    with pytest.raises(PreskError, match="none is 3"):
        compare(scores, scores, [0, 3])


def test_windows_score_each_token_once_and_open_as_the_tokenizer_does() -> None:
    assert [(x.tolist(), y.tolist()) for x, y in cut(range(6), 3)] == [
        ([[0, 1, 2]], [[1, 2, 3]]),
        ([[3, 4]], [[4, 5]]),
    ]
    seen = []

    def encode(text: str) -> list[int]:
        seen.append(len(text))
        return [1, *text.encode()]

    opened = windows("abcdefg" * 10_000, encode, tokens=4, length=3)
    assert [x.tolist() for x, _ in opened] == [[[1, 97, 98]], [[1, 99, 100]]]
    assert max(seen) < 1000
