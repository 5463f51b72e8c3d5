"""Each example of the research benchmark against its model in PyTorch, in f64."""

import numpy as np
import pytest
import torch

import presk
from benchmarks.models import convnet
from benchmarks.research import CASES, peer_gradients
from presk.data.keys import seed_key

KEY = seed_key(5)
# What an example draws from its key, in the order in which its peer takes them.
NOISE = {
    "unet": "let (a, b) = split_key(k)\n"
    "(uniform(a, like = zeros(batch: 2)), normal(b, like = zeros(b: 2, c: 3, y: 4, x: 4)))",
    "vae": "(normal(k, like = zeros(batch: 3, code: 2)),)",
}


def noise_of(case):
    program = presk.loads(f"fn f(k : key) uses Rand =\n{NOISE[case.example]}")
    return program.compile("f", backend="kernel", realize="f64")(KEY)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.example)
def test_the_loss_and_its_gradient_are_pytorchs(case):
    work, random = case.work(case.small), np.random.default_rng(1)
    # Moved off their initial values, at which a bias or a gain would hide a fault.
    weights = {name: x + random.uniform(0.01, 0.2, x.shape) for name, x in work.weights.items()}
    batch = [x.astype(float) if x.dtype.kind == "f" else x for x in work.batch]
    fn = case.program(case.small).compile("loss", backend="kernel", realize="f64", mode="training")
    given = [tuple(batch)] if case.example == "resnet" else batch
    loss, gradients = fn.value_and_grad(weights, *[KEY] * case.draws, *given)
    batch += noise_of(case) if case.draws else ()

    p = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
    expected = peer_gradients(case, p, *map(torch.from_numpy, batch))
    assert loss == pytest.approx(expected.item(), rel=1e-12)
    for name, x in p.items():
        wanted = np.zeros(x.shape) if x.grad is None else x.grad.numpy()
        np.testing.assert_allclose(gradients[name], wanted, rtol=1e-9, atol=1e-13, err_msg=name)


def test_the_classifier_infers_with_the_statistics_that_training_left():
    case = next(case for case in CASES if case.example == "convnet")
    program, random = case.program(case.small), np.random.default_rng(2)
    weights = program.init("ConvNet")
    p = {name: torch.tensor(x) for name, x in weights.items()}
    step = program.compile("loss", backend="kernel", realize="f64", mode="training").with_updates()
    for _ in range(3):
        images, labels = convnet.batch(random, case.small)
        images = images.astype(float)
        weights |= step(weights, images, labels)[1]
        convnet.scores(p, torch.from_numpy(images), training=True)
    scores = program.compile("ConvNet.apply", backend="kernel", realize="f64")(weights, images)
    expected = convnet.scores(p, torch.from_numpy(images), training=False)
    np.testing.assert_allclose(scores, expected, rtol=1e-11)
