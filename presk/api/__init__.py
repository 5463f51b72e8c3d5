"""The Python API. `docs/python.md` is its manual."""

from presk.api.function import Function
from presk.api.program import Program, load, loads
from presk.api.published import pretrained, save_pretrained
from presk.api.trees import flatten
from presk.running.train.trainer import Trainer

__all__ = [
    "Function",
    "Program",
    "Trainer",
    "flatten",
    "load",
    "loads",
    "pretrained",
    "save_pretrained",
]
