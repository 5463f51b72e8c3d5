"""What the figures of a sweep and of a ranking say, on made-up times."""

import msgspec
import pytest

import presk
import workbench as wb
from presk.analysis.lab.tune.sweeps import Line
from presk.diag.quantities import duration
from tests.analysis.lab.tune.days import POINTS, key, write_days, write_sweep
from workbench import style
from workbench.time_axes import against_prediction
from workbench.tunes import PICK, Tune


def test_a_tie_between_predictions_goes_to_the_first_point_and_not_the_fastest(
    gemm, profile, tmp_path
):
    fn = presk.load(gemm).compile("matmul", {"M": 4, "K": 8, "N": 8}, "f32", threads=2)
    wb.tune(fn, tmp_path / "d", random=0, repeat=1, profile=profile())
    written = next((tmp_path / "d").glob("*.jsonl")).read_text().splitlines()
    first = msgspec.json.decode(written[0], type=Line)
    lines = [
        msgspec.structs.replace(first, key=key(order=order), median=median, mad=0.0)
        for order, median in (("IJ", 9e-6), ("JI", 3e-6))
    ]
    by_time = Tune(fn, lines, "").figure().axes[0]
    (pick,) = (x for x in by_time.collections if x.get_label() == PICK)
    assert pick.get_offsets()[0].tolist() == pytest.approx([2, 9])


@pytest.mark.parametrize("times", [(4.0, 4.0), (3.9, 4.8), (1.1, 8.0), (6.0, 90.0), (0.2, 3e6)])
def test_times_have_plain_ticks_and_the_same_range_on_both_axes(times):
    axes = style.new_figure(4, 4).subplots()
    axes.scatter(times, [1.5 * time for time in times])
    against_prediction(axes)
    low, high = axes.get_xlim()
    assert axes.get_ylim() == (low, high) and low < times[0] and 1.5 * times[1] < high
    ticks = [x for x in axes.get_xticklabels() if low <= x.get_position()[0] <= high]
    assert 2 <= len(ticks) <= 9
    for tick in ticks:
        assert float(tick.get_text().replace(",", "")) == pytest.approx(tick.get_position()[0])


def test_a_nest_without_pairs_does_not_look_like_one_that_is_all_wrong(tmp_path):
    view = wb.rank(*write_days(tmp_path))
    assert [x.get_text() for x in view.figure().axes[0].texts] == ["73 % of 11"]
    alike = dict.fromkeys((key(), key(order="JI")), POINTS[key()])
    write_sweep(tmp_path / "alike", 0, alike)
    view = wb.rank(tmp_path / "alike", tmp_path / "alike")
    assert [x.get_text() for x in view.figure().axes[0].texts] == ["no pairs"]


def test_a_duration_has_three_digits_in_the_unit_that_it_fills():
    texts = {0: "0 µs", 4e-8: "40 ns", 1e-6: "1 µs", -1.254e-3: "-1.25 ms", 0.9996: "1 s"}
    texts |= {9.994e-4: "999 µs", 1234: "1,230 s", 2e6: "2,000,000 s"}
    assert {seconds: duration(seconds) for seconds in texts} == texts
