"""`torch.compile` with Presk as its backend, against eager PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import presk
from presk.api import backend
from tests.support.importing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def compiled(function, **how):
    return torch.compile(function, backend="presk", options={"backend": "kernel"}, **how)


def test_training_with_batch_normalisation_and_changing_batches(monkeypatch):
    built, real = [], backend._Compiled
    monkeypatch.setattr(backend, "_Compiled", lambda *args: built.append(1) or real(*args))
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 5)
    theirs = nn.Sequential(*layers).double()
    ours = copy.deepcopy(theirs)

    def loss(model, x, labels):
        return functional.cross_entropy(model(x), labels)

    fast = compiled(loss)
    for count in (4, 5, 6, 7):
        x = torch.randn(count, 2, 4, 4).double()
        labels = torch.tensor([-100, *(k % 5 for k in range(count - 1))])
        for function, model in ((fast, ours), (loss, theirs)):
            function(model, x, labels).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
            model.zero_grad()
    for name, tensor in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], tensor, 1e-10)
    assert len(built) == 2


def test_dropout_follows_the_seed_and_its_gradient_the_draw():
    x = torch.ones(4000, requires_grad=True)
    fast = compiled(lambda x: functional.dropout(x, 0.25) + 0 * torch.randn_like(x))
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.03 and first.max().item() == pytest.approx(
        4 / 3
    )
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_writes_and_views_across_a_break_in_the_graph():
    def function(x, y):
        row, whole = x[1], y * 2
        part = whole[1:]
        y.add_(1)
        torch._dynamo.graph_break()
        row.mul_(3)
        part.sub_(1)
        torch._dynamo.graph_break()
        return whole, x.sum().long()

    ours, theirs = ([torch.arange(6.0).reshape(2, 3), torch.arange(3.0)] for _ in range(2))
    results = compiled(function)(*ours), function(*theirs)
    for a, b in zip((*results[0], *ours), (*results[1], *theirs), strict=True):
        assert a.dtype == b.dtype and torch.equal(a, b)


def test_a_number_that_changes():
    fast = compiled(lambda x, factor, count: x[:count] * factor)
    for factor, count in ((0.5, 2), (1.5, 3), (2.5, 4)):
        assert torch.equal(fast(torch.ones(5), factor, count), torch.full((count,), factor))


def test_nothing_is_left_to_pytorch():
    with pytest.raises(presk.PreskError, match="fft"):
        compiled(lambda x: torch.fft.fft(x).real)(torch.ones(4))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_block_has_its_gradient(reentrant):
    layer = nn.Linear(3, 3).double()

    def loss(x):
        y = checkpoint(lambda x: layer(x).tanh() * x.detach(), x, use_reentrant=reentrant)
        return checkpoint(torch.sin, y, use_reentrant=reentrant).sum()

    x, slopes = torch.randn(2, 3).double().requires_grad_(), []
    for function in (compiled(loss, fullgraph=True), loss):
        function(x).backward()
        slopes.append((x.grad, layer.weight.grad))
        x.grad = layer.weight.grad = None
    for ours, theirs in zip(*slopes, strict=True):
        assert_close(ours, theirs, 1e-12)
