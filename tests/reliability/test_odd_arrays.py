"""Case 18: whatever takes an array takes it in any layout, and leaves it as it was."""

import numpy as np
import pytest
import torch

import presk
from tests.support.backends import BACKENDS
from tests.support.refusals import refused

SOURCE = """
dim B
dim T
module Table {
  param rows : ℝ[vocab: 5, model: 5]
  fn apply(ids : idx[5][batch: B, seq: T]) -> ℝ[batch: B, seq: T, model: 5] = embed(rows, ids)
}
fn look(θ : params Table, ids : idx[5][batch: B, seq: T]) -> ℝ[batch: B, seq: T, model: 5] =
  Table.apply(θ, ids)
fn loss(θ : params Table, ids : idx[5][batch: B, seq: T], y : ℝ[batch: B, seq: T, model: 5])
    -> ℝ[] =
  let gap = Table.apply(θ, ids) - y
  mean(gap^2)
fn keep(mask : bool[batch: B, seq: T], x : ℝ[batch: B, seq: T]) -> ℝ[batch: B, seq: T] =
  where(mask, x, 0)
fn next(θ : params Table, ids : idx[5][batch: B, seq: T]) -> idx[5][batch: B] =
  argmax(Table.apply(θ, ids)[seq: -1])
"""
RNG = np.random.default_rng(0)
ROWS, Y = RNG.normal(size=(5, 5)), RNG.normal(size=(4, 3, 5))
IDS = RNG.integers(5, size=(4, 3))
KERNEL = {"backend": "kernel", "realize": "f32"}


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "transposed": lambda x: np.ascontiguousarray(x.T).T,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "list": lambda x: x.tolist(),
    "torch": torch.tensor,
}


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


def trained(prog, make, folder):
    data = make(IDS), make(Y)
    given = {"params": {"rows": make(ROWS)}, "data": data, "valid": data, "batch": 2}
    trainer = prog.trainer(2, objective="loss", **given, **KERNEL)
    return [record["loss"] for record in trainer], trainer.params, trainer.evaluate(data)


def written(suffix):
    def write(prog, make, folder):
        prog.write_params("Table", {"rows": make(ROWS)}, folder / f"w{suffix}")
        return (folder / f"w{suffix}").read_bytes()

    return write


def flattened(prog, make, folder):
    vector, unflatten = presk.flatten({"rows": make(ROWS)})
    return vector, unflatten(make(ROWS.reshape(-1)))


def on_loss(use):
    return lambda prog, make, folder: use(
        prog.compile("loss", **KERNEL), {"rows": make(ROWS)}, make(IDS), make(Y)
    )


USES = {
    "bind": on_loss(lambda fn, θ, *batch: fn.bind(θ)(*batch)),
    "value_and_grad": on_loss(lambda fn, *args: fn.value_and_grad(*args, wrt=(0, 2))),
    "trace": on_loss(lambda fn, *args: fn.trace(*args, at="gap", grads=True)),
    "torch": on_loss(lambda fn, *args: fn.torch()(*args).numpy()),
    "vjp": lambda prog, make, _: prog.compile("look", **KERNEL).vjp(
        {"rows": ROWS}, IDS, cotangent=make(Y)
    ),
    "mask": lambda prog, make, _: prog.compile("keep", **KERNEL)(make(IDS > 1), make(Y[..., 0])),
    "generate": lambda prog, make, _: prog.generate(
        {"rows": make(ROWS)}, make(IDS[0]), 4, stop=make(IDS[1, :2]), **KERNEL
    ),
    "read_params": lambda prog, make, _: prog.read_params("Table", {"rows": make(ROWS)}),
    "write_params": written(".psk.d"),
    "safetensors": written(".safetensors"),
    "trainer": trained,
    "flatten": flattened,
}


def as_bytes(value):
    match value:
        case dict():
            return {key: as_bytes(each) for key, each in value.items()}
        case tuple() | list():
            return list(map(as_bytes, value))
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
    return value


def plain(array):
    """A contiguous copy in the machine's byte order."""
    array = np.asarray(array)
    return array.astype(array.dtype.newbyteorder("="), order="C")


@pytest.mark.parametrize("use", USES)
def test_every_entry_gives_the_result_of_a_contiguous_copy(prog, use, tmp_path):
    for name, layout in LAYOUTS.items():
        given = []

        def make(x, layout=layout, given=given):
            given.append((x, layout(x.copy())))
            return given[-1][1]

        found = USES[use](prog, make, tmp_path)
        expected = USES[use](prog, lambda x, layout=layout: plain(layout(x)), tmp_path)
        assert as_bytes(found) == as_bytes(expected), name
        assert all(np.array_equal(plain(odd), plain(layout(x))) for x, odd in given), name


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_call_reads_any_layout(prog, backend):
    fn = prog.compile("look", backend=backend)
    for name, layout in LAYOUTS.items():
        rows, ids = layout(ROWS), layout(IDS)
        assert as_bytes(fn({"rows": rows}, ids)) == as_bytes(plain(rows)[plain(ids)]), name


@pytest.mark.parametrize("layout", ["reversed", "big-endian", "list"])
@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_outside_its_table_is_refused_everywhere(prog, index, layout):
    θ, ids, fn = {"rows": ROWS}, IDS.copy(), prog.compile("loss", **KERNEL)
    ids[3, 1] = index
    ids, run = LAYOUTS[layout](ids), {"objective": "loss", "batch": 2, **KERNEL}
    for code, call in [
        *(("E7001", lambda b=b: prog.compile("look", backend=b)(θ, ids)) for b in BACKENDS),
        ("E7001", lambda: fn.bind(θ)(ids, Y)),
        ("E7001", lambda: fn.value_and_grad(θ, ids, Y)),
        ("E7001", lambda: fn.trace(θ, ids, Y, at="gap")),
        ("E7001", lambda: fn.torch()(θ, ids, Y)),
        ("E7001", lambda: prog.generate(θ, ids[3], **KERNEL)),
        ("E7001", lambda: prog.generate(θ, [0], stop=ids[3], **KERNEL)),
        ("E9004", lambda: prog.trainer(data=(ids, Y), **run)),
        ("E9004", lambda: prog.trainer(data=(IDS, Y), valid=(ids, Y), **run)),
        ("E9004", lambda: prog.trainer(data=(IDS, Y), **run).evaluate((ids, Y))),
    ]:
        with refused(code, str(index), "below 5"):
            call()
