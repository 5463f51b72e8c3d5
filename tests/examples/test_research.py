"""Each example of the research benchmark against its model in PyTorch, in f64."""

import numpy as np
import pytest
import torch

from benchmarks.research import CASES, peer_gradients

COMPARABLE = [case for case in CASES if not case.draws]


@pytest.mark.parametrize("case", COMPARABLE, ids=lambda case: case.example)
def test_the_loss_and_its_gradient_are_pytorchs(case):
    work, random = case.work(case.small), np.random.default_rng(1)
    # Moved off their initial values, at which a bias or a gain would hide a fault.
    weights = {name: x + random.uniform(0.01, 0.2, x.shape) for name, x in work.weights.items()}
    batch = [x.astype(float) if x.dtype.kind == "f" else x for x in work.batch]
    fn = case.program(case.small).compile("loss", backend="kernel", realize="f64", mode="training")
    loss, gradients = fn.value_and_grad(weights, *batch)

    p = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
    expected = peer_gradients(case, p, *map(torch.from_numpy, batch))
    assert loss == pytest.approx(expected.item(), rel=1e-12)
    for name, x in p.items():
        wanted = np.zeros(x.shape) if x.grad is None else x.grad.numpy()
        np.testing.assert_allclose(gradients[name], wanted, rtol=1e-9, atol=1e-13, err_msg=name)
