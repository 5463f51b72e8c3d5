"""The search among the layouts of launches, under a made-up clock, and their prediction."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import presk
import workbench as wb
from presk.analysis.lab.tune import search, trials
from presk.api.tuning import autotune, plan
from presk.backends.cpu import planned_launches
from presk.diag import PreskError

TWO = """
fn f(x : ℝ[i: 100, 16], v : ℝ[16, 32], y : ℝ[n: 60, 32], w : ℝ[32, 8])
    -> (ℝ[i: 100, 32], ℝ[n: 60, 8]) = (exp(x · v), tanh(y · w))
"""
FIRST, SECOND = "f/%4 at [100, 32, 16]", "f/%6 at [60, 8, 32]"


@pytest.fixture
def fn():
    return presk.loads(TWO).compile("f", realize="f32", threads=2)


@pytest.fixture
def clock(monkeypatch):
    """The first product's launch likes 12 rows and no panels. The second is better not fused."""

    def seconds(launch):
        ops, stated = {x.op for x in launch.origins}, launch.layout and launch.layout.decisions
        if ops == {"dot", "exp"}:
            return 8 - 2 * ((stated or {}).get("rows") == 18) - ("panels" in (stated or {}))
        return 5 if launch.rows == 100 else 9 if len(ops) == 2 else 3

    def timed(self, variant):
        return np.array([float(seconds(launch)) for launch in variant.launches])

    def whole(workload):
        stated = workload.pipeline.options.plan
        return 1.0 if stated and stated.launches else 2.0

    monkeypatch.setattr(search.Search, "_timed", timed)
    monkeypatch.setattr(trials, "seconds_of", whole)


def test_each_launch_gets_its_own_best_layout(fn, clock, tmp_path):
    view = wb.tune(fn, tmp_path, space="launches")
    expected = {FIRST: {"rows": 18, "panels": False}, SECOND: {"fuse": "none"}}
    assert view.plan == {"realization": "f32", "layout": {}, "launches": expected}
    kept = view.df[view.df["kept"]]
    assert kept[["before", "after"]].to_numpy().tolist() == [[9, 6], [8, 6], [6, 5]]
    decisions = {change.partition("=")[0] for change in view.df["change"]}
    assert decisions >= {"fuse", "workers", "rows", "panels", "blocks"}
    assert view.figure().axes[0].collections[1].get_offsets()[:, 0].min() == pytest.approx(2 / 3)
    tuned, inputs = fn.program.compile("f", plan=view.plan, threads=2), fn.inputs()
    assert [x.tobytes() for x in tuned(**inputs)] == [x.tobytes() for x in fn(**inputs)]
    assert wb.tune(fn, tmp_path, space="launches").plan == view.plan


def test_only_the_named_sites_are_searched_and_the_command_lists_them(cli, clock):
    Path("two.psk").write_text(TWO)
    words = ["two.psk", "--entry", "f", "--realize", "f32", "--space", "launches", "--out", "d"]
    result = cli("autotune", *words, "--nest", "f/%6")
    assert json.loads(Path("d/plan.json").read_text())["launches"] == {SECOND: {"fuse": "none"}}
    assert f"{SECOND}  fuse=none" in result.stdout and "1 kept" in result.stdout
    assert cli("rank", "d", "d").exit_code == 0


def test_nothing_is_planned_unless_the_whole_call_gains(fn, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "seconds_of", lambda _: 1.0)
    tuning = autotune(fn, tmp_path, space="launches")
    assert tuning.record == {"realization": "f32", "layout": {}}
    assert not any(x.kept for x in tuning.recorded.sweep.launches)


def test_a_change_of_bits_is_caught(fn, tmp_path, monkeypatch):
    def wrong(step, layout):
        return replace(step, extents=(*step.extents[:2], 3)) if layout.blocks else step

    monkeypatch.setattr(planned_launches, "_step", wrong)
    with pytest.raises(PreskError, match="other bits"):
        autotune(fn, tmp_path, space="launches", repeat=1)
    assert not (tmp_path / "plan.json").exists()


@pytest.mark.parametrize(
    "flags", [{"repeat": 0}, {"random": 2}, {"interp": True}, {"shard": "0/2"}]
)
def test_flags_about_nests_are_refused(fn, tmp_path, flags):
    with pytest.raises(PreskError, match="about the layouts of nests"):
        autotune(fn, tmp_path, space="launches", **flags)


@pytest.mark.parametrize(("spawn", "stated"), [(1e-9, {"workers": "blocks"}), (1e-3, None)])
def test_the_model_wakes_a_worker_for_a_small_launch_only_if_that_is_cheap(
    fn, profile, spawn, stated
):
    found = plan(fn, profile(model={"spawn": spawn}), space="launches")
    assert found.record.get("launches", {}).get(FIRST) == stated and not found.nests


def test_the_model_evens_out_the_workers_blocks(profile):
    # Three heads are three tasks for two workers, unless the workers share each product.
    text = """
fn f(q : ℝ[h: 3, i: 90, d: 256], k : ℝ[h: 3, j: 512, d: 256]) -> ℝ[h: 3, i: 90, j: 512] =
  ein[h, i, j](q * k)
"""
    fn = presk.loads(text).compile("f", realize="f32", threads=2)
    (change,) = plan(fn, profile(), space="launches").launches
    assert change.after / change.before == pytest.approx(0.75, abs=0.01)
