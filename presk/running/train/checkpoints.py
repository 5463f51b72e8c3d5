"""The state that a run starts from, and the files that it leaves."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from presk.data.files import together
from presk.data.listeners import Note
from presk.data.state import State, read_state, write_state
from presk.data.weights import write_weights
from presk.running.call.settings import path_of
from presk.running.call.values import by_path
from presk.running.train.folder import RunFolder
from presk.running.train.plan import Settings, TrainingPlan, initial_weights
from presk.types import unflatten


def starting_state(plan: TrainingPlan, settings: Settings, note: Note) -> tuple[State, str]:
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


def write_checkpoint(stem: str, plan: TrainingPlan, state: State, folder: RunFolder | None) -> Path:
    """Returns the path of the weights."""
    path = Path(f"{stem}.psk.d")
    with folder.saving(Path(stem).name) if folder and folder.owns(stem) else together(path):
        write_state(f"{stem}.psk.s", plan.identity, state)
        write_weights(path, plan.tree, unflatten(plan.tree, state.weights))
    return path
