"""Arrays and DataFrames as data: what is taken, and how a fault is located."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

import presk
from presk.data import room
from presk.data.dataset import write_dataset
from tests.support.models import finished

SOURCE = """
dim B
module Classes { param w : ℝ[2, 3]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B, 3] = x · w }

fn loss(θ : params Classes, x : ℝ[batch: B, 2], label : idx[3][batch: B], scale : f64 = 2.0)
    -> ℝ[] = mean(cross_entropy(Classes.apply(θ, x), label)) * scale

fn turned(θ : params Classes, x : ℝ[feature: 2, batch: B], label : idx[3][batch: B]) -> ℝ[] =
  loss(θ, ein[batch, feature](x), label)
"""
TABLE = "age,height,kind\n1,0.5,0\n2,1.5,2\n3,-1,1\n4,0.25,2\n"
X, LABELS = np.array([[1, 0.5], [2, 1.5], [3, -1], [4, 0.25]]), np.array([0, 2, 1, 2])


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


def trainer(prog, data, objective="loss", **settings):
    return prog.trainer(objective=objective, data=data, batch=2, backend="kernel", **settings)


def frames(text=TABLE, **options):
    df = pd.read_csv(io.StringIO(text), **options)
    return df[["age", "height"]], df["kind"]


def test_every_form_of_the_same_samples_gives_the_same_bytes(prog, tmp_path):
    write_dataset(tmp_path / "d.psk.d", "(ℝ[2], idx[3][])", 4, [(X, LABELS)])
    expected = finished(trainer(prog, tmp_path / "d.psk.d"))
    forms = [
        (X, LABELS),
        [X.tolist(), LABELS.tolist()],
        (np.asfortranarray(X, ">f4"), LABELS.astype(float)),
        (torch.tensor(X, dtype=torch.bfloat16), torch.tensor(LABELS)),
        frames(),
        frames(dtype_backend="numpy_nullable"),
        (frames()[0].astype(object), frames()[1].astype("category")),
    ]
    for data in forms:
        assert finished(trainer(prog, data)) == expected
    assert finished(trainer(prog, (X, LABELS), "turned")) == expected


def test_the_trainer_keeps_its_own_copy(prog):
    x, labels = X.copy(), LABELS.copy()
    run = trainer(prog, (x, labels))
    x[:], labels[:] = np.nan, 99
    assert finished(run) == finished(trainer(prog, (X, LABELS)))


@pytest.mark.parametrize("role", ["data", "valid"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (frames(TABLE.replace("-1", "")), "column `height`, row 2: nan is not a finite number"),
        (frames(TABLE.replace("-1", "inf")), "column `height`, row 2: inf"),
        (frames(TABLE.replace("-1", "tall")), "column `height`, row 2: 'tall' is text"),
        (frames(TABLE.replace("5,2", "5,3")), "column `kind`, row 1: 3 is out of range"),
        (frames(TABLE.replace("5,2", "5,1.5")), "column `kind`, row 1: 1.5 is not a whole number"),
        (frames(TABLE.replace("5,2", "5,")), "column `kind`, row 1: nan"),
        (frames(TABLE.replace("-1", ""), dtype_backend="numpy_nullable"), "`height`, row 2"),
        (tuple(x[::-1] for x in frames(TABLE.replace("-1", ""))), "row 1 (labelled 2)"),
        ((frames()[0].assign(age=pd.Timestamp(0)), LABELS), "column `age`, row 0"),
        ((frames()[0], frames()[1][:3]), "(column `kind`) has 3, so row 3 is incomplete"),
        ((np.where(X == 1.5, np.nan, X), LABELS), "[0]`, column 1, row 1: nan"),
        ((X, -LABELS), "[1]`, row 1: -2 is out of range"),
        ((X[:, :1], LABELS), "has length 1, but must have length 2"),
        ((X, LABELS[:, None]), "must have 0 axes"),
        (X, "has 1 array, but the batch of `loss` has 2 tensors"),
        ((X, 3), "the samples first"),
    ],
)
def test_faulty_data_is_refused_with_its_column_and_row(prog, role, data, words):
    with pytest.raises(presk.PreskError) as caught:
        trainer(prog, **{"data": (X, LABELS)} | {role: data})
    assert words in str(caught.value)
    assert f"`{role}" in str(caught.value)


def test_a_corpus_needs_room_only_for_its_narrowed_copy(monkeypatch):
    monkeypatch.setattr(room, "free_bytes", lambda: 20 * 10**6)
    text = """
    dim B
    module M { param w : ℝ[v: 5] }
    fn loss(θ : params M, x : idx[5][batch: B, t: 1000]) -> ℝ[] = sum(real(x))
    """
    program, run = presk.loads(text), {"objective": "loss", "batch": 1, "backend": "kernel"}
    corpus = np.broadcast_to(np.int64(3), (4000, 1000))
    assert next(program.trainer(1, data=corpus, **run))["loss"] == 3000
    with pytest.raises(presk.PreskError, match="once copied, need 40,000,000 bytes"):
        program.trainer(1, data=np.broadcast_to(np.int64(3), (40_000, 1000)), **run)
