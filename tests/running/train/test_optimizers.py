"""Twenty steps of each optimizer against PyTorch, and optimizers that users write."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import presk
from tests.running.train.optimized import (
    ADAGRAD,
    BUFFERS,
    CLIP,
    EMA,
    FIELDS,
    MODEL,
    samples,
    settings,
)

STEPS = 20


@pytest.fixture(scope="module")
def prog():
    return presk.loads(MODEL + ADAGRAD)


def trainer(prog, steps=STEPS, **keywords):
    usual = {"objective": "loss", "data": samples(), "batch": 8, "backend": "kernel"}
    return prog.trainer(steps, **usual | keywords)


class Lion:
    """As its paper has it, in NumPy. PyTorch has none."""

    def __init__(self, tensors, lr, betas=(0.9, 0.99), weight_decay=0):
        self.param_groups = [{"params": tensors, "lr": lr}]
        self.betas, self.decay, self.means = betas, weight_decay, [0] * len(tensors)

    def step(self):
        [group], (first, second) = self.param_groups, self.betas
        for k, tensor in enumerate(group["params"]):
            x, g = tensor.detach().numpy(), tensor.grad.numpy()
            x -= group["lr"] * (np.sign(first * self.means[k] + (1 - first) * g) + self.decay * x)
            self.means[k] = second * self.means[k] + (1 - second) * g


def oracle(kind, x, fields):
    fields = dict(fields)
    match kind:
        case "muon" if x.ndim > 1:
            del fields["betas"]
            return torch.optim.Muon([x], adjust_lr_fn="match_rms_adamw", **fields)
        case "adamw" | "muon":
            fields.pop("momentum", None)
            return torch.optim.AdamW([x], **fields)
        case "adafactor":
            fields |= {"beta2_decay": -fields.pop("decay"), "eps": (1e-7, fields.pop("eps2"))}
            return torch.optim.Adafactor([x], **fields)
        case "adagrad":
            start = fields.pop("start")
            return torch.optim.Adagrad(
                [x], initial_accumulator_value=start, lr_decay=0.05, **fields
            )
    return {"sgd": torch.optim.SGD, "lion": Lion}[kind]([x], **fields)


def torch_loss(p, x, y):
    running = (p[path][0] for path in BUFFERS)
    h = functional.batch_norm(x @ p["first"][0], *running, *p["norm.weight"], *p["norm.bias"], True)
    for up, down, bias in zip(p["layers.up"], p["layers.down"], p["layers.bias"], strict=True):
        h = h + torch.tanh(h @ up) @ down + bias
    return ((h @ p["pairs"][0].reshape(2, 4).T + p["shift"][0] - y) ** 2).mean()


@pytest.mark.parametrize("kind", FIELDS)
def test_twenty_steps_agree_with_pytorch(prog, kind, monkeypatch):
    # PyTorch's Muon would orthogonalise in bfloat16.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    given = settings(kind)
    t = trainer(prog, **given)
    start = t.params
    if kind == "muon":
        start["pairs"] = start["pairs"].reshape(2, 4)
    # PyTorch has a tensor for each layer of a stack.
    p = {
        path: [torch.tensor(x) for x in (leaf if path.startswith("layers") else [leaf])]
        for path, leaf in start.items()
    }
    trained = [(path, x.requires_grad_()) for path in p if path not in BUFFERS for x in p[path]]
    optimizers = []
    for path, x in trained:
        own, fields = kind, FIELDS[kind] | ({"lr": 0.015} if path.endswith("down") else {})
        if path == "norm.bias":
            shared = {name: fields[name] for name in ("lr", "weight_decay") if name in fields}
            fields = shared | given["groups"][path]
            own = fields.pop("kind")
        optimizers.append((oracle(own, x, fields), fields["lr"]))

    def weights():
        every = {path: torch.stack(p[path]).detach().numpy() for path in p}
        return {path: every[path].reshape(x.shape) for path, x in t.params.items()}

    averaged = weights()
    for step, record in enumerate(t, 1):
        decayed = (1 + math.cos(math.pi * max(step - 2, 0) / (STEPS - 2))) / 2
        share = min(step / 2, 1) * (0.1 + 0.9 * decayed)
        loss = torch_loss(p, *map(torch.tensor, t.inputs(step)["batch"]))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_([x for _, x in trained], CLIP)
        expected = {"loss": loss.item(), "grad_norm": norm.item(), "lr": FIELDS[kind]["lr"] * share}
        assert {key: record[key] for key in expected} == pytest.approx(expected, rel=1e-9)
        for (optimizer, lr), (_, x) in zip(optimizers, trained, strict=True):
            optimizer.param_groups[0]["lr"] = lr * share
            optimizer.step()
            x.grad = None
        averaged = {path: EMA * averaged[path] + (1 - EMA) * x for path, x in weights().items()}

    assert (
        t.step == STEPS
        and min(x["grad_norm"] for x in t.log) < max(x["grad_norm"] for x in t.log) > CLIP
    )
    for found, wanted in ((t.params, weights()), (t.ema, averaged)):
        for path, leaf in found.items():
            # Dividing by √v + ε magnifies the rounding of a gradient near 0.
            np.testing.assert_allclose(leaf, wanted[path], rtol=0, atol=1e-9, err_msg=path)
