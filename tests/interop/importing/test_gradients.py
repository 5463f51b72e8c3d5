"""Where PyTorch's gradient is not the derivative of the operators that it exports."""

import pytest
import torch

import presk
from tests.support.importing import Of, agreeing

X = torch.arange(1.0, 4).double()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, dy):
        return -dy


REVERSED = Reversal.apply


def cut_in_three_ways(x):
    with torch.inference_mode():
        frozen = x * 2
    detached = x * 3
    detached.detach_()
    return (x + frozen) * detached * x.sum().item()


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="presk", options={"backend": "kernel"})


def test_inference_mode_detaching_in_place_and_item_cut_the_gradient():
    agreeing(Of(cut_in_three_ways), (X,))
    x = X.clone().requires_grad_()
    ours, theirs = (
        torch.autograd.grad(function(x).sum(), x)[0]
        for function in (compiled(cut_in_three_ways), cut_in_three_ways)
    )
    assert torch.equal(ours, theirs)


def test_a_backward_of_its_own_is_named_or_refused():
    with pytest.warns(UserWarning, match="`Reversal.backward` is not imported"):
        presk.from_torch(Of(REVERSED), X, check=False)
    fast = compiled(lambda x: REVERSED(x) * 2)
    assert torch.equal(fast(X), X * 2)
    with pytest.raises(Exception, match="whose `backward` Presk cannot follow"):
        fast(X.clone().requires_grad_())

    fast, x = compiled(lambda x: torch.compiler.disable(REVERSED)(x * 2)), X.clone()
    assert torch.autograd.grad(fast(x.requires_grad_()).sum(), x)[0].tolist() == [-2] * 3


def test_a_change_that_autograd_does_not_see_is_named():
    def clipped(x):
        y = x * 2
        with torch.no_grad():
            y[1:].clamp_(0, 1)
        return y

    with pytest.warns(UserWarning, match="changed in place under `no_grad`"):
        presk.from_torch(Of(clipped), X, check=False)
