"""Faults planted in PyTorch models are ranked first, and their cures work.

The oracle is the module itself in `float64`, with PyTorch's autograd.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import presk
from presk.api.errors import errors

WIDTH, ROWS = 32, 8


class Block(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.up, self.middle = nn.Linear(WIDTH, WIDTH), middle()
        self.down = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.middle(self.up(x)))


class Net(nn.Module):
    """Three equal layers, of which a fault is planted in the second."""

    def __init__(self, middle=nn.Tanh):
        super().__init__()
        self.blocks = nn.ModuleList(Block(middle) for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class RMSNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3)


class PlainSoftmax(nn.Module):
    def forward(self, x):
        powers = x.exp()
        return 8 * (powers / powers.sum(-1, keepdim=True))


class OnePassNorm(nn.Module):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean**2
        return (x - mean) / (variance.abs() + 1e-2).sqrt()


class Loss(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.net, self.head, self.weight = Net(), nn.Linear(WIDTH, 4), weight

    def forward(self, x):
        return self.weight * self.head(self.net(x)).pow(2).mean()


class Bottleneck(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.loud = Net(), nn.Linear(WIDTH, WIDTH, bias=False)
        self.quiet = nn.Linear(WIDTH, 4, bias=False)

    def forward(self, x):
        return 1e-2 * self.quiet(self.loud(self.net(x))).pow(2).mean()


class Waves(nn.Module):
    def __init__(self):
        super().__init__()
        self.rates = nn.Parameter(2.0 ** -(torch.arange(WIDTH) % 4))

    def forward(self, times):
        return torch.sin(times[:, None] * self.rates)


class Placed(nn.Module):
    def __init__(self):
        super().__init__()
        self.waves, self.net = Waves(), Net()

    def forward(self, x, times=None):
        times = torch.arange(3001, 3001 + ROWS).to(x.dtype) if times is None else times
        return self.net(x + self.waves(times))


def squares_overflow():
    model = Net(RMSNorm)
    model.blocks[1].up.weight *= 1000
    return model


def exponentials_overflow():
    model = Net(PlainSoftmax)
    model.blocks[1].up.bias += 12
    return model


def small_loss():
    return Loss(1e-7)


def quiet_head():
    model = Bottleneck()
    model.loud.weight *= 600
    model.quiet.weight /= 600
    return model


def offset_before_a_norm():
    model = Net(lambda: nn.LayerNorm(WIDTH))
    model.blocks[1].up.bias.fill_(900)
    return model


def one_pass_variance():
    model = Net(OnePassNorm)
    model.blocks[1].up.bias.fill_(8)
    return model


def outlier_weights():
    model = Net()
    model.blocks[1].up.weight[5] /= 400
    model.blocks[1].up.bias[5] /= 400
    model.blocks[1].down.weight[:, 5] *= 400
    return model


def outlier_activations():
    model = Net(nn.ReLU)
    model.blocks[1].up.bias[5] = 4e5
    model.blocks[1].down.weight[:, 5] = 0
    return model


@dataclass(frozen=True)
class Fault:
    plant: Callable[[], nn.Module]
    realize: object
    # Of the row with the largest share.
    path: str
    name: str
    why: str
    # The gap that the cure must reach, which is a few roundings of what stays narrow.
    cured: float
    rewrite: str | None = None
    grads: bool = False
    timed: bool = False


FP8 = {"default": "f32", "products": {"inputs": "fp8"}}
FAULTS = {
    "squares overflow": Fault(
        squares_overflow, "f16", "blocks[1].middle", "pow", "nonfinite", 3e-3
    ),
    "exponentials overflow": Fault(
        exponentials_overflow,
        "f16",
        "blocks[1].middle",
        "powers",
        "nonfinite",
        1e-2,
        "a shifted softmax",
    ),
    "a small loss": Fault(
        small_loss, "f16", "", "backward mean", "underflow", 3e-2, "a loss scale", grads=True
    ),
    "a quiet head": Fault(
        quiet_head, "f16", "quiet", "backward dot", "underflow", 3e-2, "a loss scale", grads=True
    ),
    "an offset": Fault(offset_before_a_norm, "bf16", "blocks[1].up", "add", "rounding", 2e-2),
    "a variance": Fault(
        one_pass_variance,
        "bf16",
        "blocks[1].middle",
        "mean_",
        "rounding",
        5e-2,
        "a centred variance",
    ),
    "outlier weights": Fault(outlier_weights, "int8", "", "θ.blocks.down.weight", "rounding", 1e-2),
    "outlier activations": Fault(
        outlier_activations, FP8, "blocks[1].down", "dot's left operand", "rounding", 1e-1
    ),
    "angles": Fault(Placed, "bf16", "waves", "ein", "rounding", 2e-2),
    "times": Fault(Placed, "bf16", "", "times", "rounding", 2e-2, timed=True),
}


def imported(fault):
    torch.manual_seed(0)
    with torch.no_grad():
        model = fault.plant()
    inputs = (torch.randn(ROWS, WIDTH), *[torch.linspace(700, 999, ROWS)] * fault.timed)
    program, θ = presk.from_torch(model, inputs, check=False)
    return model, program, θ, inputs


def gap_to_pytorch(fault, model, program, θ, inputs, realize):
    fn = program.compile("forward", realize=realize, backend="kernel")
    exact = copy.deepcopy(model).double()
    wanted = exact(*(x.double() for x in inputs))
    if not fault.grads:
        pairs = [(fn(θ, *inputs), wanted.detach())]
    else:
        wanted.backward()
        ours = fn.value_and_grad(θ, *inputs)[1]
        ours = program.state_dict({path: np.float32(x) for path, x in ours.items()})
        pairs = [(ours[name].numpy(), x.grad) for name, x in exact.named_parameters()]
    gaps = [np.abs(np.float64(a) - b.numpy()).max() / b.abs().max().item() for a, b in pairs]
    return np.nan_to_num(np.max(gaps), nan=np.inf)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_ranked_first_and_cured(name):
    fault = FAULTS[name]
    model, program, θ, inputs = imported(fault)
    fn = program.compile("forward", realize=fault.realize, backend="kernel")
    report = errors(fn, θ, *inputs, grads=fault.grads, cures=1)
    worst, (culprit,) = max(report.rows, key=lambda row: row.share), report.culprits
    assert (worst.path, worst.name, worst.why) == (fault.path, fault.name, fault.why)
    assert report.rows[culprit.rows[0]] is worst and culprit.share > 0.8
    assert sum(row.share for row in report.rows) == pytest.approx(1, abs=1e-3)

    before, after = (
        gap_to_pytorch(fault, model, program, θ, inputs, realize)
        for realize in (fault.realize, culprit.cure.realization)
    )
    assert after < fault.cured and after < before / 5
    assert culprit.cure.gap == pytest.approx(after, rel=1e-2)
    if fault.rewrite:
        assert culprit.rewrite.name.startswith(fault.rewrite) and culprit.rewrite.gap < before / 5
