"""A training step of a GPT with each optimizer, and with Muon beside PyTorch's.

python -m benchmarks.optimizers
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.race import REST_SECONDS, Timing, process_of, turn
from benchmarks.speed import heading, row
from benchmarks.workloads import BETAS, DECAY, EPS, LR, Arm, Model

TURNS = 9
# With few tokens the update is much of a step, and with many it is little.
MODELS = {
    "GPT of width 256, 2 texts of 32 tokens": Model("gpt", D=256, H=4, L=4, B=2, T=32),
    "GPT of width 128, 16 texts of 128 tokens": Model("gpt", D=128, H=4, L=4, B=16, T=128),
}
FIELDS: dict[str, dict[str, object]] = {
    "adamw": {"betas": BETAS, "eps": EPS},
    "sgd": {"momentum": 0.9},
    "lion": {},
    "adafactor": {},
    "muon": {"betas": BETAS, "eps": EPS},
}
PEER = "PyTorch's Muon"
# Each is to be no slower than the other.
BOUNDS = {"sgd": "adamw", "lion": "adamw", "muon": PEER}
# PyTorch orthogonalises in bfloat16, so the losses agree only so far.
TOLERANCE = 2e-3


def in_presk(kind: str, model: Model, threads: int | None = None) -> Arm:
    from benchmarks.with_presk import program

    trainer = program(model).trainer(
        objective="loss",
        params=model.weights(),
        data=model.batch(),
        batch=model.B,
        shuffle=False,
        steps=10**6,
        optimizer={"kind": kind, "lr": LR, "weight_decay": DECAY, **FIELDS[kind]},
        realize="f32",
        threads=threads,
    )
    return lambda: (next(trainer)["loss"],)


def in_pytorch(model: Model, threads: int | None = None) -> Arm:
    import torch

    from benchmarks.architectures import logits_of, peer_weights
    from benchmarks.with_torch import OPS

    torch.set_num_threads(threads or len(os.sched_getaffinity(0)))
    p = {name: torch.tensor(x, requires_grad=True) for name, x in peer_weights(model).items()}
    text, following = map(torch.as_tensor, model.batch())
    logits = logits_of(model, OPS)
    matrices, vectors = ([x for x in p.values() if x.ndim == rank] for rank in (2, 1))
    optimizers = (
        torch.optim.Muon(matrices, LR, DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(vectors, LR, BETAS, EPS, DECAY, fused=True),
    )

    def step() -> tuple[float]:
        loss = torch.nn.functional.cross_entropy(logits(p, text), following.view(-1))
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return (loss.item(),)

    return step


def serve(contestant: str, line: Connection) -> None:
    """A model is answered with its first losses, and `None` with a turn's time."""
    run: Arm = tuple
    while True:
        if (model := line.recv()) is None:
            line.send(turn(run))
        else:
            run = in_pytorch(model) if contestant == PEER else in_presk(contestant, model)
            line.send([run() for _ in range(3)])


def race(lines: dict[str, Connection], model: Model) -> dict[str, Timing]:
    for line in lines.values():
        line.send(model)
    losses = {name: line.recv() for name, line in lines.items()}
    np.testing.assert_allclose(losses["muon"], losses[PEER], rtol=TOLERANCE)
    times: dict[str, list[float]] = {name: [] for name in lines}
    for _ in range(TURNS):
        for name, line in lines.items():
            time.sleep(REST_SECONDS)
            line.send(None)
            times[name].append(line.recv())
    return {name: Timing.of(each) for name, each in times.items()}


def main() -> None:
    missed = []
    with ExitStack() as stack:
        lines = {name: stack.enter_context(process_of(name, serve)) for name in (*FIELDS, PEER)}
        heading("A training step, ms", *lines, *(f"{a} ÷ {b}" for a, b in BOUNDS.items()))
        for title, model in MODELS.items():
            timings = race(lines, model)
            pairs = {name: (timings[name], timings[other]) for name, other in BOUNDS.items()}
            row(
                title, *timings.values(), *(f"{a.median / b.median:.2f}" for a, b in pairs.values())
            )
            # Where the update is a hundredth of a step, the order of two medians is chance.
            missed += [
                f"{name} ({title})"
                for name, (ours, theirs) in pairs.items()
                if ours.median - theirs.median > ours.spread + theirs.spread
            ]
    if missed:
        raise SystemExit(f"slower beyond the spread: {', '.join(missed)}")


if __name__ == "__main__":
    main()
