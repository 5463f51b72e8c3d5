"""Batches from an iterable or a function of the step."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import presk
from presk import PreskError
from tests.running.train.fed import GRAPHS, graph_at, graph_loss
from tests.running.train.runs import files, masked
from tests.support.models import DROPPING, as_bytes, finished, line_samples

X, Y = line_samples()
RUN = {"objective": "loss", "backend": "kernel", "optimizer": {"lr": 0.05}}
NET = presk.loads(DROPPING[: DROPPING.index("optimizer adamw")])
GRAPH = presk.loads(GRAPHS)


def quarters(step):
    """The batches of `batch=4, shuffle=False`."""
    rows = slice(4, 8) if step % 2 == 0 else slice(0, 4)
    return X[rows], Y[rows]


def ragged(step):
    rng = np.random.default_rng(step)
    x = rng.normal(size=(2 * rng.integers(1, 6), 2))
    return x, x[:, :1] - x[:, 1:]


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    "data",
    [
        lambda: quarters,
        lambda: [quarters(1), quarters(2)],
        lambda: [list(quarters(1)), list(quarters(2))],
        lambda: map(quarters, itertools.count(1)),
        lambda: ({"batch": quarters(step)} for step in itertools.count(1)),
    ],
)
def test_the_same_batches_give_the_bytes_of_arrays(data, replicas):
    run = RUN | {"steps": 5, "replicas": replicas}
    arrays, made = NET.trainer(data=(X, Y), batch=4, shuffle=False, **run), data()
    made = NET.trainer(data=made, **run)
    assert finished(made)[0] == finished(arrays)[0]
    assert [x["loss"] for x in made.log] == [x["loss"] for x in arrays.log]


def test_a_loader_with_workers_trains_for_its_epochs():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    samples = TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = DataLoader(samples, batch_size=4, num_workers=2)
    loaded = NET.trainer(data=loader, valid=DataLoader(samples, 3), epochs=2, **RUN)
    batches = [(X[k : k + 4], Y[k : k + 4]) for k in (0, 4, 8)]
    assert finished(loaded)[0] == finished(NET.trainer(data=batches, epochs=2, **RUN))[0]
    assert [record["epoch"] for record in loaded.log] == [1, 1, 1, 2, 2, 2]
    assert loaded.log[-1]["val_loss"] == pytest.approx(loaded.evaluate((X, Y)), rel=1e-14)


def test_graphs_of_any_size_take_pytorchs_steps():
    import torch

    trainer = GRAPH.trainer(data=graph_at, steps=8, **RUN)
    theta = {path: torch.tensor(x, requires_grad=True) for path, x in trainer.params.items()}
    adam = torch.optim.AdamW(theta.values(), lr=0.05, weight_decay=0)
    for record in trainer:
        adam.zero_grad()
        (loss := graph_loss(theta, *map(torch.tensor, graph_at(record["step"])))).backward()
        adam.step()
        assert record["loss"] == pytest.approx(loss.item(), rel=1e-12)
    assert len({graph_at(step)[0].shape for step in range(1, 9)}) > 3


def test_one_graph_is_the_batch_of_every_step():
    whole = GRAPH.trainer(data=graph_at(1), valid=graph_at(2), steps=3, **RUN)
    assert (
        finished(whole)[0] == finished(GRAPH.trainer(data=lambda _: graph_at(1), steps=3, **RUN))[0]
    )
    loss = GRAPH.compile("loss", backend="kernel")
    assert whole.log[-1]["val_loss"] == loss(whole.params, *graph_at(2))


def test_new_shapes_build_nothing(monkeypatch):
    from presk.backends.devices import NativeDevice
    from presk.lowering.graph import trace

    trainer = GRAPH.trainer(data=graph_at, steps=30, **RUN | {"backend": "native"})
    next(trainer)
    monkeypatch.setattr(NativeDevice, "build", None)
    monkeypatch.setattr(trace, "trace", None)
    assert finished(trainer) == finished(
        GRAPH.trainer(data=graph_at, steps=30, **RUN | {"backend": "native"})
    )


def test_a_function_of_the_step_resumes_exactly(tmp_path):
    run = RUN | {"data": ragged, "steps": 7, "replicas": 2}
    whole, part = NET.trainer(ckpt=tmp_path / "a", **run), NET.trainer(**run)
    list(itertools.islice(part, 3))
    part.save(tmp_path / "part")
    rest = NET.trainer(resume=tmp_path / "part.psk.s", ckpt=tmp_path / "b", **run)
    assert finished(rest)[1] == finished(whole)[1][3:]
    assert files(tmp_path / "a") == files(tmp_path / "b")
    with pytest.raises(PreskError, match="belongs to another run"):
        NET.trainer(resume=tmp_path / "part.psk.s", **run | {"data": (X, Y), "batch": 2})


class Unsized:
    def __iter__(self):
        return map(ragged, range(3))


@pytest.mark.parametrize("done", [1, 3, 5])
@pytest.mark.parametrize("data", [list(Unsized()), Unsized()], ids=["sized", "unsized"])
def test_an_iterable_resumes_at_its_place(data, done, tmp_path):
    run = RUN | {"data": data, "steps": 8}
    whole = NET.trainer(**run)
    list(itertools.islice(whole, done))
    whole.save(tmp_path / "part")
    with pytest.warns(UserWarning, match=f"step {done + 1} follows the first"):
        rest = NET.trainer(resume=tmp_path / "part.psk.s", **run)
    weights, log = finished(whole)
    assert finished(rest) == (weights, log[done:])


def test_an_early_end_is_saved_and_goes_on_with_more_data(tmp_path):
    run = RUN | {"steps": 6, "valid": (X, Y)}
    short = NET.trainer(data=map(ragged, (1, 2, 3)), ckpt=tmp_path, **run)
    with pytest.warns(UserWarning, match="the data ended after step 3 of 6"):
        assert len(list(short)) == 3
    assert (short.step, short.steps, short.total, list(short)) == (3, 3, 6, [])
    assert short.log[-1]["val_loss"] == short.evaluate((X, Y))
    with pytest.warns(UserWarning, match="step 4 takes the iterator's next batch"):
        rest = NET.trainer(data=map(ragged, (4, 5, 6)), resume=tmp_path / "final.psk.s", **run)
    assert finished(rest)[0] == finished(NET.trainer(data=ragged, **run))[0]


def spoiled(position, change):
    parts = list(graph_at(3))
    parts[position] = change(parts[position])
    return parts


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (spoiled(0, lambda x: x[:, :2]), r"axis 1 of `x` has length 2, but must have length 3"),
        (spoiled(0, lambda x: x * np.nan), r"`x` has nan at \[0, 0\], which is not a finite"),
        (spoiled(1, lambda x: x + 100), r"`source` has 1\d\d at \[0\], but an index"),
        (spoiled(1, lambda x: x + 0.5), "`source` must hold integers"),
        (spoiled(2, lambda x: x[1:]), r"axis 0 \(`edge`\) of `target` has length"),
        (spoiled(3, lambda x: x[:, None]), "`y` must have 1 axis"),
        (spoiled(3, lambda x: "text"), "`y` must hold real numbers"),
        (graph_at(3)[:3], "a batch is a tuple or a dict of `x`, .*, but this one has 3"),
        (None, "a batch is .*, but this one is a `NoneType`"),
        (
            dict(zip(["x", "sources", "target", "y"], graph_at(3), strict=True)),
            "the batch lacks `source`",
        ),
    ],
)
def test_a_wrong_batch_is_refused_before_its_update_and_the_next_goes_on(batch, message):
    trainer = GRAPH.trainer(data=iter([*map(graph_at, (1, 2)), batch, graph_at(3)]), steps=3, **RUN)
    list(itertools.islice(trainer, 2))
    before = as_bytes(trainer.params)
    with pytest.raises(PreskError, match=f"step 3: {message}"):
        next(trainer)
    assert (trainer.step, as_bytes(trainer.params)) == (2, before)
    assert finished(trainer) == finished(GRAPH.trainer(data=graph_at, steps=3, **RUN))


def test_the_batch_of_a_step_that_fails_is_kept():
    trainer = NET.trainer(data=iter([ragged(1), (X, Y * 1e200), ragged(2)]), steps=3, **RUN)
    with pytest.raises(PreskError, match="step 2: the loss is inf"):
        list(trainer)
    assert np.array_equal(trainer.inputs(2)["batch"][1], Y * 1e200)
    with pytest.raises(PreskError, match="only the next step's batch, 2"):
        trainer.inputs(3)


def test_the_callers_exception_is_the_cause():
    trainer = NET.trainer(data=lambda step: [ragged(1)][step - 1], steps=2, **RUN)
    with pytest.raises(PreskError, match="step 2: `data` raised IndexError") as caught:
        list(trainer)
    assert isinstance(caught.value.__cause__, IndexError)


@pytest.mark.parametrize(
    ("prog", "settings", "message"),
    [
        (NET, {"data": ragged, "steps": None}, "needs the run's length"),
        (NET, {"data": ragged, "batch": 2}, "`batch` applies to samples"),
        (NET, {"data": [ragged(1)], "shuffle": False}, "`shuffle` applies to samples"),
        (NET, {"data": iter([ragged(1)]), "epochs": 2}, "has no epochs"),
        (NET, {"data": iter([])}, "has no batch to train on"),
        (NET, {"data": lambda: ragged(1)}, "takes the step"),
        (NET, {"data": [(X[:0], Y[:0])]}, r"step 1: `batch\[0\]` has no sample"),
        (
            NET,
            {"data": [(X, Y)], "replicas": 4},
            "step 1: .* 10 samples, which cannot be cut into 4",
        ),
        (NET, {"data": [(X, Y[:8])], "replicas": 2}, r"`batch\[1\]` has 8 samples"),
        (NET, {"data": [(X, Y)], "dims": {"B": 4}}, "must have length B = 4"),
        (
            NET,
            {"data": ragged, "valid": iter([(X, Y), (X, X)])},
            r"batch 2 of `valid`: .*`batch\[1\]`",
        ),
        (NET, {"data": ragged, "valid": iter([])}, "`valid` has no batch"),
        (NET, {"data": ragged, "valid": itertools.repeat((X, Y))}, "has not ended after 20"),
        (GRAPH, {"data": graph_at, "replicas": 2}, "`x` : .* has no axis named `batch`"),
        (GRAPH, {"data": Path("graphs.psk.d")}, "no axis named `batch`, which samples need"),
    ],
)
def test_what_cannot_work_is_refused_at_once(prog, settings, message, monkeypatch):
    monkeypatch.setattr("presk.running.train.validation.MOST_KEPT", 20)
    with pytest.raises(PreskError, match=message):
        prog.trainer(**RUN | {"steps": 2} | settings)


@pytest.mark.parametrize("text", [DROPPING, masked(DROPPING)], ids=["mean", "masked"])
def test_held_out_batches_count_as_one(text):
    prog = presk.loads(text[: text.index("optimizer adamw")])
    batches = [(X[a:b], Y[a:b]) for a, b in [(0, 1), (1, 7), (7, 10)]]
    for valid in (batches, iter(batches), lambda step: (X, Y)):
        trainer = prog.trainer(data=ragged, valid=valid, eval_every=1, steps=2, **RUN)
        for record in trainer:
            whole = prog.compile("loss", backend="kernel")(trainer.params, 0, (X, Y))
            assert record["val_loss"] == pytest.approx(whole, rel=1e-14)


def test_one_array_in_a_tuple_is_the_samples_of_the_one_parameter():
    program = presk.loads(
        "dim B\nmodule M {\n param w : ℝ[2] init = ones\n fn apply(x : ℝ[batch: B, 2]) = x · w\n}\n"
        "fn loss(θ : params M, x : ℝ[batch: B, 2]) -> ℝ[] = mean(M.apply(θ, x)^2)"
    )
    run = RUN | {"steps": 3, "batch": 4}
    wrapped = program.trainer(data=(X,), **run)
    assert finished(wrapped)[0] == finished(program.trainer(data=X, **run))[0]
