"""The configuration blocks: `optimizer`, `training run` and `inference serve`."""

from presk.language.front.blocks.settings import (
    Budget,
    Checkpoint,
    Data,
    Optimizer,
    Schedule,
    Serving,
    Training,
)

__all__ = ["Budget", "Checkpoint", "Data", "Optimizer", "Schedule", "Serving", "Training"]
