"""Twenty steps of a transformer against `torch.optim.AdamW`, on the same start and batches."""

import math
from fnmatch import fnmatchcase

import numpy as np
import pytest
import torch

import presk
from tests.support.models import EXAMPLES, TINY_GPT, random_params, windows
from tests.support.torch_models import as_torch, gpt_logits, next_token_loss

STEPS = 20
SETTINGS = {"lr": 0.02, "betas": (0.8, 0.95), "eps": 1e-6, "weight_decay": 0.3}
SCHEDULES = {
    "constant()": lambda t: 1,
    "linear(warmup = 4)": lambda t: t / 4 if t <= 4 else (STEPS - t) / (STEPS - 4),
    "cosine()": lambda t: math.cos(math.pi * t / STEPS / 2) ** 2,
}


def matches(path, patterns):
    return any(fnmatchcase(path, pattern) for pattern in patterns)


@pytest.mark.parametrize(
    ("backend", "schedule", "clip", "train", "no_decay"),
    [
        ("native", "cosine()", 0.5, ["*"], []),
        ("kernel", "constant()", None, ["*"], []),
        ("native", "linear(warmup = 4)", 0.5, ["layers.attn.*", "last.*"], ["*.bias", "last.*"]),
    ],
)
def test_twenty_steps_agree_with_pytorch(backend, schedule, clip, train, no_decay):
    prog = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    start = random_params(prog, "GPT")
    trainer = prog.trainer(
        objective="loss",
        params=start,
        data=windows(14, 5, TINY_GPT["V"]),
        batch=4,
        steps=STEPS,
        optimizer=SETTINGS | {"schedule": schedule, "grad_clip": clip},
        train=train,
        no_decay=no_decay,
        backend=backend,
    )
    params = as_torch(start)
    trained = {path: x for path, x in params.items() if matches(path, train)}
    groups = [
        {"params": [x for path, x in trained.items() if not matches(path, no_decay)]},
        {
            "params": [x for path, x in trained.items() if matches(path, no_decay)],
            "weight_decay": 0,
        },
    ]
    adamw = torch.optim.AdamW(groups, **SETTINGS)
    rates = torch.optim.lr_scheduler.LambdaLR(adamw, lambda done: SCHEDULES[schedule](done + 1))

    for record in trainer:
        text, following = map(torch.tensor, trainer.inputs(record["step"])["batch"])
        adamw.zero_grad()
        loss = next_token_loss(gpt_logits(params, text, TINY_GPT["H"]), following)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), clip or math.inf)
        expected = {"loss": loss.item(), "grad_norm": norm.item(), "lr": rates.get_last_lr()[0]}
        assert {key: record[key] for key in expected} == pytest.approx(expected, rel=1e-9)
        adamw.step()
        rates.step()

    assert trainer.step == STEPS
    for path, leaf in trainer.params.items():
        # AdamW divides by √v + ε, which magnifies the rounding of a gradient near 0 by up to 1/ε.
        np.testing.assert_allclose(leaf, params[path].detach(), rtol=0, atol=1e-9, err_msg=path)
        assert (leaf.tobytes() == start[path].tobytes()) == (path not in trained)
