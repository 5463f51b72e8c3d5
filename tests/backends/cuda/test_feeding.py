"""Batches of changing shapes, and metrics, on the device."""

import numpy as np
import pytest

import presk
from presk.backends.cuda import modules
from tests.running.train.fed import GRAPHS, SCORED, graph_at
from tests.support.models import finished

RUN = {"objective": "loss", "realize": "f32", "steps": 6, "eval_every": 4}


def rows_at(step):
    x = np.random.default_rng(step).normal(size=(2 + step % 3 * 4, 2))
    return x, x[:, :1]


@pytest.mark.parametrize("replicas", [1, 2])
def test_metrics_have_the_cpus_bytes(gpu, replicas):
    run = RUN | {"data": rows_at, "valid": [rows_at(7), rows_at(8)], "replicas": replicas}
    prog = presk.loads(SCORED)
    on_device = finished(prog.trainer(device="cuda", **run))
    assert on_device == finished(prog.trainer(backend="kernel", **run))


def test_graphs_of_new_sizes_have_the_cpus_bytes_and_build_nothing(gpu, monkeypatch):
    prog, run = presk.loads(GRAPHS), RUN | {"data": graph_at, "eval_every": None, "steps": 12}
    trainer = prog.trainer(device="cuda", **run)
    next(trainer)
    monkeypatch.setattr(modules, "cubin_of", None)
    assert finished(trainer) == finished(prog.trainer(backend="kernel", **run))
