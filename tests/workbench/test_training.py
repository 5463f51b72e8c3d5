"""`wb.watch` and `wb.curves`."""

import re
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import presk
import workbench as wb
from tests.running.train.fed import SCORED
from tests.support.models import LINE, finished, line_samples
from workbench import live


@pytest.fixture(scope="module")
def trainer():
    prog, samples = presk.loads(LINE), line_samples()
    run = {"objective": "loss", "data": samples, "batch": 4, "steps": 6, "backend": "kernel"}
    return lambda **settings: prog.trainer(**run | settings)


@pytest.fixture
def shown(monkeypatch):
    """The texts that a notebook's one live output goes through."""
    texts = []

    def display(bundle, raw, display_id=None):
        texts.append(bundle["text/plain"])
        return SimpleNamespace(update=display)

    monkeypatch.setattr(live, "current_cell", lambda: 1)
    monkeypatch.setattr(live, "display", display)
    return texts


def test_watch_trains_in_parts_and_draws_the_log(trainer):
    run = trainer(valid=line_samples(), eval_every=4)
    assert wb.watch(run, steps=2).df["step"].tolist() == [1, 2]
    view = wb.watch(run)
    assert finished(run) == finished(trainer(valid=line_samples(), eval_every=4))
    training, held_out = view.figure().axes[0].lines
    assert training.get_ydata().tolist() == [record["loss"] for record in run.log]
    assert held_out.get_xydata().tolist() == [[t, run.log[t - 1]["val_loss"]] for t in (4, 6)]
    assert "`loss` at B=4; kernel, f64; initialised from seed 0" in view.caption


def test_watch_takes_all_its_steps_after_an_interrupt_that_came_during_an_update(trainer):
    class Interrupting(list):
        def append(self, record):
            super().append(record)
            if record["step"] == 2:
                signal.raise_signal(signal.SIGINT)

    run = trainer()
    run.log = Interrupting()
    with pytest.raises(KeyboardInterrupt):
        wb.watch(run)
    assert run.step == 2
    assert wb.watch(run, 3).df["step"].tolist() == [1, 2, 3, 4, 5]
    assert finished(run) == finished(trainer())


def test_the_same_call_after_an_interrupt_takes_only_the_steps_that_are_left(trainer):
    class Interrupting(list):
        def append(self, record):
            super().append(record)
            if record["step"] in (2, 3):
                signal.raise_signal(signal.SIGINT)

    run = trainer(steps=20)
    run.log = Interrupting()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            wb.watch(run, steps=5)
        assert len(wb.watch(run, steps=0).df) == run.step
    assert [len(wb.watch(run, steps=5).df) for _ in range(2)] == [5, 10]


def test_a_short_run_is_seen_to_grow_although_drawing_is_slow(trainer, shown, monkeypatch):
    """Here a step takes a second, and so does a picture."""
    run = trainer()
    monkeypatch.setattr(live, "monotonic", lambda: run.step + len(shown))
    monkeypatch.setattr(wb.training.Watch, "html", lambda _: "")
    wb.watch(run)
    assert [int(re.search(r"Step (\d) of 6", text)[1]) for text in shown] == [1, 2, 3, 4, 5, 6, 6]


def test_a_long_log_is_drawn_with_few_points_and_keeps_its_spikes(trainer):
    run = trainer()
    record = next(run)
    run.log[:] = [record | {"step": t, "loss": 99.0 if t == 777 else t % 7} for t in range(50_000)]
    points = wb.watch(run, steps=0).figure().axes[0].lines[0].get_xydata().tolist()
    assert len(points) < 2000
    assert [777, 99] in points


def test_the_cell_that_trains_shows_the_view_once(trainer, shown):
    view = wb.watch(trainer())
    count = len(shown)
    view._ipython_display_()
    assert "Step 6 of 6" in shown[-1]
    assert len(shown) == count


def test_a_run_that_diverges_says_so_in_its_picture(trainer, shown):
    with pytest.raises(presk.PreskError):
        wb.watch(trainer(optimizer={"lr": 1e200}))
    assert "step 2: the loss is inf" in shown[-1]


def test_curves_finish_the_runs_and_draw_each_groups_mean(trainer):
    settings = {"valid": line_samples(), "eval_every": 3}
    runs = {"$a_": [trainer(seed=seed, **settings) for seed in range(3)], "b": trainer(**settings)}
    view = wb.curves(runs, y="val_loss")
    assert view.df.groupby("group").size().to_dict() == {"$a_": 18, "b": 6}
    losses = np.array([[run.log[t]["val_loss"] for t in (2, 5)] for run in runs["$a_"]])
    axes = view.figure().axes[0]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), losses.mean(0))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*losses.min(0), *losses.max(0)}


def test_curves_refuse_what_is_not_logged_before_they_train(trainer):
    run = trainer()
    for runs, y in [({"a": [run]}, "val_loss"), ({"a": [run]}, "los"), ([run], "loss")]:
        with pytest.raises(presk.PreskError):
            wb.curves(runs, y=y)
    assert run.step == 0


def test_metrics_are_drawn_with_their_held_out_values():
    samples = line_samples()
    run = {"data": samples, "valid": samples, "batch": 4, "steps": 3, "backend": "kernel"}
    runs = [presk.loads(SCORED).trainer(objective="loss", seed=seed, **run) for seed in (0, 1)]
    panels = {axes.get_title("left"): axes for axes in wb.watch(runs[0]).figure().axes}
    for name in ("rmse", "close", "size"):
        training, held_out = panels[name].lines
        assert training.get_ydata().tolist() == [record[name] for record in runs[0].log]
        assert held_out.get_xydata().tolist() == [[3, runs[0].log[-1][f"val_{name}"]]]
    axes = wb.curves({"both": runs}, y="val_rmse").figure().axes[0]
    assert axes.get_ylabel() == "validation rmse"
    assert axes.lines[0].get_ydata().tolist() == [np.mean([x.log[-1]["val_rmse"] for x in runs])]
