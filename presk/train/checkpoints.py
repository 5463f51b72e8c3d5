"""The state that a run starts from, and the files that it leaves."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from presk.call.settings import path_of
from presk.call.values import by_path
from presk.data.files import together
from presk.data.listeners import Note
from presk.data.state import State, read_state, write_state
from presk.data.weights import write_weights
from presk.diag import Code, PreskError
from presk.train.plan import Plan, Settings, initial_weights
from presk.types import unflatten


def starting_state(plan: Plan, settings: Settings, note: Note) -> tuple[State, str]:
    """With where it comes from, in words."""
    if settings.resume is not None:
        path = path_of(settings.resume, "`resume`")
        return read_state(path, plan.identity), f"resumed from {path}"
    if settings.params is None:
        origin = f"initialised from seed {plan.seed}"
    else:
        origin = f"started from given weights, with seed {plan.seed}"
    weights = by_path(initial_weights(plan, settings, note))
    zeros = [np.zeros(weights[path].shape, np.float32) for path in plan.trained]
    return State(0, list(weights.values()), zeros, zeros), origin


def write_checkpoint(stem: str, plan: Plan, state: State) -> Path:
    """Returns the path of the weights."""
    path = Path(f"{stem}.psk.d")
    with together(path):
        write_state(f"{stem}.psk.s", plan.identity, state)
        write_weights(path, plan.tree, unflatten(plan.tree, state.weights))
    return path


def check_writable(directory: Path) -> None:
    """A run must not learn only at its end that it cannot keep its weights."""
    nearest = next(
        path for path in (directory, *directory.absolute().parents) if os.path.exists(path)
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fault = "it is not writable" if nearest.is_dir() else "it is not a folder"
        raise PreskError(Code.E9003, f"cannot write checkpoints under {nearest}: {fault}")
