"""The shipped models against PyTorch: the logits, and every leaf of the gradient."""

from functools import partial

import numpy as np
import pytest
import torch

import presk
from tests.support import torch_models
from tests.support.models import EXAMPLES, TINY_GPT, TINY_LLAMA, random_params, windows

MODELS = {
    "GPT": ("gpt.psk", TINY_GPT, partial(torch_models.gpt_logits, heads=TINY_GPT["H"])),
    "Llama": ("llama.psk", TINY_LLAMA, torch_models.llama_logits),
}


def assert_close(actual, expected, what):
    expected = expected.detach().numpy()
    assert actual.shape == expected.shape, what
    assert np.abs(actual - expected).max() <= 1e-10 * np.abs(expected).max(), what


@pytest.mark.parametrize("backend", ["interp", "native"])
@pytest.mark.parametrize("module", MODELS)
def test_logits_and_gradients_agree_with_pytorch(module, backend):
    file, consts, oracle = MODELS[module]
    prog = presk.load(EXAMPLES / file, consts)
    params = random_params(prog, module)
    text, _ = windows(2, 5, consts["V"])
    cotangent = np.random.default_rng(1).standard_normal((2, 5, consts["V"]))
    theirs = torch_models.as_torch(params)
    expected = oracle(theirs, torch.tensor(text))
    expected.backward(torch.tensor(cotangent))

    logits, gradient = prog.compile("logits", backend=backend).vjp(
        params, text, cotangent=cotangent
    )

    assert_close(logits, expected, "logits")
    assert list(gradient) == list(params)
    for path, leaf in gradient.items():
        assert_close(leaf, theirs[path].grad, path)


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_grad_in_the_language_agrees_with_pytorch_and_with_value_and_grad(backend):
    file, consts, oracle = MODELS["GPT"]
    prog = presk.load(EXAMPLES / file, consts)
    params, batch = random_params(prog, "GPT"), windows(2, 5, consts["V"])
    theirs = torch_models.as_torch(params)
    text, following = map(torch.tensor, batch)
    expected = torch_models.next_token_loss(oracle(theirs, text), following)
    expected.backward()

    written = prog.compile("loss_grad", backend=backend)(params, batch)
    loss, derived = prog.compile("loss", backend=backend).value_and_grad(params, batch)

    assert_close(loss, expected, "loss")
    for path, leaf in written.items():
        assert_close(leaf, theirs[path].grad, path)
        assert leaf.tobytes() == derived[path].tobytes()
