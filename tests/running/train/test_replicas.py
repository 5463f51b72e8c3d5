"""Shards of a batch in one process: their keys, their sum, and their memory."""

import json
import tracemalloc
from functools import reduce

import numpy as np
import pytest

import presk
from presk.data.keys import child, seed_key, split
from tests.running.train.runs import first_moments
from tests.support.models import DROPPING, LINE, LINE_RUN, finished, line_samples, write_program


@pytest.mark.parametrize("realize", ["f32", "mixed"])
def test_a_step_is_the_ordered_mean_of_its_shards(net, realize):
    # With β₁ = 0 and no clipping, the first moment is the gradient.
    optimizer = {"betas": (0, 0.5), "grad_clip": None}
    run = {"batch": 6, "shuffle": False, "seed": 7, "optimizer": optimizer, "backend": "kernel"}
    trainer = net.trainer(replicas=3, realize=realize, **run)
    narrow = "bf16" if realize == "mixed" else realize
    loss = net.compile("loss", realize=narrow, backend="kernel", mode="training")
    x, y = line_samples()
    shards = [
        loss.vjp(
            trainer.params,
            split(child(seed_key(7), 1), s),
            (x[2 * s : 2 * s + 2], y[2 * s : 2 * s + 2]),
            cotangent=1.0,
            wrt=(0,),
        )
        for s in range(3)
    ]
    record = next(trainer)
    assert record["loss"] == sum(float(value) for value, _ in shards) / 3
    for path, found in zip(trainer.params, first_moments(trainer), strict=True):
        mean = reduce(np.add, (parts[0][path] for _, parts in shards)) / np.float32(3)
        assert found.tobytes() == mean.tobytes()
    norm = np.sqrt(sum(np.sum(np.float64(g) ** 2) for g in first_moments(trainer)))
    assert record["grad_norm"] == pytest.approx(norm, rel=1e-6)
    assert np.array_equal(trainer.inputs(1, shard=2)["batch"][0], x[4:6])


@pytest.mark.parametrize(("backend", "replicas"), [("interp", 2), ("kernel", 4), ("native", 2)])
def test_a_mean_objective_takes_the_known_steps(tmp_path, backend, replicas):
    line = presk.load(write_program(tmp_path, LINE_RUN))
    trainer = line.trainer(backend=backend, replicas=replicas, valid=line_samples())
    finished(trainer)
    found = [*trainer.params["w"].ravel(), *trainer.params["b"]]
    assert found == pytest.approx([0.0151826627605, 0.824727432173, 0.190757959937], abs=1e-11)
    x, y = line_samples()
    error = x @ trainer.params["w"] + trainer.params["b"] - y
    assert trainer.log[-1]["val_loss"] == pytest.approx(np.mean(error**2), rel=1e-12)


def test_the_replicas_are_part_of_the_run(net, tmp_path):
    run = {"batch": 4, "backend": "kernel"}
    net.trainer(replicas=2, **run).save(tmp_path / "two")
    for other in (None, 4):
        with pytest.raises(presk.PreskError, match="run digest"):
            net.trainer(replicas=other, resume=tmp_path / "two.psk.s", **run)


def test_shards_must_be_equal_and_fit_the_objective(net):
    with pytest.raises(presk.PreskError, match="batch of 3 cannot be cut into 2"):
        net.trainer(replicas=2)
    with pytest.raises(presk.PreskError, match="whole number from 1"):
        net.trainer(replicas=0)
    assert net.trainer(replicas=2, dims={"B": 8}).plan.dims == {"B": 4}
    fixed = presk.loads(LINE.replace("dim B", "const B = 4"))
    run = {"objective": "loss", "data": line_samples(), "backend": "kernel", "replicas": 2}
    with pytest.raises(presk.PreskError, match="takes 4 samples at a time, and a shard has 2"):
        fixed.trainer(**run)
    assert next(fixed.trainer(batch=8, **run))["step"] == 1


def test_memory_does_not_grow_with_the_replicas():
    wide = presk.loads(DROPPING.replace("8", "20000").partition("optimizer")[0])
    data = tuple(np.tile(x, (4, 1)) for x in line_samples())

    def peak(replicas):
        run = {"objective": "loss", "data": data, "batch": replicas, "replicas": replicas}
        trainer = wide.trainer(backend="kernel", **run)
        tracemalloc.start()
        next(trainer)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(2)  # This one also compiles.
    assert peak(32) < peak(2) + 80_000 * 8 / 2


def test_the_memory_command_counts_a_shard_and_the_sum(cli, tmp_path):
    write_program(tmp_path, DROPPING)

    def counted(*flags):
        return json.loads(cli("memory", "model.psk", "--step", "--json", *flags).stdout)

    sharded, alone = counted("--dim", "B=64", "--replicas", 8), counted("--dim", "B=8")
    assert sharded["dims"] == {"B": 8}
    assert sharded["store"]["held"]["sum of shards"] == 32 * 8
    assert sharded["store"]["needs"] == alone["store"]["needs"] + 32 * 8
