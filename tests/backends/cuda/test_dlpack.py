"""Other libraries' arrays go in and out with no copy.

On the simulated device they are PyTorch's CPU tensors over its memory, said to be CUDA's.
"""

import ctypes
import gc

import numpy as np
import pytest
import torch

import presk
from presk.backends.cuda import dlpack
from presk.backends.cuda.arrays import GpuArray
from presk.backends.cuda.driver import gpu_at
from tests.backends.cuda.conftest import ON_HARDWARE
from tests.support.gpu import driver

SOURCE = """fn f(w : ℝ[i: 6, j: 4], pair : (ℝ[b: 3, i: 6], idx[4][b: 3])) =
  let (x, t) = pair
  (tanh(x · w), sum(w), t)"""
W, X = (torch.randn(x, generator=torch.Generator().manual_seed(0)) for x in [(6, 4), (3, 6)])
T = torch.tensor([3, 0, 1], dtype=torch.int32)


def shared(tensor, ordinal=0):
    """As PyTorch does, it shares only an array of the thread's current device."""
    capsule = torch.Tensor.__dlpack__(
        tensor if tensor.is_sparse else tensor.as_subclass(torch.Tensor)
    )
    if not ON_HARDWARE:
        simulated = driver.installed()
        assert simulated.contexts[-1:] == [ordinal]
        dlpack.tensor_in(capsule).data -= simulated.on_host(0)
    return capsule


class Pretending:
    def __init__(self, tensor, ordinal=0, memory=None):
        self.tensor, self.ordinal, self.memory, self.streams = tensor, ordinal, memory, []

    def __array__(self, *args, **options):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __dlpack_device__(self):
        return dlpack.CUDA, self.ordinal

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return shared(self.tensor, self.ordinal)


@pytest.fixture
def lend(gpu):
    def pretend(tensor):
        memory = GpuArray.empty(gpu_at(0), (tensor.nbytes + 16,), np.dtype(np.uint8))
        bytes_ = (ctypes.c_char * tensor.nbytes).from_address(gpu.on_host(memory.address + 16))
        view = torch.frombuffer(bytes_, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)
        return Pretending(view, memory=memory)

    return pretend if gpu else torch.Tensor.cuda


@pytest.fixture
def take(gpu):
    def pretend(array, **options):
        tensor = dlpack.tensor_in(capsule := array.__dlpack__(**options))
        assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__() == (2, 0)
        tensor.device_type, tensor.data = 1, gpu.on_host(tensor.data)
        return torch.from_dlpack(capsule)

    return pretend if gpu else torch.from_dlpack


def compiled(realize="f32", **how):
    return presk.loads(SOURCE).compile("f", realize=realize, **(how or {"device": "cuda"}))


@pytest.mark.parametrize(
    ("realize", "dtype"),
    [
        ("f32", torch.float32),
        ("bf16", torch.bfloat16),
        ("f32", torch.float64),
        ("f8e4m3", torch.float8_e4m3fn),
        ("f8e5m2", torch.float8_e5m2),
        ("tf32", torch.float32),
    ],
)
def test_results_stay_on_the_device_with_the_cpus_values(lend, take, realize, dtype):
    w, x = W.to(dtype), X.to(dtype)
    y, total, t = compiled(realize)(lend(w), (lend(x), lend(T)))
    expected = compiled(realize, backend="kernel")(w, (x, T))
    assert take(y).dtype == (torch.float32 if realize == "f32" else dtype)
    assert take(y).float().cpu().numpy().tobytes() == expected[0].tobytes()
    assert (total, list(t)) == (expected[1], [3, 0, 1])


def test_only_indices_and_scalars_cross_and_the_lender_is_told_the_stream(simulated, lend):
    w, x, t = lend(W), lend(X), lend(T)
    simulated.moved = 0
    compiled()(w, (x, t))
    assert simulated.moved == 3 * 4 + 2 * 3 * 8 + 4
    assert w.streams == [gpu_at(0).stream] and simulated.handles[w.streams[0]] == "stream"


def test_a_shared_result_outlives_presks_array_and_later_calls(lend, take):
    f = compiled()
    y = take(f(lend(W), (X, T))[0])
    gc.collect()
    f(lend(-W), (X, T))
    assert y.cpu().numpy().tobytes() == f(W, (X, T))[0].tobytes()


def test_a_consumer_may_ask_for_a_copy_here_or_on_the_host(lend, take):
    y = compiled()(lend(W), (X, T))[0]
    expected, copy = np.asarray(y), take(y, copy=True)
    assert np.array_equal(np.from_dlpack(y, device="cpu"), expected)
    with pytest.raises(BufferError):
        np.from_dlpack(y, device="cpu", copy=False)
    take(y).zero_()
    assert np.array_equal(copy.cpu().numpy(), expected) and not np.asarray(y).any()


def test_bind_copies_what_it_is_lent(simulated, lend):
    bound = compiled().bind(w := lend(W))
    w.tensor.zero_()
    assert bound((X, T))[0].tobytes() == compiled()(W, (X, T))[0].tobytes()


def test_a_result_may_be_an_argument_on_either_device(lend):
    program = presk.loads("fn f(x : ℝ[6, 4]) = x + x")
    on_gpu = program.compile("f", realize="f32", device="cuda")
    result = program.compile("f", realize="f32", backend="kernel")(on_gpu(on_gpu(lend(W))))
    assert np.array_equal(result, 8 * W.numpy())


@pytest.mark.parametrize(
    ("w", "t", "words"),
    [
        (Pretending(W, ordinal=1), T, "is on cuda:1, and the function on cuda:0"),
        (Pretending(W.T.contiguous().T), T, "not dense and row-major"),
        (Pretending(W.to(torch.complex64)), T, "a type that Presk does not read"),
        (Pretending(W.to_sparse()), T, "cannot be shared through DLPack"),
        (Pretending(W[:5]), T, "`w`"),
        (W, T + 1, "below 4"),
    ],
)
def test_an_unfit_array_is_refused(lend, w, t, words):
    with pytest.raises(presk.PreskError, match=words):
        compiled()(w, (X, lend(t)))


@pytest.fixture
def on_device(gpu, lend, take, monkeypatch):
    """Makes tensors that autograd follows. On the simulator they only say that they are CUDA's."""
    if gpu is None:
        return lambda x: x.cuda().requires_grad_()

    class Claiming(torch.Tensor):
        def __dlpack_device__(self):
            return dlpack.CUDA, 0

        def __dlpack__(self, *, stream):
            return shared(self)

    lent, taken = [], torch.from_dlpack
    monkeypatch.setattr(
        torch, "from_dlpack", lambda x: take(x) if isinstance(x, GpuArray) else taken(x)
    )
    return lambda x: lent.append(lend(x)) or lent[-1].tensor.as_subclass(Claiming).requires_grad_()


@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_autograd_follows_a_call_on_the_device(gpu, on_device, realize):
    program = presk.loads("fn f(w : ℝ[i: 6, j: 4], x : ℝ[b: 3, i: 6]) = (tanh(x · w), sum(w))")
    outcomes = []
    for how, place in [
        ({"device": "cuda"}, on_device),
        ({"backend": "kernel"}, lambda x: x.clone().requires_grad_()),
    ]:
        w, x = place(W), place(X)
        y, total = program.compile("f", realize=realize, **how).torch()(w, x)
        torch.autograd.backward([y, total], [torch.ones(()).expand(3, 4).to(y.device), None])
        tensors = y, total, w.grad, x.grad
        assert {(x.device, x.dtype) for x in tensors} == {(w.device, torch.float32)}
        outcomes.append([x.detach().cpu().numpy().tobytes() for x in tensors])
    assert outcomes[0] == outcomes[1]


def test_a_trace_takes_a_devices_arrays(lend):
    program = presk.loads("fn f(w : ℝ[6, 4]) =\n  let h = tanh(w)\n  sum(h * h)")
    on_gpu, on_cpu = (
        program.compile("f", realize="f32", **how).trace(w, at="h", grads=True)
        for how, w in [({"device": "cuda"}, lend(W)), ({"backend": "kernel"}, W)]
    )
    assert all(np.array_equal(on_gpu[name], on_cpu[name]) for name in ("h", "h.grad"))


def test_an_intervention_gives_the_cpus_bytes(lend):
    program = presk.loads("fn f(w : ℝ[6, 4]) =\n  let h = tanh(w)\n  let g = h - w\n  sum(g * h)")
    new = {"w": W.numpy()[::-1], "g": np.square}
    on_gpu, on_cpu = (
        program.compile("f", realize="f32", **how).trace(w, set=new)["result"]
        for how, w in [({"device": "cuda"}, lend(W)), ({"backend": "kernel"}, W)]
    )
    assert on_gpu.tobytes() == on_cpu.tobytes()


def test_a_scalar_a_mask_and_an_argument_that_is_returned(lend):
    source = "fn f(w : ℝ[6, 4], s : ℝ[], m : bool[6, 4]) = let y = where(m, w, s)\n  (y, w, y, s)"
    f = presk.loads(source).compile("f", realize="f32", device="cuda")
    y, same, again, s = map(np.asarray, f(lend(W), lend(torch.tensor(3.0)), lend(W > 0)))
    assert np.array_equal(y, np.where(W > 0, W, 3)) and np.array_equal(again, y)
    assert np.array_equal(same, W) and s == 3
