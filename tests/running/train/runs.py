"""What a run leaves behind."""

import signal
from pathlib import Path

from presk.language.front.blocks import Optimizer, Schedule
from presk.language.front.blocks.algorithms import shipped
from presk.running.train.folded import Folding


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.psk.?")}


def logged(result):
    return [line for line in result.stderr.splitlines() if line.startswith("step")]


def stop(process, how):
    """Gives the exit code that is due."""
    if how == "SIGPIPE":
        process.stderr.close()
    else:
        process.send_signal(signal.Signals[how])
        process.stderr.read()
    return 128 + signal.Signals[how]


def masked(source):
    """`DROPPING` with a loss of two rounds, to which many samples add nothing."""
    loss = "mean((Net.apply(θ, k, x) - y)^2)"
    assert loss in source
    scored = "let m = where(abs(y) > 0.3, 1, 0)\n  let l = (Net.apply(θ, k, x) - y)^2"
    return source.replace(loss, f"{scored}\n  sqrt(sum(l * m) / max(sum(m), 1) + 0.01)")


def first_moments(trainer):
    return [trainer.state.kept[f"state:0.{path}"] for path in trainer.params]


def folding(form, total, schedule=None, **numbers):
    return Folding(
        Optimizer(shipped("adamw"), numbers, schedule=schedule or Schedule()), form, total
    )


# Flags under which the small programs skip steps, at first and again after the scale has grown.
SCALING = ("--realize", "autocast-f16", "--loss-scale", "131072", "--loss-scale-every", "2")
